package goal

import (
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// maxNewPools guards against a setting that differs on every node, and that we failed to recognise as such.
const maxNewPools = 20

// pools hands out our DaemonSets, one for each proxy. A pool never changes: new settings make a new pool, and nodes
// move over one by one, by their label. So the old pool is still there if a node must be put back.
type pools struct {
	*basis.Basis
	objects  map[kube.Ref]kube.Object // to which new pools are added
	names    map[string]string        // by spec
	added    []string                 // the specs of the new ones
	findings finding.List
}

func newPools(b *basis.Basis, objects map[kube.Ref]kube.Object) *pools {
	p := &pools{Basis: b, objects: objects, names: map[string]string{}}
	for _, daemon := range layout.Daemons(objects) {
		switch existing := b.World.Daemons[daemon.Ref]; {
		case !daemon.IsPool():
		case existing != nil:
			p.names[existing.SpecID] = daemon.Name
		default:
			p.names[b.SpecOf(daemon, objects)] = daemon.Name
		}
	}
	return p
}

// nameFor returns the name of the pool for a proxy, and adds the pool if there is none.
func (p *pools) nameFor(spec string) string {
	if name := p.names[spec]; name != "" {
		return name
	}
	name := layout.PoolName(spec)
	for p.objects[layout.Pool(name)] != nil { // a pool that was edited by hand has the name, and another proxy
		name += "x"
	}
	p.names[spec] = name
	p.added = append(p.added, spec)
	p.findings = append(p.findings, p.AddDaemonSet(p.objects, name, spec, nil)...)
	return name
}

func (p *pools) tooMany() finding.List {
	if len(p.added) < 2 {
		return nil
	}
	example := strings.Join(p.Diff(p.added[0], p.added[1]), ", ")
	if len(p.added) > maxNewPools {
		return finding.Refusef("proxies-differ", finding.Cluster,
			"the nodes' proxies differ in %d ways, too many for a DaemonSet each: make them alike first. For example: %s", len(p.added), example)
	}
	return finding.Notef("proxies-differ", finding.Cluster,
		"the nodes' proxies differ, so each kind gets a DaemonSet of its own (%d in all); for example: %s", len(p.added), example)
}

// routeJoiners makes a new node fall into the pool of its kube_node_selector. An inventory that selects no nodes by
// label, or that is limited, leaves that as it is.
func (g *Goal) routeJoiners() {
	w := g.basis.World
	hasDefault := g.Objects[layout.Default()] != nil
	selectsByLabel := len(w.Selectors) > 0 || slices.ContainsFunc(w.Nodes, func(n *facts.Node) bool { return n.Pool != nil })
	if hasDefault && (w.Limited || !selectsByLabel) {
		return
	}
	for _, daemon := range layout.Daemons(g.Objects) {
		if daemon.TakesJoiners() {
			g.Objects[daemon.Ref] = layout.WithoutJoiners(daemon.Object)
		}
	}
	if !hasDefault {
		return
	}
	pools := newPools(g.basis, g.Objects)
	var routed []layout.Selector
	for _, entry := range g.wishes.Selectors {
		spec := g.joinersSpec(entry)
		if spec == "" {
			continue
		}
		pool := layout.Pool(pools.nameFor(spec))
		selector := layout.Selector(entry.NodeSelector)
		g.Objects[pool] = layout.WithJoiners(g.Objects[pool], selector, routed)
		routed = append(routed, selector)
	}
	g.Objects[layout.Default()] = layout.Excluding(g.Objects[layout.Default()], routed)
	g.report(pools.findings)
}

// joinersSpec is what most of a selector's nodes run. For a group that is scaled to zero, it is what a new node would.
func (g *Goal) joinersSpec(entry *inventory.Host) string {
	votes := map[string]int{}
	for _, n := range g.basis.World.Nodes {
		if n.Pool == entry {
			votes[g.Nodes[n.UID].Spec]++
		}
	}
	if len(votes) > 0 {
		return facts.Commonest(votes)
	}
	ofDefault := g.basis.SpecOf(layout.DaemonOf(layout.Default(), g.Objects[layout.Default()]), g.Objects)
	spec, found := wish.ForJoiners(g.basis, entry, ofDefault)
	g.report(found)
	return spec
}

// dropUnused removes the pools that no node is on, and the objects of ours that no DaemonSet or pod needs.
func (g *Goal) dropUnused() {
	needed := map[kube.Ref]bool{layout.Default(): true, layout.Policy(): true, layout.PolicyBinding(): true}
	need := func(refs ...kube.Ref) {
		for _, ref := range refs {
			needed[ref] = true
		}
	}
	for _, n := range g.basis.World.Nodes {
		need(layout.Pool(g.Nodes[n.UID].Labels.Slot))
		for _, pod := range n.Pods {
			if !pod.Leaving && g.keepsAdoptedPod(n) {
				need(pod.Mounts...)
			}
		}
	}
	account, binding := layout.Account()
	for _, daemon := range layout.Daemons(g.Objects) {
		if daemon.Ours() && !needed[daemon.Ref] && !daemon.TakesJoiners() {
			continue
		}
		need(daemon.Ref)
		need(daemon.Mounts()...)
		if daemon.Spec.Template.Spec.ServiceAccountName == account.Name {
			need(account, binding)
		}
	}
	maps.DeleteFunc(g.Objects, func(ref kube.Ref, object kube.Object) bool { return !needed[ref] && layout.Ours(object) })
}

// keepsAdoptedPod holds where the node's pod stays with the installer's DaemonSet. That may have adopted it from a
// pool in an earlier transit, and then it mounts the pool's ConfigMap until an upgrade replaces it.
func (g *Goal) keepsAdoptedPod(n *facts.Node) bool {
	to := g.Nodes[n.UID]
	if !n.OnDefault() || !to.OnDefault() || g.Owner.From == ownership.Retired || g.basis.Request.HandBack {
		return false
	}
	// An edit of the installer's ConfigMap that nobody asks for restarts nothing.
	onlyAnEditDiffers := to.Spec == n.Declared && !g.wishes.Nodes[n].Altered
	return to.Spec == g.basis.Now(n).Spec || onlyAnEditDiffers
}
