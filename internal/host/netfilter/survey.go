package netfilter

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
)

// Survey is what was seen of kube-proxy in one node's kernel. The zero value is a node with nothing on it.
type Survey struct {
	kernel       string
	modules      []string // those that the kernel has or can load; nil where it has no index of them
	offers       []string // the subsystems that answered
	proxy        string   // the ID of a running kube-proxy
	proxyBackend string
	hostTools    map[string]bool // by name; "netlink" stands for our client
	imageTools   map[string]bool // of the running proxy, or of its mounted image
	unseen       []string        // subjects for which there was no program
	unreadable   []tableID
	failures     map[string]string // subject -> what its program said
	sysctls      map[string]string
	cniFiles     []string // those that name markChain
	savedFormat  string   // of the list that an unfinished clean-up left

	tables       map[tableID]*table
	nftables     []nftTable
	listings     map[nftTable][]string // their contents, as nft prints them
	listed       nftTable              // the one that is being read
	sets         []string
	counters     []string
	link         bool
	servers      []server
	namedServers int                         // left out of servers in a summary
	backends     map[string][]netip.AddrPort // those that take new connections, by serverWords
	members      map[setMember][]netip.Prefix
	frontends    []netip.AddrPort
	flows        []flow
}

// tableID names an iptables table.
type tableID struct {
	command string // iptables or ip6tables
	backend string // nft or legacy
	name    string
}

func (id tableID) String() string { return id.command + "-" + id.backend + " " + id.name }

// nftTable names an nftables table.
type nftTable struct{ family, name string }

func (t nftTable) String() string { return t.family + " " + t.name }

// table holds kube-proxy's chains, and the rules that tell who uses them.
type table struct {
	chains []chain
	rules  []rule
}

// chain is one chain, or in a summary all those that differ only by their hash.
type chain struct {
	name         string
	count, rules int
	owner        *ownedChain
}

// flow counts the translated UDP conntrack entries for one original destination.
type flow struct {
	to      netip.AddrPort
	entries int
	local   bool
}

// ParseSurvey reads the lines of summarise.awk, without their prefix "nf ".
func ParseSurvey(lines []string) (Survey, error) {
	s := Survey{
		hostTools: map[string]bool{}, imageTools: map[string]bool{},
		failures: map[string]string{}, sysctls: map[string]string{}, tables: map[tableID]*table{},
		listings: map[nftTable][]string{}, backends: map[string][]netip.AddrPort{}, members: map[setMember][]netip.Prefix{},
	}
	index := newChainIndex()
	for _, line := range lines {
		in := fields{rest: line}
		s.read(&in, index)
		if in.err != nil {
			return Survey{}, fmt.Errorf("reading the netfilter survey: line %.120q: %w", line, in.err)
		}
	}
	for _, names := range []*[]string{&s.unseen, &s.sets, &s.counters} {
		slices.Sort(*names)
		*names = slices.Compact(*names)
	}
	slices.SortFunc(s.nftables, func(a, b nftTable) int { return strings.Compare(a.String(), b.String()) })
	s.nftables = slices.Compact(s.nftables)
	for _, t := range s.tables {
		slices.SortFunc(t.chains, func(a, b chain) int { return strings.Compare(a.name, b.name) })
	}
	slices.SortFunc(s.servers, compareServers)
	return s, nil
}

