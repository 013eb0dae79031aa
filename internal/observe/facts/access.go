package facts

import (
	"cmp"
	"context"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Access says how much of a node we see, and so how much of it a run may change.
type Access int

// The kinds of access.
const (
	// Unread: the node is outside the inventory or the limit, is not ready, or its host gave no answer. Nothing is known
	// of it but what the API shows, and it is never taken to have no proxy.
	Unread Access = iota
	// APIOnly: the node is in scope, but neither SSH nor a pod gives us a shell. A run can move it between DaemonSets.
	APIOnly
	// Shell: its host was read, over SSH or through a pod.
	Shell
)

// APIOnly reports whether the node is changed without a shell.
func (n *Node) APIOnly() bool { return n.Access == APIOnly }

// PassedOver holds for a node that runs go on without, because it is not ready.
func (n *Node) PassedOver() bool { return n.Access == Unread && n.NotReady != "" && !n.LeftAlone() }

// LeftAlone holds for a node that no run ever changes or waits for.
func (n *Node) LeftAlone() bool { return n.Windows || n.Virtual != "" }

// Managed reports whether a run may change the node's proxy.
func (n *Node) Managed() bool {
	return n.Access != Unread && !n.LeftAlone() && n.State != layout.External && n.State != layout.Unknown
}

// KubeletRuns goes by the host, or without a shell by the Node's condition.
func (n *Node) KubeletRuns() bool {
	if n.Access == Shell {
		return n.Seen.Kubelet.Running
	}
	return !n.Silent
}

// WayIn says what would give us a shell on a node that is changed through the API alone.
func (n *Node) WayIn() string {
	if system := pods.Shellless(n.Object); system != "" {
		return system + " has none"
	}
	return "pass --via-pods, or give the node an SSH host in the inventory"
}

// entries are the parts of an inventory that stand for Nodes without naming an SSH host.
type entries struct {
	viaPod    map[string]*inventory.Host // by Node
	selectors []*inventory.Host          // each for the Nodes with one label
	rest      *inventory.Host            // for all other Nodes, if there is such an entry
}

func newEntries(hosts []inventory.Host, limited bool) entries {
	e := entries{viaPod: map[string]*inventory.Host{}}
	for i, host := range hosts {
		switch {
		case host.Login.Pod:
			e.viaPod[host.NodeName] = &hosts[i]
		case host.NodeSelector == inventory.AllOtherNodes:
			if !limited { // under a limit, a Node may belong to an entry that was left out
				e.rest = &hosts[i]
			}
		case host.NodeSelector != "":
			e.selectors = append(e.selectors, &hosts[i])
		}
	}
	return e
}

// selecting returns the first entry that selects a node, or nil.
func (e entries) selecting(n *Node) *inventory.Host {
	for _, entry := range e.selectors {
		if layout.Selector(entry.NodeSelector).Matches(n.Object.Labels) {
			return entry
		}
	}
	return e.rest
}

// standIn returns the entry whose variables apply to a node that has no host, or nil.
func (e entries) standIn(n *Node) *inventory.Host {
	if n.Host != nil || n.LeftAlone() {
		return nil
	}
	return cmp.Or(e.viaPod[n.Name], e.selecting(n))
}

// admit brings a node without a host into scope, if an entry stands for it. The API can vouch only for one that is on a
// DaemonSet, or that a run has just taken off one.
func (e entries) admit(n *Node) {
	entry := e.standIn(n)
	if entry != nil && (n.Daemon || n.Labels.Slot == layout.SlotOff) {
		n.Host = new(*entry)
		n.Host.Name = n.Name
		if !n.Silent {
			n.Access = APIOnly
			n.Seen = &hostscript.Facts{}
		}
	}
	if n.Host != nil && n.Host.NodeSelector != "" {
		n.Pool = e.selecting(n)
	}
}

// readThroughPods comes after match, since only a host's own answer tells for sure which Node it is.
func (w *World) readThroughPods(ctx context.Context, source Source, known func() (nodeIndex, error)) {
	viaPod := newEntries(source.Hosts, w.Limited).viaPod
	var nodes []*Node
	source.Hosts = nil
	for _, n := range w.Nodes {
		if n.Host == nil && viaPod[n.Name] != nil && pods.Shellless(n.Object) == "" {
			nodes = append(nodes, n)
			source.Hosts = append(source.Hosts, *viaPod[n.Name])
		}
	}
	for i, r := range w.readHosts(ctx, source, known, true) {
		nodes[i].attach(r)
	}
}

// AsUnread returns a copy of the node that no run changes.
func (n *Node) AsUnread() *Node {
	unread := *n
	unread.Access, unread.Seen = Unread, nil
	return &unread
}
