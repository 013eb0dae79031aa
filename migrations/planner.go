// Package migrations is the planner: a pure function from facts to steps.
package migrations

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// planner is the working state of one plan. The goal starts as a copy of the present, so whatever no rule touches
// stays as it is.
type planner struct {
	*plan.Plan
	world   *facts.World
	options plan.Options
	goal    layout.Layout

	recorded     map[string]layout.State // the record's wanted state of each node
	earlier      *record.Journal         // of the unfinished run that this one continues
	released     *layout.Daemon          // the DaemonSet that it deleted, if its pods still await adoption
	releasedSpec string
	wishes       map[*facts.Node]wish

	// Thousands of nodes share a few proxies, so what follows from one is worked out once.
	rendered    map[string]rendering
	overridden  map[string]string
	differences map[[2]string][]string
	usual       *string
}

func newPlanner(w *facts.World, options plan.Options, runID string) *planner {
	p := &planner{
		Plan:  &plan.Plan{RunID: runID, Wanted: w.Record.Wanted, Complete: true},
		world: w, options: options, goal: w.Layout(),
		recorded: w.Record.Wanted.States(w.Names()),
		wishes:   map[*facts.Node]wish{},
		rendered: map[string]rendering{}, overridden: map[string]string{}, differences: map[[2]string][]string{},
	}
	p.goal.Specs, p.goal.Objects, p.goal.Switches = maps.Clone(w.Specs), maps.Clone(w.Objects), maps.Clone(w.Switches)
	for _, journal := range w.Journals {
		maps.Copy(p.goal.Specs, journal.Start.Specs)
	}
	for _, run := range w.Record.Runs {
		p.RunNumber = max(p.RunNumber, run.Number)
	}
	p.RunNumber++
	if run := w.Record.Unfinished(); run != nil {
		p.RunID, p.RunNumber, p.earlier = run.ID, run.Number, w.Journals[run.ID]
		p.recallReleased()
	}
	return p
}

// recallReleased gives pods that a killed run left without a DaemonSet the spec of the one that they came from.
func (p *planner) recallReleased() {
	start := p.earlier.Start.Objects
	for _, n := range p.world.Nodes {
		if !n.Orphaned() {
			continue
		}
		if p.released == nil {
			candidates := slices.DeleteFunc(layout.Daemons(start), func(d layout.Daemon) bool { return d.Parked() || d.Ours() && d.Ref != layout.Default() })
			if p.released = chooseInstaller(candidates, n); p.released == nil {
				return
			}
			if spec, err := p.released.Proxy(start); err == nil {
				p.releasedSpec, p.goal.Specs[spec.ID()] = spec.ID(), spec
			}
		}
		goal := p.goal.Nodes[n.UID]
		goal.Spec = p.releasedSpec
		p.goal.Nodes[n.UID] = goal
	}
}

// Run plans the way to what the options, the inventory and the record ask for. runID is used unless an unfinished
// run is continued.
func Run(w *facts.World, options plan.Options, runID string) *plan.Plan {
	p := newPlanner(w, options, runID)
	p.checkHosts()
	p.decideWishes()
	placement := p.decideNodes()
	p.decideShared(placement)
	p.converge()
	if p.earlier != nil {
		p.Complete = !slices.ContainsFunc(w.Nodes, func(n *facts.Node) bool { return p.touched(n) && n.Seen == nil })
		p.Amends = p.Amends || p.Complete // it was killed just before its end
	}
	return p.Plan
}

// converge plans the steps from the present to the goal, and the journal that can undo them.
func (p *planner) converge() {
	p.Goal = p.goal
	shared := newSharedPlanner(p)
	var moves []*move
	for _, n := range p.world.Nodes {
		if n.Host != nil {
			moves = append(moves, p.newMove(n))
		}
	}
	shared.prepare(moves)
	for _, m := range moves {
		m.plan(shared)
		p.Nodes = append(p.Nodes, m.NodePlan)
	}
	if p.Complete {
		shared.finish(moves)
	}
	p.writeJournal(moves, shared.written)
}

func (p *planner) writeJournal(moves []*move, written map[kube.Ref][]kube.Object) {
	journal := record.NewJournal(p.world.Record.Wanted)
	journal.Start.Objects, journal.Start.Switches = p.world.Objects, p.world.Switches
	keep := func(id string) {
		if spec, known := p.goal.Specs[id]; known {
			journal.Start.Specs[id] = spec
		}
	}
	for _, m := range moves {
		if len(m.Steps()) == 0 {
			continue
		}
		journal.Start.Nodes[m.Node.UID] = m.from
		for _, id := range append(m.from.OwnSpecs(), m.from.Spec) {
			keep(id)
		}
		for _, manifest := range slices.Concat(m.to.Manifests, m.fallback) {
			journal.Files[manifest.Digest()] = true
		}
	}
	journal.Objects = written
	p.Journal = p.earlier.Then(journal)
}

func step(task tasks.Task, why string) []tasks.Step { return []tasks.Step{{Task: task, Why: why}} }
