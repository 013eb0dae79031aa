package tasks

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// AwaitSync waits until the expected proxy, and no other, runs and has written its rules.
type AwaitSync struct {
	Static   bool
	Unit     bool   // it runs in no pod
	Reused   bool   // the manifest has run here before
	Mode     string // empty when it is not known
	Families []corev1.IPFamily
	// NoMetrics is set for a proxy that cannot report a sync. Only the way back leads to one.
	NoMetrics bool
	// KeepFallback is set when the watchdog's fallback is the very proxy that we wait for.
	KeepFallback bool
	// PutBack waits out every trouble until the time-out, since there is no other proxy to turn to.
	PutBack bool
}

// Describe implements Task.
func (AwaitSync) Describe() Description {
	return Description{Action: "wait for the new proxy's first sync", ReadOnly: true, Needs: Clock}
}

// Apply implements Task.
func (t AwaitSync) Apply(ctx context.Context, env *Env) (bool, error) {
	env.Idle()
	env.watchdog.needsRules = false
	env.watchdog.syncedAt = time.Time{}
	w := &syncWait{AwaitSync: t, env: env, doctor: newDiagnosis(env, t)}
	w.podArrived = t.Static || t.Unit || !env.watchdog.hasFallback()
	err := wait.Paced(ctx, env.Timeout, w.pause, w.check)
	if err == nil && !t.KeepFallback && !t.PutBack {
		env.watchdog.syncedAt = time.Now()
	}
	if log := w.doctor.log; err != nil && log != "" && log != w.oldLog {
		return false, fmt.Errorf("%w\nits last log lines:\n%s", err, log)
	}
	return false, err
}

// syncWait is the state of one AwaitSync.
type syncWait struct {
	AwaitSync
	env    *Env
	doctor *diagnosis

	podArrived bool // the kubelet has the DaemonSet's pod, or we need not ask
	looked     bool
	oldLog     string // of the proxy before this one
	runs       bool
	pid        int
	pidSince   time.Time
}

// pause spaces the looks. Each takes the node's CPU from the proxy, which on a slow node then needs many times as long.
// So the longer the proxy has run without a sync, the longer it is left alone.
func (w *syncWait) pause(look, waited time.Duration) time.Duration {
	usual := pauseInHandover(look, waited)
	if !w.runs {
		return usual
	}
	return max(usual, min(8*look, time.Since(w.pidSince)/4))
}

func (w *syncWait) check(ctx context.Context) error {
	due := w.doctor.isDue()
	// There is no pulse until the kubelet has the pod, so the watchdog covers a control plane that stalls on the way.
	if !w.podArrived {
		heldUp := w.env.podHeldUp(ctx)
		if heldUp != "" {
			return w.doctor.judge(ctx, heldUp, hostscript.Beat{}, due)
		}
		w.podArrived = true
	}
	beat, err := w.look(ctx, due)
	if err != nil {
		return err
	}
	lacks := w.lacks(beat)
	if lacks != "" {
		return w.doctor.judge(ctx, lacks, beat, due)
	}
	if w.Mode != "" && beat.Mode != w.Mode && !w.NoMetrics && !w.PutBack {
		return fmt.Errorf("kube-proxy runs in mode %q, not %q", beat.Mode, w.Mode)
	}
	return nil
}

func (w *syncWait) look(ctx context.Context, withLog bool) (hostscript.Beat, error) {
	beat, err := hostscript.Pulse(ctx, w.env.Host, withLog || !w.looked)
	if err != nil {
		return beat, err
	}
	if !w.looked && len(beat.Processes) == 0 {
		w.oldLog = beat.Log
	}
	w.looked = true
	w.runs = len(beat.Processes) > 0 && !beat.Fired
	if !beat.Fired || w.KeepFallback {
		return beat, nil
	}
	// A fallback manifest takes the place of a static proxy's. Without it the node would have no manifest at all.
	if w.Static && w.env.watchdog.orders.Unit == "" {
		return beat, errFellBack
	}
	w.env.Notice("the new proxy was slow to come, so the watchdog's fallback had started; it is taken back")
	return beat, hostscript.Withdraw(ctx, w.env.Host)
}

// lacks says what is missing before the proxy counts as synced, or nothing.
func (w *syncWait) lacks(beat hostscript.Beat) string {
	const usualSync = 5 * time.Second
	if len(beat.Processes) == 0 {
		return "no kube-proxy process runs"
	}
	process := beat.Processes[0]
	inUnit := process.PodUID == ""
	if len(beat.Processes) > 1 || process.Static() != w.Static || inUnit != w.Unit {
		return "another kube-proxy still runs"
	}
	// A put-back goes on if the failed proxy is slow to end. Taken for the old one, that would lose its rules in the clean-up.
	if w.PutBack && process.PID == w.env.newPID {
		return "the proxy that failed still runs; is the kubelet working?"
	}
	if !w.PutBack {
		w.env.newPID = process.PID
	}
	if process.PID != w.pid {
		w.pid, w.pidSince = process.PID, time.Now()
	}
	if w.NoMetrics && time.Since(w.pidSince) >= usualSync {
		return ""
	}
	if !beat.SyncedFor(w.Families) {
		return "kube-proxy runs but reports no sync"
	}
	return ""
}

// podHeldUp says where the DaemonSet's pod is held up, or nothing once the kubelet has reported on it. After an outage
// of the API, a kubelet can take a minute to hear of a pod that is bound to its node.
func (e *Env) podHeldUp(ctx context.Context) string {
	where := "the DaemonSet has put no pod on the node (see the controller manager and the scheduler)"
	pods, _ := e.proxyPods(ctx, e.API.Within(0)) // an API that is down has placed nothing that we know of
	for _, pod := range pods {
		summary := facts.Summarise(pod)
		if summary.Mirror || summary.Leaving {
			continue
		}
		if len(pod.Status.ContainerStatuses) > 0 || pod.Status.Phase == corev1.PodFailed {
			return ""
		}
		where = "the kubelet has not taken up pod " + pod.Name
	}
	return where
}
