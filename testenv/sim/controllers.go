package sim

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/daemonset"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// settle runs the controllers and the kubelets until none has anything to write.
func (w *World) settle() {
	for range 100 + 10*len(w.hosts) {
		before := w.version
		w.collectGarbage()
		w.operateCalico()
		w.issueTokens()
		for _, ds := range all[appsv1.DaemonSet](w, kube.DaemonSets) {
			w.syncDaemonSet(ds)
		}
		w.schedule()
		for _, h := range w.hosts {
			h.Sync(cluster{w}, w.clock)
		}
		if w.version == before {
			return
		}
	}
	panic("sim: the controllers do not settle")
}

func (w *World) storedKinds() []kube.Kind { return slices.Sorted(maps.Keys(w.kinds)) }

// collectGarbage takes an owner of a kind that is not simulated, such as a ReplicaSet, to exist.
func (w *World) collectGarbage() {
	for _, kind := range w.storedKinds() {
		for _, e := range w.kinds[kind] {
			if pod, isPod := e.object.(*corev1.Pod); isPod && pod.Spec.NodeName != "" && w.find(kube.Node(pod.Spec.NodeName)) == nil {
				w.remove(refOf(kind, e))
				continue
			}
			owners := e.GetOwnerReferences()
			if len(owners) > 0 && !slices.ContainsFunc(owners, func(r metav1.OwnerReference) bool { return w.ownerExists(e.GetNamespace(), r) }) {
				_ = w.delete(kind, e, metav1.DeleteOptions{}) // only a precondition can fail
			}
		}
	}
}

func (w *World) ownerExists(namespace string, owner metav1.OwnerReference) bool {
	kind := kindOf(owner.APIVersion, owner.Kind)
	if !w.serves(kind) {
		return true
	}
	if kind == kube.Nodes {
		namespace = ""
	}
	e := w.find(kind.In(namespace, owner.Name))
	return e != nil && e.GetUID() == owner.UID
}

// schedule binds each pending pod to the first node that has room.
func (w *World) schedule() {
	for _, pod := range all[corev1.Pod](w, kube.Pods) {
		if pod.Spec.NodeName != "" {
			continue
		}
		for _, node := range all[corev1.Node](w, kube.Nodes) {
			if run, _ := daemonset.Placement(&pod.Spec, node); run && !node.Spec.Unschedulable && w.activePods(node.Name) < node.Status.Allocatable.Pods().Value() {
				edit(w, kube.Pods, pod, func(pod *corev1.Pod) { pod.Spec.NodeName = node.Name })
				break
			}
		}
	}
}

func (w *World) activePods(node string) (n int64) {
	for _, pod := range (cluster{w}).Pods(node) {
		if pod.Status.Phase != corev1.PodFailed {
			n++
		}
	}
	return n
}

// warn records an event once for each object and reason.
func (w *World) warn(about object, reason, message string) {
	name := fmt.Sprintf("%s.%.8s.%x", about.GetName(), about.GetUID(), reason)
	if w.find(kube.Events.In(about.GetNamespace(), name)) != nil {
		return
	}
	w.put(kube.Events, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: about.GetNamespace(), Name: name},
		InvolvedObject: corev1.ObjectReference{Kind: kindName(about), Namespace: about.GetNamespace(), Name: about.GetName(), UID: about.GetUID()},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message,
		Count: 1, FirstTimestamp: w.timestamp(), LastTimestamp: w.timestamp(),
	})
}

// cluster is the world as a kubelet sees it.
type cluster struct{ w *World }

var _ machine.API = cluster{}

func (c cluster) Node(name string) *corev1.Node { return get[corev1.Node](c.w, kube.Node(name)) }

func (c cluster) Pods(node string) (pods []*corev1.Pod) {
	for _, e := range c.w.kinds[kube.Pods] {
		if pod := e.object.(*corev1.Pod); pod.Spec.NodeName == node {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (c cluster) ConfigMap(namespace, name string) *corev1.ConfigMap {
	return get[corev1.ConfigMap](c.w, kube.ConfigMaps.In(namespace, name))
}

func (c cluster) PutPod(pod *corev1.Pod) { c.w.put(kube.Pods, pod) }

func (c cluster) RemovePod(pod *corev1.Pod) { c.w.remove(refOf(kube.Pods, pod)) }

func (c cluster) Warn(pod *corev1.Pod, reason, message string) { c.w.warn(pod, reason, message) }

func (c cluster) Serves(address netip.Addr) (serves, isNode bool) {
	h := c.w.findHost(address.String())
	for _, other := range c.w.hosts {
		if other.Floating == address {
			h = other
		}
	}
	return h != nil && h.ServesNodePorts(address), h != nil
}
