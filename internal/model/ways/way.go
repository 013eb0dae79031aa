package ways

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// Kind is a sort of way in that a data plane can have or lack as a whole. Operators name kinds in --allow, and read them
// in JSON, so the words are promised.
type Kind string

// The kinds.
const (
	ClusterIP           Kind = "cluster-ip"
	LocalClusterIP      Kind = "local-cluster-ip" // with internalTrafficPolicy: Local
	Hairpin             Kind = "hairpin"          // a ClusterIP, from the pod that is its only endpoint
	NodePort            Kind = "node-port"        // on the node's primary address
	LocalNodePort       Kind = "local-node-port"  // the same, with externalTrafficPolicy: Local
	SecondaryNodePort   Kind = "secondary-node-port"
	LocalhostNodePort   Kind = "localhost-node-port"
	LoadBalancer        Kind = "load-balancer"
	ExternalIP          Kind = "external-ip"
	SourceRanges        Kind = "source-ranges" // a load balancer's address, from a source that it must shut out
	HealthCheckNodePort Kind = "health-check-node-port"
	HealthPort          Kind = "health-port" // the node's own, 10256 by default
)

// Kinds lists every kind.
func Kinds() []Kind {
	return []Kind{
		ClusterIP, LocalClusterIP, Hairpin, NodePort, LocalNodePort, SecondaryNodePort, LocalhostNodePort,
		LoadBalancer, ExternalIP, SourceRanges, HealthCheckNodePort, HealthPort,
	}
}

// IsHealth reports whether a way of this kind is judged by an HTTP status. The data plane itself answers there.
func (k Kind) IsHealth() bool { return k == HealthCheckNodePort || k == HealthPort }

// IsClusterIP reports whether a way of this kind goes to a ClusterIP.
func (k Kind) IsClusterIP() bool { return k == ClusterIP || k == LocalClusterIP || k == Hairpin }

// IsNodePort reports whether a way of this kind is a NodePort, on whichever address.
func (k Kind) IsNodePort() bool {
	return k == NodePort || k == LocalNodePort || k == SecondaryNodePort || k == LocalhostNodePort
}

// Origin is where a connection starts.
type Origin string

// The origins.
const (
	FromNode    Origin = "node"
	FromPod     Origin = "pod" // on the node, with a network of its own
	FromOutside Origin = "outside"
)

// Origins lists every origin.
func Origins() []Origin { return []Origin{FromNode, FromPod, FromOutside} }

// Phrase is the origin as it reads after "from".
func (o Origin) Phrase() string {
	switch o {
	case FromNode:
		return "the node"
	case FromPod:
		return "a pod"
	default:
		return "outside"
	}
}

// ID tells one of a node's ways from its others, also between two commands.
type ID struct {
	Service  string          `json:"service"` // namespace/name; for HealthPort, each Service that depends on it
	Kind     Kind            `json:"kind"`
	Protocol corev1.Protocol `json:"protocol"`
	To       netip.AddrPort  `json:"address"`
	From     Origin          `json:"from"`
}

// String reads as "shop/cart (load-balancer 192.0.2.7:443) from a pod".
func (id ID) String() string {
	return fmt.Sprintf("%s (%s) from %s", id.Service, id.Address(), id.From.Phrase())
}

// Address reads as "cluster-ip 10.96.0.10:53/UDP".
func (id ID) Address() string {
	text := fmt.Sprintf("%s %s", id.Kind, id.To)
	if id.Protocol != corev1.ProtocolTCP {
		text += "/" + string(id.Protocol)
	}
	return text
}

// OnAnyNode has 0.0.0.0 or :: in the place of the address, which makes a NodePort the same way through every node.
func (id ID) OnAnyNode() ID {
	unspecified := netip.IPv6Unspecified()
	if id.To.Addr().Is4() {
		unspecified = netip.IPv4Unspecified()
	}
	id.To = netip.AddrPortFrom(unspecified, id.To.Port())
	return id
}

// Way is one way into one port of a Service, through one node.
type Way struct {
	ID
	// Endpoints are those that a connection may end at. The slice is shared between ways.
	Endpoints []Endpoint
	// Essential marks the API's Service and DNS, which bear real connections and repeated tries.
	Essential bool
	// Sticky marks a way on which all of a client's connections go to the same endpoint.
	Sticky bool
	// Optional marks a way that some healthy data planes do not serve, such as a NodePort on localhost. It can be lost,
	// but to be without it is no fault.
	Optional bool
	// Untried says why no probe can prove the way, and is empty if one can.
	Untried Reason
}

// Closed reports whether a connection must fail.
func (w Way) Closed() bool { return w.Kind == SourceRanges }

// Reason says why a way is not proved. It reads after a number of ways, as in "3 with no ready endpoint".
type Reason string

// The reasons that are known before any probe.
const (
	OptedOut   Reason = "annotated " + ProbeAnnotation + "=false"
	NoEndpoint Reason = "with no ready endpoint"
	NotTCP     Reason = "over UDP or SCTP, which no probe can try unseen"
	Unused     Reason = "on localhost, where kube-proxy has counted no use"
	NoShell    Reason = "for want of a shell on the node"
	NoClient   Reason = "for want of perl or python3 on the node"
)
