// Package ways lists every way into every Service of a cluster. The plan, the probe, the history and `check` all work
// from this one list, so they agree on what there is to lose.
//
// A List holds what the API says, once for the cluster. List.At expands it for one node.
package ways

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// ProbeAnnotation, set to "false" on a Service, keeps every probe away from it.
	ProbeAnnotation = "kpmigrate.io/probe"
	// WitnessPrefix starts the name of a Service in kube-system with which a run sees that a node follows changes.
	WitnessPrefix = "kpmigrate-witness-"
	// APIService is the name of the Service through which pods reach the API.
	APIService = "default/kubernetes"

	// kube-proxy ignores a Service with this label.
	otherProxyLabel = "service.kubernetes.io/service-proxy-name"
)

// List is the Services that a node's data plane must serve, sorted by name. Headless and ExternalName Services, and
// those of another proxy, have no way in through it and are left out.
type List struct {
	Services []*Service
}

// Service is what decides the ways into one Service.
type Service struct {
	Name     string // namespace/name
	Type     corev1.ServiceType
	Selector map[string]string
	Ports    []Port

	ClusterIPs      []netip.Addr // one for each IP family
	ExternalIPs     []netip.Addr
	LoadBalancerIPs []netip.Addr   // without those of ipMode Proxy, which no node serves
	SourceRanges    []netip.Prefix // who may use LoadBalancerIPs; empty for everyone

	InternalLocal       bool // internalTrafficPolicy is Local
	ExternalLocal       bool // externalTrafficPolicy is Local
	Sticky              bool // sessionAffinity is ClientIP
	HealthCheckNodePort uint16
	OptedOut            bool // by ProbeAnnotation
}

// Port is one port of a Service.
type Port struct {
	Name      string
	Protocol  corev1.Protocol
	Number    uint16
	NodePort  uint16     // 0 if it has none
	Endpoints []Endpoint // the ready ones, of both IP families
}

// Endpoint is a ready back end of a Port.
type Endpoint struct {
	Address netip.AddrPort
	Node    string // empty for one outside the cluster
}

// Reads lists the kinds that Read lists.
func Reads() []kube.Kind { return []kube.Kind{kube.Services, kube.EndpointSlices} }

// Read lists the whole cluster, a page at a time.
func Read(ctx context.Context, api kube.Reader) (List, error) {
	builder := newBuilder()
	err := kube.Each(ctx, api, kube.Query{Kind: kube.Services}, builder.addService)
	if err != nil {
		return List{}, err
	}
	err = kube.Each(ctx, api, kube.Query{Kind: kube.EndpointSlices}, builder.addSlice)
	return builder.list(), err
}

// ReadNamed is Read for the named Services alone. One that no longer exists is left out.
func ReadNamed(ctx context.Context, api kube.Reader, names []string) (List, error) {
	// Each name costs two requests, and a page of a list holds 500 Services.
	const mostOneByOne = 8
	if len(names) > mostOneByOne {
		all, err := Read(ctx, api)
		return all.Named(names), err
	}
	builder := newBuilder()
	for _, fullName := range names {
		namespace, name, _ := strings.Cut(fullName, "/")
		services := kube.Query{Kind: kube.Services, Namespace: namespace, Fields: "metadata.name=" + name}
		if err := kube.Each(ctx, api, services, builder.addService); err != nil {
			return List{}, err
		}
		endpoints := kube.Query{Kind: kube.EndpointSlices, Namespace: namespace, Labels: discoveryv1.LabelServiceName + "=" + name}
		if err := kube.Each(ctx, api, endpoints, builder.addSlice); err != nil {
			return List{}, err
		}
	}
	return builder.list(), nil
}

// New makes the List of objects that are already at hand.
func New(services []corev1.Service, endpointSlices []discoveryv1.EndpointSlice) List {
	builder := newBuilder()
	for i := range services {
		builder.addService(&services[i])
	}
	for i := range endpointSlices {
		builder.addSlice(&endpointSlices[i])
	}
	return builder.list()
}

// Find returns the Service of that namespace/name, or nil.
func (l List) Find(name string) *Service {
	i, found := slices.BinarySearchFunc(l.Services, name, func(s *Service, name string) int { return cmp.Compare(s.Name, name) })
	if !found {
		return nil
	}
	return l.Services[i]
}

// Where keeps the Services that match.
func (l List) Where(matches func(*Service) bool) List {
	var kept List
	for _, service := range l.Services {
		if matches(service) {
			kept.Services = append(kept.Services, service)
		}
	}
	return kept
}

// Named keeps the Services with these names.
func (l List) Named(names []string) List {
	wanted := make(map[string]bool, len(names))
	for _, name := range names {
		wanted[name] = true
	}
	return l.Where(func(s *Service) bool { return wanted[s.Name] })
}

