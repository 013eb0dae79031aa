package netfilter

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const fwmark = "fwmark"

// server is an IPVS virtual server. It has no owner field, so it comes with the evidence of whose it is.
type server struct {
	protocol string // or fwmark
	address  netip.AddrPort
	mark     uint64
	active   int  // established connections
	sticky   bool // it keeps a client with one real server
	named    bool // kube-proxy's ipsets, or the saved list, hold this very address and port
	bound    bool // the address is on kube-ipvs0
	local    bool // the address is on another interface
}

func readServer(in *fields) server {
	v := server{protocol: in.oneOf("tcp", "udp", "sctp", fwmark)}
	if v.protocol == fwmark {
		v.mark = in.unsigned(32)
		in.word()
	} else {
		v.address = in.endpoint()
	}
	v.active = in.number()
	evidence := in.word()
	v.named = strings.Contains(evidence, "n")
	v.bound = strings.Contains(evidence, "b")
	v.local = strings.Contains(evidence, "l")
	v.sticky = strings.Contains(evidence, "p")
	return v
}

func compareServers(a, b server) int {
	return cmp.Or(strings.Compare(a.protocol, b.protocol), a.address.Compare(b.address), cmp.Compare(a.mark, b.mark))
}

func (v server) String() string {
	if v.protocol == fwmark {
		return fmt.Sprintf("%s %d", fwmark, v.mark)
	}
	return v.protocol + " " + v.address.String()
}

// excluded ignores a CIDR that does not parse, as kube-proxy does.
func (v server) excluded(scope Scope) bool {
	return slices.ContainsFunc(scope.ExcludeCIDRs, func(cidr string) bool {
		prefix, err := netip.ParsePrefix(cidr)
		return err == nil && prefix.Contains(v.address.Addr())
	})
}

// ranIPVS reports whether anything besides virtual servers shows that kube-proxy ran here in IPVS mode.
func (s Survey) ranIPVS() bool {
	for _, t := range s.tables {
		if slices.ContainsFunc(t.chains, func(c chain) bool { return c.owner.modes == ipvsMode }) {
			return true
		}
	}
	return s.link || len(s.sets) > 0
}

// splitServers sorts the virtual servers into kube-proxy's and the rest.
func (s Survey) splitServers(scope Scope) (ours, foreign []server) {
	// A load balancer in front of a node port looks just like one, so the port alone is not enough.
	nodePorts := map[int32]bool{}
	if s.ranIPVS() {
		for _, port := range scope.NodePorts {
			nodePorts[port] = true
		}
	}
	hasSets := slices.Contains(s.sets, "KUBE-CLUSTER-IP")
	owns := func(v server) bool {
		switch {
		case scope.KeepVirtualServers || v.protocol == fwmark:
			return false
		case v.named: // excludeCIDRs stops kube-proxy from deleting servers, not from making them
			return true
		case v.excluded(scope):
			return false
		case v.bound && (!v.local || !hasSets): // a Service's external IP may be someone's virtual IP as well
			return true
		}
		return v.local && nodePorts[int32(v.address.Port())]
	}
	for _, v := range s.servers {
		if owns(v) {
			ours = append(ours, v)
		} else {
			foreign = append(foreign, v)
		}
	}
	return ours, foreign
}

// HasVirtualServers reports whether any are kube-proxy's.
func (s Survey) HasVirtualServers(scope Scope) bool {
	ours, _ := s.splitServers(scope)
	return len(ours) > 0 || s.namedServers > 0 && !scope.KeepVirtualServers
}

// ForeignVirtualServers lists the virtual servers of others that a start of kube-proxy in mode scope.Keep would
// delete: all of them in nftables mode, and those outside excludeCIDRs in IPVS mode.
func (s Survey) ForeignVirtualServers(scope Scope) []string {
	mode := parseMode(scope.Keep)
	if mode != ipvsMode && mode != nftablesMode {
		return nil
	}
	var names []string
	_, foreign := s.splitServers(scope)
	for _, v := range foreign {
		if mode == nftablesMode || (v.protocol != fwmark && !v.excluded(scope)) {
			names = append(names, v.String())
		}
	}
	if scope.KeepVirtualServers && s.namedServers > 0 {
		names = append(names, fmt.Sprintf("%d taken over from kube-proxy", s.namedServers))
	}
	return names
}
