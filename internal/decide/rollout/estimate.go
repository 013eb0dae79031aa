package rollout

import (
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Sort names the kinds of turn that take about equally long. The record keeps a time for each.
func Sort(planned *plan.Plan, n *plan.NodePlan) string {
	before, after := planned.Ends(n)
	switch {
	case n.To == layout.None:
		return "removal"
	case before.Mode != "" && before.Mode != after.Mode:
		return "mode"
	}
	return "handover"
}

// Times is how long a turn of each sort takes.
type Times struct {
	planned *plan.Plan
	usual   map[string]time.Duration
	timed   map[string]bool // the usual time is no guess
	// Measured is set when every sort in the plan has been timed on this cluster.
	Measured bool
}

// TimesFrom takes each sort's from the last attempt that had it. A change of mode waits for the network plugin.
func TimesFrom(stored record.Record, s Schedule, planned *plan.Plan) Times {
	guesses := map[string]time.Duration{"handover": 3 * time.Second, "removal": 5 * time.Second, "mode": 40 * time.Second}
	t := Times{planned: planned, usual: guesses, timed: map[string]bool{}}
	for _, run := range stored.Runs {
		for _, attempt := range run.Attempts {
			for sort, seconds := range attempt.Turns {
				t.usual[sort] = time.Duration(seconds * float64(time.Second))
				t.timed[sort] = true
			}
		}
	}
	t.Measured = !slices.ContainsFunc(s.Turns, func(turn Turn) bool { return !t.timed[Sort(planned, turn.Node)] })
	return t
}

// Of is the usual time of a node's turn.
func (t Times) Of(n *plan.NodePlan) time.Duration { return t.usual[Sort(t.planned, n)] }

// Allowance is the time to allow for a node's turn before a deadline, where a guess must err on the long side.
func (t Times) Allowance(n *plan.NodePlan) time.Duration {
	const shortestGuess = 5 * time.Second
	if t.timed[Sort(t.planned, n)] {
		return t.Of(n)
	}
	return max(shortestGuess, t.Of(n))
}

// Watch is the time for which a node is watched if it is the first with its proxy.
func Watch(n *plan.NodePlan) (spec string, lasts time.Duration) {
	for _, step := range n.Steps() {
		if watch, is := step.Task.(tasks.Watch); is {
			return watch.Spec, watch.For
		}
	}
	return "", 0
}

// Estimate is how long the nodes' turns should take in all.
func (s Schedule) Estimate(times Times) time.Duration {
	watched := map[string]bool{}
	return s.Takes(func(n *plan.NodePlan) time.Duration {
		spec, lasts := Watch(n)
		if watched[spec] {
			lasts = 0
		}
		watched[spec] = true
		return times.Of(n) + lasts
	})
}
