package ways

import (
	"iter"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Site is what a node adds to the List.
type Site struct {
	Node       string
	Primary    []netip.Addr // the Node's first address in each IP family
	Secondary  []netip.Addr // its others, such as a second network's or a floating one
	Pod        []netip.Addr // of the pod that connections start in, where that is known
	Outside    []netip.Addr // of the machine outside, where that is known
	HealthPort uint16       // 0 if the node has none
	// SparesLocalhost leaves the NodePorts on localhost untried.
	SparesLocalhost bool
}

// At yields every way through one node, by Service. Nothing is stored, so 5,000 nodes cost no more memory than one.
func (l List) At(site Site) iter.Seq[Way] {
	return func(yield func(Way) bool) {
		for _, service := range l.Services {
			for _, way := range service.At(site) {
				if !yield(way) {
					return
				}
			}
		}
	}
}

// At lists the ways into the Service through one node. An IP family that the node lacks has none.
func (s *Service) At(site Site) []Way {
	var all []Way
	for _, clusterIP := range s.ClusterIPs {
		primary := inFamily(site.Primary, clusterIP)
		if len(primary) == 0 {
			continue
		}
		for _, port := range s.Ports {
			e := newExpansion(s, port, site, clusterIP)
			e.addClusterIP()
			e.addNodePorts(primary[0])
			e.addExternalAddresses()
			all = append(all, e.ways...)
		}
		all = append(all, s.healthWays(site, primary[0])...)
	}
	return all
}

// healthWays are what a cloud balancer asks before it sends the node any traffic.
func (s *Service) healthWays(site Site, address netip.Addr) []Way {
	way := Way{ID: ID{Service: s.Name, Protocol: corev1.ProtocolTCP, From: FromOutside}}
	switch {
	case s.HealthCheckNodePort != 0:
		way.Kind = HealthCheckNodePort
		way.To = netip.AddrPortFrom(address, s.HealthCheckNodePort)
		for _, port := range s.Ports {
			way.Endpoints = append(way.Endpoints, newExpansion(s, port, site, address).onNode...)
		}
	case s.NeedsHealthPort() && site.HealthPort != 0:
		way.Kind = HealthPort
		way.To = netip.AddrPortFrom(address, site.HealthPort)
		way.Optional = true // a balancer such as MetalLB never asks it
	default:
		return nil
	}
	if s.OptedOut {
		way.Untried = OptedOut
	}
	return []Way{way}
}

// expansion collects the ways into one port in one IP family.
type expansion struct {
	service   *Service
	port      Port
	site      Site
	clusterIP netip.Addr

	anywhere, onNode []Endpoint
	ways             []Way
}

func newExpansion(service *Service, port Port, site Site, clusterIP netip.Addr) *expansion {
	e := &expansion{service: service, port: port, site: site, clusterIP: clusterIP}
	for _, endpoint := range port.Endpoints {
		if endpoint.Address.Addr().Is4() != clusterIP.Is4() {
			continue
		}
		e.anywhere = append(e.anywhere, endpoint)
		if endpoint.Node == site.Node {
			e.onNode = append(e.onNode, endpoint)
		}
	}
	return e
}

func (e *expansion) add(kind Kind, to netip.AddrPort, from Origin, endpoints []Endpoint, optional bool) {
	way := Way{
		ID:        ID{Service: e.service.Name, Kind: kind, Protocol: e.port.Protocol, To: to, From: from},
		Endpoints: endpoints,
		Essential: e.service.Name == APIService || e.service.IsDNS(e.port),
		Sticky:    e.service.Sticky,
		Optional:  optional,
	}
	asksDNS := e.port.Protocol == corev1.ProtocolUDP && e.service.IsDNS(e.port)
	switch {
	case e.service.OptedOut:
		way.Untried = OptedOut
	case len(endpoints) == 0:
		way.Untried = NoEndpoint
	case e.port.Protocol != corev1.ProtocolTCP && !asksDNS:
		way.Untried = NotTCP
	case kind == LocalhostNodePort && e.site.SparesLocalhost:
		way.Untried = Unused
	}
	e.ways = append(e.ways, way)
}

func (e *expansion) addClusterIP() {
	to := netip.AddrPortFrom(e.clusterIP, e.port.Number)
	kind, endpoints := ClusterIP, e.anywhere
	if e.service.InternalLocal {
		kind, endpoints = LocalClusterIP, e.onNode
	}
	if len(endpoints) == 0 && len(e.anywhere) > 0 {
		return // the policy gives this node no way in
	}
	e.add(kind, to, FromNode, endpoints, false)

	if len(endpoints) == 1 && slices.Contains(e.site.Pod, endpoints[0].Address.Addr()) {
		e.add(Hairpin, to, FromPod, endpoints, true) // it takes the network plugin's help
	} else {
		e.add(kind, to, FromPod, endpoints, false)
	}
}

func (e *expansion) addNodePorts(primary netip.Addr) {
	if e.port.NodePort == 0 {
		return
	}
	kind := NodePort
	if e.service.ExternalLocal {
		kind = LocalNodePort
	}
	for _, from := range Origins() {
		e.addExternal(kind, netip.AddrPortFrom(primary, e.port.NodePort), from)
		for _, address := range inFamily(e.site.Secondary, primary) {
			e.addExternal(SecondaryNodePort, netip.AddrPortFrom(address, e.port.NodePort), from)
		}
	}
	// Linux cannot route from ::1, so no mode of kube-proxy has ever served NodePorts there.
	if primary.Is4() {
		localhost := netip.AddrFrom4([4]byte{127, 0, 0, 1})
		e.addExternal(LocalhostNodePort, netip.AddrPortFrom(localhost, e.port.NodePort), FromNode)
	}
}

func (e *expansion) addExternalAddresses() {
	for _, from := range Origins() {
		for _, address := range inFamily(e.service.ExternalIPs, e.clusterIP) {
			e.addExternal(ExternalIP, netip.AddrPortFrom(address, e.port.Number), from)
		}
		kind := LoadBalancer
		if e.shutsOut(from) {
			kind = SourceRanges
		}
		for _, address := range inFamily(e.service.LoadBalancerIPs, e.clusterIP) {
			e.addExternal(kind, netip.AddrPortFrom(address, e.port.Number), from)
		}
	}
}

// addExternal applies externalTrafficPolicy. Local binds only what comes from outside: kube-proxy sends the node's own
// connections to any endpoint, and a pod's too if it can tell that they are a pod's.
func (e *expansion) addExternal(kind Kind, to netip.AddrPort, from Origin) {
	endpoints := e.anywhere
	optional := kind == SecondaryNodePort || kind == LocalhostNodePort
	if e.service.ExternalLocal && len(e.onNode) == 0 {
		if from == FromOutside {
			return
		}
		optional = true
	}
	if e.service.ExternalLocal && from == FromOutside {
		endpoints = e.onNode
	}
	e.add(kind, to, from, endpoints, optional)
}

// shutsOut reports whether loadBalancerSourceRanges admits none of the origin's addresses. As in kube-proxy, an IP family
// without a range has no limit.
func (e *expansion) shutsOut(from Origin) bool {
	sources := e.site.Primary
	switch from {
	case FromPod:
		sources = e.site.Pod
	case FromOutside:
		sources = e.site.Outside
	}
	limited := false
	for _, admitted := range e.service.SourceRanges {
		if admitted.Addr().Is4() != e.clusterIP.Is4() {
			continue
		}
		if admitted.Bits() == 0 || slices.ContainsFunc(sources, admitted.Contains) {
			return false
		}
		limited = true
	}
	return limited
}

// inFamily keeps the addresses that are of the same IP family as another.
func inFamily(addresses []netip.Addr, other netip.Addr) []netip.Addr {
	var kept []netip.Addr
	for _, address := range addresses {
		if address.Is4() == other.Is4() {
			kept = append(kept, address)
		}
	}
	return kept
}
