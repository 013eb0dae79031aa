package usecase

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// effects says what a plan means for the operator, beyond what it does to each node.
func effects(w *facts.World, planned *plan.Plan) (lines []string) {
	if planned.Rollback {
		for _, run := range w.Record.Since(planned.RunID) {
			lines = append(lines, "This undoes "+run.Title()+".")
		}
	}
	handsOver := func(n *plan.NodePlan) bool { return n.Swaps && n.Node.State.Runs() && n.To.Runs() }
	if slices.ContainsFunc(planned.Nodes, handsOver) {
		lines = append(lines, "Each node in turn has no proxy for a few seconds, while its rules keep serving.")
	}
	if planned.OwnerEffect != "" {
		lines = append(lines, planned.OwnerEffect)
	}
	return lines
}
