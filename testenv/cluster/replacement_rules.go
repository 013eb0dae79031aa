package cluster

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// ReplacementTable is the nftables table, of family ip or ip6, in which the stand-in replacement keeps its rules.
const ReplacementTable = "standin"

// Traffic is a part of what a replacement should carry: one of the constants, or a Service's namespace/name. The rules
// are written from the API's objects, and not from kpmigrate's list of ways, so that they can show a gap in that list.
type Traffic string

// The parts that a replacement can leave out.
const (
	Nothing            Traffic = ""
	UDP                Traffic = "UDP"
	FromPods           Traffic = "from pods"
	FromOutside        Traffic = "from outside"
	InternalLocal      Traffic = "internalTrafficPolicy: Local"
	ExternalLocal      Traffic = "externalTrafficPolicy: Local"
	Hairpins           Traffic = "from a pod to itself"
	NodePorts          Traffic = "NodePorts"
	SecondaryNodePorts Traffic = "NodePorts on other addresses"
	LocalhostNodePorts Traffic = "NodePorts on localhost"
	LoadBalancerIPs    Traffic = "load balancers' addresses"
	ExternalIPs        Traffic = "externalIPs"
	SourceRanges       Traffic = "loadBalancerSourceRanges"
	HealthChecks       Traffic = "healthCheckNodePort"
	HealthPort         Traffic = "port 10256"
	Changes            Traffic = "changes of Services"
)

// nftFamily is nft's word for an IP version, both as a table's family and as a header's name.
func nftFamily(version corev1.IPFamily) string {
	if version == corev1.IPv6Protocol {
		return "ip6"
	}
	return "ip"
}

// dropReplacement declares the table first, which makes deleting it safe, all in one transaction.
func dropReplacement(version corev1.IPFamily) string {
	return fmt.Sprintf("table %[1]s %[2]s\ndelete table %[1]s %[2]s\n", nftFamily(version), ReplacementTable)
}

// dataPlane writes one node's rules for the IP version of its address.
type dataPlane struct {
	node    string // if it is empty, every endpoint counts as local
	address string
	omitted Traffic
}

// replacementMark is on the connections that the rules have translated, all of which are masqueraded.
const replacementMark = "0x100000"

func (d dataPlane) family() string { return nftFamily(versionOf(d.address)) }

func (d dataPlane) rules(services []corev1.Service, endpoints []discoveryv1.EndpointSlice) string {
	version := versionOf(d.address)
	slicesOf := map[string][]discoveryv1.EndpointSlice{}
	for _, slice := range endpoints {
		if slice.AddressType == discoveryv1.AddressType(version) {
			name := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
			slicesOf[name] = append(slicesOf[name], slice)
		}
	}
	var rules strings.Builder
	for _, service := range services {
		name := service.Namespace + "/" + service.Name
		if d.omitted == Traffic(name) || len(d.ofThisVersion(service.Spec.ClusterIPs)) == 0 {
			continue
		}
		for _, port := range service.Spec.Ports {
			if d.omitted != UDP || port.Protocol != corev1.ProtocolUDP {
				rules.WriteString(d.portRules(service, port, slicesOf[name]))
			}
		}
	}
	return dropReplacement(version) + fmt.Sprintf(`table %s %s {
  chain services {
%s  }
  chain prerouting { type nat hook prerouting priority -110; jump services; }
  chain output { type nat hook output priority -110; jump services; }
  chain postrouting { type nat hook postrouting priority 90; ct mark and %s != 0 masquerade fully-random; }
}
`, d.family(), ReplacementTable, rules.String(), replacementMark)
}

// front is an address and port of a Service, as a match of nft.
type front struct {
	is    Traffic
	match string
	port  int32
}

