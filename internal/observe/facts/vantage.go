package facts

import (
	"context"
	"net/netip"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/probe"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// defaultHealthPort is where cloud balancers ask, also of a node whose proxy has been replaced.
const defaultHealthPort = 10256

func (w *World) readWays(ctx context.Context, api kube.Reader) error {
	var err error
	w.Ways, err = ways.Read(ctx, api)
	w.fewWays = w.Ways.Few()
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

// secondaryIPs are the node's addresses other than IPs.
func (w *World) secondaryIPs(n *Node) []netip.Addr {
	taken := n.IPs()
	primaries := len(taken)
	for _, text := range n.Addresses() {
		address, err := netip.ParseAddr(text)
		if err == nil && !slices.Contains(taken, address) {
			taken = append(taken, address)
		}
	}
	return taken[primaries:]
}
