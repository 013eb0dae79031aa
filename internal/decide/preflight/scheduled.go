package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// maxFailures is how often a schedule tries one change. Each try takes a node's proxy away for a while.
const maxFailures = 3

const (
	codeScheduledRemoval = "scheduled-removal"
	codeScheduledGivesUp = "scheduled-gives-up"
	codeWasRolledBack    = "was-rolled-back"
)

// LeavesToOperator reports whether a scheduled run is refused for a reason that reading more nodes cannot take away.
func LeavesToOperator(found finding.List) bool {
	return slices.ContainsFunc([]finding.Code{codeScheduledRemoval, codeScheduledGivesUp, codeWasRolledBack, wish.CodeJobStandsBack}, found.Refusals().Has)
}

// scheduleMustNotDecide refuses what is an operator's to decide, since nobody reads the CronJob's plan before it runs.
func scheduleMustNotDecide(b *basis.Basis, planned *plan.Plan, m Moment) finding.List {
	if !m.Scheduled || m.DryRun || b.Rollback || planned.Idle() {
		return nil
	}
	var found finding.List
	for _, n := range planned.Nodes {
		if n.To == layout.None && b.Recorded[n.Node.Name] != layout.None && len(n.Steps()) > 0 {
			found = append(found, finding.Refusef(codeScheduledRemoval, n.Node.DisplayName(),
				"a scheduled run starts no first removal: do that yourself, with `run`")...)
		}
	}
	marks := planned.Marks()
	open := b.World.Record.Unfinished()
	switch {
	case open == nil:
	case !open.Scheduled() || open.Outcome == record.RollingBack:
		found = append(found, finding.Refusef(wish.CodeJobStandsBack, finding.Cluster,
			"run %s by %s is not finished, and a scheduled run leaves that to an operator", open.ID, open.By)...)
	case open.Failures() >= maxFailures && open.Shares(marks):
		found = append(found, finding.Refusef(codeScheduledGivesUp, finding.Cluster,
			"run %s has failed %d times, so a scheduled run tries no more: see `history %[1]s`, then correct the inventory or go on with `run`",
			open.ID, open.Failures())...)
	}
	if undone := b.World.Record.UndoneBefore(marks); undone != nil {
		found = append(found, finding.Refusef(codeWasRolledBack, finding.Cluster, "run %s made this change and was rolled back, "+
			"so a scheduled run does not redo it: take it out of the inventory, or make it yourself with `run`", undone.ID)...)
	}
	return found
}
