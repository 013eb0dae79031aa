package netfilter

import (
	"slices"
	"strings"
	"sync"
)

// modes is a set of proxy modes.
type modes uint8

const (
	iptablesMode modes = 1 << iota
	ipvsMode
	nftablesMode
	bridgeMode // Bridge's copies, which no Scope keeps
)

// parseMode returns no mode for a name that it does not know.
func parseMode(name string) modes {
	switch name {
	case "iptables":
		return iptablesMode
	case "ipvs":
		return ipvsMode
	case "nftables":
		return nftablesMode
	}
	return 0
}

const (
	markChain       = "KUBE-MARK-MASQ"
	masqueradeChain = "KUBE-POSTROUTING"
	ipvsLink        = "kube-ipvs0"
	nftablesTable   = "kube-proxy"
	bridgeTable     = "kpmigrate-bridge"
	bridgePrefix    = "KPMIG-" // in place of KUBE-

	hashLength      = 16 // of the suffix of a Service's or an endpoint's chain
	maxSetName      = 31
	lastSharedMinor = 26 // kubelets up to this version write markChain and masqueradeChain too
)

// ownedChain is an iptables chain of kube-proxy's, or a family of them. Both IP families use the same names.
type ownedChain struct {
	table string
	name  string // a final * stands for a hash
	modes modes
	hooks string // the built-in chains from which kube-proxy jumps here
	fixed bool   // its rules name no Service, so they cannot go stale
}

// ownedChains lists kube-proxy's chains, and the bridge's copies of them.
func ownedChains() []ownedChain {
	chains := proxyChains()
	for _, c := range proxyChains() {
		if c.bridged() {
			chains = append(chains, ownedChain{table: c.table, name: bridgeName(c.name), modes: bridgeMode, hooks: c.hooks})
		}
	}
	return chains
}

// bridged reports whether a Service's traffic needs the chain in iptables mode.
func (c *ownedChain) bridged() bool {
	return c.modes&iptablesMode != 0 && c.name != "KUBE-PROXY-CANARY" && (c.table == "nat" || c.name == "KUBE-FORWARD")
}

func bridgeName(chain string) string { return bridgePrefix + strings.TrimPrefix(chain, "KUBE-") }

func proxyChains() []ownedChain {
	const both = iptablesMode | ipvsMode
	return []ownedChain{
		{table: "nat", name: "KUBE-SERVICES", modes: both, hooks: "PREROUTING OUTPUT"},
		{table: "nat", name: masqueradeChain, modes: both, hooks: "POSTROUTING", fixed: true},
		{table: "nat", name: markChain, modes: both, fixed: true},
		{table: "filter", name: "KUBE-FORWARD", modes: both, hooks: "FORWARD", fixed: true},
		{table: "filter", name: "KUBE-PROXY-FIREWALL", modes: both, hooks: "INPUT FORWARD OUTPUT"},

		{table: "nat", name: "KUBE-NODEPORTS", modes: iptablesMode},
		{table: "nat", name: "KUBE-SVC-*", modes: iptablesMode},
		{table: "nat", name: "KUBE-SVL-*", modes: iptablesMode},
		{table: "nat", name: "KUBE-EXT-*", modes: iptablesMode},
		{table: "nat", name: "KUBE-FW-*", modes: iptablesMode},
		{table: "nat", name: "KUBE-SEP-*", modes: iptablesMode},
		{table: "filter", name: "KUBE-SERVICES", modes: iptablesMode, hooks: "INPUT FORWARD OUTPUT"},
		{table: "filter", name: "KUBE-EXTERNAL-SERVICES", modes: iptablesMode, hooks: "INPUT FORWARD"},
		{table: "filter", name: "KUBE-NODEPORTS", modes: iptablesMode, hooks: "INPUT"},
		{table: "nat", name: "KUBE-PROXY-CANARY", modes: iptablesMode},
		{table: "filter", name: "KUBE-PROXY-CANARY", modes: iptablesMode},
		{table: "mangle", name: "KUBE-PROXY-CANARY", modes: iptablesMode},

		{table: "nat", name: "KUBE-NODE-PORT", modes: ipvsMode},
		{table: "nat", name: "KUBE-LOAD-BALANCER", modes: ipvsMode},
		{table: "nat", name: "KUBE-FIREWALL", modes: ipvsMode}, // the one in filter is the kubelet's
		{table: "filter", name: "KUBE-NODE-PORT", modes: ipvsMode, hooks: "INPUT"},
		{table: "filter", name: "KUBE-SOURCE-RANGES-FIREWALL", modes: ipvsMode},
		{table: "filter", name: "KUBE-IPVS-FILTER", modes: ipvsMode, hooks: "INPUT"},
		{table: "filter", name: "KUBE-IPVS-OUT-FILTER", modes: ipvsMode, hooks: "OUTPUT"},
	}
}

