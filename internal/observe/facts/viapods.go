package facts

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// podHosts returns, by Node, the hosts that are reached through pods.
func podHosts(hosts []inventory.Host) map[string]*inventory.Host {
	byNode := map[string]*inventory.Host{}
	for i, host := range hosts {
		if host.Login.Pod {
			byNode[host.NodeName] = &hosts[i]
		}
	}
	return byNode
}

// readThroughPods comes after match, since only a host's own answer tells for sure which Node it is.
func (w *World) readThroughPods(ctx context.Context, source Source, known func() (nodeIndex, error)) {
	offered := podHosts(source.Hosts)
	nodes := slices.DeleteFunc(slices.Clone(w.Nodes), func(n *Node) bool {
		return n.Host != nil || offered[n.Name] == nil || pods.Shellless(n.Object) != ""
	})
	source.Hosts = nil
	for _, n := range nodes {
		source.Hosts = append(source.Hosts, *offered[n.Name])
	}
	for i, r := range w.readHosts(ctx, source, known, true) {
		nodes[i].attach(r)
	}
}
