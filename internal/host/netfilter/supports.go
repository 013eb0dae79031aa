package netfilter

import (
	"fmt"
	"slices"
	"strings"
)

// requiredModules lists the kernel modules without which kube-proxy cannot run in a mode.
func requiredModules(mode modes) []string {
	return map[modes][]string{
		ipvsMode:     {"ip_vs", "ip_vs_rr", "ip_set", "xt_set", "dummy"},
		nftablesMode: {"nf_tables"},
	}[mode]
}

// Supports reports why the node's kernel cannot run kube-proxy in a mode. An empty survey objects to nothing.
func (s Survey) Supports(mode string) error {
	wanted := parseMode(mode)
	if wanted == 0 {
		return unknownMode(mode)
	}
	if s.kernel == "" || wanted == iptablesMode {
		return nil
	}
	var major, minor int
	if _, err := fmt.Sscanf(s.kernel, "%d.%d", &major, &minor); err == nil && wanted == nftablesMode &&
		slices.Compare([]int{major, minor}, []int{5, 13}) < 0 {
		return fmt.Errorf("nftables mode needs Linux 5.13 or later, and the node runs %s: upgrade its kernel", s.kernel)
	}
	if s.modules == nil {
		// Nothing can be loaded, so the kernel has just what answers.
		if slices.Contains(s.offers, mode) || slices.Contains(s.unseen, mode) {
			return nil
		}
		return fmt.Errorf("kernel %s does not offer %s, and has no modules in /lib/modules: install them", s.kernel, mode)
	}
	absent := slices.DeleteFunc(requiredModules(wanted), func(m string) bool { return slices.Contains(s.modules, m) })
	if len(absent) > 0 {
		return fmt.Errorf("%s mode needs kernel modules that %s lacks (%s): install the distribution's extra modules",
			mode, s.kernel, strings.Join(absent, ", "))
	}
	return nil
}

func unknownMode(mode string) error {
	return fmt.Errorf("unknown proxy mode %q: use iptables, ipvs or nftables", mode)
}
