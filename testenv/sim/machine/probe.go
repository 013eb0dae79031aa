package machine

import (
	"net/netip"
	"slices"
	"strings"
)

// Loss is traffic to Services that something other than the proxy drops on the host.
type Loss int

// The losses.
const (
	LosesNothing Loss = iota
	LosesUDP
	LosesHalf
)

// probe tries ClusterIPs through this host's kernel, and a NodePort through that of the node that has the address. Any
// other address is an endpoint's, which answers.
func (m *Machine) probe(out *output, api API, s Script) {
	const firstNodePort = 30000
	sources := []string{"host"}
	if s.vars["pods"] != "" {
		sources = append(sources, "pod900")
	}
	out.line("protocols tcp udp")
	for target := range strings.FieldsSeq(s.vars["targets"]) {
		protocol, address, _ := strings.Cut(target, "/")
		to, _ := netip.ParseAddrPort(address)
		serves, loss := true, LosesNothing
		if servesThere, isNode := api.Serves(to.Addr()); isNode && to.Port() >= firstNodePort {
			serves = servesThere
		} else if strings.HasPrefix(address, "10.96.") {
			serves, loss = m.Serves(), m.Loss
		}
		counts := s.vars["tries"] + " 0"
		if !serves || loss == LosesUDP && protocol == "udp" {
			counts = "0 2"
		} else if loss == LosesHalf {
			counts = "2 2"
		}
		for _, from := range sources {
			out.line("tried", from, target, counts)
		}
	}
}

// ServesNodePorts is Serves for one of the host's addresses.
func (m *Machine) ServesNodePorts(address netip.Addr) bool {
	excluded := func(w workload) bool {
		covers := func(text string) bool {
			prefix, err := netip.ParsePrefix(text)
			return err != nil || prefix.Contains(address)
		}
		return w.process.Synced && len(w.config.NodePortAddresses) > 0 && !slices.ContainsFunc(w.config.NodePortAddresses, covers)
	}
	return m.Replacement == WorkingReplacement || m.Serves() && !slices.ContainsFunc(m.workloads, excluded)
}
