package facts

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Room says whether a node can take one more pod the size of its proxy.
type Room int

// It is read only for the nodes in Needs.Room.
const (
	RoomUnread Room = iota
	HasRoom
	NoRoom
)

// readRoom finds out whether the node is full.
func (n *Node) readRoom(ctx context.Context, api kube.Reader) error {
	pods, err := kube.List[corev1.Pod](ctx, api, kube.Query{Kind: kube.Pods, Fields: "spec.nodeName=" + n.Name, Cached: true})
	if err != nil {
		return err
	}
	n.Room = HasRoom
	if Full(n.Object, pods) {
		n.Room = NoRoom
	}
	return nil
}

// Full reports whether the node lacks room for one more pod the size of its proxy.
func Full(n *corev1.Node, pods []*corev1.Pod) bool {
	// Amounts are in thousandths, and the count of pods starts with the new proxy.
	needed := map[corev1.ResourceName]int64{corev1.ResourcePods: 1000}
	for _, pod := range pods {
		if kube.PodHasEnded(pod) {
			continue
		}
		needed[corev1.ResourcePods] += 1000
		for name, quantity := range resource.PodRequests(pod, resource.PodResourcesOptions{}) {
			needed[name] += quantity.MilliValue()
			if proxy.Runs(&pod.Spec) { // once more, for the new proxy
				needed[name] += quantity.MilliValue()
			}
		}
	}
	for name, amount := range needed {
		if allocatable, known := n.Status.Allocatable[name]; known && amount > allocatable.MilliValue() {
			return true
		}
	}
	return false
}