// Names lists each Service's namespace/name.
func (l List) Names() []string {
	var names []string
	for _, service := range l.Services {
		names = append(names, service.Name)
	}
	return names
}

// NodePorts lists every NodePort, sorted.
func (l List) NodePorts() []int32 {
	var numbers []int32
	for _, service := range l.Services {
		for _, port := range service.Ports {
			if port.NodePort != 0 {
				numbers = append(numbers, int32(port.NodePort))
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// HasNodePort reports whether any port of the Service has one.
func (s *Service) HasNodePort() bool {
	return slices.ContainsFunc(s.Ports, func(p Port) bool { return p.NodePort != 0 })
}

// Uses reports whether any port of the Service has the protocol.
func (s *Service) Uses(protocol corev1.Protocol) bool {
	return slices.ContainsFunc(s.Ports, func(p Port) bool { return p.Protocol == protocol })
}

// NeedsHealthPort reports whether the Service's cloud balancer asks each node's port 10256 (KEP-3836). With a Local
// policy it asks HealthCheckNodePort instead.
func (s *Service) NeedsHealthPort() bool {
	return s.Type == corev1.ServiceTypeLoadBalancer && !s.ExternalLocal
}

// IsDNS reports whether the port is the cluster's DNS.
func (s *Service) IsDNS(port Port) bool {
	return port.Number == 53 && strings.HasPrefix(s.Name, kube.System+"/")
}

// builder takes every Service before any EndpointSlice.
type builder map[string]*Service

func newBuilder() builder { return builder{} }

func (b builder) list() List {
	byName := func(a, b *Service) int { return cmp.Compare(a.Name, b.Name) }
	return List{Services: slices.SortedFunc(maps.Values(b), byName)}
}

func (b builder) addService(object *corev1.Service) {
	spec := object.Spec
	clusterIPs := spec.ClusterIPs
	if len(clusterIPs) == 0 {
		clusterIPs = []string{spec.ClusterIP}
	}
	service := &Service{
		Name:                object.Namespace + "/" + object.Name,
		Type:                spec.Type,
		Selector:            spec.Selector,
		ClusterIPs:          parseAddresses(clusterIPs),
		ExternalIPs:         parseAddresses(spec.ExternalIPs),
		LoadBalancerIPs:     loadBalancerIPs(object),
		SourceRanges:        parseRanges(spec.LoadBalancerSourceRanges),
		InternalLocal:       ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
		ExternalLocal:       spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		Sticky:              spec.SessionAffinity == corev1.ServiceAffinityClientIP,
		HealthCheckNodePort: uint16(spec.HealthCheckNodePort),
		OptedOut:            strings.EqualFold(object.Annotations[ProbeAnnotation], "false"),
	}
	_, hasOtherProxy := object.Labels[otherProxyLabel]
	if hasOtherProxy || len(service.ClusterIPs) == 0 {
		return
	}
	for _, port := range spec.Ports {
		service.Ports = append(service.Ports, Port{
			Name:     port.Name,
			Protocol: cmp.Or(port.Protocol, corev1.ProtocolTCP),
			Number:   uint16(port.Port),
			NodePort: uint16(port.NodePort),
		})
	}
	b[service.Name] = service
}

func (b builder) addSlice(slice *discoveryv1.EndpointSlice) {
	service := b[slice.Namespace+"/"+slice.Labels[discoveryv1.LabelServiceName]]
	if service == nil {
		return
	}
	for _, target := range slice.Ports {
		i := slices.IndexFunc(service.Ports, func(p Port) bool { return p.Name == ptr.Deref(target.Name, "") })
		if i < 0 || target.Port == nil {
			continue
		}
		port := &service.Ports[i]
		for _, endpoint := range slice.Endpoints {
			// kube-proxy uses only an endpoint's first address, and none that is a DNS name.
			addresses := parseAddresses(endpoint.Addresses)
			if len(addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			address := netip.AddrPortFrom(addresses[0], uint16(*target.Port))
			port.Endpoints = append(port.Endpoints, Endpoint{Address: address, Node: ptr.Deref(endpoint.NodeName, "")})
		}
	}
}

func loadBalancerIPs(service *corev1.Service) []netip.Addr {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil
	}
	var texts []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP {
			texts = append(texts, ingress.IP)
		}
	}
	return parseAddresses(texts)
}

// parseAddresses leaves out what is no address, such as a headless Service's "None".
func parseAddresses(texts []string) []netip.Addr {
	var addresses []netip.Addr
	for _, text := range texts {
		address, err := netip.ParseAddr(text)
		if err == nil {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses
}

// parseRanges trims each range, since the API allows spaces around one.
func parseRanges(texts []string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}
