package preflight

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

func recordWasMended(c Cluster) finding.List {
	if !c.World.RecordWasMended || c.Rollback {
		return nil
	}
	return finding.Notef("record-lost", finding.Cluster, "the record of runs is missing, or older than the cluster. "+
		"The nodes' labels and the admission policy count instead, so a removal stays in force; the next run stores that")
}

func journalsAreLost(c Cluster) (found finding.List) {
	for _, id := range slices.Sorted(maps.Keys(c.World.Lost)) {
		lost := c.World.Lost[id]
		switch {
		case !c.Rollback:
			found = append(found, finding.Notef("journal-lost", finding.Cluster, "%v: that run cannot be rolled back", lost)...)
		case slices.ContainsFunc(c.Undoes, func(run record.Run) bool { return run.ID == id }):
			found = append(found, finding.Refusef("journal-lost", finding.Cluster, "%v, so there is no way back to it. "+
				"Say where to go instead, with `run --to STATE`, or after a removal `run --restore-proxy`", lost)...)
		}
	}
	return found
}

// rollbackRevivesRemovedProxy covers a record that was restored from a backup older than a removal. Only the rollback
// of the removal itself may bring a proxy back.
func rollbackRevivesRemovedProxy(c Cluster) finding.List {
	isRemoval := func(run record.Run) bool { return slices.Contains(c.World.Record.Wanted.Removals, run.ID) }
	if !c.Rollback || slices.ContainsFunc(c.Undoes, isRemoval) {
		return nil
	}
	// A run that took away a proxy which had come back is not listed as a removal, and may still be undone.
	atStart := c.Earlier.Wanted.States(c.World.Names())
	revives := func(change goal.Change) bool {
		name := change.Node.Name
		removedSince := c.Recorded[name] == layout.None && atStart[name] != layout.None
		return removedSince && change.Swaps && change.From.State == layout.None && change.To.State.Runs()
	}
	if !slices.ContainsFunc(c.Goal.Changes, revives) {
		return nil
	}
	return finding.Refusef(wish.CodeWasRemoved, finding.Cluster, "kube-proxy was removed after run %s by a run that the record lacks, "+
		"and this rollback would bring it back. If you want that, pass --restore-proxy to `run`", c.RunID)
}
