package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/base/lists"
)

// natTables translates kube-proxy's virtual servers, by nftables family. Whom to masquerade and whom to let in is not
// in IPVS, but in kube-proxy's ipsets and iptables rules.
func (s Survey) natTables(scope Scope) (map[string]natTable, error) {
	if err := s.Divertible(scope); err != nil {
		return nil, err
	}
	if problem := cmp.Or(s.failures["ipsets"], s.failures["netlink"]); problem != "" || slices.Contains(s.unseen, "ipsets") {
		return nil, fmt.Errorf("kube-proxy's ipsets cannot be read: %s", cmp.Or(problem, install("ipset")))
	}
	tables, translators := map[string]natTable{}, map[string]translator{}
	ours, _ := s.splitServers(scope)
	for _, v := range ours {
		// A new server is in the sets a moment later. Until then we do not know who may use it.
		if !v.named || len(s.backends[serverWords(v)]) == 0 {
			continue
		}
		family := "ip"
		if v.address.Addr().Is6() {
			family = "ip6"
		}
		if _, begun := tables[family]; !begun {
			t, err := s.translator(family)
			if err != nil {
				return nil, err
			}
			translators[family] = t
			tables[family] = t.emptyTable()
		}
		translators[family].add(tables[family], v)
	}
	return tables, nil
}

// translator holds how kube-proxy treats one IP family.
type translator struct {
	*Survey
	family   string
	mark     uint64 // asks for masquerading
	outsider string // matches those who are masqueraded on their way to a ClusterIP
	nobody   bool   // is masqueraded on that way
}

var (
	markRule = regexp.MustCompile(` --set-xmark (0x[0-9a-f]{1,8})/`)
	// The forms of detectLocalMode.
	outsiderMatch = regexp.MustCompile(`^KUBE-SERVICES (?:! -s ([0-9a-f.:/]+) |! -i ([\w.-]+\+?) )?-m comment `)
)

func (s *Survey) translator(family string) (translator, error) {
	t := translator{Survey: s, family: family, nobody: true}
	stale := (&plan{keep: ipvsMode}).staleBackend(*s)
	for _, id := range s.tableIDs() {
		if id.name != "nat" || id.command != family+"tables" || id.backend == stale {
			continue
		}
		for _, r := range s.tables[id].rules {
			if found := markRule.FindStringSubmatch(r.text); r.chain == markChain && found != nil {
				t.mark, _ = strconv.ParseUint(found[1], 0, 32) // the pattern has checked it
			}
			if r.target != markChain || !strings.Contains(r.text, " "+t.set("CLUSTER-IP")+" dst,dst ") {
				continue
			}
			found := outsiderMatch.FindStringSubmatch(r.text)
			t.nobody = false
			switch {
			case found == nil:
				return t, fmt.Errorf("this rule of kube-proxy's is not understood: %s", display.OneLine(r.text))
			case found[1] != "":
				t.outsider = fmt.Sprintf("%s saddr != %s ", family, found[1])
			case found[2] != "":
				t.outsider = fmt.Sprintf("iifname != %q ", strings.Replace(found[2], "+", "*", 1))
			}
		}
	}
	if t.mark == 0 {
		return t, errors.New(strings.Join(append([]string{family + "tables shows no " + markChain}, s.blind()...), "; "))
	}
	return t, nil
}

func (t translator) set(name string) string {
	if t.family == "ip6" {
		return ipv6Set(name)
	}
	return "KUBE-" + name
}

func (t translator) emptyTable() natTable {
	dispatch := []string{
		"fib daddr type local meta l4proto != @lease return", // IPVS serves only local addresses
		t.family + " daddr . meta l4proto . th dport vmap @service-ips",
	}
	table := natTable{entries: map[string]string{}, chains: map[string][]string{
		"prerouting": dispatch,
		"output":     dispatch,
		"postrouting": {
			fmt.Sprintf("ct status dnat %[1]s saddr . %[1]s daddr @hairpin masquerade", t.family),
			fmt.Sprintf("meta mark & %#x != 0 meta mark set meta mark ^ %#[1]x masquerade fully-random", t.mark),
		},
	}}
	for key := range t.members {
		if key.set == t.set("LOOP-BACK") {
			table.hairpin = append(table.hairpin, key.address.Addr().String())
		}
	}
	slices.Sort(table.hairpin)
	table.hairpin = slices.Compact(table.hairpin)
	return table
}

