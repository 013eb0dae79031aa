package executor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
)

// takeTurns goes through the schedule, and reports whether every node succeeded.
func (r *run) takeTurns(ctx context.Context) bool {
	var began sync.Map // the time of each node's turn
	narrow := window[rollout.Turn]{
		width:      r.Schedule.Width,
		stop:       r.stop,
		persists:   r.planned.Rollback,
		mostAtWork: r.Schedule.MostAtWork,
		admit: func(next rollout.Turn, widens bool) bool {
			admitted := r.admit(ctx, next, widens)
			began.Store(next.Node, time.Now())
			return admitted
		},
		goesPast: r.failureBudget(),
	}
	succeeded := narrow.slide(r.Schedule.Turns, func(next rollout.Turn, t turn) bool {
		host := r.hosts[next.Node]
		if !r.migrate(ctx, host, t) {
			return false
		}
		if t.await() {
			at, _ := began.Load(next.Node)
			r.noteTurn(host, time.Since(at.(time.Time)))
		}
		return true
	})
	if succeeded && r.Schedule.SoaksAtEnd() {
		return r.soak(ctx)
	}
	return succeeded
}

// admit reports whether the next node may have its turn. Before the run takes on more, it makes sure that the nodes
// which are done are still healthy.
func (r *run) admit(ctx context.Context, next rollout.Turn, widens bool) bool {
	if next.Checkpoint && !r.checkpoint(ctx) {
		return false
	}
	takesOnMore := widens || next.Waits
	if takesOnMore && !r.lookAgain(ctx, r.takeUnseen()) {
		return false
	}
	return r.fitsDeadline(next.Node)
}

// failureBudget lets the rollout go past as many failed nodes as --max-failures allows. Each must have its old proxy
// again, and the change must have worked elsewhere: a canary that fails says that the change is at fault, not the node.
func (r *run) failureBudget() func(failed rollout.Turn, done int) bool {
	allowed, used := r.Schedule.MaxFailures.Of(len(r.Schedule.Turns)), 0
	return func(failed rollout.Turn, done int) bool {
		host := r.hosts[failed.Node]
		if used >= allowed || !host.PutBack || failed.Canary || done == 0 {
			return false
		}
		used++
		text := fmt.Sprintf("going on without this node, as --max-failures allows (%d of %d)", used, allowed)
		r.report(Event{Kind: Notice, Host: host.Plan.Node.DisplayName(), Text: text})
		return true
	}
}

func (r *run) noteTurn(host *HostResult, took time.Duration) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	sort := rollout.Sort(r.planned, host.Plan)
	r.turnTimes[sort] = append(r.turnTimes[sort], took-host.notes.Watched())
	r.finished = append(r.finished, host)
}

// usualTurns is the median time of each sort of turn, in seconds.
func (r *run) usualTurns() map[string]float64 {
	medians := map[string]float64{}
	for sort, times := range r.turnTimes {
		slices.Sort(times)
		medians[sort] = times[len(times)/2].Round(10 * time.Millisecond).Seconds()
	}
	return medians
}

// fitsDeadline allows a node twice the longest turn so far, since one that fails must also be put back.
func (r *run) fitsDeadline(n *plan.NodePlan) bool {
	if r.Schedule.Deadline.IsZero() {
		return true
	}
	r.mutex.Lock()
	longest := r.Times.Allowance(n)
	for _, took := range r.turnTimes[rollout.Sort(r.planned, n)] {
		longest = max(longest, took)
	}
	r.mutex.Unlock()
	needs := 2 * longest
	if spec, watch := rollout.Watch(n); !r.isProven(spec) {
		needs += watch
	}
	if time.Until(r.Schedule.Deadline) >= needs {
		return true
	}
	const why = "%s could need %s, which is past the deadline, so no more nodes are started"
	return r.stopBecause(fmt.Sprintf(why, n.Node.DisplayName(), needs.Round(time.Second)))
}

func (r *run) isProven(spec string) bool {
	_, proven := r.provenSpecs.Load(spec)
	return proven
}

// stopBecause ends the run as Ctrl-C would, and returns false.
func (r *run) stopBecause(why string) bool {
	r.report(Event{Kind: Notice, Text: why})
	r.halt()
	return false
}

func (r *run) checkpoint(ctx context.Context) bool {
	if !r.soak(ctx) {
		return false
	}
	if !r.Schedule.Pause {
		return true
	}
	if !r.Ask(fmt.Sprintf("%d of %d nodes are done. Go on?", len(r.finished), len(r.Schedule.Turns))) {
		return r.stopBecause("paused")
	}
	return r.lookAgain(ctx, r.finished) // the answer may have taken long
}

// soak watches the nodes that are done, while no other has its turn.
func (r *run) soak(ctx context.Context) bool {
	const every = 30 * time.Second
	soak, deadline := r.Schedule.Soak, r.Schedule.Deadline
	if soak == 0 {
		return true
	}
	end := time.Now().Add(soak)
	if !deadline.IsZero() && end.After(deadline) {
		return r.stopBecause("the soak would end past the deadline")
	}
	r.report(Event{Kind: Notice, Text: fmt.Sprintf("watching the nodes that are done for %s", soak)})
	for time.Now().Before(end) {
		select {
		case <-r.stop:
			return false
		case <-time.After(min(every, time.Until(end))):
		}
		r.takeUnseen() // this look is at all of them
		if !r.lookInSoak(ctx) {
			return false
		}
	}
	return true
}
