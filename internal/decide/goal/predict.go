package goal

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/base/memo"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// predictor remembers what the predictions for all nodes share.
type predictor struct {
	usage  *dataplane.Usage
	planes memo.Map[dataplane.Plane] // of the proxies
}

func (g *Goal) usage() *dataplane.Usage {
	if g.predictor.usage == nil {
		w := g.basis.World
		var nodeIPs []netip.Addr
		for _, n := range w.Nodes {
			nodeIPs = append(nodeIPs, publishedIPs(n)...)
		}
		g.predictor.usage = new(dataplane.NewUsage(w.Ways, w.Neighbours.Workloads, nodeIPs))
	}
	return g.predictor.usage
}

// proxyPlane is the data plane of a proxy, or with a mode, what that would be if only the mode were changed. It is zero
// for a proxy that is not understood.
func (g *Goal) proxyPlane(id, mode string) dataplane.Plane {
	spec, known := g.basis.Specs[id]
	if !known {
		return dataplane.Plane{}
	}
	return g.predictor.planes.Get(id+" "+mode, func() dataplane.Plane {
		if mode == "" {
			return dataplane.OfProxy(spec.Traffic())
		}
		return dataplane.OfProxy(spec.TrafficIn(mode))
	})
}

// effects says what the changes do to the cluster's Services.
func (g *Goal) effects() []dataplane.Effect {
	var forecast dataplane.Forecast
	for _, c := range g.Changes {
		if !c.Node.Managed() {
			continue
		}
		if c.Reconfigures() {
			forecast.Add(c.Node.DisplayName(), c.predict(c.Planes()))
		}
		forecast.Add(c.Node.DisplayName(), c.effectsOfReplacement(g.Switchover.Enables, g.Switchover.Options))
	}
	effects := forecast.Effects()
	for i, effect := range effects {
		// No guard of the way on bars the way back.
		effects[i].Allowed = effect.Outcome == dataplane.Lost && (g.basis.Rollback || accepts(g.basis.Request, effect))
	}
	return effects
}

func (c Change) predict(planes dataplane.Change) []dataplane.Effect {
	if planes.From.Name == "" || planes.To.Name == "" {
		return nil
	}
	planes.Host = c.Goal.hostOf(c.Node)
	return c.Goal.usage().Predict(planes)
}

// TrapFor is the word of --allow that accepts the loss of a feature as a whole. It is empty for one that is accepted
// by its kind of way.
func TrapFor(feature dataplane.Feature) string {
	switch feature {
	case dataplane.LocalhostNodePorts:
		return request.TrapLocalhost
	case dataplane.HealthPort:
		return request.TrapHealthPort
	case dataplane.DNSCache:
		return request.TrapDNSCache
	case dataplane.Mesh:
		return request.TrapMeshBypass
	case dataplane.SavedRules:
		return request.TrapSavedRules
	case dataplane.PromptSyncs:
		return request.TrapSlowSync
	}
	return ""
}

func accepts(r request.Request, loss dataplane.Effect) bool {
	return r.Allows(TrapFor(loss.Feature)) || loss.AcceptedBy(r.Losses())
}

// Recognised is the replacement that a removal relies on, or nil.
func (c Change) Recognised() *replacement.Replacement {
	if c.Request.Replacement != "" {
		return nil
	}
	return c.World.Replacement
}

// LosesItsOwnProxy holds where the proxy that goes is what carries the node's traffic.
func (c Change) LosesItsOwnProxy() bool {
	cameBackBesideReplacement := c.Recognised() != nil && c.CameBack()
	return c.Removes() && c.Swaps && !cameBackBesideReplacement
}

// Planes returns the node's data plane before and after. One that is not known has no Name.
func (c Change) Planes() dataplane.Change {
	if c.To.State == layout.None {
		return c.towardsReplacement(c.Goal.Switchover.Options)
	}
	planes := dataplane.Change{From: c.Goal.proxyPlane(c.Safe.Spec, ""), To: c.Goal.proxyPlane(c.To.Spec, "")}
	if c.ChangesMode() && !c.Rollback {
		planes.Plain = c.Goal.proxyPlane(c.Safe.Spec, c.New().Mode)
	}
	return planes
}

