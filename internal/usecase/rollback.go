package usecase

import (
	"context"
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// observeRollback returns a result without a plan when there is nothing to undo.
func (s *Session) observeRollback(ctx context.Context, r *Invocation) (*facts.World, planner.Result, error) {
	w, err := s.load(ctx, facts.Needs{AllRules: true}) // which mode comes back is not known yet
	if err == nil {
		err = s.loadMore(ctx, w, planner.RollbackNeeds(w, r.RunID))
	}
	if err != nil {
		return nil, planner.Result{}, err
	}
	target, err := planner.RollbackTarget(w, r.RunID)
	if err != nil {
		return nil, planner.Result{}, fmt.Errorf("%w: `%s` lists them", err, s.Command("history"))
	}
	if target == nil {
		return w, planner.Result{}, nil
	}
	return w, planner.ForRollback(w, r.Request, target), nil
}

// nothingToUndo names the older changes that could still be undone.
func (s *Session) nothingToUndo(w *facts.World) (*report.Run, error) {
	const shown = 3
	s.Text.Say("Nothing to roll back.")
	listed := 0
	for i, run := range slices.Backward(w.Record.Runs) {
		beginsAChange := run.InEffect() && w.Record.ChangeOf(&w.Record.Runs[i]).ID == run.ID
		if beginsAChange && listed < shown {
			s.Text.Command("To undo the older "+run.Title()+", and all since:", s.Command("rollback", run.ID))
			listed++
		}
	}
	document := report.NewRun(&plan.Plan{}, executor.Result{})
	err := unhealthy(w.UnsoundHosts())
	if err == nil {
		return &document, nil
	}
	document.Error = err.Error()
	s.Errs.Error(err)
	s.Errs.Command("To see why, and what to do:", s.Command("status"))
	return &document, ErrReported
}
