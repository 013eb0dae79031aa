package installer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func TestKubeadmSwitchTouchesOnlyItsBlock(t *testing.T) {
	const head, tail = "# ours\napiServer:\n  extraArgs: [{name: proxy, value: 'proxy: {}'}]\napiVersion: kubeadm.k8s.io/v1beta4\n", "scheduler:   {}\n"
	place := Kubeadm()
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

func TestOwners(t *testing.T) {
	assert.Equal(t, "the EKS add-on", Reconciler(metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "eks"}}}).Name)
	assert.Nil(t, Reconciler(metav1.ObjectMeta{Labels: map[string]string{"addonmanager.kubernetes.io/mode": "EnsureExists"}}))
	assert.Equal(t, "RKE2", Writer(map[string]string{"component": "kube-proxy"}, "/var/lib/rancher/rke2/agent/pod-manifests").Name)
	assert.Equal(t, "kube-up", Writer(map[string]string{"component": "kube-proxy", "tier": "node"}, "/etc/kubernetes/manifests").Name)
	assert.Nil(t, Writer(map[string]string{"component": "kube-proxy"}, "/etc/kubernetes/manifests"))
}
