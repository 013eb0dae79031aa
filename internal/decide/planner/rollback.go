package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// suspects is how many of the newest runs are searched for the one that broke a node.
const suspects = 5

// ForRollback plans the way back to where a run started. It leaves out the nodes that cannot be restored, as long as
// there are others that can.
func ForRollback(w *facts.World, r request.Request, target *record.Run) Result {
	runs := w.Record.Since(target.ID)
	whole := planRollback(basis.ForRollback(w, r, runs))
	if !whole.Plan.Refused() {
		return whole
	}
	refusals := whole.Plan.Findings.Refusals()
	rest := planRollback(basis.ForRollback(w.Without(refusals.RefusedHosts()), r, runs))
	if rest.Plan.Refused() || !rest.Goal.Swaps() {
		return whole
	}
	partial := *rest.Plan
	partial.LeavesOut = true
	for _, refusal := range refusals {
		if len(refusal.Hosts) > 0 {
			partial.Findings = slices.Concat(partial.Findings, finding.New(finding.Warning, refusal.Code, refusal.Hosts, "is not restored: "+refusal.Text))
		}
	}
	rest.Plan = &partial
	return rest
}

// RollbackNeeds is what to read before a rollback to the run with the ID is planned, or with none, to the run that
// RollbackTarget picks.
func RollbackNeeds(w *facts.World, id string) facts.Needs {
	var runs []record.Run
	if target, _ := RollbackTarget(w, id); target != nil {
		runs = w.Record.Since(target.ID)
	}
	inEffect := slices.DeleteFunc(slices.Clone(w.Record.Runs), func(run record.Run) bool { return !run.InEffect() })
	if len(inEffect) > 0 && slices.ContainsFunc(w.Nodes, (*facts.Node).Unsound) {
		oldestSuspect := &inEffect[max(0, len(inEffect)-suspects)]
		runs = append(runs, w.Record.Since(w.Record.ChangeOf(oldestSuspect).ID)...)
	}
	needs := facts.Needs{APIServers: len(runs) > 0, Neighbours: len(runs) > 0}
	for _, run := range runs {
		if !slices.Contains(needs.Undo, run.ID) {
			needs.Undo = append(needs.Undo, run.ID)
		}
	}
	return needs
}

// RollbackTarget returns the run to whose start a rollback goes, or nil. Without an ID that is the last change, which
// begins with its canary. A repair that has failed counts as a part of the run that it tried to repair.
func RollbackTarget(w *facts.World, id string) (*record.Run, error) {
	open := w.Record.Unfinished()
	if open != nil && open.Scheduled() && open.Outcome != record.RollingBack {
		open = nil // the CronJob's run is undone only by its ID, or on the way to an earlier run
	}
	target := cmp.Or(open, w.Record.Last())
	switch {
	case id != "":
		target = w.Record.Find(id)
		if target == nil || target.Undoes != "" || target.Outcome == record.Found {
			return nil, fmt.Errorf("there is no run %q to roll back", id)
		}
	case target == nil || target.Outcome == record.RollingBack:
	case open != nil:
		target = w.Record.ChangeOf(cmp.Or(LastToChangeBrokenNode(w), open))
	case target.InEffect():
		target = w.Record.ChangeOf(target)
	}
	if target == nil || !target.InEffect() {
		return nil, nil
	}
	return target, nil
}

// LastToChangeBrokenNode returns the last run that took a node from a sound state to the proxy that is now broken
// there, or nil. A proxy that is gone or doubled is no run's work, and a new run mends that.
func LastToChangeBrokenNode(w *facts.World) *record.Run {
	for i, run := range slices.Backward(w.Record.Runs) {
		journal := w.Journals[run.ID]
		if !run.InEffect() || journal == nil {
			continue
		}
		gotItsProxy := func(n *facts.Node) bool {
			start, touched := journal.Start.Nodes[n.UID]
			wasSound := touched && (start.State.Runs() || start.State == layout.None)
			inPlace := n.Labels.Slot != layout.SlotOff && (n.Daemon || len(n.WithRole(layout.Running)) > 0)
			changed := start.Spec != n.Spec || !n.SameProxy(start)
			return n.State == layout.Broken && wasSound && inPlace && changed
		}
		if slices.ContainsFunc(w.Nodes, gotItsProxy) {
			return &w.Record.Runs[i]
		}
	}
	return nil
}
