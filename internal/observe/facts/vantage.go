package facts

import (
	"context"
	"net/netip"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// defaultHealthPort is where cloud balancers ask, also of a node whose proxy has been replaced.
const defaultHealthPort = 10256

func (w *World) readWays(ctx context.Context, api kube.Reader) error {
	var err error
	w.Ways, err = ways.Read(ctx, api)
	w.fewWays = w.Ways.Few()
	w.usage = dataplane.NewUsage(w.Ways, dataplane.Workloads{}, nil)
	w.nodePorts = w.Ways.NodePorts()
	return err
}

// Vantage is the node as a probe needs it, still without its pods and the machines outside. shell may be nil.
func (w *World) Vantage(n *Node, shell remote.Runner) probe.Vantage {
	v := probe.Vantage{Name: n.Name, Node: shell, Addresses: n.IPs(), Secondary: w.secondaryIPs(n), HealthPort: defaultHealthPort}
	spec, understood := w.Specs[n.Spec]
	if understood {
		v.HealthPort = uint16(spec.Settings().HealthPort())
	}
	v.LocalhostInUse = n.Seen != nil && n.Seen.Proxies.LocalhostConnections > 0
	return v
}

// secondaryIPs are the addresses, other than IPs, at which a client could expect the node's NodePorts: those of the host that
// belong to no pod network and no Service, or without a shell, those that its Node lists.
func (w *World) secondaryIPs(n *Node) []netip.Addr {
	var onHost []dataplane.Address
	if n.Seen != nil {
		for _, address := range n.Seen.Addresses {
			onHost = append(onHost, dataplane.Address{IP: address.Prefix.Addr(), Interface: address.Interface})
		}
	}
	var candidates []netip.Addr
	for _, address := range w.usage.Reachable(onHost, dataplane.ParseRanges(n.Object.Spec.PodCIDRs...)) {
		candidates = append(candidates, address.IP)
	}
	// Where the host is known, an address that only its Node lists is a cloud's public one, which is translated to another.
	for _, text := range n.Addresses() {
		address, err := netip.ParseAddr(text)
		if err == nil && len(onHost) == 0 {
			candidates = append(candidates, address)
		}
	}
	primary := n.IPs()
	slices.SortFunc(candidates, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(candidates), func(address netip.Addr) bool { return slices.Contains(primary, address) })
}
