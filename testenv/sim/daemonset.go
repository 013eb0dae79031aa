package sim

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/daemonset"
)

const generationLabel = "pod-template-generation"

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
			owned = append(owned, edit(w, kind, o, func(o T) { o.SetOwnerReferences(append(o.GetOwnerReferences(), daemonset.Owner(ds))) }))
		}
	}
	return owned
}

// currentHash finds or makes the revision of the template, and makes it the latest.
func (w *World) currentHash(ds *appsv1.DaemonSet) string {
	fresh := daemonset.Revision(ds)
	var current *appsv1.ControllerRevision
	var latest int64
	for _, revision := range claim[*appsv1.ControllerRevision](w, kube.Revisions, ds) {
		if string(revision.Data.Raw) == string(fresh.Data.Raw) {
			current = revision
		} else {
			latest = max(latest, revision.Revision)
		}
	}
	if current == nil {
		current, fresh.Revision = fresh, latest+1
		w.put(kube.Revisions, current)
	} else if current.Revision <= latest {
		edit(w, kube.Revisions, current, func(r *appsv1.ControllerRevision) { r.Revision = latest + 1 })
	}
	return current.Labels[daemonset.HashLabel]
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
		run, keep := daemonset.Placement(&ds.Spec.Template.Spec, node)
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
			w.createDaemonPod(ds, node.Name, labels.Set{daemonset.HashLabel: hash, generationLabel: generation})
			continue
		}
		status.CurrentNumberScheduled++
		if daemonset.Ready(pods[0]) {
			status.NumberReady++
		}
		if pods[0].Labels[daemonset.HashLabel] == hash || pods[0].Labels[generationLabel] == generation {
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
			if !daemonset.Ready(pod) {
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
	if _, err := w.create(kube.Pods, daemonset.Pod(ds, node, revision)); err != nil {
		w.warn(ds, "FailedCreate", "Error creating: "+err.Error())
	}
}
