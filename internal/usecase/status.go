package usecase

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Status reads every node, and says what to do about it.
func (s *Session) Status(ctx context.Context, text report.Printer) (report.Status, error) {
	w, planned, err := s.planRun(ctx, plan.Options{}, facts.Source{})
	if err != nil {
		return report.Status{}, err
	}
	status := report.NewStatus(w, s.advise(w, planned))
	text.Cluster(s.address(w), w.Version)
	text.Status(status)
	return status, nil
}

// advisor gathers findings. Hosts with the same one share it.
type advisor []report.Advice

func (a *advisor) add(level plan.Level, host, text string, commands ...string) {
	i := slices.IndexFunc(*a, func(advice report.Advice) bool { return advice.Text == text })
	if i < 0 {
		i, *a = len(*a), append(*a, report.Advice{Finding: plan.Finding{Level: level, Text: text}, Commands: commands})
	}
	if host != "" {
		(*a)[i].Hosts = append((*a)[i].Hosts, host)
	}
}

// advise says what a plan found, and what a run would do about the rest.
func (s *Session) advise(w *facts.World, planned *plan.Plan) []report.Advice {
	var advice advisor
	var scope []string
	if len(s.Hosts) == 0 {
		scope = []string{"-i", "INVENTORY"}
		advice.add(plan.Note, "", "without -i no host was read, so a static pod without a mirror, a proxy that does not sync, credentials and leftover rules are not seen")
	} else if s.Limit != "" {
		scope = []string{"--limit", s.Limit}
	}
	run := s.Command("run", scope...)
	if open := w.Record.Unfinished(); open != nil {
		back := s.Command("rollback", scope...)
		if open.Outcome == record.RollingBack {
			advice.add(plan.Warning, "", fmt.Sprintf("the rollback of run %s is not finished", open.ID), back)
		} else {
			advice.add(plan.Warning, "", fmt.Sprintf("run %s by %s is not finished (%s): go on, or go back", open.ID, open.By, open.Outcome), run, back)
		}
	}
	for _, n := range planned.Nodes {
		switch changes := changing(n.Steps()); {
		case n.Swaps && n.Node.State == n.To:
			advice.add(plan.Warning, n.Node.Label(), "needs a restart: "+strings.Join(n.Differences, "; "), run)
		case n.Swaps:
			advice.add(plan.Warning, n.Node.Label(), fmt.Sprintf("is %s and should be %s (%s)", n.Node.State, n.To, n.Source), run)
		case len(changes) > 0:
			advice.add(plan.Warning, n.Node.Label(), fmt.Sprintf("a run would %s: %s", changes[0].Describe().Action, changes[0].Why), run)
		}
	}
	// With nodes still to move, the shared objects are part of that.
	if shared := changing(slices.Concat(planned.Prepare, planned.Finish)); len(shared) > 0 && !slices.ContainsFunc(planned.Nodes, func(n *plan.NodePlan) bool { return n.Swaps }) {
		advice.add(plan.Warning, "", sharedAdvice(w, planned, shared[0]), run)
	}
	advice = append(advice, s.adviseOnLeftovers(w, planned)...)
	for _, finding := range planned.Findings {
		advice = append(advice, report.Advice{Finding: finding})
	}
	return advice
}

func sharedAdvice(w *facts.World, planned *plan.Plan, first tasks.Step) string {
	retired := w.Record.Wanted.Origin != ""
	for _, daemon := range layout.Installers(w.Objects) {
		switch {
		case daemon.Parked() || w.Record.Unfinished() != nil:
		case retired:
			return fmt.Sprintf("the installer has put %s back", daemon.Ref)
		case planned.Wanted.Origin != "":
			return "an upgrade could start the installer's proxy on every node, until a run without --limit has retired its DaemonSet"
		}
	}
	return fmt.Sprintf("a run would %s: %s", first.Describe().Action, first.Why)
}

func changing(steps []tasks.Step) []tasks.Step {
	return slices.DeleteFunc(steps, func(step tasks.Step) bool { return step.Describe().ReadOnly })
}

// adviseOnLeftovers covers rules that a plain run leaves alone. Its commands name their hosts, since on any other
// --to=none would take a proxy away.
func (s *Session) adviseOnLeftovers(w *facts.World, planned *plan.Plan) (advice []report.Advice) {
	for _, fix := range []struct {
		none       bool
		text, flag string
	}{
		{true, "runs no proxy, but has the rules of one", "--to=none"},
		{false, "has rules of a mode that it no longer uses", "--change-mode"},
	} {
		var hosts []string
		for _, n := range planned.Nodes {
			if leftovers, known := w.Leftovers(n.Node); known && leftovers.Total() > 0 && len(n.Steps()) == 0 && fix.none == (n.Node.State == layout.None) {
				hosts = append(hosts, n.Node.Label())
			}
		}
		if len(hosts) > 0 {
			advice = append(advice, report.Advice{
				Finding:  plan.Finding{Level: plan.Warning, Hosts: hosts, Text: fix.text},
				Commands: []string{s.Command("run", fix.flag, "--limit", strings.Join(hosts[:min(len(hosts), 20)], ","))},
			})
		}
	}
	return advice
}
