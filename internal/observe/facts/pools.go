package facts

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// matchPools gives the Nodes that have no host of their own to the first inventory entry that selects them.
func (w *World) matchPools(hosts []inventory.Host) {
	var rest *inventory.Host
	for i, host := range hosts {
		if host.NodeSelector == inventory.AllOtherNodes {
			rest = &hosts[i]
		} else if host.NodeSelector != "" {
			w.Pools = append(w.Pools, &hosts[i])
		}
	}
	for _, n := range w.Nodes {
		entry := rest
		if i := slices.IndexFunc(w.Pools, func(pool *inventory.Host) bool { return layout.Selector(pool.NodeSelector).Matches(n.Object.Labels) }); i >= 0 {
			entry = w.Pools[i]
		} else if w.Limited {
			continue // it may belong to an entry outside the limit
		}
		// The API cannot vouch for a node that is not on a DaemonSet.
		if entry != nil && n.Host == nil && (n.Daemon || n.Labels.Slot == layout.SlotOff) {
			if n.State == layout.Unknown {
				n.State, n.Reason = layout.Broken, interrupted
			}
			n.Host, n.Pool, n.Seen = new(*entry), entry, &hostscript.Facts{Kubelet: hostscript.Kubelet{Running: true}}
			n.Host.Name = n.Name
		}
	}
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
