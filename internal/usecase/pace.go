package usecase

import (
	"fmt"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

func (s *Session) schedule(r *Invocation, w *facts.World, planned *plan.Plan) (rollout.Schedule, rollout.Times) {
	schedule := rollout.New(planned, rollout.Pace{Serial: r.Serial, Forks: s.workers(), Soak: r.Soak, Pause: r.Pause, Deadline: r.Deadline})
	return schedule, rollout.TimesFrom(w.Record, schedule, planned)
}

// timesOf estimates the whole run, and its first node's turn. Both are zero if no node has a turn.
func (s *Session) timesOf(r *Invocation, w *facts.World, planned *plan.Plan) (whole, firstTurn time.Duration) {
	schedule, times := s.schedule(r, w, planned)
	if len(schedule.Turns) == 0 {
		return 0, 0
	}
	// A run reads every node before the turns, and again after them. That takes as long as it just did.
	return schedule.Estimate(times) + 2*time.Since(w.Now), times.Of(schedule.Turns[0].Node)
}

// describePace returns lines about the order of the nodes, and how long they take.
func (s *Session) describePace(r *Invocation, w *facts.World, planned *plan.Plan) (lines []string) {
	schedule, times := s.schedule(r, w, planned)
	if len(schedule.Turns) == 0 {
		return nil
	}
	var canaries []string
	for _, turn := range schedule.Turns {
		if turn.Canary {
			canaries = append(canaries, turn.Node.Node.DisplayName())
		}
	}
	if len(canaries) > 1 {
		lines = append(lines, "First go "+report.Names(canaries)+": one for each kernel, OS image and kind of proxy.")
	}
	if len(schedule.Zones) > 0 {
		zones := strings.TrimPrefix(strings.Join(schedule.Zones, ", "), ", ")
		lines = append(lines, "One zone changes at a time: "+zones+".")
	}
	return append(lines, estimate(planned.Estimate, times.Measured, r.Pause))
}

func estimate(takes time.Duration, measured, pauses bool) string {
	text := "The nodes should take less than a minute"
	if minutes := takes.Round(time.Minute); takes >= time.Minute {
		basis := map[bool]string{true: "going by this cluster's earlier runs", false: "a guess until this cluster has had such a run"}
		text = fmt.Sprintf("The nodes should take about %s, %s", strings.TrimSuffix(strings.Replace(minutes.String(), "m0s", " min", 1), " "), basis[measured])
	}
	if pauses {
		text += ", and your pauses"
	}
	return strings.Replace(text, "h0 min", " h", 1) + "."
}
