package netfilter

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Diversion is the bridge from IPVS mode: NAT rules that do what kube-proxy's virtual servers do. NAT comes before
// IPVS, so they take every new connection and leave it the open ones, and they outlast the flush of the servers.
//
// Standing in front of a live proxy, they must follow it. So they hold a lease, and once that has run out they leave
// alone whatever IPVS can serve. Any Clean removes them.
type Diversion struct {
	node    node
	source  netip.Addr
	written map[string]natTable // by family
}

// NewDiversion changes nothing yet. Connections that the node itself makes will come from source, one of its addresses.
func NewDiversion(runner remote.Runner, scope Scope, source netip.Addr) *Diversion {
	scope.Keep = "nftables"
	return &Diversion{node: node{runner: runner, scope: scope}, source: source}
}

// Traffic is what IPVS holds.
type Traffic struct {
	Servers int      // kube-proxy's
	Open    int      // their established TCP connections
	Foreign []string // the virtual servers of others
}

func (s Survey) traffic(scope Scope) Traffic {
	ours, foreign := s.splitServers(scope)
	t := Traffic{Servers: len(ours), Foreign: lists.Map(foreign, server.String)}
	for _, v := range ours {
		t.Open += v.active
	}
	return t
}

// ReadTraffic changes nothing.
func ReadTraffic(ctx context.Context, runner remote.Runner, scope Scope) (Traffic, error) {
	n := &node{runner: runner, scope: scope}
	err := n.read(ctx, everyName)
	return n.survey.traffic(scope), err
}

// Divertible says why the node can have no Diversion. An empty survey objects to nothing.
func (s Survey) Divertible(scope Scope) error {
	if s.kernel == "" {
		return nil
	}
	if err := s.Supports("nftables", ""); err != nil {
		return err
	}
	if err := s.obtainable("nft", scope); err != nil {
		return err
	}
	if s.mountAdds(scope) {
		return nil
	}
	// Whom to masquerade and whom to let in is in kube-proxy's ipsets and iptables rules.
	if slices.Contains(s.unseen, "ipsets") {
		return fmt.Errorf("kube-proxy's ipsets cannot be read: %s", install("ipset"))
	}
	return s.canReadIPTables(scope)
}

// Follow makes the rules equal to the virtual servers and renews the lease. It returns the traffic from before that.
// Where the servers have gone, an earlier Diversion is all that serves, and stays as it is.
func (d *Diversion) Follow(ctx context.Context, lease time.Duration) (Traffic, error) {
	n := &d.node
	err := n.readWithImageIf(ctx, everyBackend, func() bool { return !n.survey.has("nft") || len(n.survey.blind()) > 0 })
	traffic := n.survey.traffic(n.scope)
	if err != nil || traffic.Servers == 0 {
		return traffic, err
	}
	wanted, err := n.survey.natTables(n.scope)
	if err != nil {
		return traffic, fmt.Errorf("cannot bridge IPVS: %w", err)
	}
	var lines []string
	for _, family := range slices.Sorted(maps.Keys(wanted)) {
		id, before := nftTable{family, bridgeTable}, d.written[family]
		if !slices.Contains(n.survey.nftables, id) {
			before = natTable{}
		}
		lines = append(lines, wanted[family].transaction(id, before, lease)...)
	}
	for _, id := range n.survey.nftables {
		if _, kept := wanted[id.family]; id.name == bridgeTable && !kept {
			lines = append(lines, "delete table "+id.String())
		}
	}
	s := &steps{}
	if d.source.Is4() {
		s.WriteString("prefer_source " + d.source.String() + "\n")
	}
	s.feed("load_nftables", lines)
	s.WriteString("[ $status = 0 ] || prefer_source\n")
	d.written = nil // a lost reply leaves that unknown
	if _, err := n.runner.Run(ctx, s.script(n.plan, n.image)); err != nil {
		return traffic, fmt.Errorf("bridging IPVS: %w", err)
	}
	d.written = wanted
	return traffic, nil
}

// natTable is one IP family's part of a Diversion.
type natTable struct {
	chains  map[string][]string // their rules, by name
	entries map[string]string   // the chain for each address, protocol and port
	hairpin []string            // the endpoints on this node
}

// transaction writes only what differs from before, since a large cluster has a change every second.
func (t natTable) transaction(id nftTable, before natTable, lease time.Duration) (lines []string) {
	say := func(verb, rest string, args ...any) {
		lines = append(lines, strings.TrimSpace(verb+" "+id.String()+" "+fmt.Sprintf(rest, args...)))
	}
	if before.chains == nil {
		address := "ipv4_addr"
		if id.family == "ip6" {
			address = "ipv6_addr"
		}
		say("add table", "")
		say("delete table", "")
		say("add table", "")
		say("add set", "lease { type inet_proto; flags timeout; }")
		say("add set", "hairpin { type %[1]s . %[1]s; }", address)
		say("add map", "service-ips { type %s . inet_proto . inet_service : verdict; }", address)
		say("add chain", "prerouting { type nat hook prerouting priority %d; }", behindDNAT)
		say("add chain", "output { type nat hook output priority %d; }", behindDNAT)
		say("add chain", "postrouting { type nat hook postrouting priority %d; }", behindSNAT)
	}
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(t.chains)), func(name string) bool { return slices.Equal(t.chains[name], before.chains[name]) })
	gone := missingFrom(t.chains, before.chains)
	for _, name := range slices.Concat(changed, gone) {
		say("add chain", "%s", name)
		say("flush chain", "%s", name)
	}
	for _, name := range changed {
		for _, rule := range t.chains[name] {
			say("add rule", "%s %s", name, rule)
		}
	}
	for _, key := range missingFrom(t.entries, before.entries) {
		say("delete element", "service-ips { %s }", key)
	}
	for _, key := range missingFrom(before.entries, t.entries) {
		say("add element", "service-ips { %s : goto %s }", key, t.entries[key])
	}
	for _, name := range gone {
		say("delete chain", "%s", name)
	}
	say("flush set", "hairpin")
	for _, address := range t.hairpin {
		say("add element", "hairpin { %[1]s . %[1]s }", address)
	}
	say("flush set", "lease")
	say("add element", "lease { tcp timeout %[1]ds, udp timeout %[1]ds, sctp timeout %[1]ds }", max(1, int(lease.Seconds())))
	return lines
}

// missingFrom lists the keys that only other has.
func missingFrom[V any](m, other map[string]V) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(other)), func(key string) bool { _, found := m[key]; return found })
}
