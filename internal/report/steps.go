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

// stage is one numbered item of a plan: the cluster's steps before or after the nodes, or those of one kind of node.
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

func (t Ticket) stages() []stage {
	changing := t.changing()
	if len(changing) == 0 {
		return clusterStage("On the cluster", slices.Concat(t.Plan.Prepare, t.Plan.Finish))
	}
	stages := clusterStage("Before the nodes", t.Plan.Prepare)
	for _, group := range groups(changing, func(n *plan.NodePlan) string { return fmt.Sprint(n.Node.State, n.To, n.Swaps) }) {
		stages = append(stages, t.nodeStage(group))
	}
	return append(stages, clusterStage("After the nodes", t.Plan.Finish)...)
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
	case tasks.AwaitSync:
		return "start the new one"
	case tasks.Select:
		return "swap the proxy's pod"
	case tasks.Verify:
		return "check the Services"
	case tasks.Drain, tasks.Divert, tasks.Bridge, tasks.Clean, tasks.Hook, tasks.Unit, tasks.Restart, tasks.Agents:
		return step.Describe().Action
	}
	return ""
}

// nodeStage lists the steps of nodes that go the same way once, and marks those that not all of them take.
func (t Ticket) nodeStage(nodes []*plan.NodePlan) stage {
	variants := groups(nodes, func(n *plan.NodePlan) string {
		return strings.Join(lists.Map(n.Steps(), func(step tasks.Step) string { return step.Describe().Action }), "\n")
	})
	variants = largest(variants, t.mostKinds(len(variants)))
	covered := len(slices.Concat(variants...))

	s := stage{title: "On " + Names(labels(nodes))}
	for _, merged := range mergeVariants(variants) {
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
	if first := nodes[0]; len(first.Leftovers) > 0 {
		s.notes = append(s.notes, "to clean on "+first.Node.DisplayName()+": "+strings.Join(first.Leftovers, ", "))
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
func mergeVariants(variants [][]*plan.NodePlan) []sharedStep {
	var merged []sharedStep
	for _, variant := range variants {
		next := 0
		for _, step := range variant[0].Steps() {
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
