package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// stage is one numbered item of a plan: some steps on the cluster, or some that one kind of node takes.
type stage struct {
	title string
	steps []listedStep
	notes []string
}

// listedStep is a step as a plan shows it.
type listedStep struct {
	action, why string
	readOnly    bool
	// brief stands for the step in the short list. It is empty for an inner step, which only -v shows.
	brief string
}

// summary is the stage in one sentence.
func (s stage) summary() string {
	var phrases []string
	for _, step := range s.steps {
		if step.brief != "" && !slices.Contains(phrases, step.brief) {
			phrases = append(phrases, step.brief)
		}
	}
	if len(phrases) == 0 { // the inner steps are all there is, as in tidying up after a killed run
		phrases = lists.Map(s.steps, func(step listedStep) string { return step.action })
	}
	return s.title + ": " + strings.Join(phrases, "; ") + "."
}

// stepsOf picks some of a node's steps.
type stepsOf func(*plan.NodePlan) []tasks.Step

// stages are in the order in which a run takes them.
func (t Ticket) stages() []stage {
	return slices.Concat(
		t.outerStage("First, on ", func(n *plan.NodePlan) []tasks.Step { return n.Early }),
		t.middleStages(),
		t.outerStage("Last, on ", func(n *plan.NodePlan) []tasks.Step { return n.Late }))
}

// middleStages are the nodes' runbooks, between the cluster's steps.
func (t Ticket) middleStages() []stage {
	nodes := t.nodesWith((*plan.NodePlan).Runbook)
	if len(nodes) == 0 {
		return clusterStage("On the cluster", slices.Concat(t.Plan.Prepare, t.Plan.Finish))
	}
	stages := clusterStage("Before the nodes", t.Plan.Prepare)
	for _, group := range groups(nodes, func(n *plan.NodePlan) string { return fmt.Sprint(n.Node.State, n.To, n.Swaps) }) {
		s := t.nodeStage("On ", group, (*plan.NodePlan).Runbook)
		if first := group[0]; len(first.Leftovers) > 0 {
			s.notes = append(s.notes, "to clean on "+first.Node.DisplayName()+": "+strings.Join(first.Leftovers, ", "))
		}
		stages = append(stages, s)
	}
	return append(stages, clusterStage("After the nodes", t.Plan.Finish)...)
}

// outerStage is what nodes do before the cluster's first step, or after its last, such as giving up a label. These are
// inner steps, so the short list has them only for a node that it would otherwise not name.
func (t Ticket) outerStage(title string, part stepsOf) []stage {
	nodes := t.nodesWith(part)
	if !t.Verbose {
		nodes = slices.DeleteFunc(nodes, func(n *plan.NodePlan) bool { return len(n.Runbook()) > 0 })
	}
	if len(nodes) == 0 {
		return nil
	}
	return []stage{t.nodeStage(title, nodes, part)}
}

func (t Ticket) nodesWith(part stepsOf) []*plan.NodePlan {
	return slices.DeleteFunc(slices.Clone(t.Plan.Nodes), func(n *plan.NodePlan) bool { return len(part(n)) == 0 })
}

func clusterStage(title string, steps []tasks.Step) []stage {
	if len(steps) == 0 {
		return nil
	}
	listed := lists.Map(steps, func(step tasks.Step) listedStep { return list(step, briefOnCluster(step.Describe())) })
	return []stage{{title: title, steps: listed}}
}

func list(step tasks.Step, brief string) listedStep {
	description := step.Describe()
	return listedStep{action: description.Action, why: step.Why, readOnly: description.ReadOnly, brief: brief}
}

// briefOnCluster leaves out the waits, and the objects that only serve another one.
func briefOnCluster(step tasks.Description) string {
	serving := []kube.Kind{kube.ServiceAccounts, kube.ClusterRoleBindings, kube.Secrets, kube.PolicyBindings}
	if step.ReadOnly || len(step.Writes) == 1 && slices.Contains(serving, step.Writes[0]) {
		return ""
	}
	return step.Action
}

// briefOnNode names the steps that a node's traffic or workloads could feel.
func briefOnNode(step tasks.Step) string {
	switch step.Task.(type) {
	case tasks.AwaitGone:
		return "stop the proxy"
	case tasks.AwaitSync, tasks.AwaitPod:
		return "start the new one"
	case tasks.Verify:
		return "check the Services"
	case tasks.Drain, tasks.Divert, tasks.Bridge, tasks.Clean, tasks.Hook, tasks.Unit, tasks.Restart, tasks.Select, tasks.Agents:
		return step.Describe().Action
	}
	return ""
}

// nodeStage lists the steps of nodes that go the same way once, and marks those that not all of them take.
func (t Ticket) nodeStage(title string, nodes []*plan.NodePlan, part stepsOf) stage {
	variants := groups(nodes, func(n *plan.NodePlan) string {
		return strings.Join(lists.Map(part(n), func(step tasks.Step) string { return step.Describe().Action }), "\n")
	})
	variants = largest(variants, t.mostKinds(len(variants)))
	covered := len(slices.Concat(variants...))

	s := stage{title: title + Names(labels(nodes))}
	for _, merged := range mergeVariants(variants, part) {
		step := list(merged.step, briefOnNode(merged.step))
		if len(merged.hosts) < covered {
			only := " (only " + Names(merged.hosts) + ")"
			step.action += only
			if step.brief != "" {
				step.brief += only
			}
		}
		s.steps = append(s.steps, step)
	}
	if covered < len(nodes) {
		s.notes = append(s.notes, fmt.Sprintf("The steps of %s differ; -v and -o json show them all.", count(len(nodes)-covered, "more host")))
	}
	return s
}

// sharedStep is a step with the hosts that take it.
type sharedStep struct {
	step   tasks.Step
	action string
	hosts  []string
}

// mergeVariants makes one list that holds the steps of each variant in their order.
func mergeVariants(variants [][]*plan.NodePlan, part stepsOf) []sharedStep {
	var merged []sharedStep
	for _, variant := range variants {
		next := 0
		for _, step := range part(variant[0]) {
			action := step.Describe().Action
			ahead := slices.IndexFunc(merged[next:], func(other sharedStep) bool { return other.action == action })
			if ahead >= 0 {
				next += ahead
			} else {
				merged = slices.Insert(merged, next, sharedStep{step: step, action: action})
			}
			merged[next].hosts = append(merged[next].hosts, labels(variant)...)
			next++
		}
	}
	return merged
}
