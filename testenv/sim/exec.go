package sim

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// podRunner runs scripts on a pod's host, for as long as the API is up and the pod runs.
type podRunner struct {
	*Client
	pod string
}

func (podRunner) Close() error { return nil }

func (r podRunner) Run(ctx context.Context, text string) ([]byte, error) {
	var node string
	reach := func() error {
		pod := get[corev1.Pod](r.world, kube.Pods.In(kube.System, r.pod))
		if r.world.apiDown || pod == nil || pod.Status.Phase != corev1.PodRunning {
			return remote.Interrupted("exec in pod %s: the stream has ended", r.pod)
		}
		node = pod.Spec.NodeName
		if r.world.tunnelled && !r.world.findHost(node).Serves() {
			return remote.Interrupted("exec in pod %s: no agent available", r.pod)
		}
		return nil
	}
	if _, err := r.call(ctx, nil, reach, func() ([]byte, error) { return nil, nil }); err != nil {
		return nil, err
	}
	return r.runOn(ctx, node, text, func(*host) error { return reach() })
}

// SetTunnelled makes exec depend on the node's Services, as konnectivity does.
func (w *World) SetTunnelled(on bool) {
	defer w.enter()()
	w.tunnelled = on
}

// isShellPod recognises the pods of --via-pods. They are a way in, like an SSH session, and no part of the state.
func isShellPod(ref kube.Ref) bool {
	return ref.Kind == kube.Pods && strings.HasPrefix(ref.Name, "kpmigrate-shell-")
}

func (w *World) shellPods() (count int) {
	for _, e := range w.kinds[kube.Pods] {
		if isShellPod(refOf(kube.Pods, e)) {
			count++
		}
	}
	return count
}

// ShellPods counts the pods of --via-pods.
func (w *World) ShellPods() int {
	defer w.enter()()
	return w.shellPods()
}

// MostShellPods is the most that there have been at once.
func (w *World) MostShellPods() int {
	defer w.enter()()
	return w.mostShellPods
}
