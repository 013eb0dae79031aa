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
		images := candidateImages(node, c.system)
		assert.Equal(t, want, images[0].name)
		assert.Equal(t, lastResort, images[len(images)-1].name)
	}
}

func TestAnImageThatFailedIsTriedLast(t *testing.T) {
	var learnt lessons
	learnt.noteFailure("wolfi:1")
	images := learnt.likeliestFirst([]image{{name: "wolfi:1"}, {name: "agent:1"}, {name: lastResort}})
	assert.Equal(t, []image{{name: "agent:1"}, {name: lastResort}, {name: "wolfi:1"}}, images)
}

func TestLib64IsLeftOutOnlyOnTheKindOfHostThatLacksIt(t *testing.T) {
	node := func(system string) *corev1.Node {
		return &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{OSImage: system, Architecture: "amd64"}}}
	}
	var learnt lessons
	learnt.noteNoLib64(node("Alpine Linux v3.21"))
	assert.NotContains(t, learnt.hostDirectories(node("Alpine Linux v3.21")), lib64)
	assert.Contains(t, learnt.hostDirectories(node("Rocky Linux 9.5")), lib64)
}

func TestAContainerThatCannotRunTheShellBlamesItsImage(t *testing.T) {
	const message = `exec: "/host-bin/sh": no such file or directory`
	for phase, state := range map[corev1.PodPhase]corev1.ContainerState{
		corev1.PodFailed:  {Terminated: &corev1.ContainerStateTerminated{Reason: "StartError", ExitCode: 128, Message: message}},
		corev1.PodPending: {Waiting: &corev1.ContainerStateWaiting{Reason: "CreateContainerError", Message: message}},
	} {
		pod := &corev1.Pod{
			Spec:   corev1.PodSpec{Containers: []corev1.Container{{Image: "wolfi:1"}}},
			Status: corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{State: state}}},
		}
		assert.ErrorIs(t, started(pod), errBadImage)
		assert.ErrorContains(t, started(pod), "in the image wolfi:1")
	}
}
