package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// selectors lists the Node labels for which the inventory declares settings, in its order.
func (p *planner) selectors() (entries []*inventory.Host) {
	return slices.DeleteFunc(slices.Clone(p.world.Pools), func(entry *inventory.Host) bool {
		return entry.Version.Value == "" && len(entry.Config)+len(entry.Patches) == 0
	})
}

// claimed reports whether the default DaemonSet is about to give the node up, so that it needs a label.
func (p *planner) claimed(n *facts.Node) bool {
	return slices.ContainsFunc(p.selectors(), func(entry *inventory.Host) bool { return layout.Selector(entry.NodeSelector).Matches(n.Object.Labels) })
}

// decideJoiners makes new nodes fall into the pool of their label. An inventory that selects no nodes by label, or
// only a part of one, leaves that as it is.
func (p *planner) decideJoiners(place *placement) {
	hasDefault := p.goal.Objects[layout.Default()] != nil
	if hasDefault && (p.world.Limited || len(p.world.Pools) == 0 && !slices.ContainsFunc(p.world.Nodes, (*facts.Node).APIOnly)) {
		return
	}
	for _, daemon := range layout.Daemons(p.goal.Objects) {
		if daemon.TakesJoiners() {
			p.goal.Objects[daemon.Ref] = layout.WithoutJoiners(daemon.Object)
		}
	}
	if !hasDefault {
		return
	}
	var selectors []layout.Selector
	for _, entry := range p.selectors() {
		spec := p.joinersSpec(entry)
		if spec == "" {
			continue
		}
		ref, selector := kube.DaemonSets.In(kube.System, p.pool(place, spec)), layout.Selector(entry.NodeSelector)
		p.goal.Objects[ref] = layout.WithJoiners(p.goal.Objects[ref], selector, selectors)
		selectors = append(selectors, selector)
	}
	p.goal.Objects[layout.Default()] = layout.Excluding(p.goal.Objects[layout.Default()], selectors)
}

// joinersSpec is what most of a pool's nodes run. For a pool that is scaled to zero, it is what a new node would.
func (p *planner) joinersSpec(entry *inventory.Host) string {
	votes := map[string]int{}
	for _, n := range p.world.Nodes {
		if n.Pool == entry {
			votes[p.goal.Nodes[n.UID].Spec]++
		}
	}
	if len(votes) > 0 {
		return facts.Commonest(votes)
	}
	template := layout.Daemons(map[kube.Ref]kube.Object{layout.Default(): p.goal.Objects[layout.Default()]})[0]
	w := wish{spec: p.specOf(template)}
	p.applySettings(&w, entry, p.world.Version)
	return w.spec
}

// replaceThroughAPI is replace for a node that we cannot log in to. There is no watchdog, so where the node has room
// one write to its label moves it, and a run that is killed cannot leave it between two proxies.
func (m *move) replaceThroughAPI() {
	if !m.to.Daemon || len(m.Node.Pods) > 0 && m.Node.Pods[0].Mirror || m.changesMode() {
		m.p.Add(plan.Refusal, m.Node.Label(), "is selected by kube_node_selector, and without SSH only a DaemonSet's version, config and patches can change: give it a host of its own")
	}
	m.p.Add(plan.Note, "", "without SSH we cannot see a proxy's first sync (a pod that stays ready has to do), pull its image ahead, arm a watchdog, "+
		"look for a static proxy or foreign IPVS servers, or clean up rules")
	swap := func(to layout.Node, labels layout.Labels) []tasks.Step {
		return slices.Concat(
			step(tasks.Vacate{Always: labels == to.Labels}, "the new pod would evict a workload"),
			step(tasks.Label{Before: layout.Labels{Slot: layout.SlotOff}, After: to.Labels}, "the DaemonSets then swap their pods"),
			step(tasks.AwaitPod{Pool: to.Labels.Slot}, "if it fails, the old proxy is put back"))
	}
	done := step(tasks.Uncordon{}, "the handover is over")
	m.Phases = []plan.Phase{
		{Steps: m.cordon(), Undo: done},
		{Steps: swap(m.to, m.labels), Undo: swap(m.safe, m.to.Labels)},
		{Steps: done, Settled: true},
	}
}
