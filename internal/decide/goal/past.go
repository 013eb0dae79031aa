package goal

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Past answers questions about earlier runs.
type Past struct {
	World *facts.World
	// Earlier is the journal of the run that this one continues or undoes, or nil.
	Earlier *record.Journal

	recorded map[string]layout.State // the record's wanted state of each node
	recalled map[*facts.Node]string  // the spec of an orphan whose data tells it
	released *layout.Daemon          // the DaemonSet that a killed run deleted, if its pods still await adoption
}

func pastOf(w *facts.World) Past {
	past := Past{World: w, recalled: map[*facts.Node]string{}, recorded: w.Record.Wanted.States(w.Names())}
	if run := w.Record.Unfinished(); run != nil {
		past.Earlier = w.Journals[run.ID]
	}
	return past
}

// Touched reports whether the earlier run had steps for the node.
func (p Past) Touched(n *facts.Node) bool {
	return p.Earlier != nil && p.Earlier.Start.Nodes[n.UID].Name != ""
}

func (p Past) outOfReach(n *facts.Node) bool { return p.Touched(n) && n.Seen == nil }

// startOf is the node as the earlier run found it, or as it is.
func (p Past) startOf(n *facts.Node) layout.Node {
	if p.Touched(n) {
		return p.Earlier.Start.Nodes[n.UID]
	}
	return n.Node
}

// origin is the journal that holds the installer's objects from before we retired them, or nil.
func (p Past) origin() *record.Journal {
	return cmp.Or(p.World.Journals[p.World.Record.Wanted.Origin], p.Earlier)
}

// removal finds the run that took a node's proxy, and the node as it was before.
func (p Past) removal(n *facts.Node) (runID string, before layout.Node) {
	for _, id := range slices.Backward(p.World.Record.Wanted.Removals) {
		if journal := p.World.Journals[id]; journal != nil {
			if start, touched := journal.Start.Nodes[n.UID]; touched {
				return id, start
			}
		}
		runID = cmp.Or(runID, id)
	}
	return runID, layout.Node{}
}

func (p Past) removedWhen(n *facts.Node) string {
	id, _ := p.removal(n)
	run := p.World.Record.Find(id)
	if run == nil {
		return ""
	}
	return fmt.Sprintf(" on %s by %s (run %s)", run.Started.UTC().Format(time.DateOnly), run.By, run.ID)
}

// now is the node as it is, with what the journal knows of an orphan.
func (p Past) now(n *facts.Node) layout.Node {
	now := n.Node
	now.Spec = cmp.Or(now.Spec, p.recalled[n])
	return now
}

// recallReleased gives pods that a killed run left without a DaemonSet the spec of the one that they came from.
func (g *Goal) recallReleased() {
	first := slices.IndexFunc(g.World.Nodes, (*facts.Node).Orphaned)
	if g.Earlier == nil || first < 0 {
		return
	}
	start, released := g.Earlier.Start.Objects, ""
	candidates := slices.DeleteFunc(layout.Daemons(start), func(d layout.Daemon) bool { return d.Parked() || d.IsPool() })
	if g.released = installerFor(g.World.Nodes[first], candidates); g.released != nil {
		released = g.add(g.released.Proxy(start))
	}
	byData := g.specsOfPools()
	for _, n := range g.World.Nodes {
		if goal := g.Nodes[n.UID]; n.Orphaned() {
			for _, pod := range n.Pods {
				g.recalled[n] = cmp.Or(g.recalled[n], byData[fmt.Sprint(pod.Mounts)])
			}
			goal.Spec = cmp.Or(g.recalled[n], released)
			g.Nodes[n.UID] = goal
		}
	}
}

// specsOfPools lists the pools that the earlier run had or made, by the data that they mount.
func (g *Goal) specsOfPools() map[string]string {
	specs := map[string]string{}
	for ref, written := range g.Earlier.Objects {
		for _, object := range append(slices.Clone(written), g.Earlier.Start.Objects[ref]) {
			if pool := layout.DaemonOf(ref, object); ref.Kind == kube.DaemonSets && pool.IsPool() && len(pool.Mounts()) > 0 {
				specs[fmt.Sprint(pool.Mounts())] = g.add(pool.Proxy(g.World.Objects))
			}
		}
	}
	return specs
}
