package executor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// trace is what the events of one host, or of the cluster, add up to.
type trace struct {
	started, ended  time.Time
	changes, checks []string
	errors          []string
}

// note is called under the mutex.
func (r *run) note(event Event) {
	if event.Kind == Begin || event.Kind == HostDone {
		return
	}
	t := r.traces[event.Host]
	t.ended = record.Now()
	if t.started.IsZero() {
		t.started = t.ended
	}
	switch {
	case event.Kind == Failed:
		t.errors = append(t.errors, (&StepError{Action: event.Text, Undoing: event.Undoing, Err: event.Err}).Error())
	case event.Kind == Changed && event.Host == "":
		t.changes = append(t.changes, event.Text)
	case event.Kind == Notice:
		t.checks = append(t.checks, event.Text)
	case event.Kind == OK && event.Check && !event.Undoing:
		t.checks = append(t.checks, "passed: "+event.Text)
	}
	r.traces[event.Host] = t
}

func (r *run) evidence() record.Evidence {
	evidence := record.Evidence{Shared: r.traces[""].changes, Coverage: r.coverage()}
	if err := errors.Join(r.errors.WrappedErrors()...); err != nil {
		evidence.Error = err.Error()
	}
	for _, host := range r.result.Hosts {
		if len(host.Plan.Steps()) > 0 {
			evidence.Nodes = append(evidence.Nodes, r.outcome(host))
		}
	}
	return evidence
}

func (r *run) outcome(host *HostResult) record.NodeOutcome {
	r.mutex.Lock()
	n, t := host.Plan.Node, r.traces[host.Plan.Node.DisplayName()]
	r.mutex.Unlock()
	o := record.NodeOutcome{
		Host: n.DisplayName(), Node: n.Name, Outcome: host.Outcome(), Changes: host.Plan.Differences,
		Started: t.started, Ended: t.ended, Checks: t.checks, Error: strings.Join(t.errors, "\n"),
	}
	o.Before, o.After = r.planned.Ends(host.Plan)
	switch {
	case host.Failed > 0 && (!host.PutBack || !o.Before.State.Runs()):
		o.After = layout.Proxy{State: layout.Unknown}
	case !host.Done:
		o.After = o.Before
	}
	return o
}

// announce puts an Event on a Node whose proxy was to change, where `kubectl describe node` and monitoring see it. It
// is no part of the change, so no turn waits for it, it waits for no outage, and after one failure the run does without.
func (r *run) announce(ctx context.Context, host *HostResult) {
	wasReached := host.Done || host.hasFailed()
	if !host.Plan.Swaps || !wasReached || host.gone || r.noEvents.Load() {
		return
	}
	o := r.outcome(host)
	now := metav1.Now()
	n := host.Plan.Node
	what := "run"
	if r.planned.Rollback {
		what = "the rollback of run"
	}
	event := corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "kpmigrate-run-", Labels: map[string]string{record.RunLabel: r.planned.RunID}},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID},
		Source:         corev1.EventSource{Component: "kpmigrate"},
		FirstTimestamp: now, LastTimestamp: now, Count: 1, Type: corev1.EventTypeNormal, Reason: "KubeProxyChanged",
		Message: fmt.Sprintf("%s: %s, by %s in %s %s", r.planned.Move(host.Plan), o.Outcome, r.Attempt.By, what, r.planned.RunID),
	}
	if host.Failed > 0 {
		event.Type, event.Reason = corev1.EventTypeWarning, "KubeProxyChangeFailed"
	}
	if r.Attempt.Reason != "" {
		event.Message += " (" + r.Attempt.Reason + ")"
	}
	r.announcing.Go(func() { r.post(ctx, event) })
}

func (r *run) post(ctx context.Context, event corev1.Event) {
	api := r.API
	api.Reader = api.Within(0)
	_, err := api.Create(ctx, kube.Events.In(metav1.NamespaceDefault, ""), kube.Encode(event))
	if err != nil && !r.noEvents.Swap(true) {
		r.report(Event{Kind: Notice, Text: "this run puts no more Events on the Nodes: " + err.Error()})
	}
}
