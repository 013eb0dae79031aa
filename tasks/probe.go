package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// Proof is a node's part in proving a run.
type Proof struct {
	// Services are those to try on the node: all on a canary, and a share on the others.
	Services ways.List
	Canary   bool
	// Ledger is the whole run's.
	Ledger *ways.Ledger
}

// ProbeBefore notes which ways into Services work, for Verify.
type ProbeBefore struct {
	// Required is set where the probe is the only proof of what is to come, so that one which finds nothing fails.
	Required bool
	// PeersChange is set where the run switches a replacement on. Another node then stops being outside in mid-run,
	// because it begins to balance its connections at their source.
	PeersChange bool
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
	if t.PeersChange {
		vantage.Outsiders = slices.DeleteFunc(slices.Clone(vantage.Outsiders), probe.Outsider.IsNode)
	}
	env.traffic, err = probe.Take(ctx, vantage, env.Proof.Services)
	if err != nil {
		return false, err
	}
	if t.Required && !env.traffic.Any(func(state probe.State) bool { return state == probe.Open }) {
		return false, fmt.Errorf("no Service answers on this node even now, so a probe could prove nothing: repair that, roll back, or pass --replacement=none\n%s",
			display.Phrases(probe.Lines(slices.Collect(env.traffic.Findings()))))
	}
	var leaks []probe.Finding
	for finding := range env.traffic.Findings() {
		if finding.Leaks() {
			leaks = append(leaks, finding)
		}
	}
	if len(leaks) > 0 {
		env.Notice("even before the change, " + display.Phrases(probe.Lines(leaks)))
	}
	// The run's coverage does not show these where another node can prove the same ways.
	if env.traffic.Any(func(state probe.State) bool { return state == probe.NoClient }) {
		env.Notice("not checked: Services other than the API's and DNS from this node, which has neither perl nor python3")
	}
	if env.traffic.Any(func(state probe.State) bool { return state == probe.NoEntry }) {
		env.Notice("not checked: Services from a pod, since nsenter cannot enter its network")
	}
	return false, nil
}

// vantage adds the places that the node's pods offer now.
func (e *Env) vantage(ctx context.Context) (probe.Vantage, error) {
	pods, err := e.pods(ctx, e.API.Reader, "")
	return e.Vantage.WithPods(e.API.Reader, pods, e.Proof.Services), err
}

// compareTraffic holds the node, which now has these pods, against a sweep of ProbeBefore. seen has every way's state.
func (e *Env) compareTraffic(ctx context.Context, before probe.Sweep, pods []*corev1.Pod, losses ways.Losses) (comparison probe.Comparison, seen []probe.Finding, err error) {
	vantage := e.Vantage.WithPods(e.API.Reader, pods, e.Proof.Services)
	comparison, err = before.Compare(ctx, e.API.Reader, vantage, losses, func(finding probe.Finding) { seen = append(seen, finding) })
	return comparison, seen, err
}

// verdictError adds the narrowest --allow that would accept the fault.
func verdictError(verdict health.Verdict) error {
	switch {
	case verdict.Healthy():
		return nil
	case !verdict.Acceptable():
		return errors.New(verdict.Fault)
	}
	err := fmt.Errorf("%s\nIf that is intended, pass --allow=%s%s", verdict.Fault, request.TrapBrokenServices, verdict.Allowance())
	return &LostWaysError{error: err, Ways: verdict.LostWays()}
}
