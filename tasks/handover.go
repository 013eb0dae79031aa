package tasks

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// AwaitKubelet makes sure that the kubelet will act on the handover at once.
type AwaitKubelet struct {
	ManifestDir string
	Reused      bool // the manifest to come has run here before
}

// Describe implements Task.
func (AwaitKubelet) Describe() Description {
	return Description{Action: "check the kubelet", ReadOnly: true, Gives: Clock}
}

// Apply implements Task.
func (t AwaitKubelet) Apply(ctx context.Context, env *Env) (bool, error) {
	// How long each takes to pass by itself: a restart, the next try at a watch, the next garbage collection.
	const restart, watch, collection = 5 * time.Second, 25 * time.Second, 70 * time.Second
	start := time.Now()
	err := wait.Soon(ctx, 2*collection, func(ctx context.Context) error {
		kubelet, err := hostscript.CheckKubelet(ctx, env.Host, t.ManifestDir)
		env.clockAhead = time.Until(kubelet.Now)
		switch waited := time.Since(start); {
		case err != nil:
			return err
		case kubelet.Trouble != "" && waited > restart:
			return errors.New(kubelet.Trouble)
		case kubelet.Trouble != "", kubelet.Unwatched && waited < watch, kubelet.BackOff && t.Reused && waited < collection:
			return wait.Pendingf("the kubelet is not ready: %+v", kubelet)
		case kubelet.Unwatched:
			env.Notice("the kubelet does not seem to watch " + t.ManifestDir + ", so the handover may wait for its next rescan")
		}
		return nil
	})
	return false, err
}

// AwaitGone waits until no proxy runs.
type AwaitGone struct {
	// Pods also waits for the pods, since a proxy that was not healthy may have no process to wait for.
	Pods bool
	// Briefly gives up quietly: putting the old proxy back must not hang on a kubelet that is stuck.
	Briefly bool
	// Forget waits on until the kubelet has forgotten the pod, or it would not try the same manifest again.
	Forget bool
	// Name waits on until the pod's name is free. A static pod that comes sooner is put off for 10 to 15 s.
	Name bool
}

// Describe implements Task.
func (AwaitGone) Describe() Description {
	return Description{Action: "wait until the old proxy has exited", ReadOnly: true, Needs: Workloads}
}

// Apply implements Task.
func (t AwaitGone) Apply(ctx context.Context, env *Env) (bool, error) {
	timeout := env.Timeout
	if t.Briefly {
		timeout = min(timeout, 10*time.Second)
	}
	const housekeeping, lastSteps = 5 * time.Second, time.Second
	start, pulse := time.Now(), func(ctx context.Context) (hostscript.Beat, error) { return hostscript.Pulse(ctx, env.Host, false) }
	if t.Name {
		pulse = func(ctx context.Context) (hostscript.Beat, error) { return hostscript.PulseForName(ctx, env.Host) }
	}
	ran, nameTaken := start, time.Time{}
	err := wait.Until(ctx, timeout, pollEvery, func(ctx context.Context) error {
		beat, err := pulse(ctx)
		if err == nil && beat.Fired {
			err = hostscript.Withdraw(ctx, env.Host)
		}
		if err != nil {
			return err
		}
		if beat.NameTaken {
			nameTaken = time.Now()
		}
		// On a full node the room is free only once the kubelet has let go of the pod.
		if t.Pods || env.full && len(beat.Processes) == 0 {
			if err := awaitPodsGone(ctx, env); err != nil {
				return err
			}
		}
		if len(beat.Processes) > 0 {
			ran = time.Now()
			return wait.Pendingf("kube-proxy still runs as process %d; is the kubelet working?", beat.Processes[0].PID)
		}
		if time.Since(nameTaken) < lastSteps && time.Since(ran) < housekeeping {
			return wait.Pendingf("the kubelet has not finished with the old pod")
		}
		if t.Forget && time.Since(start) < min(housekeeping, timeout) {
			return wait.Pendingf("the kubelet may not have forgotten the pod")
		}
		return nil
	})
	if t.Briefly && errors.Is(err, wait.ErrTimeout) {
		return false, nil
	}
	return false, err
}

