package goal

import (
	"cmp"
	"maps"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// ForRollback aims at where the first of the runs started. The world must hold their journals.
func ForRollback(w *facts.World, options request.Request, runs []record.Run) *Goal {
	g := begin(w, options, "")
	g.Plan.Rollback, g.Plan.RunID, g.Earlier = true, runs[0].ID, nil
	for i, run := range runs {
		if g.Earlier = g.Earlier.Then(w.Journals[run.ID]); i > 0 {
			g.Plan.AlsoUndoes = append(g.Plan.AlsoUndoes, run.ID)
		}
	}
	states := g.restoreNodes()
	for _, ref := range layout.SortedRefs(g.Earlier.Objects) {
		g.restoreObject(ref)
	}
	g.gateIntruders()
	if !g.Plan.Complete {
		g.Plan.Add(plan.Warning, "", "the run touched hosts that are left out or out of reach, so the shared objects stay until a later rollback has restored those too")
	}
	g.followDaemons()
	g.keepAccount()
	g.restoreRecord(states)
	g.restoreSwitches()
	g.decideSwitchover()
	return g
}

// restoreNodes returns the state that the record will want of each node.
func (g *Goal) restoreNodes() map[string]layout.State {
	states, startStates := maps.Clone(g.recorded), g.Earlier.Wanted.States(g.World.Names())
	for _, n := range g.World.Nodes {
		switch {
		case g.outOfReach(n):
			g.Plan.Complete = false
			continue
		case g.Touched(n) && !n.Seen.Kubelet.Running && !unchanged(n.Node, g.startOf(n)):
			g.Plan.Add(plan.Warning, n.DisplayName(), "cannot be restored while its kubelet is not running")
			g.Plan.Complete = false
			continue
		case g.Touched(n):
			g.restoreNode(n)
		}
		if !n.Windows && n.Seen != nil {
			states[n.Name] = startStates[n.Name]
		}
		// With no wish at all, only the journal would know that the node is to get its proxy back.
		if start := g.startOf(n).State; states[n.Name] == "" && n.State == layout.None && start.Runs() {
			states[n.Name] = start
		}
	}
	return states
}

func unchanged(now, start layout.Node) bool { return now.State == start.State && now.SameProxy(start) }

func (g *Goal) restoreNode(n *facts.Node) {
	start := g.startOf(n)
	for _, manifest := range n.WithRole(layout.Running) {
		if slices.ContainsFunc(start.Manifests, manifest.Same) || g.Earlier.Files[manifest.Digest()] {
			continue
		}
		var was string
		if running := start.WithRole(layout.Running); len(running) > 0 {
			was = proxy.MaskManifest(running[0].Data)
		}
		g.drifted(n.DisplayName(), manifest.Path, proxy.MaskManifest(manifest.Data), was)
	}
	if start.Intruded(g.Earlier.Start.Objects) { // that proxy is not ours to start again
		if start.Daemon, start.State = false, layout.None; len(start.WithRole(layout.Running)) > 0 {
			start.State = layout.Static
		}
	}
	g.Nodes[n.UID] = start.Mended()
	g.wishes[n] = wish{source: "the rollback"}
}

func (g *Goal) restoreObject(ref kube.Ref) {
	live, start := g.World.Objects[ref], g.Earlier.Start.Objects[ref]
	ours := live == nil || live.Equal(start) || slices.ContainsFunc(g.Earlier.Objects[ref], func(written kube.Object) bool {
		// The server fills in what we made ourselves. An installer's object had all its fields when we read it.
		return live.Equal(written) || layout.Ours(live) && live.Covers(written)
	})
	if !ours {
		now, was := tasks.Object{Ref: ref, Before: live, After: start}.Describe().Diff()
		g.drifted("", ref.String(), now, was)
	}
	if g.Objects[ref] = start; start == nil {
		delete(g.Objects, ref)
	}
}

func (g *Goal) drifted(host, what, now, was string) {
	if g.Options.Force {
		g.Plan.Add(plan.Warning, host, "%s was changed since the run, and that change will be lost", what)
		return
	}
	g.refuse(host, "%s was changed since the run; pass --force to overwrite it:\n%s", what, udiff.Unified("now", "before the run", now, was))
}

// gateIntruders gives a node one proxy where the run found two, because an upgrade had overwritten the installer's gate.
func (g *Goal) gateIntruders() {
	for _, daemon := range layout.Active(g.Objects) {
		if !daemon.NeedsGate() || layout.Gate(daemon.Object).Equal(daemon.Object) {
			continue
		}
		for _, n := range g.World.Nodes {
			start, goal := g.startOf(n), g.Nodes[n.UID]
			if doubled := start.State == layout.Both && start.Daemon && start.Labels.Slot != ""; !doubled || !g.Touched(n) {
				continue
			}
			g.Objects[daemon.Ref] = layout.Gate(daemon.Object)
			if goal.State == layout.Both && len(goal.WithRole(layout.Running)) == 0 {
				goal.State = layout.DaemonSet
				g.Nodes[n.UID] = goal
			}
		}
	}
}

// followDaemons gives each node the spec that its DaemonSet will have, which an upgrade may have changed since, and
// looks after nodes that joined a DaemonSet which the rollback deletes.
func (g *Goal) followDaemons() {
	installers, daemons := layout.Active(g.Objects), map[string]*layout.Daemon{}
	for _, daemon := range layout.Daemons(g.Objects) {
		daemons[daemon.Name] = &daemon
	}
	deleted := func(ref kube.Ref) bool { return g.Objects[ref] == nil }
	for _, n := range g.World.Nodes {
		goal := g.Nodes[n.UID]
		if !goal.Daemon || g.outOfReach(n) {
			continue
		}
		daemon := daemons[goal.Labels.Slot]
		if daemon == nil && (goal.OnDefault() || n.Unpinned) {
			daemon, goal.Labels.Slot = cmp.Or(daemons[layout.DefaultName], installerFor(n, installers)), ""
		}
		switch {
		case daemon != nil && goal.State == layout.DaemonSet:
			goal.Spec = g.specOf(*daemon)
			g.Nodes[n.UID] = goal
		case daemon != nil || g.Touched(n) || !slices.ContainsFunc(n.ServedBy, deleted):
		case g.Options.Force:
			g.Plan.Add(plan.Warning, n.DisplayName(), "joined after the run, and loses its proxy with the DaemonSet")
		default:
			g.Plan.Complete = false
			g.Plan.Add(plan.Warning, n.DisplayName(), "joined after the run and has no other proxy to go back to, so its DaemonSet stays: "+
				"remove the node and roll back again, or pass --force to leave it without one")
		}
	}
}

// restoreRecord writes the states ahead, so that a later run does not undo what a killed rollback has done.
func (g *Goal) restoreRecord(states map[string]layout.State) {
	p, now, start := g.Plan, g.World.Record.Wanted, g.Earlier.Wanted
	p.Wanted = now.WithStates(states)
	p.Wanted.Removals = slices.Compact(slices.Sorted(slices.Values(slices.Concat(now.Removals, start.Removals))))
	p.Wanted.Origin = cmp.Or(now.Origin, start.Origin)
	if p.WantedAtEnd, p.ChangesRecord = start, p.Complete; !p.Complete {
		p.WantedAtEnd = p.Wanted
	}
}

func (g *Goal) restoreSwitches() {
	for name := range g.World.Switches {
		if value, known := g.Earlier.Start.Switches[name]; known {
			g.Switches[name] = value
		}
	}
	for _, i := range g.World.Installers {
		if _, reachable := g.World.Switches[i.Switch]; !reachable && i.Places != nil && i.Places(nil)[0].Management {
			g.Plan.Add(plan.Note, "", "%s's annotation is restored only with --management-kubeconfig", i.Name)
		}
	}
}
