package goal

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// Scaffolding is what a run needs on the way and takes down at its end.

// scaffoldPool returns the name of a pool for a spec, which is added to the scaffolding unless the goal has it.
func (g *Goal) scaffoldPool(spec string) string {
	name := layout.PoolName(spec)
	if g.Objects[layout.Pool(name)] == nil && g.Scaffolding[layout.Pool(name)] == nil {
		objects, _ := layout.NewDaemon(name, g.Specs[spec], nil) // it was read from a DaemonSet
		maps.Copy(g.Scaffolding, objects)
	}
	return name
}

// decideTransit sends the nodes by way of a pool when the installer's own proxy changes under them. Its ConfigMap is
// one for all nodes, so it is written only once each has proved the new settings; its DaemonSet then adopts their pods.
func (p *placement) decideTransit() {
	if !p.handedBack || len(p.installers) != 1 || !p.installers[0].NeedsGate() {
		return
	}
	target := p.specOf(p.installers[0])
	pool := p.World.Daemons[layout.Pool(layout.PoolName(target))]
	changesUnder := func(n *facts.Node) bool { return n.OnDefault() && n.Spec != "" && n.Spec != target }
	// A retired installer serves no node, so they can go to it directly, and nothing of ours is left.
	begun := pool != nil && pool.SpecID == target && pool.Adoptable()
	begun = begun && p.World.Record.Wanted.Origin == ""
	if !begun && (!p.rewritten || !slices.ContainsFunc(p.World.Nodes, changesUnder)) {
		return
	}
	p.Transit = p.scaffoldPool(target)
	// The adopted pods keep mounting the pool's data.
	for _, ref := range layout.DaemonOf(layout.Pool(p.Transit), p.Scaffolding[layout.Pool(p.Transit)]).Mounts() {
		if p.Objects[ref] = p.World.Objects[ref]; p.Objects[ref] == nil {
			p.Objects[ref] = p.Scaffolding[ref]
		}
	}
}

// route gives a change the labels and the scaffolding of its way there and back.
func (c *Change) route() {
	changesInPlace := c.From.OnDefault() && c.To.OnDefault() && c.From.Spec != c.To.Spec
	switch {
	case !c.Swaps:
	case c.Transit != "" && c.To.OnDefault():
		c.To.Labels.Slot = c.Transit
		c.Swaps = c.swaps()
	case changesInPlace && c.Plan.Rollback && c.Old().Image != "":
		c.Safe.Labels.Slot = c.scaffoldPool(c.Safe.Spec) // the default DaemonSet will no longer have it
	}
}

// keepAccount gives the goal the account of our static proxies while a node may run one.
func (g *Goal) keepAccount() {
	if slices.ContainsFunc(g.World.Nodes, g.usesToken) {
		g.want(layout.NewAccount())
	}
}

// usesToken is false for a static proxy that still has a certificate, and that this run leaves alone.
func (g *Goal) usesToken(n *facts.Node) bool {
	if n.Seen == nil {
		return len(n.Tokens) > 0
	}
	_, wished := g.wishes[n]
	return len(g.Nodes[n.UID].OwnSpecs()) > 0 && (wished || len(n.Tokens) > 0)
}