// read takes in one line. Whatever may later be deleted is checked against the ownership table here.
func (s *Survey) read(in *fields, index chainIndex) {
	switch in.word() {
	case "kernel":
		s.kernel = display.OneLine(in.word())
	case "module-index":
		s.modules = []string{}
	case "module":
		s.modules = append(s.modules, in.word())
	case "offers":
		s.offers = append(s.offers, in.word())
	case "proxy":
		s.proxy = strconv.Itoa(in.number())
	case "proxy-backend":
		s.proxyBackend = in.oneOf("nft", "legacy")
	case "tool":
		name := in.word()
		if in.oneOf("host", "image") == "host" {
			s.hostTools[name] = true
		} else {
			s.imageTools[name] = true
		}
	case "unseen":
		s.unseen = append(s.unseen, display.OneLine(in.word()))
	case "unreadable":
		s.unreadable = append(s.unreadable, in.tableID())
	case "failed":
		subject := display.OneLine(in.word())
		s.failures[subject] = display.OneLine(in.rest)
	case "sysctl":
		name := display.OneLine(in.word())
		s.sysctls[name] = display.OneLine(in.word())
	case "cni":
		s.cniFiles = append(s.cniFiles, display.OneLine(in.rest))
	case "saved":
		s.savedFormat = in.word()
	case "chain":
		id := in.tableID()
		c := chain{name: in.word(), count: in.number(), rules: in.number()}
		c.owner = index.find(id.name, c.name)
		if c.owner == nil {
			in.fail(errors.New("not a chain of kube-proxy's"))
		}
		s.table(id).chains = append(s.table(id).chains, c)
	case "rule":
		t := s.table(in.tableID())
		r, err := parseRule(in.rest)
		in.fail(err)
		t.rules = append(t.rules, r)
	case "position": // of the rule before
		t := s.table(in.tableID())
		position := in.number()
		if len(t.rules) > 0 {
			t.rules[len(t.rules)-1].position = position
		}
	case "nftable":
		s.nftables = append(s.nftables, in.nftTable())
	case "listing":
		if header, ok := strings.CutPrefix(in.rest, "table "); ok {
			s.listed = (&fields{rest: header}).nftTable()
		}
		s.listings[s.listed] = append(s.listings[s.listed], strings.ReplaceAll(in.rest, "\t", "  "))
	case "set":
		s.sets = append(s.sets, in.oneOf(ownedSets()...))
	case "counter":
		s.counters = append(s.counters, in.oneOf(ownedCounters()...))
	case "link":
		s.link = true
	case "server":
		s.servers = append(s.servers, readServer(in))
	case "backend":
		of := serverWords(server{protocol: in.word(), address: in.endpoint()})
		s.backends[of] = append(s.backends[of], in.endpoint())
	case "member":
		s.readMember(in)
	case "servers":
		s.namedServers = in.number()
	case "udp":
		s.frontends = append(s.frontends, in.endpoint())
	case "flow":
		s.flows = append(s.flows, flow{to: in.endpoint(), entries: in.number(), local: in.word() == "-l"})
	default:
		in.fail(errors.New("unknown kind of line"))
	}
}

func (s *Survey) table(id tableID) *table {
	if s.tables[id] == nil {
		s.tables[id] = &table{}
	}
	return s.tables[id]
}

// fields hands out the words of a line, and remembers the first error.
type fields struct {
	rest string
	err  error
}

func (f *fields) fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

func (f *fields) word() (word string) {
	word, f.rest, _ = strings.Cut(f.rest, " ")
	if word == "" {
		f.fail(errors.New("a word is missing"))
	}
	return word
}

func (f *fields) oneOf(choices ...string) string {
	word := f.word()
	if !slices.Contains(choices, word) {
		f.fail(fmt.Errorf("unexpected %.40q", word))
	}
	return word
}

func (f *fields) unsigned(bits int) uint64 {
	n, err := strconv.ParseUint(f.word(), 10, bits)
	f.fail(err)
	return n
}

func (f *fields) number() int { return int(f.unsigned(31)) }

func (f *fields) tableID() tableID {
	command, backend, _ := strings.Cut(f.oneOf("iptables-nft", "iptables-legacy", "ip6tables-nft", "ip6tables-legacy"), "-")
	return tableID{command: command, backend: backend, name: display.OneLine(f.word())}
}

func (f *fields) nftTable() nftTable {
	return nftTable{family: f.oneOf("ip", "ip6"), name: f.oneOf(nftablesTable, bridgeTable)}
}

// anyLocalAddress stands where a node port's address would.
const anyLocalAddress = "local"

// endpoint reads an address and a port. The address of a node port is the zero value.
func (f *fields) endpoint() netip.AddrPort {
	var address netip.Addr
	if word := f.word(); word != anyLocalAddress {
		var err error
		address, err = netip.ParseAddr(word)
		f.fail(err)
	}
	return netip.AddrPortFrom(address.WithZone(""), uint16(f.unsigned(16)))
}

// formatEndpoint is the reverse of fields.endpoint. The netlink client needs IPv6 addresses in full.
func formatEndpoint(e netip.AddrPort) string {
	address := anyLocalAddress
	if e.Addr().IsValid() {
		address = e.Addr().StringExpanded()
	}
	return address + " " + strconv.Itoa(int(e.Port()))
}
