package ways

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// IsEssential reports whether the Service is the API's or DNS.
func (s *Service) IsEssential() bool {
	return s.Name == APIService || slices.ContainsFunc(s.Ports, s.IsDNS)
}

// DNSOverTCP returns the cluster's DNS Service and its TCP port, if it selects pods that can be tried. Otherwise the Service is nil.
func (l List) DNSOverTCP() (*Service, Port) {
	const prefix = kube.System + "/"
	first, _ := slices.BinarySearchFunc(l.Services, prefix, func(s *Service, name string) int { return cmp.Compare(s.Name, name) })
	for _, service := range l.Services[first:] {
		if !strings.HasPrefix(service.Name, prefix) {
			break
		}
		for _, port := range service.Ports {
			if service.IsDNS(port) && service.canTry(port) && len(service.Selector) > 0 {
				return service, port
			}
		}
	}
	return nil, Port{}
}

// SoleEndpoints has the addresses that are the only endpoint of some port. A pod with one can prove the Hairpin.
func (l List) SoleEndpoints() map[netip.Addr]bool {
	addresses := map[netip.Addr]bool{}
	for _, service := range l.Services {
		for _, endpoint := range service.soleEndpoints() {
			addresses[endpoint.Address.Addr()] = true
		}
	}
	return addresses
}

func (s *Service) soleEndpoints() []Endpoint {
	var sole []Endpoint
	for _, port := range s.Ports {
		// A pod is listed once for each IP family.
		if s.canTry(port) && len(port.Endpoints) <= len(s.ClusterIPs) {
			sole = append(sole, port.Endpoints...)
		}
	}
	return sole
}

func (s *Service) canTry(port Port) bool {
	return !s.OptedOut && port.Protocol == corev1.ProtocolTCP && len(port.Endpoints) > 0
}

// Few is what every look at a node can afford: the essential Services, and one with a NodePort in each IP family.
func (l List) Few() List {
	taken := map[bool]bool{} // by whether the family is IPv4
	return l.Where(func(s *Service) bool {
		if s.IsEssential() {
			return true
		}
		if s.ExternalLocal || !s.HasNodePort() || !slices.ContainsFunc(s.Ports, s.canTry) {
			return false
		}
		wanted := false
		for _, address := range s.ClusterIPs {
			wanted = wanted || !taken[address.Is4()]
			taken[address.Is4()] = true
		}
		return wanted
	})
}

// traits tells Services apart by the kinds of way that they have.
type traits struct {
	ipv4, ipv6, nodePort, externalIP, loadBalancer, sourceRanges, healthPort, internalLocal, externalLocal, sole bool
}

func (s *Service) traits() traits {
	return traits{
		ipv4:          slices.ContainsFunc(s.ClusterIPs, netip.Addr.Is4),
		ipv6:          slices.ContainsFunc(s.ClusterIPs, netip.Addr.Is6),
		nodePort:      s.HasNodePort(),
		externalIP:    len(s.ExternalIPs) > 0,
		loadBalancer:  len(s.LoadBalancerIPs) > 0,
		sourceRanges:  len(s.SourceRanges) > 0,
		healthPort:    s.Type == corev1.ServiceTypeLoadBalancer,
		internalLocal: s.InternalLocal,
		externalLocal: s.ExternalLocal,
		sole:          len(s.soleEndpoints()) > 0,
	}
}

// Shares deals the Services out among the nodes of a run, so that its cost does not grow with nodes times Services.
type Shares struct {
	all       List
	essential []*Service
	byTraits  map[traits][]*Service
	// onNode has the Services with a way that exists only where they have an endpoint: a Local policy, or a Hairpin.
	onNode map[string]map[traits][]*Service
	size   int
}

// Shares prepares to deal the Services out among so many nodes.
func (l List) Shares(nodes int) Shares {
	const leastShare = 50
	shares := Shares{
		all:      l,
		byTraits: map[traits][]*Service{},
		onNode:   map[string]map[traits][]*Service{},
		size:     max(leastShare, len(l.Services)/max(1, nodes)+1),
	}
	for _, service := range l.Services {
		if service.IsEssential() {
			shares.essential = append(shares.essential, service)
		} else if slices.ContainsFunc(service.Ports, service.canTry) {
			shares.add(service)
		}
	}
	return shares
}

func (s Shares) add(service *Service) {
	t := service.traits()
	s.byTraits[t] = append(s.byTraits[t], service)
	if !t.internalLocal && !t.externalLocal && !t.sole {
		return
	}
	for _, port := range service.Ports {
		for _, endpoint := range port.Endpoints {
			if s.onNode[endpoint.Node] == nil {
				s.onNode[endpoint.Node] = map[traits][]*Service{}
			}
			s.onNode[endpoint.Node][t] = append(s.onNode[endpoint.Node][t], service)
		}
	}
}

// For is the share of the node that has this turn, counted from 0: the essential Services, one of each kind, and the
// next stretch of all the others.
func (s Shares) For(node string, turn int) List {
	all := s.all.Services
	if len(all) <= s.size {
		return s.all
	}
	share := slices.Clone(s.essential)
	for _, alike := range s.byTraits {
		share = append(share, alike[turn%len(alike)])
	}
	for _, alike := range s.onNode[node] {
		share = append(share, alike[turn%len(alike)])
	}
	for i := range s.size {
		share = append(share, all[(turn*s.size+i)%len(all)])
	}
	slices.SortFunc(share, func(a, b *Service) int { return cmp.Compare(a.Name, b.Name) })
	return List{Services: slices.Compact(share)}
}
