package installer

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func TestKubeadmSwitchTouchesOnlyItsBlock(t *testing.T) {
	const head, tail = "# ours\napiServer:\n  extraArgs: [{name: proxy, value: 'proxy: {}'}]\napiVersion: kubeadm.k8s.io/v1beta4\n", "scheduler:   {}\n"
	place := proxyDisabled()
	configMap := func(document string) kube.Object {
		return kube.Object(nil).With(document, "data", clusterConfiguration)
	}
	for _, c := range []struct{ block, after string }{
		{"proxy: {}\n", tail}, {"proxy:\n  disabled: false\n", tail}, {"proxy: {}\n", ""}, {"", tail},
	} {
		original := configMap(head + c.block + c.after)
		value, supported := place.read(original)
		assert.True(t, supported)
		assert.Equal(t, c.block, value)
		disabled := place.patch(original, place.On)
		assert.Equal(t, string(configMap(head+place.On+c.after)), string(disabled))
		assert.Equal(t, string(original), string(place.patch(disabled, value)))
	}
	for _, document := range []string{"", "[", "apiVersion: kubeadm.k8s.io/v1beta3\n", "{apiVersion: kubeadm.k8s.io/v1beta4}"} {
		_, supported := place.read(configMap(document))
		assert.False(t, supported, document)
	}
}

type marks = map[string]string

// TestEachInstallerIsRecognised needs a case for every entry of All.
func TestEachInstallerIsRecognised(t *testing.T) {
	labelled := func(key, value string) *Installer { return Reconciler(metav1.ObjectMeta{Labels: marks{key: value}}) }
	managed := func(set marks) *Installer { return find(func(i Installer) bool { return i.Managed(set) }) }
	const dir = "/etc/kubernetes/manifests"
	started, _ := Started(marks{"k3s.io/node-args": `["agent"]`})
	cases := map[string]*Installer{
		"kubespray":         managed(marks{"inventory": "kubespray"}),
		"Cluster API":       managed(marks{"cluster.x-k8s.io/owner-kind": "KubeadmControlPlane"}),
		"kubeadm":           find(func(i Installer) bool { return i.Keeps == kube.ConfigMaps.In(kube.System, "kubeadm-config") }),
		"kops":              Writer(marks{"kubernetes.io/managed-by": "nodeup", "tier": "node"}, nil, dir),
		"RKE2":              Writer(marks{"component": "kube-proxy"}, nil, "/var/lib/rancher/rke2/agent/pod-manifests"),
		"kube-up":           Writer(marks{"component": "kube-proxy", "tier": "node"}, nil, dir),
		"k3s":               started,
		"MicroK8s":          managed(marks{"microk8s.io/cluster": "true"}),
		"systemd":           Named(Systemd),
		"the addon manager": labelled("addonmanager.kubernetes.io/mode", "Reconcile"),
		"GKE":               Writer(marks{"component": "kube-proxy", "tier": "node"}, marks{"cloud.google.com/gke-nodepool": "default"}, dir),
		"AKS":               Reconciler(metav1.ObjectMeta{Labels: marks{"kubernetes.azure.com/managedby": "aks", "addonmanager.kubernetes.io/mode": "Reconcile"}}),
		"Talos":             managed(marks{"system": "Talos"}),
		"k0s":               labelled("k0s.k0sproject.io/stack", "kubeproxy"),
		"the EKS add-on":    Reconciler(metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "eks"}}}),
		"Gardener":          labelled("resources.gardener.cloud/managed-by", "gardener"),
		"Argo CD":           Reconciler(metav1.ObjectMeta{Annotations: marks{"argocd.argoproj.io/tracking-id": "proxy"}}),
		"Flux":              labelled("kustomize.toolkit.fluxcd.io/name", "system"),
		"Helm":              labelled("app.kubernetes.io/managed-by", "Helm"),
	}
	for _, want := range All() {
		if found := cases[want.Name]; assert.NotNil(t, found, want.Name) {
			assert.Equal(t, want.Name, found.Name)
		}
	}
	assert.Nil(t, labelled("addonmanager.kubernetes.io/mode", "EnsureExists"))
	assert.Nil(t, Writer(marks{"component": "kube-proxy"}, nil, dir))
	assert.Nil(t, managed(marks{"cluster.x-k8s.io/owner-kind": "MachineSet"}))
}

func TestWhatStopsKubeadm(t *testing.T) {
	for want, defences := range map[string]Defences{
		"^ true":                    {Minor: 33, SwitchIsSet: true},
		"v1beta4 form.* true":       {Minor: 31, HasPolicy: true},
		"before 1.31.* true":        {Minor: 30, HasPolicy: true},
		"--skip-phases.* false":     {Minor: 29, KeepsConfig: true},
		"missing ConfigMap.* false": {Minor: 29},
	} {
		text, guarded := kubeadmThreat(defences)
		assert.Regexp(t, want, fmt.Sprintf("%s %t", text, guarded))
	}
}

func TestHowAServiceWasStarted(t *testing.T) {
	for args, want := range map[string]Start{
		`["agent"]`:                         {},
		`["server","--disable-kube-proxy"]`: {Server: true, Disabled: true},
		`["server","--disable-kube-proxy","--cluster-init"]`:                          {Server: true, Disabled: true},
		`["server","--disable-kube-proxy","false"]`:                                   {Server: true},
		`["server","--disable-kube-proxy=false"]`:                                     {Server: true},
		`["server","--disable-kube-proxy","true","--disable-kube-proxy","false"]`:     {Server: true},
		`["server","--node-label","disable-kube-proxy"]`:                              {Server: true},
		`["agent","-c","/srv/k3s.yaml","--kube-proxy-arg","metrics-bind-address=:1"]`: {OwnConfig: true, OwnPort: true},
	} {
		_, start := Started(marks{"rke2.io/node-args": args})
		assert.Equal(t, want, start, args)
	}
}
