package usecase

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/tasks"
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

// details reads the rules of one host in each group, since the facts hold only their number.
func (s *Session) details(ctx context.Context) report.Details {
	return func(n *plan.NodePlan) (before, after, rules string) {
		for _, step := range n.Steps() {
			if clean, isClean := step.Task.(tasks.Clean); isClean {
				s.Visit(*n.Node.Host, func(host remote.Runner) {
					var err error
					rules, err = netfilter.Describe(ctx, host, clean.Scope)
					if err != nil {
						rules = "(cannot read the rules: " + err.Error() + ")\n"
					}
				})
			}
		}
		if n.Specs[0] != nil && n.Specs[1] != nil {
			before, after = n.Specs[0].Text(), n.Specs[1].Text()
		}
		return before, after, rules
	}
}
