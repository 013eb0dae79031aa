package pods

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// podsPerTurn is what a node's turn can need: its own pod, that of the node which probes it, and that of the next
	// node, which gets ready meanwhile.
	podsPerTurn = 3
	// maxKept is the most nodes that each keep their pod for a whole command. Each pod holds a stream through the API server.
	maxKept = 1200
)

// Room is how many pods a command may have at once.
type Room int

// Turns is how many nodes can have their turn at once, and never wait for a pod's place.
func (r Room) Turns() int { return max(1, int(r)/podsPerTurn) }

// RoomFor gives each node a pod of its own where that fits. Under a quota it leaves half of what is free, since the
// new proxies need pods too.
func (p *Pods) RoomFor(ctx context.Context, nodes, forks int) (Room, error) {
	quotas, err := kube.List[corev1.ResourceQuota](ctx, p.API.Reader, kube.Query{Kind: kube.Quotas, Namespace: kube.System})
	if apierrors.IsForbidden(err) {
		return Room(forks), nil // there may be one
	}
	if err != nil {
		return 0, err
	}
	room := podsPerTurn * forks
	if nodes <= maxKept {
		room = max(room, nodes)
	}
	for _, quota := range slices.DeleteFunc(quotas, countsOnlyPriorities) {
		for _, name := range []corev1.ResourceName{corev1.ResourcePods, "count/pods"} {
			hard, limits := quota.Spec.Hard[name]
			used := quota.Status.Used[name]
			if limits {
				room = min(room, int(hard.Value()-used.Value())/2)
			}
		}
	}
	return Room(max(1, room)), nil
}

// countsOnlyPriorities holds for a quota on the pods of some priority classes, such as GKE's. Ours have none.
func countsOnlyPriorities(quota *corev1.ResourceQuota) bool {
	if quota.Spec.ScopeSelector == nil {
		return false
	}
	return slices.ContainsFunc(quota.Spec.ScopeSelector.MatchExpressions, func(scope corev1.ScopedResourceSelectorRequirement) bool {
		return scope.ScopeName == corev1.ResourceQuotaScopePriorityClass && scope.Operator == corev1.ScopeSelectorOpIn
	})
}

// Allow sets the limit. Pods that exist already stay.
func (p *Pods) Allow(room Room) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.Limit = int(room)
}
