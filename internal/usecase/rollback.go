package usecase

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/migrations"
)

// suspects is how many of the newest runs are searched for the one that broke a node.
const suspects = 5

func broken(n *facts.Node) bool { return n.State == layout.Broken || n.State == layout.Both }

// undoNeeds is what planning a rollback to the run with the ID, or to the one that undoTarget picks, must read.
func undoNeeds(w *facts.World, id string) (needs facts.Needs) {
	var runs []record.Run
	if target, _ := undoTarget(w, id); target != nil {
		runs = w.Record.Since(target.ID)
	}
	if slices.ContainsFunc(w.Nodes, broken) {
		recent := slices.DeleteFunc(slices.Clone(w.Record.Runs), func(run record.Run) bool { return !run.InEffect() })
		if len(recent) > 0 {
			runs = append(runs, w.Record.Since(w.Record.ChangeOf(&recent[max(0, len(recent)-suspects)]).ID)...)
		}
	}
	for _, run := range runs {
		if !slices.Contains(needs.Undo, run.ID) {
			needs = facts.Needs{APIServers: true, Neighbours: true, Undo: append(needs.Undo, run.ID)}
		}
	}
	return needs
}

// culprit returns the last run that took a node from a sound state to the proxy that is now broken there, or nil. A
// proxy that is gone or doubled is no run's work, and a new run mends that.
func culprit(w *facts.World) *record.Run {
	for i, run := range slices.Backward(w.Record.Runs) {
		journal := w.Journals[run.ID]
		if !run.InEffect() || journal == nil {
			continue
		}
		if slices.ContainsFunc(w.Nodes, func(n *facts.Node) bool {
			start, touched := journal.Start.Nodes[n.UID]
			wasSound := touched && (start.State.Runs() || start.State == layout.None)
			inPlace := n.Labels.Slot != layout.SlotOff && (n.Daemon || len(n.WithRole(layout.Running)) > 0)
			return n.State == layout.Broken && wasSound && inPlace && (start.Spec != n.Spec || !n.SameProxy(start))
		}) {
			return &w.Record.Runs[i]
		}
	}
	return nil
}

// undoTarget returns the run to whose start a rollback goes, or nil. Without an ID that is the last change, which
// begins with its canary. A repair that has failed counts as a part of the run that did the harm.
func undoTarget(w *facts.World, id string) (*record.Run, error) {
	open := w.Record.Unfinished()
	if open != nil && open.Scheduled() && open.Outcome != record.RollingBack {
		open = nil // it is undone only by its ID, or on the way to an earlier run
	}
	target := cmp.Or(open, w.Record.Last())
	switch {
	case id != "":
		if target = w.Record.Find(id); target == nil || target.Undoes != "" || target.Outcome == record.Found {
			return nil, fmt.Errorf("there is no run %q to roll back", id)
		}
	case target == nil || target.Outcome == record.RollingBack:
	case open != nil:
		target = w.Record.ChangeOf(cmp.Or(culprit(w), open))
	case target.InEffect():
		target = w.Record.ChangeOf(target)
	}
	if target == nil || !target.InEffect() {
		return nil, nil
	}
	return target, nil
}

// planRollback returns no plan when there is nothing to undo.
func (s *Session) planRollback(ctx context.Context, r *Request) (*facts.World, *plan.Plan, error) {
	w, err := s.load(ctx, facts.Source{
		Cleans: func(record.Record, inventory.Host) bool { return true }, // which mode comes back is not known yet
		Needs:  func(w *facts.World) facts.Needs { return undoNeeds(w, r.RunID) },
	})
	if err != nil {
		return nil, nil, err
	}
	target, err := undoTarget(w, r.RunID)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: `%s` lists them", err, s.Command("history"))
	}
	if target == nil {
		return w, nil, nil
	}
	return w, planUndo(w, r.Options, target), nil
}

