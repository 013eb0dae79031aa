// Package plan holds what comes out of planning: the steps and the findings.
package plan

import (
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Work is the steps of a plan, and what follows from them.
type Work struct {
	Prepare, Finish []tasks.Step
	Nodes           []*NodePlan
	Trials          map[string]kube.Object
	Journal         *record.Journal
	Removes         bool
	Coverage        *ways.Coverage
}

// Plan is every step that a run may take, in the order: each node's Early steps, Prepare, each node's Phases, Finish,
// each node's Late steps. Package planner makes it, and nothing else edits it.
type Plan struct {
	// Effects is what changes for the cluster's Services, the gravest first. Each but the kept ones is a finding too.
	Effects []dataplane.Effect
	// Coverage is what the probes are expected to prove, or nil if no proxy changes.
	Coverage *ways.Coverage

	Prepare, Finish []tasks.Step
	Nodes           []*NodePlan // every node in scope, with or without steps
	Findings        finding.List
	Goal            layout.Layout          // where the steps lead; it knows the specs of the present too
	Trials          map[string]kube.Object // pods that the API must admit, by spec
	Estimate        time.Duration          // of the whole run
	OwnerEffect     string                 // a sentence, if the proxy passes to or from its installer

	RunID      string // the run that this starts, continues or undoes
	RunNumber  int
	AlsoUndoes []string        // later runs that a rollback undoes on the way
	Journal    *record.Journal // to store before the first step
	// Wanted is stored with the journal, and WantedAtEnd after the last step.
	Wanted, WantedAtEnd record.Wanted
	Rollback            bool
	// Complete is false when the run stays open, because some of its nodes are out of reach or it has a second part.
	Complete bool
	// ChangesRecord is set when the record needs a change even if nothing else does.
	ChangesRecord bool
	// Continues is set when this is the first part of a run, whose rest is planned once it is done.
	Continues bool
	// Removes is set when a running proxy goes for good.
	Removes bool
	// LeavesOut is set when a rollback passes over nodes that it cannot restore.
	LeavesOut bool
	// Disagrees is set when there is drift that a plain run may not change: the inventory wants what takes a flag,
	// an edit is not in force, or a run or a canary's change is not finished.
	Disagrees bool
}

// NodePlan is what happens to one node.
type NodePlan struct {
	// Restarts is set where an installer's service is restarted, which is done on one node at a time. Leads is set on
	// its servers, which go before all other nodes.
	Restarts, Leads bool

	Node          *facts.Node
	To            layout.State
	Source        string   // where the wanted state came from
	Differences   []string // between the old proxy's settings and the new one's
	RestartReason string   // that one of them which is no setting, if any
	Leftovers     []string // what a clean-up finds, by kind
	Swaps         bool     // its proxy stops or starts
	Early, Late   []tasks.Step
	Phases        []Phase
	// Specs are the old and the new proxy where they differ, for --diff.
	Specs [2]*proxy.Spec
}

// Phase is a part of a node's work. When a step fails, the Undo of its phase runs, then that of each earlier one.
type Phase struct {
	Steps, Undo []tasks.Step
	// Ahead counts the first steps that touch nothing which runs, and so need not wait for the node's turn.
	Ahead int
	// Settled marks work after the new proxy has proved itself, whose failure undoes nothing.
	Settled bool
}

// Steps lists what the node does when all goes well.
func (n *NodePlan) Steps() []tasks.Step { return slices.Concat(n.Early, n.Runbook(), n.Late) }

// Runbook lists those of the steps that come between the cluster's Prepare and its Finish.
func (n *NodePlan) Runbook() (steps []tasks.Step) {
	for _, phase := range n.Phases {
		steps = append(steps, phase.Steps...)
	}
	return steps
}

// Undo lists what puts the node back if the last step that can be undone fails.
func (n *NodePlan) Undo() (steps []tasks.Step) {
	for _, phase := range slices.Backward(n.Phases) {
		steps = append(steps, phase.Undo...)
	}
	// A step without an action only makes sure of what already holds.
	return slices.DeleteFunc(steps, func(step tasks.Step) bool { return step.Describe().Action == "" })
}

// Steps lists all that the run does when all goes well.
func (p *Plan) Steps() []tasks.Step {
	steps := slices.Concat(p.Prepare, p.Finish)
	for _, n := range p.Nodes {
		steps = append(steps, n.Steps()...)
	}
	return steps
}

// Changes counts the steps that are more than a check or a wait.
func Changes(steps []tasks.Step) (count int) {
	for _, step := range steps {
		if !step.Describe().ReadOnly {
			count++
		}
	}
	return count
}

// Idle reports whether a run has nothing to change and nothing to store.
func (p *Plan) Idle() bool { return !p.ChangesRecord && len(p.Steps()) == 0 }

// Pending reports drift: a run would change something, or would leave a node unhealthy or unlike its inventory.
func (p *Plan) Pending() bool {
	return Changes(p.Steps()) > 0 || p.Disagrees || len(p.Unhealthy()) > 0
}

// Refused reports whether the plan must not run.
func (p *Plan) Refused() bool { return p.Findings.Refused() }

// Writes lists the kinds of object that the steps write.
func (p *Plan) Writes() []kube.Kind {
	var kinds []kube.Kind
	for _, step := range p.Steps() {
		for _, kind := range step.Describe().Writes {
			if !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}
	return kinds
}

// DaemonSetUpdates lists what the last steps write over DaemonSets that are still as the facts show them.
func (p *Plan) DaemonSetUpdates(w *facts.World) map[kube.Ref]kube.Object {
	updates := map[kube.Ref]kube.Object{}
	for _, step := range p.Finish {
		task, isObject := step.Task.(tasks.Object)
		if isObject && task.Ref.Kind == kube.DaemonSets && task.Before != nil && task.Before.Equal(w.Objects[task.Ref]) {
			updates[task.Ref] = task.After
		}
	}
	return updates
}
