package plan_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/tasks"
	"github.com/kpmigrate/kpmigrate/testenv/sketch"
)

// planOf has one node that goes from the sketch's DaemonSet to a state, with a proxy of other settings if any are given.
func planOf(t *testing.T, to layout.State, overrides proxy.Overrides) (*plan.Plan, *plan.NodePlan) {
	w := sketch.Kubeadm()
	n := w.A()
	spec, err := w.Specs[n.Spec].With(overrides)
	require.NoError(t, err)
	node := &plan.NodePlan{Node: n, To: to, Swaps: true, Differences: proxy.Diff(w.Specs[n.Spec], spec)}
	goal := w.Layout()
	goal.Specs[spec.ID()] = spec
	goal.Nodes[n.UID] = layout.Node{State: to, Spec: spec.ID()}
	return &plan.Plan{Nodes: []*plan.NodePlan{node}, Goal: goal}, node
}

var slowSync = proxy.Overrides{Config: []byte(`{"iptables": {"syncPeriod": "7s"}}`)}

func TestAMoveInAFewWords(t *testing.T) {
	for want, c := range map[string]struct {
		to        layout.State
		overrides proxy.Overrides
	}{
		"restart":                           {layout.DaemonSet, proxy.Overrides{}},
		"daemonset -> static":               {layout.Static, proxy.Overrides{}},
		"daemonset -> none":                 {layout.None, proxy.Overrides{}},
		"iptables -> ipvs":                  {layout.DaemonSet, proxy.Overrides{Mode: "ipvs"}},
		"v1.33.4 -> v1.33.5":                {layout.DaemonSet, proxy.Overrides{Version: "v1.33.5"}},
		"daemonset -> static, new settings": {layout.Static, slowSync},
	} {
		planned, node := planOf(t, c.to, c.overrides)
		assert.Equal(t, want, planned.Move(node))
		assert.Equal(t, want+" (1)", planned.Summary())
		node.Swaps = false
		assert.Equal(t, "stays daemonset", planned.Move(node))
		assert.Equal(t, "no proxy restarted", planned.Summary())
	}
}

func TestAChangeIsRecognisedInTheCompanyOfOthers(t *testing.T) {
	setting, _ := planOf(t, layout.DaemonSet, slowSync)
	form, _ := planOf(t, layout.Static, proxy.Overrides{})
	together, _ := planOf(t, layout.Static, slowSync)
	assert.ElementsMatch(t, slices.Concat(setting.Marks(), form.Marks()), together.Marks())
	assert.NotEqual(t, form.Aims(), together.Aims())
	// Records hold these, so a new release must compute the same.
	assert.Equal(t, []string{fmt.Sprintf("%.4x", sha256.Sum256([]byte("static[]")))}, form.Aims())
	assert.Equal(t, []string{fmt.Sprintf("%.4x", sha256.Sum256([]byte("static")))}, form.Marks())
}

func TestADifferenceNamesWhoAsksForIt(t *testing.T) {
	planned, node := planOf(t, layout.DaemonSet, slowSync)
	node.Node.Host.Config = slowSync.Config
	node.Node.Host.ConfigSource = "all.yml"
	assert.Equal(t, []string{"setting iptables.syncPeriod 30s -> 7s (kube_proxy_config in all.yml)"}, planned.Differences(node))
	planned.Rollback = true
	assert.Equal(t, node.Differences, planned.Differences(node))
}

func TestStepsRunInOrderAndAreUndoneInReverse(t *testing.T) {
	step := func(name string) []tasks.Step { return []tasks.Step{{Task: tasks.MakeDir{Path: name}, Why: name}} }
	names := func(steps []tasks.Step) (names []string) {
		for _, step := range steps {
			names = append(names, step.Why)
		}
		return names
	}
	node := &plan.NodePlan{Early: step("early"), Late: step("late"), Phases: []plan.Phase{
		{Steps: step("stop"), Undo: step("start old")},
		{Steps: step("start"), Undo: step("stop new")},
	}}
	assert.Equal(t, []string{"early", "stop", "start", "late"}, names(node.Steps()))
	assert.Equal(t, []string{"stop new", "start old"}, names(node.Undo()))
	assert.False(t, (&plan.Plan{Nodes: []*plan.NodePlan{node}}).Idle())
	assert.False(t, (&plan.Plan{ChangesRecord: true}).Idle())
	assert.True(t, (&plan.Plan{Nodes: []*plan.NodePlan{{}}}).Idle())
}
