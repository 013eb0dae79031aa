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
func (r *run) takeTurns(ctx context.Context, hosts map[*plan.NodePlan]*HostResult, work func(*HostResult, turn) bool) bool {
	var began sync.Map // by node
	narrow := window[rollout.Turn]{
		limit: r.Forks, stop: r.stop, persists: r.planned.Rollback, width: r.Schedule.Width,
		waits: func(next rollout.Turn) bool { return next.Waits },
		admit: func(next rollout.Turn, widens bool) bool {
			if next.Checkpoint && !r.checkpoint(ctx) || (widens || next.Waits) && !r.lookAgain(ctx, r.takeUnseen()) {
				return false
			}
			began.Store(next.Node, time.Now())
			return r.fitsDeadline(next.Node)
		},
	}
	return narrow.slide(r.Schedule.Turns, func(next rollout.Turn, t turn) bool {
		succeeded := work(hosts[next.Node], t)
		if succeeded && t.await() {
			at, _ := began.Load(next.Node)
			r.noteTurn(hosts[next.Node], time.Since(at.(time.Time)))
		}
		return succeeded
	}) && (!r.Schedule.SoaksAtEnd() || r.soak(ctx))
}

func (r *run) noteTurn(host *HostResult, took time.Duration) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	sort := rollout.Sort(r.planned, host.Plan)
	r.turns[sort] = append(r.turns[sort], took-host.notes.Watched())
	r.finished = append(r.finished, host)
}

// usualTurns is the median time of each sort of turn, in seconds.
func (r *run) usualTurns() map[string]float64 {
	medians := map[string]float64{}
	for sort, times := range r.turns {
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
	needs := 2 * slices.Max(append([]time.Duration{r.Times.Of(n)}, r.turns[rollout.Sort(r.planned, n)]...))
	r.mutex.Unlock()
	if spec, watch := rollout.Watch(n); !r.hasLasted(spec) {
		needs += watch
	}
	if time.Until(r.Schedule.Deadline) >= needs {
		return true
	}
	return r.stopBecause(fmt.Sprintf("%s could need %s, which is past the deadline, so no more nodes are started", n.Node.DisplayName(), needs.Round(time.Second)))
}

func (r *run) hasLasted(spec string) bool {
	_, lasted := r.lasted.Load(spec)
	return lasted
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
		if r.takeUnseen(); !r.lookAgain(ctx, r.finished) {
			return false
		}
	}
	return true
}