// planUndo leaves out the nodes that cannot be restored, as long as there are others that can.
func planUndo(w *facts.World, options request.Request, target *record.Run) *plan.Plan {
	runs, world := w.Record.Since(target.ID), *w
	world.APIServersErr = nil // a server that cannot be asked must not stand in the way back
	planned := migrations.Plan(goal.ForRollback(&world, options, runs))
	if checkUndo(w, runs, planned); !planned.Refused() {
		return planned
	}
	refused := refusedHosts(planned)
	world.Limited, world.Nodes = true, slices.Clone(w.Nodes)
	for i, n := range world.Nodes {
		if refused[n.DisplayName()] {
			outside := *n
			outside.Host, outside.Seen, outside.Pool = nil, nil, nil
			world.Nodes[i] = &outside
		}
	}
	rest := migrations.Plan(goal.ForRollback(&world, options, runs))
	if checkUndo(w, runs, rest); rest.Refused() || !slices.ContainsFunc(rest.Nodes, func(n *plan.NodePlan) bool { return n.Swaps }) {
		return planned
	}
	for _, finding := range planned.Findings {
		for _, host := range finding.Hosts {
			if finding.Level == plan.Refusal {
				rest.Add(plan.Warning, host, "is not restored: %s", finding.Text)
			}
		}
	}
	rest.LeavesOut = true
	return rest
}

func refusedHosts(planned *plan.Plan) map[string]bool {
	refused := map[string]bool{}
	for _, finding := range planned.Findings {
		for _, host := range finding.Hosts {
			refused[host] = refused[host] || finding.Level == plan.Refusal
		}
	}
	return refused
}

// checkUndo refuses a rollback that the record cannot vouch for.
func checkUndo(w *facts.World, runs []record.Run, planned *plan.Plan) {
	undoesRemoval := false
	for _, run := range runs {
		if lost := w.Lost[run.ID]; lost != nil {
			planned.Add(plan.Refusal, "", "%v, so there is no way back to it. Say where to go instead, with `run --to STATE`, or after a removal `run --restore-proxy`", lost)
		}
		undoesRemoval = undoesRemoval || slices.Contains(w.Record.Wanted.Removals, run.ID)
	}
	// A run that took a proxy which had come back is no removal of the record's, and still its own to undo.
	recorded, atStart := w.Record.Wanted.States(w.Names()), w.Journals[runs[0].ID].Wanted.States(w.Names())
	revives := func(n *plan.NodePlan) bool {
		return n.Swaps && n.To.Runs() && n.Node.State == layout.None && recorded[n.Node.Name] == layout.None && atStart[n.Node.Name] != layout.None
	}
	if !undoesRemoval && slices.ContainsFunc(planned.Nodes, revives) {
		planned.Add(plan.Refusal, "", "kube-proxy was removed after run %s by a run that the record lacks, and this rollback would bring it back. "+
			"If you want that, pass --restore-proxy to `run`", planned.RunID)
	}
}

// nothingToUndo names the older changes that could still be undone.
func (s *Session) nothingToUndo(w *facts.World) (*report.Run, error) {
	const shown = 3
	s.Text.Say("Nothing to roll back.")
	listed := 0
	for i, run := range slices.Backward(w.Record.Runs) {
		if run.InEffect() && w.Record.ChangeOf(&w.Record.Runs[i]).ID == run.ID && listed < shown {
			s.Text.Command("To undo the older "+report.RunTitle(run)+", and all since:", s.Command("rollback", run.ID))
			listed++
		}
	}
	document := report.NewRun(&plan.Plan{}, executor.Result{})
	err := unhealthy(brokenHosts(w))
	if err == nil {
		return &document, nil
	}
	document.Error = err.Error()
	s.Errs.Error(err)
	s.Errs.Command("To see why, and what to do:", s.Command("status"))
	return &document, ErrReported
}

// brokenHosts lists the nodes in scope that have no working proxy, or two.
func brokenHosts(w *facts.World) (hosts []string) {
	for _, n := range w.Nodes {
		if broken(n) && (n.Host != nil || w.Blind) {
			hosts = append(hosts, n.DisplayName())
		}
	}
	return hosts
}

func unhealthy(hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	return fmt.Errorf("%s: there is no working proxy, or more than one", report.Names(hosts))
}
