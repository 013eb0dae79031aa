//go:build linux

package fleet

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// execRoundTrips is what a stream costs before its first script: TCP, TLS, the upgrade, and the shell's greeting.
const execRoundTrips = 4

// OpenPod stands in for exec, which a simulated kubelet does not serve. It has the latency of the Conditions.
func (f *Fleet) OpenPod(name string) remote.Connection {
	latency := f.conditions.Load().Latency
	time.Sleep(execRoundTrips * latency)
	pod, err := f.client.CoreV1().Pods(kube.System).Get(f.life, name, metav1.GetOptions{})
	return stream{func(_ context.Context, script string) ([]byte, error) {
		if err != nil {
			return nil, remote.Interrupted("%w", err)
		}
		time.Sleep(latency / 2)
		defer time.Sleep(latency / 2)
		return f.byName[pod.Spec.NodeName].run(script)
	}}
}

type stream struct{ remote.RunnerFunc }

func (stream) Close() error { return nil }

// countShellPod follows the watch, whose events come in the order of the API's writes.
func (f *Fleet) countShellPod(pod *corev1.Pod, deleted bool) {
	f.shells.Lock()
	defer f.shells.Unlock()
	if deleted {
		delete(f.shells.now, pod.Name)
	} else if pod.Labels[pods.Label] != "" {
		f.shells.now[pod.Name] = true
	}
	f.shells.most = max(f.shells.most, len(f.shells.now))
}
