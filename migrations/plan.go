package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Plan finds the steps from the present to a goal, checks them, and writes the journal that can undo them.
func Plan(g *goal.Goal) *plan.Plan {
	whole, first := converge(g), g.Detour()
	if first == nil || whole.Refused() {
		return whole
	}
	p := converge(first)
	p.Add(plan.Note, "", "the proxies change from IPVS to iptables mode first, by the steps below. The run then plans the switch to %s and the removal, "+
		"prints those steps, and goes on without asking again", g.World.Replacement.Name)
	p.Removes, p.Costs = whole.Removes, whole.Costs
	p.Complete, p.Continues = false, true // it has all its steps, and yet the run stays open
	return p
}

func converge(g *goal.Goal) *plan.Plan {
	p, changes := g.Plan, g.Changes()
	cluster, agents := newShared(g, changes), newSwitchover(g, changes)
	p.Goal, p.Prepare = g.Layout, slices.Concat(agents.prepare(), cluster.prepare())
	p.Trials, p.Allowed = map[string]kube.Object{}, g.Options.Allow
	var moves []move
	for _, c := range changes {
		m := move{Change: c, switchover: agents}
		p.Nodes = append(p.Nodes, m.planNode(cluster))
		p.Removes = p.Removes || m.stopsProxyForGood()
		m.addTrials(p.Trials)
		moves = append(moves, m)
	}
	g.RememberIfUnreplaced(changes)
	if p.Complete {
		idle := p.Idle() && !g.Options.HandBack
		if p.Finish = cluster.finish(); idle && onlySweeps(p.Finish) {
			p.Finish = nil
		}
		p.Finish = append(p.Finish, agents.finish()...)
	}
	for _, finding := range preflight.Check(g, changes) {
		p.Add(finding.Level, finding.Hosts[0], "%s", finding.Text)
	}
	own := journal(g, moves, cluster.written)
	own.Replacement = agents.journalled()
	p.Journal, p.Costs = g.Earlier.Then(own), preflight.Costs(g, changes)
	return p
}

// move is a change on its way through a runbook.
type move struct {
	goal.Change
	switchover *switchover
	labels     layout.Labels // when the node's turn comes
	between    layout.Labels // from the old proxy's end to the new one's start
	secret     string        // of the token that it gives the node, if any
	force      bool          // it undoes a failure, and so assumes nothing of the node
}

func (m *move) planNode(cluster *shared) *plan.NodePlan {
	n := &plan.NodePlan{Node: m.Node, To: m.To.State, Source: m.Source, Swaps: m.Swaps}
	if m.Node.Seen == nil || m.Node.Windows {
		return n
	}
	n.Early = slices.Concat(m.labelEarly(cluster), m.makeManifestDir())
	n.Late = slices.Concat(m.labelLate(cluster), m.updateAddons())
	if m.between = (layout.Labels{Slot: layout.SlotOff}); m.From.State == layout.None || !m.Swaps {
		m.between = m.labels
	}
	if len(m.StaticProxies()) > 0 {
		m.secret = m.TokenSecret()
	}
	n.Phases = choose(m.Change)(*m)
	if last := m.settleService(); len(last) > 0 {
		n.Phases = append(n.Phases, settled(last))
	}
	n.Restarts, n.Leads = m.RestartsUnit(), m.RestartsUnit() && !m.To.Unit.Agent
	if m.Reconfigures() {
		n.Specs, n.Differences = [2]*proxy.Spec{new(m.Specs[m.Safe.Spec]), new(m.Specs[m.To.Spec])}, m.Diff(m.Safe.Spec, m.To.Spec)
	}
	if n.Stale = m.Stale; m.Stale != "" {
		n.Differences = append(slices.Clip(n.Differences), m.Stale)
	}
	for _, count := range m.Leftovers().Counts {
		n.Leftovers = append(n.Leftovers, count.String())
	}
	return n
}

func (m move) stopsProxyForGood() bool {
	return m.Node.Managed() && m.Removes() && m.runsAProxy()
}

func (m move) runsAProxy() bool {
	return len(m.Node.Seen.Proxies.Processes) > 0 || m.From.Unit.HasProxy()
}

func journal(g *goal.Goal, moves []move, written map[kube.Ref][]kube.Object) *record.Journal {
	j := record.NewJournal(g.World.Record.Wanted)
	j.Start.Objects, j.Start.Switches, j.Objects = g.World.Objects, g.World.Switches, written
	for i, m := range moves {
		if len(g.Plan.Nodes[i].Steps()) == 0 {
			continue
		}
		j.Start.Nodes[m.Node.UID] = m.From
		for _, id := range append(m.From.OwnSpecs(), m.From.Spec) {
			if spec, known := g.Specs[id]; known {
				j.Start.Specs[id] = spec
			}
		}
		for _, manifest := range slices.Concat(m.To.Manifests, m.Fallback) {
			j.Files[manifest.Digest()] = true
		}
	}
	return j
}

// onlySweeps holds for steps that can wait for a run with other work. They delete what adopted pods mounted until an
// upgrade replaced them, which is no drift.
func onlySweeps(list steps) bool {
	return !slices.ContainsFunc(list, func(step tasks.Step) bool {
		object, _ := step.Task.(tasks.Object)
		return object.Ref.Kind != kube.ConfigMaps || object.After != nil || !layout.Ours(object.Before)
	})
}
