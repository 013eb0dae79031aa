package usecase

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// maxFailures is how often a schedule tries one change. Each try takes a node's proxy away for a while.
const maxFailures = 3

// checkSchedule refuses what is an operator's to decide, since nobody reads this plan before it runs.
func checkSchedule(w *facts.World, planned *plan.Plan) {
	if planned.Idle() {
		return
	}
	recorded, marks := w.Record.Wanted.States(w.Names()), planned.Marks()
	for _, n := range planned.Nodes {
		if n.To == layout.None && recorded[n.Node.Name] != layout.None && len(n.Steps()) > 0 {
			planned.Add(plan.Refusal, n.Node.DisplayName(), "a scheduled run starts no first removal: do that yourself, with `run`")
		}
	}
	switch open := w.Record.Unfinished(); {
	case open == nil:
	case !open.Scheduled() || open.Outcome == record.RollingBack:
		planned.Add(plan.Refusal, "", "run %s by %s is not finished, and a scheduled run leaves that to an operator", open.ID, open.By)
	case open.Failures() >= maxFailures && open.Shares(marks):
		planned.Add(plan.Refusal, "", "run %s has failed %d times, so a scheduled run tries no more: see `history %[1]s`, then correct the inventory or go on with `run`", open.ID, open.Failures())
	}
	if undone := undoneBefore(w.Record, marks); undone != nil {
		planned.Add(plan.Refusal, "", "run %s made this change and was rolled back, so a scheduled run does not redo it: "+
			"take it out of the inventory, or make it yourself with `run`", undone.ID)
	}
}

// undoneBefore returns a run that made one of the changes and was rolled back, unless an operator has made it since.
func undoneBefore(stored record.Record, marks []string) *record.Run {
	for _, mark := range marks {
		for i, run := range slices.Backward(stored.Runs) {
			if !slices.Contains(run.Marks, mark) || run.Scheduled() && run.InEffect() {
				continue
			}
			if run.Outcome == record.RolledBack {
				return &stored.Runs[i]
			}
			break
		}
	}
	return nil
}
