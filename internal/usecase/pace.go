package usecase

import (
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

func (s *Session) schedule(r *Invocation, w *facts.World, planned *plan.Plan) (rollout.Schedule, rollout.Times) {
	schedule := rollout.New(planned, rollout.Pace{
		Serial:      r.Serial,
		MaxFailures: r.MaxFailures,
		Forks:       s.workers(),
		Soak:        r.Soak,
		Pause:       r.Pause,
		Deadline:    r.Deadline,
	})
	return schedule, rollout.TimesFrom(w.Record, schedule, planned)
}

// timesOf estimates the whole run, and its first node's turn. Both are zero if no node has a turn.
func (s *Session) timesOf(r *Invocation, w *facts.World, planned *plan.Plan) (whole, firstTurn time.Duration) {
	schedule, times := s.schedule(r, w, planned)
	if len(schedule.Turns) == 0 {
		return 0, 0
	}
	// A run reads every node before the turns, and again after them. That takes as long as it just did.
	return schedule.Estimate(times) + 2*time.Since(w.Now), times.Allowance(schedule.Turns[0].Node)
}
