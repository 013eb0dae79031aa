// Package netfilter knows what kube-proxy owns in a node's kernel, and removes that and nothing else.
//
// Scripts on the node report what is there (survey.go), pure functions decide (plan.go, by the table in
// ownership.go), and Clean carries the decision out.
package netfilter

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
)

// Scope says which of kube-proxy's objects are leftovers.
type Scope struct {
	// Keep is empty for a removal. Otherwise it is the mode that now runs, and only what other modes, or the other
	// iptables back end, left is a leftover.
	Keep               string
	KubeletMinor       int      // 0 if unknown
	ExcludeCIDRs       []string // the proxy's ipvs.excludeCIDRs
	NodePorts          []int32  // the Services' node ports, as further evidence of whose a virtual server is
	KeepVirtualServers bool     // kube-router owns them now
	Image              string   // the proxy's image, a source of the tools that the host lacks
}

const bridgeKind = "mode-change bridges"

// Count is a number of objects of one kind, such as "iptables-nft chains".
type Count struct {
	Kind string
	N    int
}

// String gives the number and the kind, as in "1 ipset" and "2 ipsets".
func (c Count) String() string {
	kind := c.Kind
	if stem, ok := strings.CutSuffix(kind, "ies"); c.N == 1 && ok {
		kind = stem + "y"
	} else if c.N == 1 {
		kind = strings.TrimSuffix(kind, "s")
	}
	return fmt.Sprint(c.N, " ", kind)
}

// Leftovers is what a clean-up would remove, or did remove.
type Leftovers struct {
	Counts  []Count  // sorted by kind
	Kept    []string // kube-proxy's but needed by something else, and sysctls
	Blind   []string // what could not be seen, and why
	Missing []string // why Clean could not do its job, with the way out
	// Harmless is what Clean cannot remove and can do without, with the way out.
	Harmless string
}

// Total adds up the counts.
func (l Leftovers) Total() int {
	total := 0
	for _, c := range l.Counts {
		total += c.N
	}
	return total
}

func (l *Leftovers) add(kind string, n int) {
	at, found := slices.BinarySearchFunc(l.Counts, kind, func(c Count, kind string) int { return strings.Compare(c.Kind, kind) })
	if found {
		l.Counts[at].N += n
	} else if n > 0 {
		l.Counts = slices.Insert(l.Counts, at, Count{kind, n})
	}
}

// Leftovers says what Clean would remove and keep, and whether it could.
func (s Survey) Leftovers(scope Scope) Leftovers {
	p := s.plan(scope)
	l := p.leftovers()
	if s.savedFormat != "" {
		l.add("unfinished clean-ups", 1)
	}
	l.Blind = s.blind()
	l.Missing = s.missing(p, s.outlook(scope))
	l.Harmless = s.countersThatStay(p)
	return l
}

// plan is the decision on everything in a survey.
type plan struct {
	keep    modes
	removes modes // the modes of which something goes

	link         bool
	servers      []server
	namedServers int
	nftables     []nftTable
	tables       []tableChange
	sets         []string
	counters     []string
	frontends    []netip.AddrPort // UDP Services, whose conntrack entries go last

	pinned   map[string]string // set or counter -> the chain that uses it
	kept     []string
	unsynced string // a chain of the running mode that still holds the old mode's rules
}

func (s Survey) plan(scope Scope) *plan {
	p := &plan{keep: parseMode(scope.Keep), pinned: map[string]string{}}
	p.planIPTables(s, scope)
	p.nftables = slices.DeleteFunc(slices.Clone(s.nftables), func(t nftTable) bool { return t.name == nftablesTable && p.keep == nftablesMode })
	if p.keep != iptablesMode {
		p.counters = p.unpinned("nfacct counter", s.counters)
	}
	if p.keep != ipvsMode {
		p.link, p.sets = s.link, p.unpinned("ipset", s.sets)
		p.servers, _ = s.splitServers(scope)
		if !scope.KeepVirtualServers {
			p.namedServers = s.namedServers
		}
	}
	// After a change of mode, the new proxy looks after conntrack.
	if p.keep == 0 {
		p.frontends = slices.Clone(s.frontends)
		for _, v := range p.servers {
			if v.protocol == "udp" {
				p.frontends = append(p.frontends, v.address)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.sysctls)) {
		if value := s.sysctls[name]; value != "0" && sysctlModes(name)&p.removes != 0 {
			p.kept = append(p.kept, fmt.Sprintf("sysctl net.ipv4.%s=%s: its earlier value is unknown, and others may rely on it",
				strings.ReplaceAll(name, "/", "."), value))
		}
	}
	return p
}

// pin notes the sets and counters of a rule that stays.
func (p *plan) pin(id tableID, r rule) {
	for _, name := range slices.Concat(r.sets, r.counters) {
		p.pinned[name] = cmp.Or(p.pinned[name], id.String()+" "+display.OneLine(r.chain))
	}
}

func (p *plan) unpinned(kind string, names []string) []string {
	var free []string
	for _, name := range names {
		if user := p.pinned[name]; user != "" {
			p.kept = append(p.kept, fmt.Sprintf("%s %s: a rule in %s uses it", kind, name, user))
		} else {
			free = append(free, name)
		}
	}
	return free
}

func (p *plan) leftovers() Leftovers {
	l := Leftovers{Kept: p.kept}
	bridges := 0
	for _, change := range p.tables {
		proxys, bridge := change.split()
		if !bridge.empty() {
			bridges = 1
		}
		chains, rules := proxys.counts()
		l.add("iptables-"+change.id.backend+" chains", chains)
		l.add("iptables-"+change.id.backend+" rules", rules)
	}
	if p.link {
		l.add(ipvsLink+" interface", 1)
	}
	l.add("IPVS virtual servers", len(p.servers)+p.namedServers)
	for _, t := range p.nftables {
		if t.name == bridgeTable {
			bridges = 1
		} else {
			l.add("nftables tables", 1)
		}
	}
	l.add(bridgeKind, bridges)
	l.add("ipsets", len(p.sets))
	l.add("nfacct counters", len(p.counters))
	return l
}

func (p *plan) empty() bool { return p.leftovers().Total() == 0 }

// staleFlows picks the UDP flows that kube-proxy's rules translated. Once it has gone, nothing would ever move such
// a flow off a dead endpoint. TCP entries stay: they keep open connections alive, and end by themselves.
func (p *plan) staleFlows(flows []flow, scope Scope) []flow {
	ours := map[netip.AddrPort]bool{}
	for _, frontend := range p.frontends {
		ours[frontend] = true
	}
	// A frontend has no address if it is a node port, and port 0 if an old iptables has left the port out.
	var anyLocal netip.Addr
	isOurs := func(f flow) bool {
		address, port := f.to.Addr(), f.to.Port()
		if ours[f.to] || ours[netip.AddrPortFrom(address, 0)] {
			return true
		}
		isNodePort := ours[netip.AddrPortFrom(anyLocal, port)] ||
			ours[netip.AddrPortFrom(anyLocal, 0)] && slices.Contains(scope.NodePorts, int32(port))
		return f.local && isNodePort
	}
	return slices.DeleteFunc(slices.Clone(flows), func(f flow) bool { return !isOurs(f) })
}
