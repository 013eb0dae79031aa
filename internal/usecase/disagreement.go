package usecase

import (
	"context"
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/migrations"
)

const (
	impliedText        = "loses its proxy for the first time, and only because a variable of the installer's implies that"
	disagreementRemedy = "; --restore-proxy brings it back"
)

// impliedRemovals lists the hosts that would lose their proxy for the first time, though nobody has said none.
func impliedRemovals(w *facts.World, r *Request, planned *plan.Plan) (hosts []string) {
	recorded := w.Record.Wanted.States(w.Names())
	for _, n := range planned.Nodes {
		said := r.To != "" || n.Node.Host.State.Value != "" || recorded[n.Node.Name] == layout.None
		if n.Swaps && n.To == layout.None && !said && !planned.Rollback {
			hosts = append(hosts, n.Node.DisplayName())
		}
	}
	return hosts
}

// wantedBack lists the hosts whose proxy was removed, and whose inventory says that it is to run: outright, which the
// planner refuses, or else by implication.
func wantedBack(w *facts.World, outright bool) (hosts []string, variable inventory.Setting) {
	recorded := w.Record.Wanted.States(w.Names())
	for _, n := range w.Nodes {
		if n.Host == nil || recorded[n.Name] != layout.None {
			continue
		}
		if outright && layout.State(n.Host.State.Value).Runs() {
			hosts, variable = append(hosts, n.DisplayName()), n.Host.State
		} else if n.Host.State.Value == "" && n.Host.ImpliedProxy.Value != "" {
			hosts, variable = append(hosts, n.DisplayName()), n.Host.ImpliedProxy
		}
	}
	return hosts, variable
}

func disagreement(variable inventory.Setting) string {
	return "kube-proxy was removed, but " + report.Origin(variable) + " says that it is to run"
}

// planRun adds to the planner's findings those about the record, and about the inventory where the two disagree.
func (s *Session) planRun(ctx context.Context, w *facts.World, r *Request) *plan.Plan {
	planned := migrations.Plan(goal.ForRun(w, r.Options, record.NewRunID()))
	planned.Finish = s.withoutEchoes(ctx, w, planned.Finish)
	if r.goingOn != "" {
		planned.Add(plan.Note, "", "%s", r.goingOn)
	}
	if w.Stale {
		planned.ChangesRecord = true
		planned.Add(plan.Note, "", "the record of runs is missing, or older than the cluster. The nodes' labels and the admission policy count instead, "+
			"so a removal stays in force; the next run stores that")
	}
	for _, id := range slices.Sorted(maps.Keys(w.Lost)) {
		planned.Add(plan.Note, "", "%v: that run cannot be rolled back", w.Lost[id])
	}
	for _, host := range impliedRemovals(w, r, planned) {
		planned.Add(plan.Warning, host, impliedText)
	}
	if hosts, variable := wantedBack(w, false); !r.RestoreProxy && r.To == "" {
		for _, host := range hosts {
			planned.Add(plan.Warning, host, "%s%s", disagreement(variable), disagreementRemedy)
			planned.Disagrees = true
		}
	}
	return planned
}

// checkConsent refuses a run that needs a word which the command line lacks.
func (s *Session) checkConsent(w *facts.World, r *Request, planned *plan.Plan) {
	if s.Attempt.Scheduled && !r.DryRun {
		checkSchedule(w, planned)
	}
	if r.lacksHook {
		planned.Add(plan.Refusal, "", "the unfinished run had a --node-hook, which is not stored: pass it again, or pass --to to go on without")
	}
	// A saved plan was reviewed.
	if !r.DryRun && !s.Attended && r.Saved == nil && len(impliedRemovals(w, r, planned)) > 0 {
		planned.Add(plan.Refusal, "", "--yes is not enough for a first removal that is only implied: pass --to none, or set kube_proxy_state: none")
	}
}
