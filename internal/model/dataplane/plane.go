// Package dataplane predicts what a change does to a cluster's Services. A data plane is whatever carries Service
// traffic on a node: kube-proxy in one of its modes, or a network plugin that replaces it.
//
// table.go says what each data plane supports. A Plane is one of them with its settings, and a Usage is what a cluster
// relies on. Usage.Predict holds the old Plane against the new, so a guard belongs to an effect and not to a command:
// a change of mode, a removal and a plain setting are all judged alike.
package dataplane

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// Name is a data plane's, as operators know it.
type Name string

// The data planes.
const (
	IPTables   Name = "iptables"
	IPVS       Name = "ipvs"
	NFTables   Name = "nftables"
	Calico     Name = "Calico eBPF"
	Cilium     Name = "Cilium"
	Antrea     Name = "Antrea"
	KubeRouter Name = "kube-router"
	// Other is a replacement that we do not recognise. Only the probe can tell what it serves.
	Other Name = "another replacement"
)

// Names lists the data planes that the table describes.
func Names() []Name { return []Name{IPTables, IPVS, NFTables, Calico, Cilium, Antrea, KubeRouter} }

// IsProxy reports whether the name is that of a mode of kube-proxy.
func (n Name) IsProxy() bool { return n == IPTables || n == IPVS || n == NFTables }

// Phrase is the name as it reads after "under".
func (n Name) Phrase() string {
	switch {
	case n == IPVS:
		return "IPVS mode"
	case n.IsProxy():
		return string(n) + " mode"
	}
	return string(n)
}

// Plane is a data plane with its settings. With a Name alone, it has its defaults.
type Plane struct {
	Name Name
	// Set holds the features that settings decide. They outrank the table.
	Set map[Feature]bool
	// NodePorts is nil for the default: every address if the table grants SecondaryNodePorts, or else the primary one.
	NodePorts *Selection
	// Attaches matches the Ethernet interfaces whose traffic the data plane sees, and AttachesL3 the others, such as
	// WireGuard's. Nil matches all.
	Attaches, AttachesL3 *regexp.Regexp
}

// Selection says which of a node's addresses have NodePorts. An address needs only one of the reasons.
type Selection struct {
	Primary         bool // the Node's own address in each IP family
	OnePerInterface bool // the Node's own address, or else the interface's first
	Ranges          []netip.Prefix
}

func (s Selection) selects(a Address) bool {
	switch {
	case a.Primary && (s.Primary || s.OnePerInterface):
		return true
	case a.leads && s.OnePerInterface:
		return true
	}
	return contains(s.Ranges, a.IP)
}

func contains(ranges []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}

// Support says whether the data plane has a feature, with these settings.
func (p Plane) Support(feature Feature) Support {
	has, isSet := p.Set[feature]
	switch {
	case !isSet:
		return Describe(feature).Cell(p.Name).Support
	case has:
		return Yes
	}
	return No
}

// selects reports whether the settings ask for NodePorts on the address.
func (p Plane) selects(a Address) bool {
	if p.NodePorts != nil {
		return p.NodePorts.selects(a)
	}
	return a.Primary || p.Support(SecondaryNodePorts) != No
}

// sees reports whether the data plane gets the packets that arrive for the address.
func (p Plane) sees(a Address) bool {
	pattern := p.Attaches
	if !a.Ethernet {
		pattern = p.AttachesL3
	}
	return pattern == nil || !a.hasOwnWire() || pattern.MatchString(a.Interface)
}

// Serves reports whether the table knows that the data plane keeps a way in. That is a prediction and no proof.
func (p Plane) Serves(way ways.Way) bool {
	needs := []Feature{Basics}
	if way.Protocol == corev1.ProtocolSCTP {
		needs = append(needs, SCTP)
	}
	switch way.Kind {
	case ways.NodePort, ways.LocalNodePort:
		if !p.selects(Address{IP: way.To.Addr(), Primary: true}) {
			return false
		}
	case ways.SecondaryNodePort:
		if !p.selects(Address{IP: way.To.Addr()}) {
			return false
		}
	case ways.Hairpin:
		return false // it depends on the network plugin too
	case ways.LocalhostNodePort:
		needs = append(needs, LocalhostNodePorts)
	case ways.LoadBalancer:
		needs = append(needs, LoadBalancerIPs)
	case ways.SourceRanges:
		needs = append(needs, SourceRanges)
	case ways.HealthCheckNodePort:
		needs = append(needs, HealthCheckNodePorts)
	case ways.HealthPort:
		needs = append(needs, HealthPort)
	}
	return !slices.ContainsFunc(needs, func(feature Feature) bool { return p.Support(feature) != Yes })
}

// longestPause is the highest minSyncPeriod under which a proxy still counts as following its Services. It is a pod's
// default grace period: after a longer pause, connections go to pods that have ended.
const longestPause = 30 * time.Second

// OfProxy is the data plane of a kube-proxy with these settings.
func OfProxy(traffic proxy.Traffic) Plane {
	plane := Plane{
		Name:      Name(traffic.Mode),
		NodePorts: proxySelection(traffic.NodePortAddresses),
		Set: map[Feature]bool{
			LocalhostNodePorts: traffic.Localhost,
			HealthPort:         AnswersBalancers(traffic.HealthzAddress),
			MasqueradeAll:      traffic.MasqueradeAll,
			PromptSyncs:        traffic.MinSyncPeriod <= longestPause,
			Scheduler:          traffic.Scheduler != "" && traffic.Scheduler != "rr",
		},
	}
	if traffic.LiberalConntrack {
		plane.Set[InvalidPackets] = true
	}
	return plane
}

// AnswersBalancers reports whether a cloud balancer, which asks port 10256, would reach a server at this host:port.
func AnswersBalancers(address string) bool {
	host, port, _ := net.SplitHostPort(address)
	return port == "10256" && host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// proxySelection reads nodePortAddresses as kube-proxy does. It first expands the keywords (cmd/kube-proxy/app/server.go),
// and then puts no limit on an IP family that has no range (pkg/proxy/util/nodeport_addresses.go).
func proxySelection(words []string) *Selection {
	if len(words) == 0 {
		return nil
	}
	selection := &Selection{Primary: slices.Contains(words, "primary")}
	for _, word := range words {
		selection.Ranges = append(selection.Ranges, ParseRanges(proxy.ExpandNodePortWord(word)...)...)
	}
	if selection.Primary {
		return selection
	}
	for _, family := range ParseRanges("0.0.0.0/0", "::/0") {
		if !slices.ContainsFunc(selection.Ranges, family.Overlaps) {
			selection.Ranges = append(selection.Ranges, family)
		}
	}
	return selection
}

// ParseRanges leaves out what is no CIDR.
func ParseRanges(texts ...string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}
