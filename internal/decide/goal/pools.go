package goal

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// maxNewPools guards against a per-node setting that we failed to recognise as one.
const maxNewPools = 20

// pool returns the name of our DaemonSet for a spec, adding it to the goal if need be. A pool never changes: new
// settings make a new pool, and nodes move over by their label.
func (p *placement) pool(spec string) string {
	if name := p.pools[spec]; name != "" {
		return name
	}
	name := layout.PoolName(spec)
	for p.Objects[layout.Pool(name)] != nil { // one that was edited by hand
		name += "x"
	}
	p.pools[spec], p.newPools = name, append(p.newPools, spec)
	p.addDaemon(name, spec, nil)
	return name
}

func (g *Goal) addDaemon(name, spec string, placedLike *corev1.PodSpec) {
	objects, err := layout.NewDaemon(name, g.Specs[spec], placedLike)
	if err != nil {
		g.refuse("", "cannot make daemonset %s: %v", name, err)
	}
	g.want(objects)
}

func (p *placement) countNewPools() {
	if len(p.newPools) < 2 {
		return
	}
	level, text := plan.Note, "the nodes' proxies differ, so each kind gets a DaemonSet of its own (%d in all); for example: %s"
	if len(p.newPools) > maxNewPools {
		level, text = plan.Refusal, "the nodes' proxies differ in %d ways, too many for a DaemonSet each: make them alike first. For example: %s"
	}
	p.Plan.Add(level, "", text, len(p.newPools), strings.Join(p.Diff(p.newPools[0], p.newPools[1]), ", "))
}

// selectors lists the Node labels for which the inventory declares settings, in its order.
func (g *Goal) selectors() (entries []*inventory.Host) {
	return slices.DeleteFunc(slices.Clone(g.World.Selectors), func(entry *inventory.Host) bool { return !declaresSettings(entry) })
}

// claimed reports whether the default DaemonSet is about to give the node up, so that it needs a label.
func (g *Goal) claimed(n *facts.Node) bool {
	return slices.ContainsFunc(g.selectors(), func(entry *inventory.Host) bool { return layout.Selector(entry.NodeSelector).Matches(n.Object.Labels) })
}

// decideJoiners makes new nodes fall into the pool of their label. An inventory that selects no nodes by label, or
// only a part of one, leaves that as it is.
func (p *placement) decideJoiners() {
	byLabel := len(p.World.Selectors) > 0 || slices.ContainsFunc(p.World.Nodes, func(n *facts.Node) bool { return n.Pool != nil })
	if p.hasDefault() && (p.World.Limited || !byLabel) {
		return
	}
	for _, daemon := range layout.Daemons(p.Objects) {
		if daemon.TakesJoiners() {
			p.Objects[daemon.Ref] = layout.WithoutJoiners(daemon.Object)
		}
	}
	if !p.hasDefault() {
		return
	}
	var selectors []layout.Selector
	for _, entry := range p.selectors() {
		if spec := p.joinersSpec(entry); spec != "" {
			ref, selector := layout.Pool(p.pool(spec)), layout.Selector(entry.NodeSelector)
			p.Objects[ref] = layout.WithJoiners(p.Objects[ref], selector, selectors)
			selectors = append(selectors, selector)
		}
	}
	p.Objects[layout.Default()] = layout.Excluding(p.Objects[layout.Default()], selectors)
}

// joinersSpec is what most of a pool's nodes run. For a pool that is scaled to zero, it is what a new node would.
func (g *Goal) joinersSpec(entry *inventory.Host) string {
	votes := map[string]int{}
	for _, n := range g.World.Nodes {
		if n.Pool == entry {
			votes[g.Nodes[n.UID].Spec]++
		}
	}
	if len(votes) > 0 {
		return facts.Commonest(votes)
	}
	w := wish{follows: true, spec: g.specOf(layout.DaemonOf(layout.Default(), g.Objects[layout.Default()]))}
	g.applySettings(&w, entry, g.World.Version)
	return w.spec
}

// dropUnused removes the pools that no node is on, and the objects of ours that no DaemonSet needs.
func (g *Goal) dropUnused() {
	needed := map[kube.Ref]bool{layout.Default(): true, layout.Policy(): true, layout.PolicyBinding(): true}
	for _, goal := range g.Nodes {
		needed[layout.Pool(goal.Labels.Slot)] = true
	}
	for _, n := range g.World.Nodes {
		for _, pod := range n.Pods {
			for _, ref := range pod.Mounts {
				needed[ref] = needed[ref] || !pod.Leaving && g.staysAdopted(n)
			}
		}
	}
	account, binding := layout.Account()
	for _, daemon := range layout.Daemons(g.Objects) {
		if needed[daemon.Ref] = needed[daemon.Ref] || daemon.TakesJoiners(); daemon.Ours() && !needed[daemon.Ref] {
			continue
		}
		for _, ref := range daemon.Mounts() {
			needed[ref] = true
		}
		if daemon.Spec.Template.Spec.ServiceAccountName == account.Name {
			needed[account], needed[binding] = true, true
		}
	}
	maps.DeleteFunc(g.Objects, func(ref kube.Ref, object kube.Object) bool { return !needed[ref] && layout.Ours(object) })
}

// staysAdopted holds where the installer's DaemonSet keeps a pod that it may have adopted from a pool in transit.
func (g *Goal) staysAdopted(n *facts.Node) bool {
	goal := g.Nodes[n.UID]
	// An edit of the installer's ConfigMap that nobody asks for restarts nothing.
	sameProxy := goal.Spec == g.now(n).Spec || goal.Spec == n.Declared && !g.wishes[n].altered
	unchanged := n.OnDefault() && goal.OnDefault() && sameProxy
	return unchanged && g.World.Record.Wanted.Origin == "" && !g.Options.HandBack
}
