// Package planner turns the facts and a request into a plan. It is a pure function, and a straight line: each stage
// returns a value and its findings, and none edits the value of an earlier one.
package planner

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/migrations"
)

// Result is a plan, with the decisions behind it.
type Result struct {
	Plan   *plan.Plan
	Basis  *basis.Basis
	Wishes wish.Wishes
	// Goal is that of the whole run, also where Plan is only its first part.
	Goal *goal.Goal
}

// planRun is the whole of planning for a run.
func planRun(b *basis.Basis) Result {
	wishes := wish.Decide(b)                          // what each node should run, and who asked
	fit := ownership.FitOf(b, wishes)                 // whether the installer can hold that
	placed, unplaced := goal.Place(b, wishes, fit)    // each node's manifest, unit or DaemonSet
	owner := ownership.Decide(b, wishes, fit, placed) // the installer or we, and the way from one to the other
	end := goal.ForRun(b, wishes, owner)              // the shared objects, and each node's change
	work := migrations.Steps(b, end)                  // the steps, and the journal that can undo them
	objections := preflight.Check(b, end, work)       // what stands in the way

	found := slices.Concat(wishes.Findings, fit.Findings, unplaced, owner.Findings, end.Findings, objections)
	return Result{Plan: newPlan(b, end, work, found), Basis: b, Wishes: wishes, Goal: end}
}

// planRollback is the same for a rollback, whose goal comes from the journal. It gets the same runbooks and checks as
// a run, which replaying a run's steps backwards would put in the wrong order.
func planRollback(b *basis.Basis) Result {
	end := goal.ForRollback(b)
	work := migrations.Steps(b, end)
	objections := preflight.Check(b, end, work)

	return Result{Plan: newPlan(b, end, work, slices.Concat(end.Findings, objections)), Basis: b, Goal: end}
}

// ForRun plans what the request, the inventory and the record ask for. newRunID is used unless an unfinished run is
// continued.
func ForRun(w *facts.World, r request.Request, newRunID string) Result {
	whole := planRun(basis.ForRun(w, r, newRunID))
	if whole.Plan.Refused() || !slices.ContainsFunc(w.Nodes, whole.Goal.NeedsDetour) {
		return whole
	}
	// A node has one runbook in a plan, and on the way from IPVS to Calico it needs two. So the run has two parts, which
	// share one journal, and the second is planned when the first is done.
	first := *planRun(whole.Basis.ForDetour()).Plan
	first.Findings = slices.Concat(first.Findings, finding.Notef("detour", finding.Cluster,
		"the proxies change from IPVS to iptables mode first, by the steps below. The run then plans the switch to %s and the removal, "+
			"prints those steps, and goes on without asking again", w.Replacement.Name))
	first.Removes = whole.Plan.Removes
	first.Effects = whole.Plan.Effects
	first.Complete = false
	first.Continues = true
	first.OwnerEffect = ""
	return Result{Plan: &first, Basis: whole.Basis, Wishes: whole.Wishes, Goal: whole.Goal}
}

func newPlan(b *basis.Basis, end *goal.Goal, work plan.Work, found finding.List) *plan.Plan {
	p := &plan.Plan{
		Prepare:  work.Prepare,
		Nodes:    work.Nodes,
		Finish:   work.Finish,
		Trials:   work.Trials,
		Journal:  work.Journal,
		Removes:  work.Removes,
		Effects:  end.Effects,
		Coverage: work.Coverage,
		Findings: found.Merged(),
		Goal:     end.Layout,

		RunID:     b.RunID,
		RunNumber: b.RunNumber,
		Rollback:  b.Rollback,
		Complete:  end.Complete,
		Disagrees: driftsWithoutSteps(b, found),

		Wanted:        end.Record.Ahead,
		WantedAtEnd:   end.Record.AtEnd,
		ChangesRecord: end.Record.Needed || b.World.RecordWasMended && !b.Rollback,
	}
	if end.Complete {
		p.OwnerEffect = end.Owner.Effect
	}
	if b.Rollback {
		for _, run := range b.Undoes[1:] {
			p.AlsoUndoes = append(p.AlsoUndoes, run.ID)
		}
	}
	return p
}

// driftsWithoutSteps holds where the cluster is not as it is meant to be, though the plan may change nothing.
func driftsWithoutSteps(b *basis.Basis, found finding.List) bool {
	driftCodes := []finding.Code{wish.CodeModeUnfinished, wish.CodeWantedBack, preflight.CodeEditNotInForce}
	halfDone := b.World.Record.Unfinished() != nil || !b.World.Limited && len(b.ToFinish()) > 0
	return halfDone || slices.ContainsFunc(driftCodes, found.Has)
}

// Review returns the plan of a command that is about to print or run it. It adds what depends on that moment, and what
// the plan does to connections. advice is printed ahead of the plan's own findings, and again writes the command with
// more flags.
func (r Result) Review(m preflight.Moment, advice finding.List, again func(flags ...string) string) *plan.Plan {
	found := slices.Concat(advice, r.Plan.Findings, preflight.CheckMoment(r.Basis, r.Plan, m))
	if m.WrongCluster != nil {
		found = m.WrongCluster // all else is about a cluster that was not meant
	}
	if !found.Refused() {
		found = append(found, preflight.Consequences(r.Basis, r.Goal)...)
	}
	reviewed := *r.Plan
	reviewed.Findings = found.Merged().Spelled(again)
	reviewed.Estimate = m.Estimate
	return &reviewed
}
