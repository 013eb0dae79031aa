package report

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/tasks"
)

func TestANodesOuterStepsStandOutsideTheClusters(t *testing.T) {
	label := []tasks.Step{{Task: tasks.Label{After: layout.Labels{Slot: "static"}}}}
	shared := []tasks.Step{{Task: tasks.AwaitPolicy{}}}
	node := func(name string) *facts.Node { return &facts.Node{Node: layout.Node{Name: name}} }
	planned := &plan.Plan{Prepare: shared, Finish: shared, Nodes: []*plan.NodePlan{
		{Node: node("moves"), Early: label, Phases: []plan.Phase{{Steps: label}}, Late: label},
		{Node: node("stays"), Early: label},
	}}
	titles := func(verbose bool) []string {
		return lists.Map(Ticket{Plan: planned, Verbose: verbose}.stages(), func(s stage) string { return s.title })
	}
	assert.Equal(t, []string{"First, on moves, stays", "Before the nodes", "On moves", "After the nodes", "Last, on moves"}, titles(true))
	assert.Equal(t, []string{"First, on stays", "Before the nodes", "On moves", "After the nodes"}, titles(false))
}
