// Package goal decides where a run ends: a layout of the whole cluster, and the change that takes each node there. It
// knows no steps. It refuses only a wish that no layout could meet; whether the way there is safe is for preflight.
// Package migrations has the glossary.
package goal

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Goal is where a run or a rollback ends. It starts as a copy of the present, so whatever no rule touches stays.
type Goal struct {
	layout.Layout
	Owner ownership.Decision
	// Changes has an entry for each node in scope, whether or not anything changes there.
	Changes []Change
	// Scaffolding is the objects that exist only during the run.
	Scaffolding map[kube.Ref]kube.Object
	// Transit names the pool by way of which nodes reach the installer's DaemonSet, if any: see ownership.Transit.
	Transit    string
	Switchover Switchover
	// Effects is what the changes do to the cluster's Services, the gravest first.
	Effects []dataplane.Effect
	Record  record.Update
	// Complete is false when the run must stay open, because it cannot reach some of its nodes.
	Complete bool
	Findings finding.List

	basis     *basis.Basis
	wishes    wish.Wishes
	predictor predictor
}

// ForRun completes the goal of a run, whose nodes have their places and whose owner is decided.
func ForRun(b *basis.Basis, wishes wish.Wishes, owner ownership.Decision) *Goal {
	g := &Goal{Layout: basis.Copy(owner.Layout), Owner: owner, basis: b, wishes: wishes}
	g.Complete = !slices.ContainsFunc(b.World.Nodes, b.OutOfReach)
	if owner.Move == ownership.Transit {
		g.Transit = layout.PoolName(owner.TransitSpec)
	}
	if b.World.Accounted() {
		g.routeJoiners()
		g.dropUnused()
	}
	g.keepTransitData()
	g.keepAccount()
	g.Changes = g.changes()
	g.Scaffolding = g.scaffolding()
	g.Switchover = g.switchover()
	g.Effects = g.effects()
	g.Record = g.recordOfRun()
	return g
}

func (g *Goal) report(found finding.List) { g.Findings = append(g.Findings, found...) }

// Writer is the installer that will still write its static manifest at each boot, such as kops, or nil.
func (g *Goal) Writer() *installer.Installer { return g.Record.Ahead.ActiveWriter() }

// Swaps reports whether any node's proxy stops or starts.
func (g *Goal) Swaps() bool {
	return slices.ContainsFunc(g.Changes, func(c Change) bool { return c.Swaps })
}

// keepAccount gives the goal the service account of our static proxies while a node may run one.
func (g *Goal) keepAccount() {
	if slices.ContainsFunc(g.basis.World.Nodes, g.usesToken) {
		basis.Ensure(g.Objects, layout.NewAccount())
	}
}

// usesToken is false for a static proxy of the first release's that has a certificate, and that this run leaves alone.
func (g *Goal) usesToken(n *facts.Node) bool {
	if n.Access == facts.Unread {
		return len(n.Tokens) > 0
	}
	_, wished := g.wishes.Nodes[n]
	return len(g.Nodes[n.UID].OwnSpecs()) > 0 && (wished || len(n.Tokens) > 0)
}
