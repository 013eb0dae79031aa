package dataplane

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Host is what one node adds to a prediction. What could not be read is left zero.
type Host struct {
	Addresses []Address // from Reachable
	Kernel    string    // its release

	// LocalhostConnections is how many connections to NodePorts on 127.0.0.1 the proxy has counted, if CountsLocalhost.
	LocalhostConnections int
	CountsLocalhost      bool

	// Shuts reports whether the host's firewall would drop a TCP port without kube-proxy's rules. It may be nil.
	Shuts          func(port uint16) bool
	DropsForwarded bool
	SavedRules     []string // the files that hold kube-proxy's chains and are loaded at boot
}

// Address is one of a host's.
type Address struct {
	IP        netip.Addr
	Interface string // empty if it is not known
	Ethernet  bool
	Primary   bool // the Node's first address in its IP family
	Published bool // the Node lists it, so the other nodes know whose it is

	leads bool // its interface has no better one in this IP family
}

// hasOwnWire is false for an address such as an anycast one on lo, whose packets arrive on some other interface.
func (a Address) hasOwnWire() bool {
	return a.Interface != "" && a.Interface != "lo" && !strings.HasPrefix(a.Interface, "dummy")
}

// internalInterface matches the interfaces that network plugins and container runtimes make for themselves.
var internalInterface = regexp.MustCompile(`^(kube-|cni|cbr|cali|vxlan|tunl|wireguard\.cali|wg-v6\.cali|bpf(in|out)\.cali|flannel|cilium|lxc|` +
	`veth|antrea|ovn-|weave|tun-|nodelocaldns|docker|podman|br-[0-9a-f]{12}$|virbr)`)

// IsInternalInterface reports whether a network plugin or a container runtime has made the interface for itself.
func IsInternalInterface(name string) bool { return internalInterface.MatchString(name) }

// Reachable keeps those of a host's addresses at which a client could expect NodePorts. They must be in the kernel's order.
//
// It leaves out the addresses of pod networks and container bridges, and those that belong to Services, such as a
// balancer's address that kube-vip has put on an interface.
func (u Usage) Reachable(addresses []Address, podRanges []netip.Prefix) []Address {
	var kept []Address
	for _, a := range addresses {
		internal := internalInterface.MatchString(a.Interface) || contains(podRanges, a.IP) || u.serviceIPs[a.IP]
		if a.Primary || a.IP.IsGlobalUnicast() && !internal {
			kept = append(kept, a)
		}
	}
	for i, a := range kept {
		outranks := func(other Address) bool { return other.Interface == a.Interface && other.IP.Is4() == a.IP.Is4() }
		isPrimary := func(other Address) bool { return other.Primary && outranks(other) }
		kept[i].leads = a.Primary || !slices.ContainsFunc(kept[:i], outranks) && !slices.ContainsFunc(kept, isPrimary)
	}
	return kept
}
