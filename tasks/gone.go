package tasks

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// housekeeping is the longest that the kubelet usually needs to finish with a pod whose process has ended.
const housekeeping = 5 * time.Second

// AwaitGone waits until no proxy runs.
type AwaitGone struct {
	// AwaitsPods also waits for the pods, since a proxy that was not healthy may have no process to wait for.
	AwaitsPods bool
	// AwaitsForgetting waits on until the kubelet has forgotten the pod, or it would not try the same manifest again.
	AwaitsForgetting bool
	// AwaitsFreeName waits on until the pod's name is free. A static pod that comes sooner is put off for 10 to 15 s.
	AwaitsFreeName bool
}

// Describe implements Task.
func (AwaitGone) Describe() Description {
	return Description{Action: "wait until the old proxy has exited", ReadOnly: true, Needs: Workloads}
}

// Apply implements Task.
func (t AwaitGone) Apply(ctx context.Context, env *Env) (bool, error) {
	if env.watchdog.oneWrite {
		return false, nil // LeaveDaemonSet has waited, and the new proxy may run already
	}
	if env.Vantage.Node == nil {
		return false, wait.Until(ctx, env.Timeout, 5*pollEvery, env.checkPodsGone)
	}
	const lastSteps = time.Second // from the removal of a pod's cgroup until its name is free
	start := time.Now()
	lastRan, nameLastTaken := start, time.Time{}
	return false, wait.Paced(ctx, env.Timeout, pauseInHandover, func(ctx context.Context) error {
		beat, err := t.look(ctx, env)
		if err != nil {
			return err
		}
		if beat.NameTaken {
			nameLastTaken = time.Now()
		}
		runs := len(beat.Processes) > 0
		if runs {
			lastRan = time.Now()
		}
		// On a full node the room is free only once the kubelet has let go of the pod.
		if t.AwaitsPods || env.full && !runs {
			err = env.checkPodsGone(ctx)
		}
		switch {
		case runs:
			return wait.Pendingf("kube-proxy still runs as process %d; is the kubelet working?", beat.Processes[0].PID)
		case err != nil:
			return err
		case time.Since(nameLastTaken) < lastSteps && time.Since(lastRan) < housekeeping:
			return wait.Pendingf("the kubelet has not finished with the old pod")
		case t.AwaitsForgetting && time.Since(start) < min(housekeeping, env.Timeout):
			return wait.Pendingf("the kubelet may not have forgotten the pod")
		}
		return nil
	})
}

// look also takes back a fallback that has started while the run was held up.
func (t AwaitGone) look(ctx context.Context, env *Env) (beat hostscript.Beat, err error) {
	if t.AwaitsFreeName {
		beat, err = hostscript.PulseForName(ctx, env.Host)
	} else {
		beat, err = hostscript.Pulse(ctx, env.Host, false)
	}
	if err == nil && beat.Fired {
		err = hostscript.Withdraw(ctx, env.Host)
	}
	return beat, err
}

// checkPodsGone is pending while the API shows a proxy's pod on the node.
func (e *Env) checkPodsGone(ctx context.Context) error {
	pods, err := e.proxyPods(ctx, e.API.Reader)
	if err != nil || len(pods) == 0 {
		return err
	}
	pod := pods[0]
	ref := kube.Pods.In(pod.Namespace, pod.Name)
	// No label stops a pod that a killed run left without a DaemonSet.
	if metav1.GetControllerOf(pod) == nil && pod.DeletionTimestamp == nil {
		err = e.API.Delete(ctx, ref, metav1.DeleteOptions{})
		if err != nil {
			return err
		}
	}
	return wait.Pendingf("%s is still there; is the kubelet working?", ref)
}
