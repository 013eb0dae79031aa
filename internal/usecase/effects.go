package usecase

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// effects says what a plan means for the operator, beyond what it does to each node.
func effects(w *facts.World, planned *plan.Plan) (lines []string) {
	if planned.Rollback {
		for _, run := range w.Record.Since(planned.RunID) {
			lines = append(lines, "This undoes "+report.RunTitle(run)+".")
		}
	}
	if slices.ContainsFunc(planned.Nodes, func(n *plan.NodePlan) bool { return n.Swaps && n.Node.State.Runs() && n.To.Runs() }) {
		lines = append(lines, "Each node in turn has no proxy for a few seconds, while its rules keep serving.")
	}
	switch was, will := w.Record.Wanted.Origin != "", planned.WantedAtEnd.Origin != ""; {
	case !planned.Complete:
	case !was && will:
		lines = append(lines, "The installer no longer manages kube-proxy: its upgrades neither change nor start a proxy.")
	case was && !will:
		lines = append(lines, "The installer manages kube-proxy again, and its upgrades replace it.")
	}
	return lines
}
