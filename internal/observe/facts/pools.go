package facts

import (
	"cmp"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// matchPools gives the Nodes that have no SSH host to the first inventory entry that selects them. Those that no pod has
// read either are changed through the API alone.
func (w *World) matchPools(hosts []inventory.Host) {
	var rest *inventory.Host
	for i, host := range hosts {
		switch {
		case host.Login.Pod || host.NodeSelector == "":
		case host.NodeSelector == inventory.AllOtherNodes:
			rest = &hosts[i]
		default:
			w.Selectors = append(w.Selectors, &hosts[i])
		}
	}
	if w.Limited {
		rest = nil // a Node may belong to an entry outside the limit
	}
	offered := podHosts(hosts)
	for _, n := range w.Nodes {
		entry := rest
		if i := slices.IndexFunc(w.Selectors, func(pool *inventory.Host) bool { return layout.Selector(pool.NodeSelector).Matches(n.Object.Labels) }); i >= 0 {
			entry = w.Selectors[i]
		}
		// The API cannot vouch for a node that is not on a DaemonSet.
		if host := cmp.Or(offered[n.Name], entry); host != nil && n.Host == nil && (n.Daemon || n.Labels.Slot == layout.SlotOff) {
			if n.State == layout.Unknown {
				n.State, n.Reason = layout.Broken, interrupted
			}
			n.Host, n.NoShell, n.Seen = new(*host), true, &hostscript.Facts{Kubelet: hostscript.Kubelet{Running: true}}
			n.Host.Name = n.Name
		}
		if n.Host != nil && n.Host.NodeSelector != "" {
			n.Pool = entry
		}
	}
}

// WayIn says what would give us a shell on a node that is changed through the API alone.
func (n *Node) WayIn() string {
	if system := pods.Shellless(n.Object); system != "" {
		return system + " has none"
	}
	return "pass --via-pods, or give the node an SSH host in the inventory"
}

// pinJoiners treats a node that fell into a pool by its own label as if it carried the pool's name, which a run then
// gives it. Nothing else needs to know that there is more than one DaemonSet for unlabelled nodes.
func (w *World) pinJoiners() {
	for _, n := range w.Nodes {
		for _, ref := range n.ServedBy {
			if n.Labels.Slot == "" && w.Daemons[ref].TakesJoiners() {
				n.Labels.Slot, n.Unpinned = ref.Name, true
			}
		}
	}
}
