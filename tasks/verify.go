package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/probe"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// BrokenServices is the trap that accepts a loss of traffic which the operator intends.
const BrokenServices = "broken-services"

// ProbeBefore notes which Services work, for Verify.
type ProbeBefore struct {
	Targets []probe.Target
	// Required is set where the probe is the only proof of what is to come, so that one which finds nothing fails.
	Required bool
}

// Describe implements Task.
func (ProbeBefore) Describe() Description {
	return Description{Action: "probe Services from the node, from a pod and from outside", ReadOnly: true, Gives: Traffic}
}

// Apply implements Task.
func (t ProbeBefore) Apply(ctx context.Context, env *Env) (bool, error) {
	vantage, err := env.vantage(ctx)
	if err != nil {
		return false, err
	}
	if env.traffic, err = probe.Run(ctx, vantage, t.Targets); err != nil {
		return false, err
	}
	unproven := env.traffic.Unproven()
	if t.Required && env.traffic.Worked() == 0 {
		return false, fmt.Errorf("no Service answers on this node even now, so a probe could prove nothing: repair that, roll back, or pass --replacement=none\n%s", health.Some(unproven))
	}
	env.noticeGaps(unproven)
	return false, nil
}

func (e *Env) noticeGaps(gaps []string) {
	if len(gaps) > 0 {
		e.Notice("not checked: " + health.Some(gaps))
	}
}

// vantage names the node's pods, and lets the API server stand in for a peer, through any pod on the node's network.
func (e *Env) vantage(ctx context.Context) (probe.Vantage, error) {
	pods, err := e.pods(ctx, e.API.Reader, "")
	v := e.Vantage
	v.Pods = map[string]string{}
	for _, pod := range pods {
		v.Pods[string(pod.UID)] = pod.Namespace + "/" + pod.Name
		if pod.Namespace == kube.System && pod.Spec.HostNetwork && pod.Status.PodIP != "" && pod.DeletionTimestamp == nil {
			v.Outside = func(ctx context.Context, port uint16) (bool, error) {
				return e.API.Connects(ctx, kube.Pods.In(pod.Namespace, pod.Name), port)
			}
		}
	}
	return v, err
}

// Verify fails unless the node is healthy and every path that worked at ProbeBefore still does.
type Verify struct {
	Proxy   *proxy.Settings // nil where the node is to run none; empty where they are not known
	Targets []probe.Target
	Lenient bool // the operator accepts BrokenServices
}

// Describe implements Task.
func (t Verify) Describe() Description {
	d := Description{Action: "check the proxy's health, and probe Services again", ReadOnly: true, Repeated: true, Needs: Traffic}
	if t.Proxy == nil {
		d.Action = "probe them again"
	}
	return d
}

// Apply implements Task.
func (t Verify) Apply(ctx context.Context, env *Env) (bool, error) {
	evidence := health.Evidence{Node: env.Node, Addresses: env.Vantage.Addresses, Host: &hostscript.Facts{}}
	var verdict health.Verdict
	var err error
	if t.Proxy != nil {
		if evidence, verdict, err = env.settledVerdict(ctx, *t.Proxy); err != nil {
			return false, err
		}
	}
	if verdict.Healthy() || t.Lenient && verdict.Acceptable() {
		if verdict, err = t.traffic(ctx, env, evidence); err != nil {
			return false, err
		}
	}
	switch {
	case verdict.Healthy():
		return false, nil
	case !verdict.Acceptable():
		return false, errors.New(verdict.Fault)
	case t.Lenient:
		env.Notice("as allowed: " + verdict.Fault)
		return false, nil
	}
	return false, fmt.Errorf("%s\nIf that is intended, pass --allow=%s", verdict.Fault, BrokenServices)
}

func (t Verify) traffic(ctx context.Context, env *Env, evidence health.Evidence) (health.Verdict, error) {
	vantage, err := env.vantage(ctx)
	if err != nil {
		return health.Verdict{}, err
	}
	lost, gaps, err := env.traffic.Lost(ctx, env.API.Reader, vantage)
	if env.noticeGaps(gaps); err != nil || len(lost) > 0 {
		return health.Verdict{Kind: health.Traffic, Fault: "these have stopped working: " + health.Some(lost)}, err
	}
	// What failed before has no past to be compared with, and must still pass what status asks.
	if env.Vantage.Node == nil || !env.traffic.Failed() {
		return health.Verdict{}, nil
	}
	failing, err := health.FailingServices(ctx, env.API.Reader, env.Vantage.Node, evidence, t.Targets)
	return health.JudgeTraffic(failing), err
}

