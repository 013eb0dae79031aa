package tasks

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// deadNodes names the nodes that are not ready and hold a pod of the DaemonSet. A rollout never gets past them.
func deadNodes(ctx context.Context, env *Env, ds *appsv1.DaemonSet) (names []string, err error) {
	// The pods of such a node are marked as not ready, so only their nodes need a look.
	var suspects []string
	err = kube.Each(ctx, env.API.Reader, selected(kube.Pods, ds), func(pod *corev1.Pod) {
		if summary := facts.Summarise(pod); pod.Spec.NodeName != "" && (!summary.Ready || summary.Leaving) {
			suspects = append(suspects, pod.Spec.NodeName)
		}
	})
	for _, name := range suspects {
		n, err := kube.Get[corev1.Node](ctx, env.API.Reader, kube.Node(name))
		if err != nil {
			return nil, err
		}
		if n != nil && slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
		}) {
			names = append(names, name)
		}
	}
	return names, err
}

// awaitSettled returns the DaemonSet, or nil, once it is neither being deleted nor rolling out. Stamping the pods of
// an unfinished rollout would pass off old ones as new. With pastDead it does not wait for one that cannot end.
func awaitSettled(ctx context.Context, env *Env, ref kube.Ref, pastDead bool) (live kube.Object, err error) {
	err = wait.Soon(ctx, env.Timeout, func(ctx context.Context) (err error) {
		live, err = env.fetch(ctx, ref)
		ds := kube.MustAs[appsv1.DaemonSet](live)
		if ds.DeletionTimestamp != nil {
			return wait.Pendingf("%s is still being deleted", ref)
		}
		if !facts.Rolling(ds) {
			return err
		}
		dead, err := deadNodes(ctx, env, ds)
		stuck := fmt.Sprintf("the rolling update of %s is held up by %s, which is not ready", ref, strings.Join(dead, ", "))
		switch {
		case err != nil:
			return err
		case len(dead) == 0:
			return wait.Pendingf("%s is in the middle of a rolling update: see `kubectl -n %s rollout status ds/%s`", ref, ref.Namespace, ref.Name)
		case !pastDead:
			return fmt.Errorf("%s: repair that node, or delete its Node", stuck)
		}
		env.Notice(stuck + "; going on without it, and the update stays pending")
		return nil
	})
	return live, err
}

// restamp gives the pods the revision of the DaemonSet's template. Where a dead node holds up an earlier rollout, it
// leaves out, and counts, the pods which that has yet to replace.
func restamp(ctx context.Context, env *Env, ds *appsv1.DaemonSet) (left int32, err error) {
	const hashLabel = appsv1.DefaultDaemonSetUniqueLabelKey
	revisions, err := kube.List[appsv1.ControllerRevision](ctx, env.API.Reader, selected(kube.Revisions, ds))
	if err != nil {
		return 0, err
	}
	revisions = slices.DeleteFunc(revisions, func(r *appsv1.ControllerRevision) bool { return !metav1.IsControlledBy(r, ds) })
	slices.SortFunc(revisions, func(a, b *appsv1.ControllerRevision) int { return cmp.Compare(b.Revision, a.Revision) })
	current := indexOfTemplate(revisions, ds)
	if current < 0 {
		return 0, wait.Pendingf("the controller manager has made no revision of the new template of daemonset %s", ds.Name)
	}
	hash := revisions[current].Labels[hashLabel]
	dead, err := deadNodes(ctx, env, ds)
	if err != nil {
		return 0, err
	}
	// The newest of the other revisions differs from ours only in where it runs. Any before it is really out of date.
	outdated := map[string]bool{}
	others := slices.Delete(revisions, current, current+1)
	if len(dead) > 0 && len(others) > 0 {
		for _, revision := range others[1:] {
			outdated[revision.Labels[hashLabel]] = true
		}
	}
	needsStamp := func(pod *corev1.Pod) bool {
		if !metav1.IsControlledBy(pod, ds) || pod.Labels[hashLabel] == hash {
			return false
		}
		if outdated[pod.Labels[hashLabel]] {
			left++
			return false
		}
		return true
	}
	err = labelPods(ctx, env, selected(kube.Pods, ds), needsStamp, kube.Object(nil).With(hash, hashLabel))
	return left, err
}

// indexOfTemplate finds the first revision that holds the DaemonSet's template, or returns -1. The controller goes by
// the content too (Match in kubernetes/pkg/controller/daemon). It numbers revisions from its cache, so after a restart
// of the API another may have the same number, or a higher one.
func indexOfTemplate(revisions []*appsv1.ControllerRevision, ds *appsv1.DaemonSet) int {
	return slices.IndexFunc(revisions, func(revision *appsv1.ControllerRevision) bool {
		var patch appsv1.DaemonSet
		err := json.Unmarshal(revision.Data.Raw, &patch)
		return err == nil && equality.Semantic.DeepEqual(patch.Spec.Template, ds.Spec.Template)
	})
}
