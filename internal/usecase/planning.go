package usecase

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/decide/advice"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// plan observes and plans. It returns no plan when a rollback has nothing to undo.
func (s *Session) plan(ctx context.Context, r *Invocation, lease record.Lease) (*facts.World, *plan.Plan, error) {
	observeAndPlan := s.observeRun
	if r.Rollback {
		observeAndPlan = s.observeRollback
	}
	w, result, err := observeAndPlan(ctx, r)
	if err != nil || result.Plan == nil {
		return w, nil, err
	}
	moment, err := s.moment(ctx, r, w, result.Plan)
	if err != nil {
		return nil, nil, err
	}
	moment.Lock = lease
	// A fix is this command with more flags. Only a run has any.
	again := func(flags ...string) string { return s.commands().Scoped("run", append(r.Args(), flags...)) }
	unfinished := advice.Situation{Result: result, Commands: s.commands()}.LeftUnfinished()
	return w, result.Review(moment, unfinished, again), nil
}

func (s *Session) observeRun(ctx context.Context, r *Invocation) (*facts.World, planner.Result, error) {
	w, err := s.load(ctx, wish.FirstNeeds(r.Request, s.Hosts))
	if err != nil {
		return nil, planner.Result{}, err
	}
	result, err := s.planRun(ctx, w, r, facts.Needs{})
	return w, result, err
}

// planRun reads what the run needs beyond the usual facts, and what the caller does, and plans.
func (s *Session) planRun(ctx context.Context, w *facts.World, r *Invocation, more facts.Needs) (planner.Result, error) {
	if err := s.loadMore(ctx, w, wish.Needs(w, r.Request).And(more)); err != nil {
		return planner.Result{}, err
	}
	id := record.NewRunID()
	result := planner.ForRun(w, r.Request, id)
	// Whether an update would change anything can be asked only once the update is known.
	if err := s.loadMore(ctx, w, facts.Needs{Updates: result.Plan.DaemonSetUpdates(w)}); err != nil {
		return planner.Result{}, err
	}
	if len(w.Echoes) > 0 {
		result = planner.ForRun(w, r.Request, id)
	}
	return result, nil
}
