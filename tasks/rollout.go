package tasks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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
		live, err = env.API.Fetch(ctx, ref)
		ds := kube.As[appsv1.DaemonSet](live)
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

// restamp gives the pods the newest revision. Where a dead node holds up an earlier rollout, it leaves out, and counts,
// the pods which that has yet to replace.
func restamp(ctx context.Context, env *Env, ds *appsv1.DaemonSet) (left int32, err error) {
	revisions, err := kube.List[appsv1.ControllerRevision](ctx, env.API.Reader, selected(kube.Revisions, ds))
	revisions = slices.DeleteFunc(revisions, func(r *appsv1.ControllerRevision) bool { return !metav1.IsControlledBy(r, ds) })
	if err != nil || len(revisions) == 0 {
		return 0, err
	}
	slices.SortFunc(revisions, func(a, b *appsv1.ControllerRevision) int { return cmp.Compare(b.Revision, a.Revision) })
	dead, err := deadNodes(ctx, env, ds)
	if err != nil {
		return 0, err
	}
	const key = appsv1.DefaultDaemonSetUniqueLabelKey
	hash, behind := revisions[0].Labels[key], map[string]bool{}
	for _, revision := range revisions[min(2, len(revisions)):] { // before ours, and the one that ours follows
		behind[revision.Labels[key]] = len(dead) > 0
	}
	stale := func(pod *corev1.Pod) bool {
		if !metav1.IsControlledBy(pod, ds) || pod.Labels[key] == hash {
			return false
		}
		if behind[pod.Labels[key]] {
			left++
		}
		return !behind[pod.Labels[key]]
	}
	err = labelPods(ctx, env, selected(kube.Pods, ds), stale, kube.Object(nil).With(hash, key))
	return left, err
}
