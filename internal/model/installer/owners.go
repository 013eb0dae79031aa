// Package installer knows who brings kube-proxy back, how to recognise them, and the setting that stops them.
package installer

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Owner is something that keeps a kube-proxy in place.
type Owner struct {
	Name   string
	Switch string // what the operator must set
	marks  []string
}

// reconcilers undo edits to a DaemonSet. A mark is a label or annotation, as KEY or KEY=VALUE.
func reconcilers() []Owner {
	return []Owner{
		{"the addon manager", "remove kube-proxy from /etc/kubernetes/addons on the control plane (kube-up: KUBE_PROXY_DISABLE=true; " +
			"AKS: --kube-proxy-config with enabled: false)", []string{"addonmanager.kubernetes.io/mode=Reconcile"}},
		{"k0s", "set spec.network.kubeProxy.disabled: true in k0s's configuration", []string{"k0s.k0sproject.io/stack"}},
		{"the EKS add-on", "run `aws eks delete-addon --addon-name kube-proxy --preserve`", []string{"manager=eks"}},
		{"Gardener", "set spec.kubernetes.kubeProxy.enabled: false in the Shoot", []string{"resources.gardener.cloud/origin", "resources.gardener.cloud/managed-by"}},
		{"Argo CD", "take the DaemonSet out of its Application without pruning it", []string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"}},
		{"Flux", "take the DaemonSet out of its Kustomization or HelmRelease without pruning it", []string{"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"}},
		{"Helm", "annotate the DaemonSet helm.sh/resource-policy=keep, uninstall the release and remove Helm's labels and annotations",
			[]string{"app.kubernetes.io/managed-by=Helm", "meta.helm.sh/release-name"}},
	}
}

// writers write a static manifest at every boot and on every new node. A mark is a pod label or the directory.
func writers() []Owner {
	return []Owner{
		{"kops", "set spec.kubeProxy.enabled: false with `kops edit cluster`, and run `kops update cluster --yes`", []string{"kubernetes.io/managed-by=nodeup"}},
		{"RKE2", "set disable-kube-proxy: true in /etc/rancher/rke2/config.yaml on every server", []string{"dir=/var/lib/rancher/rke2/agent/pod-manifests"}},
		{"kube-up", "set KUBE_PROXY_DISABLE=true in the instance template's kube-env", []string{"component=kube-proxy tier=node"}},
	}
}

// Reconciler returns who would undo our edits to a DaemonSet, or nil.
func Reconciler(ds metav1.ObjectMeta) *Owner {
	marks := []map[string]string{ds.Labels, ds.Annotations}
	for _, entry := range ds.ManagedFields {
		marks = append(marks, map[string]string{"manager": entry.Manager})
	}
	return find(reconcilers(), marks)
}

// Writer returns who would write a static pod's manifest again, or nil.
func Writer(podLabels map[string]string, manifestDir string) *Owner {
	return find(writers(), []map[string]string{podLabels, {"dir": manifestDir}})
}

// WriterNamed finds a writer by the name that the record holds.
func WriterNamed(name string) *Owner {
	for _, owner := range writers() {
		if owner.Name == name {
			return &owner
		}
	}
	return nil
}

func find(owners []Owner, sets []map[string]string) *Owner {
	for _, owner := range owners {
		for _, mark := range owner.marks {
			for _, set := range sets {
				if carries(set, mark) {
					return &owner
				}
			}
		}
	}
	return nil
}

func carries(set map[string]string, mark string) bool {
	for term := range strings.FieldsSeq(mark) {
		key, want, hasValue := strings.Cut(term, "=")
		if value, found := set[key]; !found || hasValue && value != want {
			return false
		}
	}
	return true
}
