package pods

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheImageIsOneThatTheNodeHasAndTrusts(t *testing.T) {
	pod := func(name string, phase corev1.PodPhase) *corev1.Pod {
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: name, Image: name + ":1"}}}, Status: corev1.PodStatus{Phase: phase}}
	}
	ours := pod("shell", corev1.PodRunning)
	ours.ObjectMeta = metav1.ObjectMeta{Labels: map[string]string{Label: "earlier"}}
	const tenants, official = "tenant.example/kube-proxy:v1", "registry.k8s.io/kube-proxy:v1.34.3"
	for want, c := range map[string]struct {
		system  []*corev1.Pod
		present []string
	}{
		"kube-proxy:1": {[]*corev1.Pod{pod("agent", corev1.PodRunning), pod("kube-proxy", corev1.PodRunning)}, nil},
		"agent:1":      {[]*corev1.Pod{ours, pod("kube-proxy", corev1.PodPending), pod("agent", corev1.PodRunning)}, []string{official}},
		official:       {nil, []string{tenants, official}},
		lastResort:     {nil, []string{tenants}},
	} {
		node := &corev1.Node{}
		for _, name := range c.present {
			node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{name}})
		}
		got, _ := chooseImage(node, c.system)
		assert.Equal(t, want, got)
	}
}

func TestAHostWithoutAShellIsNamedAsTheCause(t *testing.T) {
	failed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "StartError", Message: `exec: "/host-bin/sh": no such file or directory`}}
	pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{State: failed}}}}
	assert.ErrorContains(t, started(pod), "the host has no /bin/sh")
}
