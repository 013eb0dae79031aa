package migrations

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// RunsToUndo returns the run with the ID, or else the last, and all that came after it. It is empty when there is
// nothing to undo.
func RunsToUndo(r record.Record, id string) ([]record.Run, error) {
	target := cmp.Or(r.Unfinished(), r.Last())
	if id != "" {
		if target = r.Find(id); target == nil || target.Undoes != "" {
			return nil, fmt.Errorf("there is no run %q to roll back: `kpmigrate history` lists them", id)
		}
	}
	if target == nil || target.Outcome == record.RolledBack {
		return nil, nil
	}
	return r.Since(target.ID), nil
}

// Rollback plans the way back to where the first of the runs started. The world must hold their journals.
func Rollback(w *facts.World, options plan.Options, runs []record.Run) *plan.Plan {
	p := newPlanner(w, options, "")
	p.Rollback, p.RunID, p.earlier = true, runs[0].ID, nil
	for i, run := range runs {
		if p.earlier = p.earlier.Then(w.Journals[run.ID]); i > 0 {
			p.Absorbs = append(p.Absorbs, run.ID)
		}
	}
	journal := p.earlier
	p.checkHosts()

	states, startStates := maps.Clone(p.recorded), journal.Wanted.States(w.Names())
	for _, n := range w.Nodes {
		start, touched := journal.Start.Nodes[n.UID]
		switch {
		case touched && n.Seen == nil:
			p.Complete = false
			continue
		case touched && !n.Seen.Kubelet.Running && !n.SameProxy(start):
			p.Add(plan.Warning, n.Label(), "cannot be restored while its kubelet is not running")
			p.Complete = false
			continue
		case touched:
			p.restoreNode(n, start, journal)
		}
		if _, isLinux := states[n.Name]; isLinux && n.Seen != nil {
			states[n.Name] = startStates[n.Name]
		}
	}
	for _, ref := range layout.SortedRefs(journal.Objects) {
		p.restoreObject(ref, journal)
	}
	if !p.Complete {
		p.Add(plan.Warning, "", "the run touched hosts that are left out or out of reach, so the shared objects stay until a later rollback has restored those too")
	}
	p.followDaemons()

	// Written ahead, so that a later run does not undo what a killed rollback has done.
	removals := slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Wanted.Removals, journal.Wanted.Removals))))
	p.Wanted = p.Wanted.WithStates(states)
	p.Wanted.Removals, p.Wanted.Origin = removals, cmp.Or(p.Wanted.Origin, journal.Wanted.Origin)
	if p.WantedAtEnd = journal.Wanted; !p.Complete {
		p.WantedAtEnd = p.Wanted
	}

	p.Amends = p.Complete
	for name := range w.Switches {
		if value, known := journal.Start.Switches[name]; known {
			p.goal.Switches[name] = value
		}
	}
	if _, reachable := w.Switches[layout.ClusterAPI]; !reachable && w.ClusterAPI {
		p.Add(plan.Note, "", "Cluster API's annotation is restored only with --management-kubeconfig")
	}
	p.converge()
	return p.Plan
}

// followDaemons gives each node the spec that its DaemonSet will have, which an upgrade may have changed since, and
// looks after nodes that joined a DaemonSet which the rollback deletes.
func (p *planner) followDaemons() {
	installers, daemons := active(p.goal.Objects), map[string]*layout.Daemon{}
	for _, daemon := range layout.Daemons(p.goal.Objects) {
		daemons[daemon.Name] = &daemon
	}
	for _, n := range p.world.Nodes {
		goal := p.goal.Nodes[n.UID]
		if !goal.Daemon || p.touched(n) && n.Seen == nil {
			continue
		}
		daemon := daemons[goal.Labels.Slot]
		if daemon == nil && (goal.OnDefault() || n.Unpinned) {
			daemon, goal.Labels.Slot = cmp.Or(daemons[layout.DefaultName], chooseInstaller(installers, n)), ""
		}
		switch {
		case daemon != nil && goal.State == layout.DaemonSet:
			goal.Spec = p.specOf(*daemon)
			p.goal.Nodes[n.UID] = goal
		case daemon != nil || p.touched(n) || !slices.ContainsFunc(n.ServedBy, func(ref kube.Ref) bool { return p.goal.Objects[ref] == nil }):
		case p.options.Force:
			p.Add(plan.Warning, n.Label(), "joined after the run, and loses its proxy with the DaemonSet")
		default:
			p.Complete = false
			p.Add(plan.Warning, n.Label(), "joined after the run and has no other proxy to go back to, so its DaemonSet stays: "+
				"remove the node and roll back again, or pass --force to leave it without one")
		}
	}
}

func (p *planner) restoreNode(n *facts.Node, start layout.Node, journal *record.Journal) {
	for _, manifest := range n.WithRole(layout.Running) {
		if slices.ContainsFunc(start.Manifests, manifest.Same) || journal.Files[manifest.Digest()] {
			continue
		}
		var was string
		if running := start.WithRole(layout.Running); len(running) > 0 {
			was = proxy.MaskManifest(running[0].Data)
		}
		p.drifted(n.Label(), manifest.Path, proxy.MaskManifest(manifest.Data), was)
	}
	// A proxy that had slipped past the gate onto a labelled node is not ours to start again.
	if start.Daemon && start.Labels.Slot != "" && journal.Start.Objects[kube.DaemonSets.In(kube.System, start.Labels.Slot)] == nil {
		if start.Daemon, start.State = false, layout.None; len(start.WithRole(layout.Running)) > 0 {
			start.State = layout.Static
		}
	}
	p.goal.Nodes[n.UID] = start
	p.wishes[n] = wish{source: "before run " + p.RunID}
}

func (p *planner) restoreObject(ref kube.Ref, journal *record.Journal) {
	live, start := p.world.Objects[ref], journal.Start.Objects[ref]
	ours := live == nil || live.Equal(start) || slices.ContainsFunc(journal.Objects[ref], func(written kube.Object) bool {
		// The server fills in what we made ourselves. An installer's object had all its fields when we read it.
		return live.Equal(written) || live.Meta().Labels[layout.ManagedLabel] != "" && live.Covers(written)
	})
	if !ours {
		now, was := tasks.Object{Ref: ref, Before: live, After: start}.Describe().Diff()
		p.drifted("", ref.String(), now, was)
	}
	if p.goal.Objects[ref] = start; start == nil {
		delete(p.goal.Objects, ref)
	}
}

func (p *planner) drifted(host, what, now, was string) {
	if p.options.Force {
		p.Add(plan.Warning, host, "%s was changed since the run, and that change will be lost", what)
		return
	}
	p.Add(plan.Refusal, host, "%s was changed since the run; pass --force to overwrite it:\n%s", what, udiff.Unified("now", "before the run", now, was))
}
