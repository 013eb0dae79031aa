package basis

import (
	"bytes"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Begun is a change that a run under --limit has made on some nodes, and that others still lack. It is to be finished
// or undone, and is no wish for a cluster whose nodes differ.
type Begun struct {
	Run        *record.Run // the last run that carried it on
	Done, Left []*facts.Node
	// Lacks reports whether a node is as the changed ones were before.
	Lacks func(layout.Node) bool
}

// Begun returns the newest such change, or nil. It goes by the nodes as they are, so a change counts as finished however
// its last nodes got it.
func (b *Basis) Begun() *Begun {
	for _, run := range b.World.Record.Canaries() {
		journal := b.World.Journals[run.ID]
		if journal == nil {
			continue
		}
		for _, n := range b.World.Nodes {
			start, touched := journal.Start.Nodes[n.UID]
			if !touched || !differ(start, n.Node) {
				continue
			}
			if begun := b.progress(run, n, start); len(begun.Left) > 0 {
				return begun
			}
			break
		}
	}
	return nil
}

// differ reports whether two sound states of a node have another form or another proxy.
func differ(before, after layout.Node) bool {
	sound := func(n layout.Node) bool { return n.State.Runs() || n.State == layout.None }
	otherProxy := before.Spec != "" && after.Spec != "" && before.Spec != after.Spec
	return sound(before) && sound(after) && (before.State != after.State || otherProxy)
}

// progress sorts the nodes by whether they have what the run changed on the canary.
func (b *Basis) progress(run *record.Run, canary *facts.Node, start layout.Node) *Begun {
	// Only the weightiest change counts. A node that is upgraded meanwhile still lacks the new form or mode.
	aspect := func(n layout.Node) string { return n.Spec }
	switch {
	case start.State != canary.State:
		aspect = func(n layout.Node) string { return string(n.State) }
	case b.Settings(start.Spec).Mode != b.Settings(canary.Spec).Mode:
		aspect = func(n layout.Node) string { return b.Settings(n.Spec).Mode }
	}
	begun := &Begun{Run: run, Lacks: func(n layout.Node) bool { return aspect(n) == aspect(start) }}
	for _, n := range b.World.Nodes {
		_, missedIt := b.World.Record.Wanted.Behind[n.Name]
		joinedSince := n.Object.CreationTimestamp.After(run.Started)
		switch {
		case n.LeftAlone() || !DeclaredAlike(n, canary):
		case aspect(n.Node) == aspect(canary.Node):
			begun.Done = append(begun.Done, n)
		case begun.Lacks(n.Node) && !n.PassedOver() && !missedIt && !joinedSince:
			begun.Left = append(begun.Left, n)
		}
	}
	return begun
}

// DeclaredAlike reports whether the inventory asks the same of two nodes' proxies, as far as it is known. Where it does
// not, a difference between them is meant to last.
func DeclaredAlike(a, b *facts.Node) bool {
	if a.Host == nil || b.Host == nil {
		return true
	}
	samePatch := func(x, y inventory.Patch) bool { return bytes.Equal(x.JSON, y.JSON) }
	return a.Host.State.Value == b.Host.State.Value &&
		a.Host.ImpliedRemoval.Value == b.Host.ImpliedRemoval.Value &&
		a.Host.Mode.Value == b.Host.Mode.Value &&
		a.Host.Version.Value == b.Host.Version.Value &&
		bytes.Equal(a.Host.Config, b.Host.Config) &&
		slices.EqualFunc(a.Host.Patches, b.Host.Patches, samePatch)
}