// towardsReplacement is the change from the node's proxy to the replacement, once that has the options.
func (c Change) towardsReplacement(options replacement.Options) dataplane.Change {
	planes := dataplane.Change{From: c.Goal.proxyPlane(c.Safe.Spec, "")}
	if planes.From.Name == "" && c.LosesItsOwnProxy() {
		// The settings of a proxy such as k3s's cannot be read, so it counts as one with its mode's defaults.
		planes.From.Name = cmp.Or(dataplane.Name(c.Node.Seen.Proxies.Mode), dataplane.IPTables)
		if c.Safe.State == layout.Embedded {
			// k3s binds the health port to loopback, where no balancer reaches it (k3s, pkg/daemons/agent).
			planes.From.Set = map[dataplane.Feature]bool{dataplane.HealthPort: false}
		}
	}
	r := c.Recognised()
	switch {
	case c.Request.Replacement == request.ReplacementOther:
		planes.To.Name = dataplane.Other
	case r != nil:
		planes.To = r.Plane(c.Node.Name, options, c.World.Neighbours.Caches)
		planes.Plain = r.Plane(c.Node.Name, nil, c.World.Neighbours.Caches)
	}
	return planes
}

// effectsOfReplacement predicts for a node that loses its proxy. If the run enables Calico, it also does for one that
// keeps it: Felix then takes over there too, and kube-proxy's rules were seen not to make up for a NIC that it passes over.
func (c Change) effectsOfReplacement(enables bool, options replacement.Options) []dataplane.Effect {
	r := c.Recognised()
	switch {
	case c.LosesItsOwnProxy():
		return c.predict(c.towardsReplacement(options))
	case enables && r != nil && !r.On && !r.Has(replacement.Override):
		effects := c.predict(c.towardsReplacement(options))
		return slices.DeleteFunc(effects, func(effect dataplane.Effect) bool { return effect.Feature != dataplane.Interfaces })
	}
	return nil
}

// keepingOptions are the replacement's options for a move: those that every move writes, and each that averts a loss.
func (g *Goal) keepingOptions() replacement.Options {
	r := g.basis.World.Replacement
	options := r.MoveOptions()
	for _, c := range g.Changes {
		if !c.Node.Managed() || c.Recognised() == nil {
			continue
		}
		for _, effect := range c.effectsOfReplacement(true, options) {
			if effect.Outcome == dataplane.Lost {
				r.Keep(c.Node.Name, effect, options)
			}
		}
	}
	return options
}

func (g *Goal) hostOf(n *facts.Node) dataplane.Host {
	proxies := n.Seen.Proxies
	return dataplane.Host{
		Addresses:            g.usage().Reachable(addressesOf(n), dataplane.ParseRanges(n.Object.Spec.PodCIDRs...)),
		Kernel:               n.Object.Status.NodeInfo.KernelVersion,
		LocalhostConnections: proxies.LocalhostConnections,
		CountsLocalhost:      proxies.CountsLocalhost || !n.State.Runs(), // a proxy that is down cannot be asked
		Shuts:                n.Firewall.Shuts,
		DropsForwarded:       n.Firewall.DropsForwarded(),
		SavedRules:           n.Firewall.SavedRules,
	}
}

// addressesOf lists the host's addresses, or where those were not read, the Node's own.
func addressesOf(n *facts.Node) []dataplane.Address {
	primary, published := n.IPs(), publishedIPs(n)
	var addresses []dataplane.Address
	for _, address := range n.Seen.Addresses {
		ip := address.Prefix.Addr()
		addresses = append(addresses, dataplane.Address{
			IP:        ip,
			Interface: address.Interface,
			Ethernet:  address.Ethernet,
			Primary:   slices.Contains(primary, ip),
			Published: slices.Contains(published, ip),
		})
	}
	for _, ip := range primary {
		if !slices.ContainsFunc(addresses, func(a dataplane.Address) bool { return a.IP == ip }) {
			addresses = append(addresses, dataplane.Address{IP: ip, Primary: true, Published: true})
		}
	}
	return addresses
}

func publishedIPs(n *facts.Node) []netip.Addr {
	var ips []netip.Addr
	for _, text := range n.Addresses() {
		ip, err := netip.ParseAddr(text)
		if err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}
