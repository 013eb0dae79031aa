// Package executor carries out a plan under the cluster's lock, storing the start state before the first change.
// stages.go has the order of a run.
package executor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/tasks"
)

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

// run is the state of one Execute.
type run struct {
	Config
	world   *facts.World
	planned *plan.Plan
	lock    *record.Lock
	stop    <-chan struct{} // closed when no more nodes may start
	halt    func()          // closes stop
	hosts   map[*plan.NodePlan]*HostResult
	shells  map[string]*HostResult // the nodes that we can run scripts on, by name
	gates   gateWatch
	proof   proof

	provenSpecs sync.Map       // see tasks.Env
	noEvents    atomic.Bool    // an Event could not be written
	announcing  sync.WaitGroup // the Events that are on their way

	mutex     sync.Mutex
	result    Result
	errors    *multierror.Error
	traces    map[string]trace           // by host
	finished  []*HostResult              // in their turns
	seenAgain int                        // how many of them have had another look
	turnTimes map[string][]time.Duration // by rollout.Sort
}

// Execute runs the plan. When ctx is cancelled, the nodes in flight are finished and no others are started.
func Execute(ctx context.Context, config Config, w *facts.World, planned *plan.Plan) Result {
	result := NewResult(planned)
	for _, n := range planned.Nodes {
		err := tasks.CheckOrder(n.Steps())
		if err != nil {
			result.Err = fmt.Errorf("nothing was changed, because the plan has a fault that is ours; please report it: %w", err)
			return result
		}
	}
	ctx, halt := context.WithCancel(ctx)
	defer halt()
	r := &run{
		Config:    config,
		world:     w,
		planned:   planned,
		stop:      ctx.Done(),
		halt:      halt,
		hosts:     map[*plan.NodePlan]*HostResult{},
		shells:    withShells(result.Hosts),
		result:    result,
		traces:    map[string]trace{},
		turnTimes: map[string][]time.Duration{},
	}
	for _, host := range result.Hosts {
		r.hosts[host.Plan] = host
	}
	err := r.locked(context.WithoutCancel(ctx))
	if err != nil {
		r.addError(err)
	}
	// A failure that is no host's, such as a lock that is taken, counts as the cluster's.
	if r.errors != nil && !r.result.Stopped && !slices.ContainsFunc(r.result.Hosts, (*HostResult).hasFailed) {
		r.result.Cluster.Failed = 1
	}
	r.result.Err = r.errors.ErrorOrNil()
	r.result.Coverage = r.coverage()
	return r.result
}

// locked does the run while it holds the cluster's lock. Every write first checks that it still does.
func (r *run) locked(ctx context.Context) (err error) {
	r.lock, err = r.Lease.Acquire(ctx, r.API, r.Attempt.By)
	if err != nil {
		return err
	}
	r.API = r.API.Guarded(r.lock.Held)
	r.Management = r.Management.Guarded(r.lock.Held)
	err = r.recorded(ctx, r.runStages)
	releaseErr := r.lock.Release(ctx)
	if releaseErr != nil && err == nil {
		r.report(Event{Kind: Notice, Text: "could not release the lock, which will expire by itself: " + releaseErr.Error()})
	}
	return err
}