// settledVerdict waits out what an API server's restart does to a healthy proxy.
func (e *Env) settledVerdict(ctx context.Context, settings proxy.Settings) (evidence health.Evidence, verdict health.Verdict, err error) {
	const moment = 3 * time.Second
	start, firstLook := time.Now(), e.restarts == nil
	err = wait.Until(ctx, e.Timeout+moment, time.Second, func(ctx context.Context) (err error) {
		if evidence, err = e.evidence(ctx, settings); err != nil {
			return err
		}
		patience := moment
		switch verdict = health.Judge(evidence); verdict.Kind {
		case 0, health.Settings:
			return nil
		case health.Connection:
			patience = e.Timeout
		}
		if time.Since(start) < patience {
			return wait.Pendingf("%s", verdict.Fault)
		}
		return nil
	})
	if err == nil && firstLook {
		e.noticeGaps(health.Unchecked(evidence))
	}
	return evidence, verdict, err
}

func (e *Env) evidence(ctx context.Context, settings proxy.Settings) (health.Evidence, error) {
	evidence := health.Evidence{Node: e.Node, Addresses: e.Vantage.Addresses}
	pod, err := e.proxyPod(ctx, e.API.Reader)
	if err != nil {
		return evidence, err
	}
	if pod != nil {
		evidence.Restarts = e.restarted(pod)
	}
	switch {
	case e.Vantage.Node != nil:
		evidence.Host, err = hostscript.Look(ctx, e.Vantage.Node)
	case pod == nil:
		err = wait.Pendingf("the node has no proxy pod")
	default:
		evidence.API = health.Ask(ctx, e.API.Reader, facts.Summarise(pod).ToAsk(settings, e.Vantage.Addresses))
	}
	return evidence, err
}

// proxyPod is nil unless the API shows exactly one. A static pod's mirror can lag behind it, or be refused.
func (e *Env) proxyPod(ctx context.Context, api kube.Reader) (*corev1.Pod, error) {
	pods, err := e.pods(ctx, api, kube.System)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !proxy.Runs(&pod.Spec) || pod.DeletionTimestamp != nil })
	if len(pods) != 1 {
		return nil, err
	}
	return pods[0], nil
}

// restarted describes a restart since the pod was first seen running.
func (e *Env) restarted(pod *corev1.Pod) string {
	count, summary := health.Restarts(pod), facts.Summarise(pod)
	if e.restarts == nil && summary.Ready {
		e.restarts = &count
	}
	if e.restarts == nil || count <= *e.restarts {
		return ""
	}
	return fmt.Sprintf("pod %s has restarted since it came up: see its probes and limits, and `kubectl -n %s logs --previous %[1]s`", pod.Name, pod.Namespace)
}

// Watch fails if the new proxy ends within the time that its own probes could take to kill it. Once one node has
// lasted that long, the others with the same proxy do not wait.
type Watch struct {
	Spec string
	For  time.Duration
}

// Describe implements Task.
func (t Watch) Describe() Description {
	return Description{Action: fmt.Sprintf("on the first node, watch the new proxy for %s", t.For), ReadOnly: true}
}

// Apply implements Task.
func (t Watch) Apply(ctx context.Context, env *Env) (bool, error) {
	start, pid := time.Now(), 0
	defer func() { env.watched = time.Since(start) }()
	return false, wait.Until(ctx, t.For+env.Timeout, time.Second/2, func(ctx context.Context) error {
		if _, lasted := env.Lasted.Load(t.Spec); lasted {
			return nil
		}
		if env.Vantage.Node != nil {
			beat, err := hostscript.Pulse(ctx, env.Host, false)
			if err != nil {
				return err
			}
			if len(beat.Processes) != 1 || pid != 0 && beat.Processes[0].PID != pid {
				return fmt.Errorf("kube-proxy ended %s after its first sync, and would restart in a loop: see its probes and limits", time.Since(start).Round(time.Second))
			}
			pid = beat.Processes[0].PID
		}
		pod, err := env.proxyPod(ctx, env.API.Within(0))
		if err != nil && env.Vantage.Node == nil {
			return wait.Pending(err)
		}
		if pod != nil && env.restarted(pod) != "" {
			return errors.New(env.restarted(pod))
		}
		if time.Since(start) < t.For {
			return wait.Pendingf("it has lasted for %s", time.Since(start).Round(time.Second))
		}
		env.Lasted.Store(t.Spec, true)
		return nil
	})
}
