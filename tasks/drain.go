package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	shellpods "github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Drain evicts the node's workloads by the rules of `kubectl drain`, and waits for them to go.
type Drain struct {
	Timeout        time.Duration
	DeleteEmptyDir bool
}

// Describe implements Task.
func (Drain) Describe() Description {
	return Description{Action: "drain the node", Writes: []kube.Kind{kube.Evictions}}
}

// Apply implements Task. The pods are chosen once: one that tolerates the cordon comes straight back, and evicting its
// successors would never end.
func (t Drain) Apply(ctx context.Context, env *Env) (changed bool, err error) {
	// Not from the cache, which could lack a pod that arrived just before the cordon.
	onNode := kube.Query{Kind: kube.Pods, Fields: "spec.nodeName=" + env.Node}
	pods, err := kube.List[corev1.Pod](ctx, env.API.Reader, onNode)
	if err != nil {
		return false, err
	}
	pods, err = t.choose(pods)
	if err != nil {
		return false, err
	}
	chosen := map[types.UID]bool{}
	for _, pod := range pods {
		chosen[pod.UID] = true
	}
	err = wait.Until(ctx, t.Timeout, time.Second, func(ctx context.Context) error {
		now, err := kube.List[corev1.Pod](ctx, env.API.Reader, onNode)
		if err != nil {
			return err
		}
		left := slices.DeleteFunc(now, func(pod *corev1.Pod) bool { return !chosen[pod.UID] })
		evicted, err := evictAll(ctx, env, left)
		changed = changed || evicted
		return err
	})
	return changed, err
}

// evictAll asks once for the eviction of each pod, and is pending while there is any.
func evictAll(ctx context.Context, env *Env, pods []*corev1.Pod) (evicted bool, pending error) {
	for _, pod := range pods {
		ref := kube.Pods.In(pod.Namespace, pod.Name)
		pending = cmp.Or(pending, wait.Pendingf("%s is still there", ref))
		if pod.DeletionTimestamp != nil {
			continue
		}
		err := env.API.Evict(ctx, ref, pod.UID)
		switch {
		case err == nil:
			evicted = true
		case apierrors.IsTooManyRequests(err):
			pending = wait.Pendingf("%s cannot be evicted yet; see its disruption budget", ref)
		case errors.Is(err, kube.ErrUnavailable):
			pending = wait.Pending(err)
		case !leavesAnyway(err):
			return evicted, err
		}
	}
	return evicted, pending
}

func leavesAnyway(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// choose returns the pods to evict, or else every reason to evict none.
func (t Drain) choose(pods []*corev1.Pod) (chosen []*corev1.Pod, err error) {
	for _, pod := range pods {
		ref := kube.Pods.In(pod.Namespace, pod.Name)
		scratch := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
		owner := metav1.GetControllerOf(pod)
		isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey] != ""
		isDaemon := owner != nil && owner.Kind == "DaemonSet"
		isOurShell := pod.Labels[shellpods.Label] != "" && pod.Namespace == kube.System
		switch {
		case kube.PodHasEnded(pod), isMirror, isDaemon, isOurShell:
		case pod.DeletionTimestamp != nil:
			chosen = append(chosen, pod)
		case owner == nil:
			err = errors.Join(err, fmt.Errorf("%s has no controller, so evicting it would lose it: move it yourself", ref))
		case scratch && !t.DeleteEmptyDir:
			err = errors.Join(err, fmt.Errorf("%s would lose the data in its emptyDir: move it yourself, or pass --delete-emptydir-data", ref))
		default:
			chosen = append(chosen, pod)
		}
	}
	return chosen, err
}
