package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Verify fails unless the node is healthy, and every way that ProbeBefore found open or closed still is.
type Verify struct {
	Proxy  *proxy.Settings // nil where the node is to run none; empty where they are not known
	Losses ways.Losses
	Plane  dataplane.Plane // the new one, which predicts the ways that cannot be proved
	// OnlyEssentials keeps to the API's Service and DNS. It is for a node whose cores are taken, as while Felix loads its
	// programs: a client that is kept waiting for 200 ms completes its connection, and an application would see that.
	OnlyEssentials bool
}

// Describe implements Task.
func (t Verify) Describe() Description {
	d := Description{Action: "check the proxy's health, and probe Services again", ReadOnly: true, Repeated: true, Overlaps: true, Needs: Traffic}
	if t.Proxy == nil {
		d.Action = "probe them again"
	}
	return d
}

// Apply implements Task.
func (t Verify) Apply(ctx context.Context, env *Env) (bool, error) {
	if t.Proxy == nil {
		pods, err := env.pods(ctx, env.API.Reader, "")
		if err != nil {
			return false, err
		}
		nothing := health.Evidence{Node: env.Node, Addresses: env.Vantage.Addresses, Host: &hostscript.Facts{}}
		return false, t.traffic(ctx, env, sighting{nothing, pods})
	}
	sighted, verdict, err := env.settledVerdict(ctx, *t.Proxy)
	if err != nil {
		return false, err
	}
	err = t.require(env, verdict)
	if err != nil {
		return false, err
	}
	return false, t.traffic(ctx, env, sighted)
}

// sighting is one look at a node: at its proxy, and at the pods from which Services can then be tried.
type sighting struct {
	evidence health.Evidence
	pods     []*corev1.Pod
}

// require fails for a fault that the operator has not accepted.
func (t Verify) require(env *Env, verdict health.Verdict) error {
	if !verdict.Healthy() && verdict.AcceptedBy(t.Losses) {
		env.Notice("as allowed: " + verdict.Fault)
		return nil
	}
	return verdictError(verdict.Naming(env.Proof.Services))
}

func (t Verify) traffic(ctx context.Context, env *Env, sighted sighting) error {
	before := env.traffic
	if t.OnlyEssentials {
		before = before.Essentials()
	}
	comparison, seen, err := env.compareTraffic(ctx, before, sighted.pods, t.Losses)
	if err != nil {
		return err
	}
	for _, lost := range [][]probe.Finding{comparison.Lost, comparison.Accepted} {
		if err := t.require(env, health.JudgeWays("these have stopped working", lost)); err != nil {
			return err
		}
	}
	if comparison.PodEnded {
		env.Notice("not checked: Services from a pod, since the node no longer has one to try from")
	}
	// What failed before has no past to be compared with, and must still pass what status asks.
	failsFromNode := func(f probe.Finding) bool { return f.From == ways.FromNode && !f.Optional && f.State.Fails() }
	if slices.ContainsFunc(seen, failsFromNode) {
		glance, err := health.GlanceAtServices(ctx, env.API.Reader, env.Vantage.Node, sighted.evidence, env.Proof.Services.Few())
		if err == nil {
			err = t.require(env, health.JudgeTraffic(glance.Failing))
		}
		if err != nil {
			return err
		}
	}
	for _, finding := range seen {
		env.Proof.Ledger.Note(finding.Way, finding.Reason(), t.Plane.Serves(finding.Way) && !t.Losses.Accepts(finding.Service, finding.Kind))
	}
	return nil
}

// settledVerdict waits out what an API server's restart does to a healthy proxy.
func (e *Env) settledVerdict(ctx context.Context, settings proxy.Settings) (sighted sighting, verdict health.Verdict, err error) {
	const moment = 3 * time.Second
	start, firstLook := time.Now(), e.restarts == nil
	err = wait.Until(ctx, e.Timeout+moment, time.Second, func(ctx context.Context) (err error) {
		sighted, err = e.sight(ctx, settings)
		if err != nil {
			return err
		}
		patience := moment
		verdict = health.Judge(sighted.evidence)
		switch verdict.Kind {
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
	if err == nil && firstLook && len(health.Unchecked(sighted.evidence)) > 0 {
		e.Notice("not checked: " + display.Phrases(health.Unchecked(sighted.evidence)))
	}
	return sighted, verdict, err
}

func (e *Env) sight(ctx context.Context, settings proxy.Settings) (sighting, error) {
	evidence := health.Evidence{Node: e.Node, Addresses: e.Vantage.Addresses}
	pods, err := e.podsBeside(ctx, func() (err error) {
		if e.Vantage.Node != nil {
			evidence.Host, err = hostscript.Look(ctx, e.Vantage.Node)
		}
		return err
	})
	if err != nil {
		return sighting{}, err
	}
	pod := soleProxyPod(pods)
	if pod != nil {
		evidence.Restarts = e.restarted(pod)
	}
	if e.Vantage.Node == nil {
		if pod == nil {
			return sighting{}, wait.Pendingf("the node has no proxy pod")
		}
		evidence.API = health.Ask(ctx, e.API.Reader, facts.Summarise(pod).ToAsk(settings, e.Vantage.Addresses))
	}
	return sighting{evidence, pods}, nil
}

// soleProxyPod is nil unless the API shows exactly one. A static pod's mirror can lag behind it, or be refused.
func soleProxyPod(pods []*corev1.Pod) *corev1.Pod {
	proxies := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.Namespace != kube.System || !proxy.Runs(&pod.Spec) || pod.DeletionTimestamp != nil
	})
	if len(proxies) != 1 {
		return nil
	}
	return proxies[0]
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
		if _, lasted := env.ProvenSpecs.Load(t.Spec); lasted {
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
		pods, err := env.proxyPods(ctx, env.API.Within(0))
		if err != nil && env.Vantage.Node == nil {
			return wait.Pending(err)
		}
		pod := soleProxyPod(pods)
		if pod != nil && env.restarted(pod) != "" {
			return errors.New(env.restarted(pod))
		}
		if time.Since(start) < t.For {
			return wait.Pendingf("it has lasted for %s", time.Since(start).Round(time.Second))
		}
		env.ProvenSpecs.Store(t.Spec, true)
		return nil
	})
}
