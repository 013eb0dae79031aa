package machine

import (
	"net/netip"
	"strings"
)

// probe tries ClusterIPs through this host's kernel, and a NodePort through that of the node that has the address.
func (m *Machine) probe(out *output, api API, s Script) {
	sources := []string{"host"}
	if s.vars["pods"] != "" {
		sources = append(sources, "pod-900")
	}
	for target := range strings.FieldsSeq(s.vars["targets"]) {
		to, _ := netip.ParseAddrPort(target)
		serves, isNode := api.Serves(to.Addr())
		result := "fail"
		if isNode && serves || !isNode && m.Serves() {
			result = "ok"
		}
		for _, from := range sources {
			out.line(result, from, target)
		}
	}
}
