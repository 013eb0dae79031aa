// Package daemonset holds the decisions of Kubernetes' DaemonSet controller. The in-memory world takes them for all
// nodes at once, and the fleet for each host by itself.
package daemonset

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// HashLabel names the revision on it and on its pods.
const HashLabel = appsv1.DefaultDaemonSetUniqueLabelKey

// Owner is the reference that a DaemonSet's pods and revisions hold.
func Owner(ds *appsv1.DaemonSet) metav1.OwnerReference {
	return *metav1.NewControllerRef(ds, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
}

// Revision records the present template. The caller numbers it.
func Revision(ds *appsv1.DaemonSet) *appsv1.ControllerRevision {
	data := fmt.Appendf(nil, `{"spec":{"template":{"$patch":"replace",%s}}`, kube.Encode(ds.Spec.Template)[1:])
	hash := fmt.Sprintf("%08x", crc32.ChecksumIEEE(data))
	return &appsv1.ControllerRevision{Data: runtime.RawExtension{Raw: data}, ObjectMeta: metav1.ObjectMeta{
		Namespace: ds.Namespace, Name: ds.Name + "-" + hash, Annotations: ds.Annotations,
		Labels:          labels.Merge(ds.Spec.Template.Labels, labels.Set{HashLabel: hash}),
		OwnerReferences: []metav1.OwnerReference{Owner(ds)},
	}}
}

// Placement says whether a node should get a pod of this spec, and whether it may keep one.
func Placement(spec *corev1.PodSpec, node *corev1.Node) (run, keep bool) {
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *spec}).Match(node); !matches {
		return false, false
	}
	run, keep = true, true
	for _, taint := range node.Spec.Taints {
		// The controller tolerates the taints of node conditions by itself.
		tolerated := strings.HasPrefix(taint.Key, "node.kubernetes.io/") || taint.Effect == corev1.TaintEffectPreferNoSchedule ||
			slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
				return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
					(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
			})
		run, keep = run && tolerated, keep && (tolerated || taint.Effect != corev1.TaintEffectNoExecute)
	}
	return run, keep
}

// Pod is bound to its node at once. On a full node the kubelet then evicts, where a real scheduler would preempt.
func Pod(ds *appsv1.DaemonSet, node string, revision labels.Set) *corev1.Pod {
	pod := &corev1.Pod{Spec: *ds.Spec.Template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: ds.Namespace, GenerateName: ds.Name + "-", Annotations: maps.Clone(ds.Spec.Template.Annotations),
		Labels: labels.Merge(ds.Spec.Template.Labels, revision), OwnerReferences: []metav1.OwnerReference{Owner(ds)},
	}}
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}
	pod.Spec.NodeName = node
	return pod
}

// Ready reports whether a pod counts as available.
func Ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