func (d dataPlane) portRules(service corev1.Service, port corev1.ServicePort, endpoints []discoveryv1.EndpointSlice) string {
	all := readyTargets(endpoints, port.Name, "")
	local := readyTargets(endpoints, port.Name, d.node)
	clusterIP := front{match: d.to(d.ofThisVersion(service.Spec.ClusterIPs)[0]), port: port.Port}
	internal, external := all, all
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		clusterIP.is = InternalLocal
		internal = local
	}
	rules := d.balance(clusterIP, port.Protocol, internal)
	if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		if d.omitted == ExternalLocal {
			return rules
		}
		if len(local) > 0 {
			external = local
		}
	}
	for _, f := range d.externalFronts(service, port) {
		rules += d.balance(f, port.Protocol, external)
	}
	return rules
}

func (d dataPlane) externalFronts(service corev1.Service, port corev1.ServicePort) []front {
	var fronts []front
	if port.NodePort != 0 {
		others := fmt.Sprintf("fib daddr type local ip6 daddr != { %s, ::1 }", d.address)
		if d.family() == "ip" {
			others = fmt.Sprintf("fib daddr type local ip daddr != { %s, 127.0.0.0/8 }", d.address)
			fronts = append(fronts, front{LocalhostNodePorts, d.to("127.0.0.1"), port.NodePort})
		}
		fronts = append(fronts, front{NodePorts, d.to(d.address), port.NodePort}, front{SecondaryNodePorts, others, port.NodePort})
	}
	for _, address := range d.ofThisVersion(service.Spec.ExternalIPs) {
		fronts = append(fronts, front{ExternalIPs, d.to(address), port.Port})
	}
	admitted := ""
	ranges := d.ofThisVersion(service.Spec.LoadBalancerSourceRanges)
	if len(ranges) > 0 && d.omitted != SourceRanges {
		admitted = fmt.Sprintf(" %s saddr { %s }", d.family(), strings.Join(ranges, ", "))
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		for _, address := range d.ofThisVersion([]string{ingress.IP}) {
			fronts = append(fronts, front{LoadBalancerIPs, d.to(address) + admitted, port.Port})
		}
	}
	return fronts
}

func (d dataPlane) to(address string) string { return d.family() + " daddr " + address }

// ofThisVersion keeps the addresses or ranges that are of the node's IP version.
func (d dataPlane) ofThisVersion(addresses []string) []string {
	return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool {
		return address == "" || address == corev1.ClusterIPNone || strings.Contains(address, ":") != strings.Contains(d.address, ":")
	})
}

// balance gives each target the same chance.
func (d dataPlane) balance(f front, protocol corev1.Protocol, targets []target) string {
	if f.is != Nothing && f.is == d.omitted {
		return ""
	}
	var rules strings.Builder
	for i, t := range targets {
		match := f.match
		if d.omitted == Hairpins && t.isPod {
			match += fmt.Sprintf(" %s saddr != %s", d.family(), t.address)
		}
		fmt.Fprintf(&rules, "    %s %s dport %d numgen random mod %d == 0 ct mark set ct mark or %s dnat to %s\n",
			match, strings.ToLower(string(protocol)), f.port, len(targets)-i, replacementMark, hostPort(t.address, t.port))
	}
	return rules.String()
}

// target is a ready endpoint.
type target struct {
	address string
	port    int
	isPod   bool
}

// readyTargets lists those on one node, or on all if that is empty.
func readyTargets(endpoints []discoveryv1.EndpointSlice, portName, node string) []target {
	var targets []target
	for _, slice := range endpoints {
		for _, port := range slice.Ports {
			if port.Port == nil || ptr.Deref(port.Name, "") != portName {
				continue
			}
			for _, endpoint := range slice.Endpoints {
				if ptr.Deref(endpoint.Conditions.Ready, true) && (node == "" || ptr.Deref(endpoint.NodeName, "") == node) {
					targets = append(targets, target{endpoint.Addresses[0], int(*port.Port), endpoint.TargetRef != nil})
				}
			}
		}
	}
	slices.SortFunc(targets, func(a, b target) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return slices.Compact(targets)
}
