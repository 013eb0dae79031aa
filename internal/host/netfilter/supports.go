package netfilter

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// The kernel modules that kube-proxy's rules use. Of names joined by |, one is enough.
const (
	xtablesModules  = "nft_compat|iptable_nat xt_comment xt_conntrack xt_addrtype xt_mark xt_MASQUERADE|ipt_MASQUERADE ipt_REJECT"
	iptablesModules = xtablesModules + " xt_nat xt_statistic"
	ipvsModules     = xtablesModules + " ip_vs dummy xt_set ip_set ip_set_bitmap_port ip_set_hash_ipport ip_set_hash_ipportip ip_set_hash_ipportnet"
	nftablesModules = "nf_tables nft_chain_nat nft_nat nft_masq nft_ct nft_numgen nft_reject_ipv4 nft_fib_ipv4"
	nftablesIPv6    = "nft_reject_ipv6 nft_fib_ipv6"
)

// surveyedModules is a regular expression for the modules that a survey looks for.
func surveyedModules() string {
	names := strings.Fields(strings.Join([]string{iptablesModules, ipvsModules, nftablesModules, nftablesIPv6, "ip_vs_[a-z]+ nfnetlink_acct"}, " "))
	slices.Sort(names)
	return strings.Join(slices.Compact(names), "|")
}

func (s Survey) requiredModules(mode modes, scheduler string) []string {
	var names string
	switch {
	case mode == iptablesMode:
		names = iptablesModules
	case mode == ipvsMode:
		names = ipvsModules + " ip_vs_" + cmp.Or(scheduler, "rr")
	case slices.Contains(s.offers, "ipv6"):
		names = nftablesModules + " " + nftablesIPv6
	default:
		names = nftablesModules
	}
	return strings.Fields(names)
}

// Supports reports why the node's kernel cannot run kube-proxy in a mode, and in IPVS mode with a scheduler. An empty
// survey objects to nothing.
func (s Survey) Supports(mode, scheduler string) error {
	wanted := parseMode(mode)
	if wanted == 0 {
		return unknownMode(mode)
	}
	if s.kernel == "" {
		return nil
	}
	kernel, err := version.ParseGeneric(s.kernel)
	if err == nil && wanted == nftablesMode && kernel.LessThan(version.MajorMinor(5, 13)) {
		return fmt.Errorf("nftables mode needs Linux 5.13 or later, and the node runs %s: upgrade its kernel", s.kernel)
	}
	if s.modules == nil {
		// Nothing can be loaded, so the kernel has just what answers.
		if wanted == iptablesMode || slices.Contains(s.offers, mode) || slices.Contains(s.unseen, mode) || s.failures["netlink"] != "" {
			return nil
		}
		return fmt.Errorf("kernel %s does not offer %s, and has no modules in /lib/modules: install them", s.kernel, mode)
	}
	absent := slices.DeleteFunc(s.requiredModules(wanted, scheduler), func(choices string) bool {
		return slices.ContainsFunc(strings.Split(choices, "|"), func(name string) bool { return slices.Contains(s.modules, name) })
	})
	if len(absent) > 0 {
		return fmt.Errorf("%s mode needs kernel modules that %s lacks (%s): install the distribution's extra modules, such as kernel-modules-extra",
			mode, s.kernel, strings.ReplaceAll(strings.Join(absent, ", "), "|", " or "))
	}
	return nil
}

func unknownMode(mode string) error {
	return fmt.Errorf("unknown proxy mode %q: use iptables, ipvs or nftables", mode)
}