// member finds a server in a set, and returns the clients that are listed with it.
func (t translator) member(set string, v server) (clients []netip.Prefix, found bool) {
	clients, found = t.members[setMember{t.set(set), v.protocol, v.address}]
	if !found && v.local {
		_, found = t.members[setMember{set: t.set(set), address: netip.AddrPortFrom(netip.Addr{}, v.address.Port())}]
	}
	return clients, found
}

// add gives a virtual server its chain.
func (t translator) add(table natTable, v server) {
	name := fmt.Sprintf("%s-%s-%d", v.protocol, strings.ReplaceAll(v.address.Addr().String(), ":", "_"), v.address.Port())
	var rules []string
	if t.isIn("LOAD-BALANCER-FW", v) {
		table.chains["allow-"+name] = t.sourceRangeRules(v)
		rules = append(rules, "jump allow-"+name)
	}
	table.chains[name] = slices.Concat(rules, t.masqueradeRules(v), t.balancingRules(v))
	table.entries[fmt.Sprintf("%s . %s . %d", v.address.Addr(), v.protocol, v.address.Port())] = name
}

func (t translator) isIn(set string, v server) bool {
	_, found := t.member(set, v)
	return found
}

func (t translator) sourceRangeRules(v server) []string {
	ranges, _ := t.member("LOAD-BALANCER-SOURCE-CIDR", v)
	addresses, _ := t.member("LOAD-BALANCER-SOURCE-IP", v)
	allowed := lists.Map(slices.Concat(ranges, addresses), func(p netip.Prefix) string { return t.family + " saddr " + p.String() + " return" })
	slices.Sort(allowed)
	return append(allowed, "drop")
}

// masqueradeRules marks outsiders on their way to a ClusterIP, and everyone on the way to any other address, unless its
// Service has externalTrafficPolicy: Local.
func (t translator) masqueradeRules(v server) []string {
	mark := fmt.Sprintf("meta mark set meta mark | %#x", t.mark)
	localNodePorts := "NODE-PORT-LOCAL-" + strings.Replace(strings.ToUpper(v.protocol), "SCTP", "SCTP-HASH", 1)
	switch {
	case t.isIn("CLUSTER-IP", v) && t.nobody:
		return nil
	case t.isIn("CLUSTER-IP", v):
		return []string{t.outsider + mark}
	case t.isIn("LOAD-BALANCER-LOCAL", v), t.isIn("EXTERNAL-IP-LOCAL", v), t.isIn(localNodePorts, v):
		return nil
	}
	return []string{mark}
}

// balancingRules give each real server the same share: of three, the first takes a third, and the second half of the rest.
func (t translator) balancingRules(v server) (rules []string) {
	backends := slices.SortedFunc(slices.Values(t.backends[serverWords(v)]), netip.AddrPort.Compare)
	for i, backend := range backends {
		left := len(backends) - i
		var choice string
		if left > 1 && v.sticky {
			choice = fmt.Sprintf("jhash %s saddr mod %d seed %[2]d 0 ", t.family, left)
		} else if left > 1 {
			choice = fmt.Sprintf("numgen random mod %d 0 ", left)
		}
		rules = append(rules, fmt.Sprintf("meta l4proto %s %sdnat to %s", v.protocol, choice, backend))
	}
	return rules
}

// setMember is an entry of an ipset. A set of node ports has neither protocol nor address.
type setMember struct {
	set, protocol string
	address       netip.AddrPort
}

// readMember takes in an entry as ipset prints it: PORT, or ADDRESS,PROTOCOL:PORT and perhaps a client's range.
func (s *Survey) readMember(in *fields) {
	key := setMember{set: in.word()}
	parts := strings.Split(in.word(), ",")
	words := anyLocalAddress + " " + parts[0]
	if len(parts) > 1 {
		var port string
		key.protocol, port, _ = strings.Cut(parts[1], ":")
		words = parts[0] + " " + port
	}
	entry := fields{rest: words}
	key.address = entry.endpoint()
	in.fail(entry.err)
	clients := s.members[key]
	if len(parts) > 2 {
		client, err := netip.ParsePrefix(parts[2])
		if address, bare := netip.ParseAddr(parts[2]); bare == nil {
			client, err = netip.PrefixFrom(address, address.BitLen()), nil
		}
		in.fail(err)
		clients = append(clients, client)
	}
	s.members[key] = clients
}
