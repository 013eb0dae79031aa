// Package executor carries out a plan under the cluster's lock, storing the start state before the first change.
package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
	"github.com/kpmigrate/kpmigrate/internal/host/probe"

	"github.com/hashicorp/go-multierror"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// ErrInterrupted is the error of a run that was asked to stop, and did so between nodes.
var ErrInterrupted = errors.New("interrupted")

// Config is what a run needs besides its plan.
type Config struct {
	API, Management kube.Client
	Visit           func(host inventory.Host, use func(remote.Runner))
	Lease           record.Lease   // as it was before the facts were read
	Attempt         record.Attempt // who, how and why
	Asked           *record.Asked  // nil when the inventory and the record say it all
	PartOfAsked     bool           // some of the hosts in Asked are left out
	Schedule        rollout.Schedule
	Times           rollout.Times
	Ask             func(question string) bool // whether to go on, at a pause
	Forks           int
	Outsiders       []probe.Outsider // besides the nodes of the run
	Timeout         time.Duration
	Report          func(Event) // never called concurrently
}

// Result is what a run did.
type Result struct {
	Cluster Tally
	Hosts   []*HostResult
	Err     error // every failure, as a *multierror.Error
	// Started is false when the run ended before it could change anything.
	Started bool
	// Stopped is set when it ended early on request, and nothing failed.
	Stopped bool
}

// Tally counts steps.
type Tally struct{ OK, Changed, Failed int }

// HostResult is what a run did to one host.
type HostResult struct {
	Plan *plan.NodePlan
	Tally
	Done    bool // it is as the plan wanted
	PutBack bool // it failed, and has its old proxy again
	gone    bool
	notes   tasks.Notes
}

// Outcome says in a word or two how far the host got.
func (h *HostResult) Outcome() string {
	switch {
	case h.PutBack:
		return "put back"
	case h.Failed > 0:
		return "needs attention"
	case h.Done:
		return "done"
	case h.Changed > 0:
		return "prepared but not reached"
	}
	return "not reached"
}

type run struct {
	Config
	world   *facts.World
	planned *plan.Plan
	lock    *record.Lock
	stop    <-chan struct{}
	shells  map[string]*HostResult // the nodes that we can run scripts on, by name
	halt    func()                 // closes stop
	lasted  sync.Map
	proof   proof

	mutex     sync.Mutex
	result    Result
	errors    *multierror.Error
	traces    map[string]trace           // by host
	finished  []*HostResult              // in their turns
	seenAgain int                        // how many of them
	turns     map[string][]time.Duration // by sort
	silent    atomic.Bool                // an Event could not be written
}

// NewResult is the result of doing nothing.
func NewResult(planned *plan.Plan) Result {
	var result Result
	for _, n := range planned.Nodes {
		result.Hosts = append(result.Hosts, &HostResult{Plan: n, Done: len(n.Steps()) == 0})
	}
	return result
}

// Execute runs the plan. When ctx is cancelled, the nodes in flight are finished and no others are started.
func Execute(ctx context.Context, config Config, w *facts.World, planned *plan.Plan) Result {
	ctx, halt := context.WithCancel(ctx)
	defer halt()
	r := &run{Config: config, world: w, planned: planned, stop: ctx.Done(), halt: halt, turns: map[string][]time.Duration{},
		result: NewResult(planned), traces: map[string]trace{}}
	r.shells = withShells(r.result.Hosts)
	ctx = context.WithoutCancel(ctx)
	var err error
	for _, n := range planned.Nodes {
		if err = tasks.CheckOrder(n.Steps()); err != nil {
			return Result{Hosts: r.result.Hosts, Err: fmt.Errorf("nothing was changed, because the plan has a fault that is ours; please report it: %w", err)}
		}
	}
	if r.lock, err = config.Lease.Acquire(ctx, config.API, config.Attempt.By); err == nil {
		r.API, r.Management = r.API.Guarded(r.lock.Held), r.Management.Guarded(r.lock.Held)
		err = r.recorded(ctx, r.stages)
		if releaseErr := r.lock.Release(ctx); releaseErr != nil && err == nil {
			r.report(Event{Kind: Notice, Text: "could not release the lock, which will expire by itself: " + releaseErr.Error()})
		}
	}
	if err != nil {
		r.errors = multierror.Append(r.errors, err)
	}
	if r.errors != nil && !r.result.Stopped && !slices.ContainsFunc(r.result.Hosts, func(h *HostResult) bool { return h.Failed > 0 }) {
		r.result.Cluster.Failed = 1
	}
	r.result.Err = r.errors.ErrorOrNil()
	return r.result
}