func awaitPodsGone(ctx context.Context, env *Env) error {
	pods, err := env.pods(ctx, env.API.Reader, kube.System)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if !proxy.Runs(&pod.Spec) {
			continue
		}
		ref := kube.Pods.In(pod.Namespace, pod.Name)
		// No label stops a pod that a killed run left without a DaemonSet.
		if metav1.GetControllerOf(pod) == nil && pod.DeletionTimestamp == nil {
			if err := env.API.Delete(ctx, ref, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
		return wait.Pendingf("%s is still there; is the kubelet working?", ref)
	}
	return nil
}

// AwaitSync waits until the expected proxy, and no other, runs and has written its rules.
type AwaitSync struct {
	Static   bool
	Unit     bool   // it runs in no pod
	Reused   bool   // the manifest has run here before
	Mode     string // empty when it is not known
	Families []corev1.IPFamily
	// KeepFallback is set when the watchdog's fallback is the very proxy that we wait for.
	KeepFallback bool
}

// Describe implements Task.
func (AwaitSync) Describe() Description {
	return Description{Action: "wait for the new proxy's first sync", ReadOnly: true, Needs: Clock}
}

// Apply implements Task.
func (t AwaitSync) Apply(ctx context.Context, env *Env) (bool, error) {
	doctor := diagnosis{env: env, static: t.Static, reused: t.Reused, began: time.Now().Add(env.clockAhead - 2*time.Second), next: time.Now().Add(time.Second)}
	env.Idle()
	first, oldLog := true, ""
	arrived, runs := t.Static || t.Unit || !env.armed, false
	// A look takes the node's CPU from the proxy, which on a slow node then needs many times as long. Until it runs,
	// the looks must still hold off the watchdog.
	pause := func(look, waited time.Duration) time.Duration {
		if !runs {
			return max(pollEvery, min(look, hostscript.WatchdogQuiet/4))
		}
		return max(pollEvery, min(8*look, waited/4))
	}
	err := wait.Paced(ctx, env.Timeout, pause, func(ctx context.Context) error {
		due := time.Now().After(doctor.next)
		// There is no pulse until the kubelet has the pod, so the watchdog covers a control plane that stalls on the way.
		if !arrived {
			seen := podOnItsWay(ctx, env)
			if arrived = seen == ""; !arrived {
				return doctor.judge(ctx, seen, hostscript.Beat{}, due)
			}
		}
		beat, err := hostscript.Pulse(ctx, env.Host, due || first)
		if first && len(beat.Processes) == 0 {
			oldLog = beat.Log
		}
		first, runs = false, len(beat.Processes) > 0 && !beat.Fired
		if err == nil && beat.Fired && !t.KeepFallback {
			env.Notice("the new proxy was slow to come, so the watchdog's fallback had started; it is taken back")
			err = hostscript.Withdraw(ctx, env.Host)
		}
		if err != nil {
			return err
		}
		var seen string
		switch processes := beat.Processes; {
		case len(processes) == 0:
			seen = "no kube-proxy process runs"
		case len(processes) > 1 || processes[0].Static() != t.Static || (processes[0].PodUID == "") != t.Unit:
			seen = "another kube-proxy still runs"
		case !beat.SyncedFor(t.Families):
			seen = "kube-proxy runs but reports no sync"
		default:
			return t.verify(beat)
		}
		return doctor.judge(ctx, seen, beat, due)
	})
	if err != nil && doctor.log != oldLog && doctor.log != "" {
		err = fmt.Errorf("%w\nits last log lines:\n%s", err, doctor.log)
	}
	return false, err
}

// podOnItsWay says where the DaemonSet's pod is held up, or nothing once the kubelet has reported on it. After an outage
// of the API, a kubelet can take a minute to hear of a pod that is bound to its node.
func podOnItsWay(ctx context.Context, env *Env) (seen string) {
	seen = "the DaemonSet has put no pod on the node (see the controller manager and the scheduler)"
	pods, _ := env.pods(ctx, env.API.Within(0), kube.System) // an API that is down has placed nothing that we know of
	for _, pod := range pods {
		switch summary := facts.Summarise(pod); {
		case !proxy.Runs(&pod.Spec) || summary.Mirror || summary.Leaving:
		case len(pod.Status.ContainerStatuses) > 0 || pod.Status.Phase == corev1.PodFailed:
			return ""
		default:
			seen = "the kubelet has not taken up pod " + pod.Name
		}
	}
	return seen
}

func (t AwaitSync) verify(beat hostscript.Beat) error {
	if t.Mode != "" && beat.Mode != t.Mode {
		return fmt.Errorf("kube-proxy runs in mode %q, not %q", beat.Mode, t.Mode)
	}
	return nil
}
