package sim

import (
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// Reregister deletes a host's Node and restarts its kubelet, which makes a new one with the kubelet's own labels.
func (w *World) Reregister(name string) {
	defer w.change()()
	h := w.host(name)
	w.remove(kube.Node(name))
	w.settle()
	h.RestartKubelet()
	must(w.create(kube.Nodes, w.nodeOf(h)))
}

// SetMirror installs a webhook that moves the images of each DaemonSet that is written to a registry. Empty removes it.
func (w *World) SetMirror(registry string) {
	defer w.enter()()
	w.options.mirror = registry
}

// mutate is that webhook.
func (w *World) mutate(o object) {
	ds, isDaemonSet := o.(*appsv1.DaemonSet)
	if !isDaemonSet || w.options.mirror == "" {
		return
	}
	for i := range ds.Spec.Template.Spec.Containers {
		image := &ds.Spec.Template.Spec.Containers[i].Image
		*image = w.options.mirror + "/" + path.Base(*image)
	}
}

// PowerOff silences a host until PowerOn, and marks its Node and its pods as the node controller does after a while.
func (w *World) PowerOff(name string) {
	defer w.change()()
	h := w.host(name)
	h.unreachable, h.Kubelet = true, machine.Stopped
	edit(w, kube.Nodes, cluster{w}.Node(name), func(n *corev1.Node) {
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	})
	for _, pod := range (cluster{w}).Pods(name) {
		edit(w, kube.Pods, pod, func(pod *corev1.Pod) { pod.Status.Conditions = nil })
	}
}

// PowerOn boots a host that was powered off.
func (w *World) PowerOn(name string) {
	w.SetUnreachable(name, false)
	w.SetKubelet(name, machine.Running)
	w.SetNodeReady(name, true)
	w.Reboot(name)
}

// SetNodeReady makes a host's kubelet report its Node as ready, or as not, which it does when its runtime is down.
func (w *World) SetNodeReady(name string, ready bool) {
	defer w.change()()
	condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"}
	if !ready {
		condition = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Reason: "KubeletNotReady", Message: "container runtime is down"}
	}
	edit(w, kube.Nodes, cluster{w}.Node(name), func(n *corev1.Node) { n.Status.Conditions = []corev1.NodeCondition{condition} })
}

// Refs names the objects of a kind.
func (w *World) Refs(kind kube.Kind) (refs []kube.Ref) {
	defer w.enter()()
	for _, e := range w.kinds[kind] {
		refs = append(refs, refOf(kind, e))
	}
	return refs
}
