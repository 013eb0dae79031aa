package sim

import (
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
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	hashLabel       = appsv1.DefaultDaemonSetUniqueLabelKey
	generationLabel = "pod-template-generation"
)

func controllerRef(ds *appsv1.DaemonSet) metav1.OwnerReference {
	return *metav1.NewControllerRef(ds, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
}

// claim adopts the orphans that match the selector, releases what no longer does, and returns what is owned.
func claim[T object](w *World, kind kube.Kind, ds *appsv1.DaemonSet) (owned []T) {
	selector, _ := metav1.LabelSelectorAsSelector(ds.Spec.Selector) // checked when it was stored
	for _, e := range w.kinds[kind] {
		matches := e.GetNamespace() == ds.Namespace && selector.Matches(labels.Set(e.GetLabels()))
		switch o := e.object.(T); {
		case ownedBy(o, ds) && matches:
			owned = append(owned, o)
		case ownedBy(o, ds):
			disown(w, kind, o, ds)
		case matches && metav1.GetControllerOfNoCopy(o) == nil && o.GetDeletionTimestamp() == nil:
			owned = append(owned, edit(w, kind, o, func(o T) { o.SetOwnerReferences(append(o.GetOwnerReferences(), controllerRef(ds))) }))
		}
	}
	return owned
}

// currentHash finds or makes the revision of the template, and makes it the latest.
func (w *World) currentHash(ds *appsv1.DaemonSet) string {
	data := fmt.Appendf(nil, `{"spec":{"template":{"$patch":"replace",%s}}`, kube.Encode(ds.Spec.Template)[1:])
	var current *appsv1.ControllerRevision
	var latest int64
	for _, revision := range claim[*appsv1.ControllerRevision](w, kube.Revisions, ds) {
		if string(revision.Data.Raw) == string(data) {
			current = revision
		} else {
			latest = max(latest, revision.Revision)
		}
	}
	if current == nil {
		hash := fmt.Sprintf("%08x", crc32.ChecksumIEEE(data))
		current = &appsv1.ControllerRevision{Data: runtime.RawExtension{Raw: data}, Revision: latest + 1, ObjectMeta: metav1.ObjectMeta{
			Namespace: ds.Namespace, Name: ds.Name + "-" + hash, Annotations: ds.Annotations,
			Labels:          labels.Merge(ds.Spec.Template.Labels, labels.Set{hashLabel: hash}),
			OwnerReferences: []metav1.OwnerReference{controllerRef(ds)},
		}}
		w.put(kube.Revisions, current)
	} else if current.Revision <= latest {
		edit(w, kube.Revisions, current, func(r *appsv1.ControllerRevision) { r.Revision = latest + 1 })
	}
	return current.Labels[hashLabel]
}

// placement says whether a node should get a pod of this spec, and whether it may keep one.
func placement(spec *corev1.PodSpec, node *corev1.Node) (run, keep bool) {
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

func ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (w *World) syncDaemonSet(ds *appsv1.DaemonSet) {
	hash, generation := w.currentHash(ds), ds.Annotations[appsv1.DeprecatedTemplateGeneration]
	byNode := map[string][]*corev1.Pod{}
	for _, pod := range claim[*corev1.Pod](w, kube.Pods, ds) {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod)
	}
	status := appsv1.DaemonSetStatus{ObservedGeneration: ds.Generation}
	var outdated []*corev1.Pod
	for _, node := range all[corev1.Node](w, kube.Nodes) {
		run, keep := placement(&ds.Spec.Template.Spec, node)
		pods := byNode[node.Name]
		slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(string(a.UID), string(b.UID)) }) // oldest first
		kept := false
		for _, pod := range pods {
			// A failed pod is replaced only after a back-off, or a full node would never settle.
			failed := pod.Status.Phase == corev1.PodFailed && w.timestamp().After(pod.CreationTimestamp.Time)
			if !keep || kept || failed {
				w.deletePod(pod)
			}
			kept = kept || pod.DeletionTimestamp == nil && !failed
		}
		if !run {
			status.NumberMisscheduled += int32(min(len(pods), 1))
			continue
		}
		status.DesiredNumberScheduled++
		if len(pods) == 0 {
			w.createDaemonPod(ds, node.Name, labels.Set{hashLabel: hash, generationLabel: generation})
			continue
		}
		status.CurrentNumberScheduled++
		if ready(pods[0]) {
			status.NumberReady++
		}
		if pods[0].Labels[hashLabel] == hash || pods[0].Labels[generationLabel] == generation {
			status.UpdatedNumberScheduled++
		} else {
			outdated = append(outdated, pods[0])
		}
	}
	status.NumberAvailable, status.NumberUnavailable = status.NumberReady, status.DesiredNumberScheduled-status.NumberReady
	if strategy := ds.Spec.UpdateStrategy; strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		budget, _ := intstr.GetScaledValueFromIntOrPercent(strategy.RollingUpdate.MaxUnavailable, int(status.DesiredNumberScheduled), true)
		budget = max(budget, 1) - int(status.NumberUnavailable)
		for _, pod := range outdated {
			if !ready(pod) {
				w.deletePod(pod)
			} else if budget > 0 {
				budget--
				w.deletePod(pod)
			}
		}
	}
	if !sameJSON(status, ds.Status) {
		updated := *ds
		updated.Status = status
		w.put(kube.DaemonSets, &updated)
	}
}

func (w *World) deletePod(pod *corev1.Pod) {
	if e := w.find(refOf(kube.Pods, pod)); e != nil {
		_ = w.delete(kube.Pods, e, metav1.DeleteOptions{}) // only a precondition can fail
	}
}

func (w *World) createDaemonPod(ds *appsv1.DaemonSet, node string, revision labels.Set) {
	pod := &corev1.Pod{Spec: *ds.Spec.Template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: ds.Namespace, GenerateName: ds.Name + "-", Annotations: maps.Clone(ds.Spec.Template.Annotations),
		Labels: labels.Merge(ds.Spec.Template.Labels, revision), OwnerReferences: []metav1.OwnerReference{controllerRef(ds)},
	}}
	fill(&pod.Spec.Affinity, &corev1.Affinity{})
	fill(&pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}
	// It is bound at once. On a full node the kubelet then evicts, where a real scheduler would preempt.
	pod.Spec.NodeName = node
	if _, err := w.create(kube.Pods, pod); err != nil {
		w.warn(ds, "FailedCreate", "Error creating: "+err.Error())
	}
}
