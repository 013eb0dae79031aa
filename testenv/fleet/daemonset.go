//go:build linux

package fleet

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/daemonset"
)

// template is one generation of a DaemonSet. The real controller goes through every node after every change; here each
// host compares itself with the templates.
type template struct {
	*appsv1.DaemonSet
	hash     string
	selector labels.Selector
}

// runDaemonSets publishes the templates and reports their status, at most once a tick.
func (f *Fleet) runDaemonSets(stale chan struct{}) {
	for {
		select {
		case <-f.life.Done():
			return
		case <-stale:
		}
		if f.failed(f.syncDaemonSets()) {
			signal(stale)
		}
		time.Sleep(tick)
	}
}

func (f *Fleet) syncDaemonSets() error {
	old, news := *f.templates.Load(), false
	var templates []template
	for _, item := range f.daemonSets.List() {
		ds := item.(*appsv1.DaemonSet)
		selector, err := metav1.LabelSelectorAsSelector(ds.Spec.Selector)
		if err != nil {
			return err
		}
		t := template{ds, daemonset.Revision(ds).Labels[daemonset.HashLabel], selector}
		if !slices.ContainsFunc(old, func(o template) bool { return o.UID == t.UID && o.Generation == t.Generation }) {
			if err := f.saveRevision(t); err != nil {
				return err
			}
			news = true
		}
		templates = append(templates, t)
	}
	f.templates.Store(&templates)
	if news || len(templates) != len(old) {
		for _, h := range f.hosts {
			signal(h.wake)
		}
	}
	for _, t := range templates {
		if err := f.report(t); err != nil {
			return err
		}
	}
	return nil
}

// saveRevision makes the template's revision the latest.
func (f *Fleet) saveRevision(t template) error {
	revisions, revision := f.client.AppsV1().ControllerRevisions(t.Namespace), daemonset.Revision(t.DaemonSet)
	revision.Revision = t.Generation
	if err := revisions.Delete(f.life, revision.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	_, err := revisions.Create(f.life, revision, metav1.CreateOptions{})
	return err
}

// report writes the status. For a DaemonSet that is deleted without its pods, it ends the deletion once they are free.
func (f *Fleet) report(t template) (err error) {
	status := appsv1.DaemonSetStatus{ObservedGeneration: t.Generation}
	for _, item := range f.pods.List() {
		if pod := item.(*corev1.Pod); metav1.IsControlledBy(pod, t) {
			status.CurrentNumberScheduled++
			if pod.Labels[daemonset.HashLabel] == t.hash {
				status.UpdatedNumberScheduled++
			}
			if daemonset.Ready(pod) {
				status.NumberReady++
			}
		}
	}
	status.DesiredNumberScheduled, status.NumberAvailable = status.CurrentNumberScheduled, status.NumberReady
	client, ds := f.client.AppsV1().DaemonSets(t.Namespace), t.DeepCopy()
	if ds.DeletionTimestamp != nil && status.CurrentNumberScheduled == 0 {
		ds.Finalizers = nil
		_, err = client.Update(f.life, ds, metav1.UpdateOptions{})
	} else if !kube.Encode(ds.Status).Equal(kube.Encode(status)) {
		ds.Status = status
		_, err = client.UpdateStatus(f.life, ds, metav1.UpdateOptions{})
	}
	return err
}

// placeDaemonPods does for one host what the DaemonSet controller, the garbage collector and the scheduler would. A
// rolling update has no budget here: every outdated pod is replaced at once, which Census shows.
func (h *host) placeDaemonPods() {
	k, templates := kubelet{h}, *h.fleet.templates.Load()
	for _, pod := range k.Pods(h.name) {
		owner := metav1.GetControllerOf(pod)
		if owner != nil && owner.Kind == "DaemonSet" && !slices.ContainsFunc(templates, func(t template) bool { return t.UID == owner.UID }) {
			k.RemovePod(pod)
		}
	}
	for _, t := range templates {
		client, pods := h.fleet.client.CoreV1().Pods(t.Namespace), k.Pods(h.name)
		setOwner := func(pod *corev1.Pod, owner ...metav1.OwnerReference) {
			pod = pod.DeepCopy()
			pod.OwnerReferences = owner
			h.stored(client.Update(h.fleet.life, pod, metav1.UpdateOptions{}))
		}
		wanted, _ := daemonset.Placement(&t.Spec.Template.Spec, k.Node(h.name))
		owned := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, t) })
		orphan := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
			return len(pod.OwnerReferences) == 0 && t.selector.Matches(labels.Set(pod.Labels))
		})
		switch {
		case t.DeletionTimestamp != nil:
			if owned >= 0 {
				setOwner(pods[owned])
			}
		case owned >= 0:
			if !wanted || t.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType && pods[owned].Labels[daemonset.HashLabel] != t.hash {
				k.RemovePod(pods[owned])
			}
		case orphan >= 0:
			setOwner(pods[orphan], daemonset.Owner(t.DaemonSet))
		case wanted:
			pod := daemonset.Pod(t.DaemonSet, h.name, labels.Set{daemonset.HashLabel: t.hash})
			h.stored(client.Create(h.fleet.life, pod, metav1.CreateOptions{}))
		}
	}
}