// hookModes tells apart the jumps that two modes make into a chain that they share.
func hookModes(comment string) modes {
	switch comment {
	case "kubernetes load balancer firewall":
		return iptablesMode
	case "kube-proxy firewall rules":
		return ipvsMode
	}
	return iptablesMode | ipvsMode
}

// ownedSets lists the ipsets of IPVS mode.
func ownedSets() []string {
	var names []string
	for _, name := range []string{
		"LOOP-BACK", "CLUSTER-IP", "EXTERNAL-IP", "EXTERNAL-IP-LOCAL", "HEALTH-CHECK-NODE-PORT", "IPVS-IPS",
		"LOAD-BALANCER", "LOAD-BALANCER-LOCAL", "LOAD-BALANCER-FW", "LOAD-BALANCER-SOURCE-IP", "LOAD-BALANCER-SOURCE-CIDR",
		"NODE-PORT-TCP", "NODE-PORT-UDP", "NODE-PORT-SCTP-HASH",
		"NODE-PORT-LOCAL-TCP", "NODE-PORT-LOCAL-UDP", "NODE-PORT-LOCAL-SCTP-HASH",
	} {
		names = append(names, "KUBE-"+name, ipv6Set(name))
	}
	return names
}

func ipv6Set(name string) string {
	name = "KUBE-6-" + name
	return name[:min(len(name), maxSetName)]
}

// ownedCounters lists the nfacct counters of iptables mode.
func ownedCounters() []string {
	return []string{"ct_state_invalid_dropped_pkts", "localhost_nps_accepted_pkts"}
}

// sysctlModes names the modes that change a setting below net/ipv4 from the kernel's default of 0.
func sysctlModes(name string) modes {
	if name == "conf/all/route_localnet" {
		return iptablesMode
	}
	return ipvsMode
}

// chainIndex looks up ownedChains by table and name.
type chainIndex map[[2]string]*ownedChain

var newChainIndex = sync.OnceValue(func() chainIndex {
	index := chainIndex{}
	for _, chain := range ownedChains() {
		index[[2]string{chain.table, chain.name}] = &chain
	}
	return index
})

// find returns nil for a chain that is not kube-proxy's.
func (index chainIndex) find(table, name string) *ownedChain {
	if chain := index[[2]string{table, name}]; chain != nil {
		return chain
	}
	cut := len(name) - hashLength
	if cut < 0 || strings.ContainsFunc(name[cut:], func(r rune) bool { return (r < 'A' || r > 'Z') && (r < '2' || r > '7') }) {
		return nil
	}
	return index[[2]string{table, name[:cut] + "*"}]
}

// hookedBy reports whether a rule is kube-proxy's own jump to the chain. Comments differ between versions, so it
// goes by where the rule sits and by what it matches on.
func (c *ownedChain) hookedBy(r rule) bool {
	return r.plain && slices.Contains(strings.Fields(c.hooks), r.chain)
}

// strangeNames lists the tables, and the chains with a fixed name, that a proxy in the mode does not write.
func strangeNames(mode modes) string {
	names := []string{bridgeTable}
	if mode != nftablesMode {
		names = append(names, nftablesTable)
	}
	for _, chain := range ownedChains() {
		if chain.modes&mode == 0 && !strings.HasSuffix(chain.name, "*") {
			names = append(names, chain.table+"/"+chain.name)
		}
	}
	return strings.Join(names, " ")
}

// ownedNames is the ownership table in the form that summarise.awk filters by.
func ownedNames() string {
	names := []string{"ip/" + nftablesTable, "ip6/" + nftablesTable, "ip/" + bridgeTable, "ip6/" + bridgeTable}
	for _, chain := range ownedChains() {
		names = append(names, chain.table+"/"+chain.name)
	}
	for _, set := range ownedSets() {
		names = append(names, "set/"+set)
	}
	for _, counter := range ownedCounters() {
		names = append(names, "counter/"+counter)
	}
	return strings.Join(names, " ")
}
