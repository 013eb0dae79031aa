package goal

import (
	"cmp"
	"maps"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// ForRollback aims at where the runs that b undoes started, as their journal has it.
func ForRollback(b *basis.Basis) *Goal {
	g := &Goal{Layout: b.Present(), Complete: true, basis: b, wishes: wish.Wishes{Nodes: map[*facts.Node]wish.Wish{}}}
	states := g.restoreNodes()
	for _, ref := range layout.SortedRefs(b.Earlier.Objects) {
		g.restoreObject(ref)
	}
	g.gateIntruders()
	if !g.Complete {
		g.report(finding.Warnf("rollback-incomplete", finding.Cluster, "the run touched hosts that are left out or out of reach, "+
			"so the shared objects stay until a later rollback has restored those too"))
	}
	g.followDaemons()
	g.keepAccount()
	g.restoreSwitches()
	g.Record = g.recordOfRollback(states)
	g.Owner = ownership.OfRollback(b, g.Record.AtEnd, g.Nodes)
	g.Changes = g.changes()
	g.Scaffolding = g.scaffolding()
	g.Switchover = g.switchover()
	g.Effects = g.effects()
	return g
}

// restoreNodes returns the state that the record will want of each node.
func (g *Goal) restoreNodes() map[string]layout.State {
	b := g.basis
	states := maps.Clone(b.Recorded)
	startStates := b.Earlier.Wanted.States(b.World.Names())
	for _, n := range b.World.Nodes {
		start := b.StartOf(n)
		asItWas := n.State == start.State && n.SameProxy(start)
		switch {
		case b.OutOfReach(n):
			g.Complete = false
			continue
		case b.Touched(n) && !n.KubeletRuns() && !asItWas:
			g.report(finding.Warnf("kubelet-down", n.DisplayName(), "cannot be restored while its kubelet is not running"))
			g.Complete = false
			continue
		case b.Touched(n):
			g.restoreNode(n, start)
		}
		if !n.LeftAlone() && n.Access != facts.Unread {
			states[n.Name] = startStates[n.Name]
		}
		// If the rollback is killed and the record wants nothing of the node, a run would leave it without a proxy.
		if states[n.Name] == "" && n.State == layout.None && start.State.Runs() {
			states[n.Name] = start.State
		}
	}
	return states
}

func (g *Goal) restoreNode(n *facts.Node, start layout.Node) {
	journal := g.basis.Earlier
	startManifests := start.WithRole(layout.Running)
	for _, manifest := range n.WithRole(layout.Running) {
		if slices.ContainsFunc(start.Manifests, manifest.Same) || journal.Files[manifest.Digest()] {
			continue
		}
		var was string
		if len(startManifests) > 0 {
			was = proxy.MaskManifest(startManifests[0].Data)
		}
		g.changedSince(n.DisplayName(), manifest.Path, proxy.MaskManifest(manifest.Data), was)
	}
	// A pod that an upgrade had brought back in spite of the node's label is not ours to start again.
	if start.Intruded(journal.Start.Objects) {
		start.Daemon = false
		start.State = layout.None
		if len(startManifests) > 0 {
			start.State = layout.Static
		}
	}
	g.Nodes[n.UID] = start.Mended()
	g.wishes.Nodes[n] = wish.Wish{Source: "the rollback"}
}

func (g *Goal) restoreObject(ref kube.Ref) {
	live := g.basis.World.Objects[ref]
	start := g.basis.Earlier.Start.Objects[ref]
	// The server fills in what we made ourselves. An installer's object had all its fields when we read it.
	isLive := func(written kube.Object) bool {
		return live.Equal(written) || layout.Ours(live) && live.Covers(written)
	}
	if live != nil && !live.Equal(start) && !slices.ContainsFunc(g.basis.Earlier.Objects[ref], isLive) {
		now, was := tasks.Object{Ref: ref, Before: live, After: start}.Describe().Diff()
		g.changedSince(finding.Cluster, ref.String(), now, was)
	}
	if start == nil {
		delete(g.Objects, ref)
	} else {
		g.Objects[ref] = start
	}
}

// changedSince reports someone else's edit, which the rollback would overwrite.
func (g *Goal) changedSince(host, what, now, was string) {
	if g.basis.Request.Force {
		g.report(finding.Warnf("changed-since-run", host, "%s was changed since the run, and that change will be lost", what))
		return
	}
	g.report(finding.Refusef("changed-since-run", host,
		"%s was changed since the run; pass --force to overwrite it:\n%s", what, udiff.Unified("now", "before the run", now, was)))
}

// gateIntruders gives a node one proxy where the run found two, because an upgrade had overwritten the installer's gate.
func (g *Goal) gateIntruders() {
	b := g.basis
	for _, daemon := range layout.Active(g.Objects) {
		gated := layout.Gate(daemon.Object)
		if !daemon.NeedsGate() || gated.Equal(daemon.Object) {
			continue
		}
		for _, n := range b.World.Nodes {
			start := b.StartOf(n)
			doubled := start.State == layout.Both && start.Daemon && start.Labels.Slot != ""
			if !doubled || !b.Touched(n) {
				continue
			}
			g.Objects[daemon.Ref] = gated
			to := g.Nodes[n.UID]
			if to.State == layout.Both && len(to.WithRole(layout.Running)) == 0 {
				to.State = layout.DaemonSet
				g.Nodes[n.UID] = to
			}
		}
	}
}

// followDaemons gives each node the proxy that its DaemonSet will have, which an upgrade may have changed since, and
// looks after nodes that have joined a DaemonSet which the rollback deletes.
func (g *Goal) followDaemons() {
	b := g.basis
	installers := layout.Active(g.Objects)
	byName := map[string]*layout.Daemon{}
	specs := map[kube.Ref]string{}
	for _, daemon := range layout.Daemons(g.Objects) {
		byName[daemon.Name] = &daemon
		specs[daemon.Ref] = b.SpecOf(daemon, g.Objects)
	}
	deleted := func(ref kube.Ref) bool { return g.Objects[ref] == nil }
	for _, n := range b.World.Nodes {
		to := g.Nodes[n.UID]
		if !to.Daemon || b.OutOfReach(n) {
			continue
		}
		daemon := byName[to.Labels.Slot]
		if daemon == nil && (to.OnDefault() || n.Unpinned) {
			daemon = cmp.Or(byName[layout.DefaultName], n.WouldBeServedBy(installers))
			to.Labels.Slot = ""
		}
		switch {
		case daemon != nil && to.State == layout.DaemonSet:
			to.Spec = specs[daemon.Ref]
			g.Nodes[n.UID] = to
		case daemon == nil && !b.Touched(n) && slices.ContainsFunc(n.ServedBy, deleted):
			g.strandsJoiner(n)
		}
	}
}

func (g *Goal) strandsJoiner(n *facts.Node) {
	if g.basis.Request.Force {
		g.report(finding.Warnf("joined-since-run", n.DisplayName(), "joined after the run, and loses its proxy with the DaemonSet"))
		return
	}
	g.Complete = false
	g.report(finding.Warnf("joined-since-run", n.DisplayName(), "joined after the run and has no other proxy to go back to, so its DaemonSet stays: "+
		"remove the node and roll back again, or pass --force to leave it without one"))
}

// recordOfRollback writes the states ahead, so that a later run does not undo what a killed rollback has done.
func (g *Goal) recordOfRollback(states map[string]layout.State) record.Update {
	now := g.basis.World.Record.Wanted
	start := g.basis.Earlier.Wanted
	ahead := now.WithStates(states)
	ahead.Removals = slices.Compact(slices.Sorted(slices.Values(slices.Concat(now.Removals, start.Removals))))
	ahead.Origin = cmp.Or(now.Origin, start.Origin)
	if !g.Complete {
		return record.Update{Ahead: ahead, AtEnd: ahead}
	}
	return record.Update{Ahead: ahead, AtEnd: start, Needed: true}
}

func (g *Goal) restoreSwitches() {
	w := g.basis.World
	for name := range w.Switches {
		if value, known := g.basis.Earlier.Start.Switches[name]; known {
			g.Switches[name] = value
		}
	}
	for _, i := range w.Installers {
		_, reachable := w.Switches[i.SwitchName]
		if !reachable && i.Places != nil && i.Places(nil)[0].Management {
			g.report(finding.Notef("needs-management-cluster", finding.Cluster, "%s's annotation is restored only with --management-kubeconfig", i.Name))
		}
	}
}