// stages reports whether every step succeeded.
func (r *run) stages(ctx context.Context) bool {
	hosts := map[*plan.NodePlan]*HostResult{}
	scheduled := map[*plan.NodePlan]bool{}
	for _, turn := range r.Schedule.Turns {
		scheduled[turn.Node] = true
	}
	var others []*HostResult
	for _, host := range r.result.Hosts {
		if hosts[host.Plan] = host; !scheduled[host.Plan] && !host.Done {
			others = append(others, host)
		}
	}
	r.report(Event{Kind: Begin, Total: len(scheduled) + len(others)})
	wide := window[*HostResult]{limit: r.Forks, stop: r.stop, persists: r.planned.Rollback, width: func(int, *HostResult) int { return r.Forks }}
	phases := func(host *HostResult, t turn) bool {
		if host.Failed > 0 {
			return false
		}
		defer r.announce(ctx, host)
		return r.phases(ctx, host, t)
	}
	// A rollback restores every node that it can, so there one that fails holds up only the steps after the nodes.
	early := wide.slide(r.result.Hosts, func(host *HostResult, _ turn) bool { return r.early(ctx, host) })
	if !early && !wide.persists || !r.clusterSteps(ctx, r.planned.Prepare) {
		return false
	}
	swapped := r.takeTurns(ctx, hosts, phases)
	return (swapped || wide.persists) && wide.slide(others, phases) && swapped && early &&
		r.clusterSteps(ctx, r.planned.Finish) &&
		wide.slide(r.result.Hosts, func(host *HostResult, _ turn) bool { return r.late(ctx, host) }) &&
		r.lookAgain(ctx, r.result.Hosts)
}

func (r *run) clusterSteps(ctx context.Context, steps []tasks.Step) bool {
	env := r.newEnv("")
	for _, step := range steps {
		if closed(r.stop) {
			return false
		}
		if err := r.apply(ctx, env, step, &r.result.Cluster, false); err != nil {
			for _, undo := range step.Undo {
				if r.apply(ctx, env, undo, &r.result.Cluster, true) != nil {
					break
				}
			}
			return false
		}
	}
	return true
}

func (r *run) newEnv(host string) *tasks.Env {
	return &tasks.Env{
		API: r.API, Management: r.Management, Timeout: r.Timeout, HostName: host, Replacement: r.world.Replacement,
		Fleet:  tasks.Fleet{On: r.onNode, Width: r.Schedule.Serial.Width, Forks: r.Forks},
		Notice: func(text string) { r.report(Event{Kind: Notice, Host: host, Text: text}) }, Idle: func() {}, Lasted: &r.lasted,
	}
}

// apply runs one step. After a fault that may pass it runs the step again, which looks before it acts.
func (r *run) apply(ctx context.Context, env *tasks.Env, step tasks.Step, tally *Tally, undoing bool) error {
	description := step.Describe()
	event := Event{Kind: Started, Host: env.HostName, Text: description.Action, Undoing: undoing, Check: description.ReadOnly}
	r.report(event)
	start, changed := time.Now(), false
	err := wait.Retry(ctx, r.Timeout, func(ctx context.Context) error {
		cutOff := env.CheckWatchdog()
		if cutOff != nil && !undoing {
			return cutOff
		}
		did, err := step.Apply(ctx, env)
		changed = changed || did
		if errors.Is(err, remote.ErrInterrupted) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
			return wait.Pending(err)
		}
		return err
	})
	if err != nil && env.Node != "" && !errors.Is(err, kube.ErrUnavailable) {
		if _, nodeErr := env.ReadNode(ctx); errors.Is(nodeErr, tasks.ErrNodeGone) {
			env.Notice("its Node has been deleted, so there is nothing more to do")
			return nodeErr
		}
	}
	r.mutex.Lock()
	switch event.Took = time.Since(start); {
	case err != nil:
		event.Kind, event.Err = Failed, err
		tally.Failed++
		r.errors = multierror.Append(r.errors, &StepError{Host: env.HostName, Action: description.Action, Undoing: undoing, Err: err})
	case changed:
		event.Kind = Changed
		tally.Changed++
	default:
		event.Kind = OK
		tally.OK++
	}
	r.mutex.Unlock()
	r.report(event)
	return err
}

// StepError is a step that failed.
type StepError struct {
	Host    string // empty for a step on the cluster
	Action  string
	Undoing bool
	Err     error
}

func (e *StepError) Error() string {
	text := fmt.Sprintf("%s: %v", e.Action, e.Err)
	if e.Undoing && e.Host == "" {
		text = "while switching the replacement back: " + text
	} else if e.Undoing {
		text = "while putting the old proxy back: " + text
	}
	if e.Host != "" {
		text = e.Host + ": " + text
	}
	return text
}

func (e *StepError) Unwrap() error { return e.Err }
