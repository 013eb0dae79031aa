package probe

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// perSort is how many essential Services, other ClusterIPs and NodePorts are tried in each IP family.
	perSort = 3
	// kube-proxy ignores a Service with this label.
	otherProxyLabel = "service.kubernetes.io/service-proxy-name"
)

// Target is one port of a Service, in one IP family.
type Target struct {
	Service   string         // namespace/name
	Port      string         // its name
	Address   netip.AddrPort // its ClusterIP
	NodePort  int32          // 0 when there is none to try
	UDP       bool           // only for DNS, since no other question is sure of an answer
	Essential bool           // the API's Service, or DNS
}

// Services is what a run needs to know of the cluster's Services.
type Services struct {
	Targets       []Target
	Unprobed      []string // the kinds of port that the cluster has and no probe can try, each with an example
	NodePorts     []int32  // all of the cluster's, sorted
	LoadBalancers []string // namespace/name of those whose cloud balancer probes port 10256
}

// Few is what every look at a node can afford: the essential Services, and one NodePort in each IP family.
func Few(targets []Target) (few []Target) {
	hasNodePort := map[bool]bool{}
	for _, t := range targets {
		if ipv6 := t.Address.Addr().Is6(); t.Essential || t.NodePort != 0 && !hasNodePort[ipv6] {
			few, hasNodePort[ipv6] = append(few, t), hasNodePort[ipv6] || t.NodePort != 0
		}
	}
	return few
}

// Reads lists the kinds that this package lists.
func Reads() []kube.Kind { return []kube.Kind{kube.Services, kube.EndpointSlices} }

// backend is one named port of a Service in one IP family.
type backend struct {
	service, port string
	ipv6          bool
}

type candidate struct {
	Target
	redundant bool // it has several endpoints, so a drain or a restart does not look like our fault
}

// Choose picks a small sample of Services that should answer from every node. The same cluster gives the same sample.
func Choose(ctx context.Context, api kube.Reader) (Services, error) {
	ready, err := readyEndpoints(ctx, api)
	if err != nil {
		return Services{}, err
	}
	var found Services
	var best []candidate
	unprobed := map[corev1.Protocol]string{}
	err = kube.Each(ctx, api, kube.Query{Kind: kube.Services}, func(service *corev1.Service) {
		for _, port := range service.Spec.Ports {
			if port.NodePort != 0 {
				found.NodePorts = append(found.NodePorts, port.NodePort)
			}
			if !canProbe(service, port) && port.Protocol != corev1.ProtocolTCP && port.Protocol != "" {
				unprobed[port.Protocol] = cmp.Or(unprobed[port.Protocol], service.Namespace+"/"+service.Name)
			}
		}
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
			found.LoadBalancers = append(found.LoadBalancers, service.Namespace+"/"+service.Name)
		}
		best = sample(append(best, candidates(service, ready)...))
	})
	if err != nil {
		return Services{}, err
	}
	for _, c := range best {
		found.Targets = append(found.Targets, c.Target)
	}
	for protocol, example := range unprobed {
		kind := map[corev1.Protocol]string{corev1.ProtocolUDP: "UDP other than DNS"}[protocol]
		found.Unprobed = append(found.Unprobed, cmp.Or(kind, string(protocol))+", as of Service "+example)
	}
	slices.Sort(found.Unprobed)
	slices.Sort(found.LoadBalancers)
	slices.Sort(found.NodePorts)
	found.NodePorts = slices.Compact(found.NodePorts)
	return found, nil
}

func readyEndpoints(ctx context.Context, api kube.Reader) (map[backend]int, error) {
	ready := map[backend]int{}
	return ready, eachEndpoint(ctx, api, kube.Query{Kind: kube.EndpointSlices}, func(b backend, _ netip.AddrPort) { ready[b]++ })
}

// eachEndpoint visits those that are ready.
func eachEndpoint(ctx context.Context, api kube.Reader, query kube.Query, visit func(backend, netip.AddrPort)) error {
	return kube.Each(ctx, api, query, func(slice *discoveryv1.EndpointSlice) {
		service := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		for _, endpoint := range slice.Endpoints {
			if slice.AddressType == discoveryv1.AddressTypeFQDN || !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			address, _ := netip.ParseAddr(cmp.Or(endpoint.Addresses...)) // the API server has validated it
			for _, port := range slice.Ports {
				key := backend{service, ptr.Deref(port.Name, ""), slice.AddressType == discoveryv1.AddressTypeIPv6}
				visit(key, netip.AddrPortFrom(address, uint16(ptr.Deref(port.Port, 0))))
			}
		}
	})
}

func isDNS(service *corev1.Service, port corev1.ServicePort) bool {
	return port.Port == 53 && service.Namespace == kube.System
}

// canProbe leaves out MySQL, which bans a host after a hundred connections that do not log in.
func canProbe(service *corev1.Service, port corev1.ServicePort) bool {
	names := strings.ToLower(service.Name + " " + port.Name + " " + port.TargetPort.String() + " " + ptr.Deref(port.AppProtocol, ""))
	if port.Port == 3306 || mySQL.MatchString(names) {
		return false
	}
	return cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP || port.Protocol == corev1.ProtocolUDP && isDNS(service, port)
}

var mySQL = regexp.MustCompile(`mysql|mariadb|\b3306\b`)

// candidates returns at most one port for each of a Service's families and protocols. A Local traffic policy rules a path out,
// since it then depends on which pods the node happens to have.
func candidates(service *corev1.Service, ready map[backend]int) (found []candidate) {
	spec, name := service.Spec, service.Namespace+"/"+service.Name
	_, foreign := service.Labels[otherProxyLabel]
	if foreign || spec.InternalTrafficPolicy != nil && *spec.InternalTrafficPolicy == corev1.ServiceInternalTrafficPolicyLocal {
		return nil
	}
	if len(spec.ClusterIPs) == 0 {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	for _, text := range spec.ClusterIPs {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			continue // headless, or an external name
		}
		chosen := map[bool]candidate{} // by whether it is UDP
		for _, port := range spec.Ports {
			endpoints, dns, udp := ready[backend{name, port.Name, ip.Is6()}], isDNS(service, port), port.Protocol == corev1.ProtocolUDP
			if _, taken := chosen[udp]; endpoints == 0 || !canProbe(service, port) || taken && !dns {
				continue
			}
			target := Target{Service: name, Port: port.Name, Address: netip.AddrPortFrom(ip, uint16(port.Port)), UDP: udp, Essential: dns || name == "default/kubernetes"}
			if spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
				target.NodePort = port.NodePort
			}
			chosen[udp] = candidate{target, endpoints > 1}
		}
		found = slices.AppendSeq(found, maps.Values(chosen))
	}
	return found
}

// sample keeps the best few of each sort.
func sample(all []candidate) []candidate {
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(trueFirst(a.Essential, b.Essential), trueFirst(a.redundant, b.redundant), cmp.Compare(a.Service, b.Service),
			a.Address.Compare(b.Address), trueFirst(b.UDP, a.UDP))
	})
	type sort struct{ essential, nodePort, ipv6, udp bool }
	taken := map[sort]int{}
	return slices.DeleteFunc(all, func(c candidate) bool {
		key := sort{c.Essential, c.NodePort != 0, c.Address.Addr().Is6(), c.UDP}
		taken[key]++
		return taken[key] > perSort
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
