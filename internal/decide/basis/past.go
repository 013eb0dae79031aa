package basis

import (
	"cmp"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Touched reports whether the earlier run had steps for the node.
func (b *Basis) Touched(n *facts.Node) bool {
	return b.Earlier != nil && b.Earlier.Start.Nodes[n.UID].Name != ""
}

// OutOfReach holds for a node that the earlier run may have left half done, and that this one cannot read.
func (b *Basis) OutOfReach(n *facts.Node) bool { return b.Touched(n) && n.Access == facts.Unread }

// StartOf is the node as the earlier run found it, or as it is.
func (b *Basis) StartOf(n *facts.Node) layout.Node {
	if b.Touched(n) {
		return b.Earlier.Start.Nodes[n.UID]
	}
	return n.Node
}

// Origin is the journal that holds the installer's objects from before we retired them, or nil.
func (b *Basis) Origin() *record.Journal {
	return cmp.Or(b.World.Journals[b.World.Record.Wanted.Origin], b.Earlier)
}

// RetiredDaemonSet returns the installer's DaemonSet from before we retired it, and the objects of that time. It
// returns nil unless there was exactly one.
func (b *Basis) RetiredDaemonSet() (*layout.Daemon, map[kube.Ref]kube.Object) {
	origin := b.World.Journals[b.World.Record.Wanted.Origin]
	if origin == nil {
		return nil, nil
	}
	daemons := layout.ForeignDaemonSets(origin.Start.Objects)
	if len(daemons) != 1 {
		return nil, nil
	}
	return &daemons[0], origin.Start.Objects
}

// Removal finds the run that took a node's proxy, and the node as it was before. For a node that joined later it is
// the last removal, with an empty node.
func (b *Basis) Removal(n *facts.Node) (runID string, before layout.Node) {
	for _, id := range slices.Backward(b.World.Record.Wanted.Removals) {
		runID = cmp.Or(runID, id)
		journal := b.World.Journals[id]
		if journal == nil {
			continue
		}
		start, touched := journal.Start.Nodes[n.UID]
		if touched {
			return id, start
		}
	}
	return runID, layout.Node{}
}

// UnitOf is the node's systemd unit. While k3s restarts its unit cannot be seen, and then a journal has it.
func (b *Basis) UnitOf(n *facts.Node) layout.Unit {
	_, beforeRemoval := b.Removal(n)
	return cmp.Or(n.Unit, b.StartOf(n).Unit, beforeRemoval.Unit)
}
