package basis

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// passingOver returns the world in which a run leaves out the nodes whose kubelet says that they are not ready, as the
// facts already leave out those whose kubelet is silent. A node is kept where its proxy could be the cause, and so are
// all if none in scope is ready: a new cluster is like that until its network plugin runs.
func passingOver(w *facts.World) *facts.World {
	inScopeAndReady := func(n *facts.Node) bool { return n.Managed() && n.NotReady == "" }
	if !slices.ContainsFunc(w.Nodes, inScopeAndReady) {
		return w
	}
	var touched map[types.UID]layout.Node
	if open := w.Record.Unfinished(); open != nil && w.Journals[open.ID] != nil {
		touched = w.Journals[open.ID].Start.Nodes
	}
	rest := *w
	rest.Nodes = slices.Clone(w.Nodes)
	for i, n := range w.Nodes {
		_, halfDone := touched[n.UID]
		if n.NotReady != "" && n.State.Runs() && !halfDone {
			rest.Nodes[i] = n.AsUnread()
		}
	}
	return &rest
}

// withMissedFlags gives a run the flags of a removal that a node in its scope has missed.
func withMissedFlags(w *facts.World, r request.Request) request.Request {
	for _, n := range w.Nodes {
		missed, behind := w.Record.Wanted.Behind[n.Name]
		if behind && n.Managed() && !r.HasGoal() {
			r.Replacement = cmp.Or(r.Replacement, missed.Replacement)
			r.EnableReplacement = r.EnableReplacement || missed.EnableReplacement
		}
	}
	return r
}
