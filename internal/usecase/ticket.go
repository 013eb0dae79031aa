package usecase

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

func (s *Session) cluster(w *facts.World) report.Cluster {
	return report.Cluster{Address: s.address(w), Version: w.Version, Context: s.KubeContext}
}

// printPlan shows the plan to the operator, with what a change ticket needs beside the steps.
func (s *Session) printPlan(ctx context.Context, r *Invocation, w *facts.World, planned *plan.Plan) {
	schedule, times := s.schedule(r, w, planned)
	ticket := report.Ticket{Cluster: s.cluster(w), Plan: planned, Schedule: schedule, Measured: times.Measured, Verbose: s.Verbose}
	if r.Diff {
		ticket.Details = s.details(ctx)
	}
	if planned.Rollback {
		for _, run := range w.Record.Since(planned.RunID) {
			ticket.Undoes = append(ticket.Undoes, run.Title())
		}
	} else {
		ticket.WayBack = s.Command("rollback")
	}
	if s.Markdown != nil {
		s.Markdown.Plan(ticket)
	} else {
		s.Text.Plan(ticket)
	}
}
