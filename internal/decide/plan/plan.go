// Package plan holds what comes out of planning: the steps and the findings.
package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// MayClean reports, before a host is read, whether Run could clean the rules of a proxy that runs there. An unfinished
// run may owe a clean-up.
func MayClean(o request.Request, stored record.Record, host inventory.Host) bool {
	asked := []layout.State{o.To, layout.State(host.State.Value), layout.State(host.ImpliedRemoval.Value), stored.Wanted.Default}
	removes := slices.Contains(asked, layout.None) || len(stored.Wanted.Nodes[layout.None]) > 0
	return removes || o.ChangeMode || stored.Unfinished() != nil
}

// Plan is every step that a run may take, in the order: each node's Early steps, Prepare, each node's Phases, Finish,
// each node's Late steps.
type Plan struct {
	Prepare, Finish []tasks.Step
	Nodes           []*NodePlan // every node in scope, with or without steps
	Findings        []Finding
	findingAt       map[string]int         // by level and text, since each of thousands of hosts can have its own
	Costs           []Finding              // what it does to connections; said only of a plan that can run
	Goal            layout.Layout          // where the steps lead; it knows the specs of the present too
	Trials          map[string]kube.Object // pods that the API must admit, by spec
	Estimate        time.Duration          // of the whole run
	Allowed         []string               // the traps that the operator accepts
	Offers          []Offer

	RunID      string // the run that this starts, continues or undoes
	RunNumber  int
	AlsoUndoes []string        // later runs that a rollback undoes on the way
	Journal    *record.Journal // to store before the first step
	// Wanted is stored with the journal, and WantedAtEnd after the last step.
	Wanted, WantedAtEnd record.Wanted
	Rollback            bool
	// Complete is false when nodes that the run has touched are out of reach, so that it stays open.
	Complete bool
	// ChangesRecord is set when the record needs a change even if nothing else does.
	ChangesRecord bool
	// Continues is set when this is the first part of a run, whose rest is planned once it is done.
	Continues bool
	// Removes is set when a running proxy goes for good.
	Removes bool
	// LeavesOut is set when a rollback passes over nodes that it cannot restore.
	LeavesOut bool
	// Disagrees is set when the inventory wants something that only a flag can bring about.
	Disagrees bool
}

// NodePlan is what happens to one node.
type NodePlan struct {
	// Restarts is set where an installer's service is restarted, which is done on one node at a time. Leads is set on
	// its servers, which go before all other nodes.
	Restarts, Leads bool

	Node        *facts.Node
	To          layout.State
	Source      string   // where the wanted state came from
	Differences []string // between the old proxy's settings and the new one's
	Stale       string   // that one of them which is no setting, if any
	Leftovers   []string // what a clean-up finds, by kind
	Swaps       bool     // its proxy stops or starts
	Early, Late []tasks.Step
	Phases      []Phase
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
func (n *NodePlan) Steps() []tasks.Step {
	steps := slices.Clone(n.Early)
	for _, phase := range n.Phases {
		steps = append(steps, phase.Steps...)
	}
	return append(steps, n.Late...)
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

// Level says what a finding means for the run.
type Level string

// The levels. Any Refusal stops the run before its first change.
const (
	Refusal Level = "refusal"
	Warning Level = "warning"
	Note    Level = "note"
)

// Finding is something that the operator should know, about the cluster or about some hosts.
type Finding struct {
	Level Level    `json:"level"`
	Hosts []string `json:"hosts,omitempty"`
	Text  string   `json:"text"`
}

// Refused reports whether the plan must not run.
func (p *Plan) Refused() bool {
	return slices.ContainsFunc(p.Findings, func(f Finding) bool { return f.Level == Refusal })
}

// Add records a finding. Hosts with the same one share it; no host means the cluster.
func (p *Plan) Add(level Level, host, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if len(p.Findings) == 0 {
		p.findingAt = map[string]int{}
	}
	i, known := p.findingAt[string(level)+text]
	if !known {
		i, p.Findings = len(p.Findings), append(p.Findings, Finding{Level: level, Text: text})
		p.findingAt[string(level)+text] = i
	}
	if hosts := &p.Findings[i].Hosts; host != "" && (len(*hosts) == 0 || (*hosts)[len(*hosts)-1] != host) {
		*hosts = append(*hosts, host)
	}
}
