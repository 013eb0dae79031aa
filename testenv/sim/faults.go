package sim

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// SetUnreachable cuts SSH to a host. Its kubelet carries on.
func (w *World) SetUnreachable(name string, unreachable bool) {
	defer w.enter()()
	w.host(name).unreachable = unreachable
}

// SetAPIDown refuses every client's connections. Controllers and proxies carry on.
func (w *World) SetAPIDown(down bool) {
	defer w.enter()()
	w.apiDown = down
}

// Deny takes a permission away from every client. The verb may be "*", and the resource may be "pods/eviction".
func (w *World) Deny(verb, resource string) {
	defer w.enter()()
	w.denials = append(w.denials, [2]string{verb, resource})
}

// SetKubelet freezes, stops or resumes a kubelet. Its Node stays Ready, as a real one does for the first 40 s.
func (w *World) SetKubelet(name string, state machine.Kubelet) {
	w.On(name, func(m *machine.Machine) {
		if m.Kubelet == machine.Stopped && state == machine.Running {
			m.RestartKubelet()
		}
		m.Kubelet = state
	})
}

// SetDiskFull makes writes outside /run fail.
func (w *World) SetDiskFull(name string, full bool) {
	w.On(name, func(m *machine.Machine) { m.DiskFull = full })
}

// BreakProxies gives a fault to the host's new proxies that match, or with nil to all. machine.Healthy repairs them.
func (w *World) BreakProxies(name string, fault machine.Fault, match func(machine.Process) bool) {
	w.On(name, func(m *machine.Machine) {
		m.Fault = func(p machine.Process) machine.Fault {
			if match == nil || match(p) {
				return fault
			}
			return machine.Healthy
		}
	})
}

// FillNode puts a workload on a node and lowers its pod limit to what it then runs. With pending, another workload
// waits for the first free slot.
func (w *World) FillNode(name string, pending bool) {
	defer w.change()()
	w.addWorkload("filler-"+name, name, true)
	edit(w, kube.Nodes, cluster{w}.Node(name), func(node *corev1.Node) {
		node.Status.Allocatable[corev1.ResourcePods] = quantity.MustParse(fmt.Sprint(w.activePods(name)))
	})
	if pending {
		w.addWorkload("pending-"+name, name, false)
	}
}

func (w *World) addWorkload(name, node string, bound bool) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, Labels: map[string]string{"app": "web"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "example.test/web:1"}}},
	}
	if bound {
		pod.Spec.NodeName = node
	} else {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	}
	must(w.create(kube.Pods, pod))
}
