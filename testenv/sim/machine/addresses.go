package machine

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// felixInterfaces is the default of Felix's bpfDataIfacePattern.
const felixInterfaces = `^((en|wl|ww|sl|ib)[Popsx].*|(eth|wlan|wwan|bond).*)`

func (m *Machine) nic() string { return cmp.Or(m.NIC, "eth0") }

// reaches reports whether the data plane has NodePorts on one of the host's addresses, as far as its defaults and the
// agent's options go. A Felix that passes a NIC over was seen to kill its NodePorts, even beside kube-proxy's rules.
func (m *Machine) reaches(address netip.Addr) bool {
	floats := address == m.Floating
	switch a := m.agent; {
	case a.felix && a.Serves:
		return regexp.MustCompile(cmp.Or(a.option("bpfDataIfacePattern"), felixInterfaces)).MatchString(m.nic())
	case a.Serves && len(m.kernel.modes) == 0:
		return !floats || a.option("nodeport-addresses") != ""
	}
	primaryOnly := func(w workload) bool {
		list := w.config.NodePortAddresses
		return w.process.Synced && (len(list) == 0 && w.process.Mode == "nftables" || slices.Equal(list, []string{"primary"}))
	}
	return !floats || !slices.ContainsFunc(m.workloads, primaryOnly)
}

func (s AgentSettings) option(name string) string {
	for line := range strings.SplitSeq(s.Options, "\n") {
		if value, found := strings.CutPrefix(line, name+"="); found {
			return value
		}
	}
	return ""
}
