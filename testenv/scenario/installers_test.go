package scenario

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const someSetting = "kube_proxy_config: {conntrack: {min: 1000}}"

// addOn is what an installer applies for kube-proxy, on a cluster that is not kubeadm's.
func (l *lab) addOn(mark string) []kube.Ref {
	l.Delete(kube.ConfigMaps.In(kube.System, "kubeadm-config"))
	l.Delete(kube.ClusterRoleBindings.In("", "kubeadm:node-proxier"))
	l.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: "system:kube-proxy"},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"},
		subjects: [{kind: ServiceAccount, name: kube-proxy, namespace: kube-system}]}`)
	refs := []kube.Ref{installers(), layout.InstallerConfig(), kube.ServiceAccounts.In(kube.System, "kube-proxy"), kube.ClusterRoleBindings.In("", "system:kube-proxy")}
	for _, ref := range refs {
		l.Patch(ref, "{metadata: "+mark+"}")
	}
	return refs
}

// prune deletes those of the objects that still carry the key.
func (l *lab) prune(refs []kube.Ref, key string) {
	for _, ref := range refs {
		if meta := l.Object(ref).Meta(); meta.Labels[key]+meta.Annotations[key] != "" {
			l.Delete(ref)
		}
	}
}

// printed returns the arguments of the one command in the output that starts so.
func (l *lab) printed(o outcome, start string) []string {
	command := regexp.MustCompile("`" + start + " ([^`]*)`").FindStringSubmatch(o.String())
	require.NotNil(l.t, command, o.log())
	return strings.Fields(command[1])
}

// With its proxy disabled, k0s deletes whatever carries the stack's label: k0s, pkg/applier/stack.go.
func TestK0sAdviceKeepsEveryProxy(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		const stack = "k0s.k0sproject.io/stack"
		refs := l.addOn("{labels: {" + stack + ": kubeproxy}}")
		l.settings = []string{someSetting}

		switchedFirst := l.clone()
		switchedFirst.prune(refs, stack)
		switchedFirst.expect(allNone)

		args := l.printed(l.fails("run", "is managed by k0s"), "kubectl -n kube-system label")
		require.Equal(l.t, []string{"-l", stack + "=kubeproxy", stack + "-"}, args[1:])
		for _, ref := range refs {
			require.Contains(l.t, strings.Split(args[0], ","), ref.Kind.Resource())
			l.Patch(ref, "{metadata: {labels: {"+stack+": null}}}")
		}
		l.prune(refs, stack)
		l.expect(allDaemons)
		l.must("run")
		l.expect(allDaemons)
	})
}

// upgrade-k8s applies the manifests again, and prunes those of its inventory that are no longer wanted: Talos,
// pkg/cluster/kubernetes/talos_managed.go.
func TestTalosUpgradesLeaveOneProxy(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		const inventory = "config.k8s.io/owning-inventory"
		refs := l.addOn("{annotations: {" + inventory + ": talos-bootstrap-manifests-inventory}}")
		manifest := l.Object(installers()).Declared().With("apps/v1", "apiVersion").With("DaemonSet", "kind")
		for _, host := range l.Hosts() {
			l.Patch(kube.Node(host), "{status: {nodeInfo: {osImage: Talos (v1.13.0)}}}")
		}
		l.settings = []string{"w1 kube_proxy_state: static", "w2 " + someSetting}
		o := l.must("run")
		assert.Contains(l.t, o.String(), "cluster.proxy.disabled: true")
		const result = "cp1=daemonset w1=static w2=daemonset"

		l.Apply(string(manifest))
		l.expect(result)

		unadvised := l.clone()
		unadvised.prune(refs, inventory)
		require.Contains(l.t, unadvised.runs(), "unsynced")

		args := l.printed(o, "kubectl -n kube-system annotate")
		require.Equal(l.t, inventory+"-", args[len(args)-1])
		for _, ref := range refs {
			if strings.Contains(strings.Join(args, " "), strings.TrimSuffix(ref.Kind.Resource(), "s")+"/"+ref.Name+" ") {
				l.Patch(ref, "{metadata: {annotations: {"+inventory+": null}}}")
			}
		}
		l.prune(refs, inventory)
		l.expect(result)
	})
}

