package probe

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// perSort is how many essential Services, other ClusterIPs and NodePorts are tried in each IP family.
	perSort = 3
	// kube-proxy ignores a Service with this label.
	otherProxyLabel = "service.kubernetes.io/service-proxy-name"
)

// Target is one TCP port of a Service, in one IP family.
type Target struct {
	Service  string         // namespace/name
	Address  netip.AddrPort // its ClusterIP
	NodePort int32          // 0 when there is none to try
}

// Services is what a removal needs to know of the cluster's Services.
type Services struct {
	Targets       []Target
	NodePorts     []int32  // all of the cluster's, sorted
	LoadBalancers []string // namespace/name of those whose cloud balancer probes port 10256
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
	essential bool // the API's Service, or DNS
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
	err = kube.Each(ctx, api, kube.Query{Kind: kube.Services}, func(service *corev1.Service) {
		for _, port := range service.Spec.Ports {
			if port.NodePort != 0 {
				found.NodePorts = append(found.NodePorts, port.NodePort)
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
	slices.Sort(found.LoadBalancers)
	slices.Sort(found.NodePorts)
	found.NodePorts = slices.Compact(found.NodePorts)
	return found, nil
}

func readyEndpoints(ctx context.Context, api kube.Reader) (map[backend]int, error) {
	ready := map[backend]int{}
	return ready, kube.Each(ctx, api, kube.Query{Kind: kube.EndpointSlices}, func(slice *discoveryv1.EndpointSlice) {
		if slice.AddressType == discoveryv1.AddressTypeFQDN {
			return
		}
		count := 0
		for _, endpoint := range slice.Endpoints {
			if endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
				count++
			}
		}
		for _, port := range slice.Ports {
			key := backend{service: slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName], ipv6: slice.AddressType == discoveryv1.AddressTypeIPv6}
			if port.Name != nil {
				key.port = *port.Name
			}
			ready[key] += count
		}
	})
}

// candidates returns at most one port for each of a Service's families. A Local traffic policy rules a path out,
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
		var chosen *candidate
		for _, port := range spec.Ports {
			endpoints := ready[backend{name, port.Name, ip.Is6()}]
			dns := port.Port == 53 && service.Namespace == kube.System
			if endpoints == 0 || cmp.Or(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP || chosen != nil && !dns {
				continue
			}
			chosen = &candidate{
				Target:    Target{Service: name, Address: netip.AddrPortFrom(ip, uint16(port.Port))},
				essential: dns || name == "default/kubernetes",
				redundant: endpoints > 1,
			}
			if spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
				chosen.NodePort = port.NodePort
			}
		}
		if chosen != nil {
			found = append(found, *chosen)
		}
	}
	return found
}

// sample keeps the best few of each sort.
func sample(all []candidate) []candidate {
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(trueFirst(a.essential, b.essential), trueFirst(a.redundant, b.redundant), cmp.Compare(a.Service, b.Service), a.Address.Compare(b.Address))
	})
	type sort struct{ essential, nodePort, ipv6 bool }
	taken := map[sort]int{}
	return slices.DeleteFunc(all, func(c candidate) bool {
		key := sort{c.essential, c.NodePort != 0, c.Address.Addr().Is6()}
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