func TestTheChangeToCommitLetsTheRunGoAhead(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.addOn("{labels: {kustomize.toolkit.fluxcd.io/name: system}}")
		l.refused("run --to static", "Commit this to the source of its Kustomization", "+ - key: "+layout.SlotLabel+" + operator: DoesNotExist")
		l.Patch(installers(), `{spec: {template: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
			{nodeSelectorTerms: [{matchExpressions: [{key: `+layout.SlotLabel+`, operator: DoesNotExist}]}]}}}}}}}`)
		l.runs()
		l.runs()
		committed := l.Object(installers()).Declared()

		assert.Contains(l.t, l.must("run --to static").String(), "delete the DaemonSet from the source of its Kustomization")
		l.expect(allStatic)
		assert.Equal(l.t, committed, l.Object(installers()).Declared(), "Flux has nothing to undo")
		l.idle("run")

		l.Delete(installers())
		l.must("run")
		l.Join(sim.Newcomer{Name: "w3"})
		l.expect(allStatic + " w3=daemonset")
	})
}

func TestASwitchThatDeletesEveryProxyIsCalledThat(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.addOn("{labels: {kubernetes.azure.com/managedby: aks, addonmanager.kubernetes.io/mode: Reconcile}}")
		l.refused("run --to static", "is managed by AKS", "deletes every proxy at once", "Once a replacement serves every node")
	})
}

func TestClusterAPIGetsNoSwitchThatItWouldDrop(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Patch(kube.Node("cp1"), "{metadata: {annotations: {cluster.x-k8s.io/owner-kind: KubeadmControlPlane}}}")
		config := kube.ConfigMaps.In(kube.System, "kubeadm-config")
		before := l.Object(config)
		assert.Contains(l.t, l.must("run --to static").String(), "annotate the KubeadmControlPlane")
		assert.Equal(l.t, before, l.Object(config))
		l.idle("run")
	})
}

func TestADaemonSetInAnotherNamespaceIsRefused(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		for ref, kind := range map[kube.Ref][2]string{installers(): {"apps/v1", "DaemonSet"}, layout.InstallerConfig(): {"v1", "ConfigMap"}} {
			object := l.Object(ref).Declared().With(kind[0], "apiVersion").With(kind[1], "kind").With("network", "metadata", "namespace")
			l.Delete(ref)
			l.Apply(string(object))
		}
		l.runs()
		l.refused("run --to static", "daemonset kube-proxy is in the namespace network")
	})
}

func TestADaemonSetThatAnotherToolParked(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Patch(installers(), `{spec: {template: {spec: {nodeSelector: {non-calico: "true"}}}}}`)
		l.expect(allNone)
		assert.Contains(l.t, l.must("status").String(), "parked it with the selector non-calico=true")
		l.refused("run --to daemonset", "non-calico=true", "--restore-proxy")
		l.must("run --to daemonset --restore-proxy")
		l.expect(allDaemons)
		l.Join(sim.Newcomer{Name: "w3"})
		l.expect(allDaemons + " w3=daemonset")
	})
}

func TestPullSecretsOfTheServiceAccountKeepAProxyFromBeingStatic(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		require.Empty(l.t, kube.MustAs[appsv1.DaemonSet](l.Object(installers())).Spec.Template.Spec.ImagePullSecrets)
		l.Patch(kube.Pods.In(kube.System, l.Processes("w1")[0].Pod), "{spec: {imagePullSecrets: [{name: mirror}]}}") // as admission adds them
		l.refused("run --to static", "w1: its proxy pulls with the Secret mirror")
	})
}

func TestAManifestThatKopsWritesAgainIsNoDrift(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops}, func(l *lab) {
		l.must("run --to daemonset")
		l.Reboot("w1")
		l.expect(allDaemons)
		require.NotNil(l.t, l.File("w1", sim.KopsManifest).Data)
		l.idle("run")

		l.SetBootWriter(false)
		l.must("run --installer-off")
		l.expect(allDaemons)
		l.On("w1", func(m *machine.Machine) { assert.Empty(l.t, m.Files(m.ManifestDir)) })
	})
}

func TestKopsIsToldToSwitchBothAtOnce(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops}, func(l *lab) {
		l.refused("run --to none --yes", "found nothing to replace", "Make both changes in one edit")
	})
}

// BenchmarkHostsThatRefuse runs status where no host can be reached. The time for each stays level as their number grows.
func BenchmarkHostsThatRefuse(b *testing.B) {
	for _, hosts := range []int{1_000, 10_000} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			l := &lab{World: sim.New(sim.Options{}), t: new(testing.T), dir: b.TempDir(), inventory: fmt.Sprintf("all: {hosts: 'gone[1:%d]'}", hosts)}
			for b.Loop() {
				require.Contains(b, l.tryWith(b.Context(), nil, "status").String(), "cannot be read")
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*hosts), "µs/host")
		})
	}
}

func TestAnOwnerThatCameAfterACanaryBarsNoRollback(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static --limit w1")
		l.Patch(installers(), "metadata: {labels: {kustomize.toolkit.fluxcd.io/name: system}}")
		assert.Contains(l.t, l.must("rollback --force").String(), "is now managed by Flux")
		l.expect(allDaemons)
	})
}
