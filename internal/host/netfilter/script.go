package netfilter

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/shell"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

var (
	//go:embed scripts/tools.sh
	toolsSh string
	//go:embed scripts/survey.sh
	surveySh string
	//go:embed scripts/change.sh
	changeSh string
	//go:embed scripts/summarise.awk
	summariseAwk string
	//go:embed scripts/netlink.pl
	netlinkPl string
	//go:embed scripts/bulk.pl
	bulkPl string
)

const (
	readMarker   = "# netfilter: read\n"
	changeMarker = "# netfilter: change\n"
	linePrefix   = "nf "
	savedFormat  = "1"

	largeTable = 1000 // the number of chains from which bulk.pl is quicker than iptables-nft
)

// detail is how much a survey ships.
type detail int

const (
	summary detail = iota
	everyName
	everyRule
	everyBackend // every name, and what IPVS mode does with a connection
)

// SurveyScript is a fragment of sh that prints the lines for ParseSurvey, each after the prefix "nf ". It changes
// nothing, loads no kernel module, runs in a subshell and never fails. If $expected_mode is iptables or nftables, and a
// glance finds no trace of anything else, it prints only "rules-unread". Nor does it list the rules of a host that has
// no proxy and no trace of one, which are then its replacement's.
func SurveyScript() string {
	return assign("not_iptables", strangeNames(iptablesMode)) + assign("not_nftables", strangeNames(nftablesMode)) +
		assign("not_none", strangeNames(0)) + surveyScript(summary, "")
}

func surveyScript(level detail, image string) string {
	return fmt.Sprintf("(\nset +efu\nunset IFS\ndetail=%d\nlarge=%d\n", level, largeTable) +
		assign("owned", ownedNames()) + assign("modules", surveyedModules()) +
		assign("summarise_awk", remote.Compact(summariseAwk)) + prelude(image) + remote.Compact(surveySh) + ") 2>/dev/null || :\n"
}

func prelude(image string) string {
	return assign("image", image) + assign("netlink_pl", remote.Compact(netlinkPl)) + assign("bulk_pl", remote.Compact(bulkPl)) + shell.Script("netfilter", nil) + remote.Compact(toolsSh)
}

func assign(name, value string) string { return name + "=" + remote.Quote(value) + "\n" }

// steps is a list of calls to the functions of change.sh.
type steps struct{ strings.Builder }

// feed calls a function with lines as its input, if there are any. No line can be END: each starts with a fixed word.
func (s *steps) feed(call string, lines []string) {
	if len(lines) > 0 {
		s.WriteString(call + " <<'END'\n" + strings.Join(lines, "\n") + "\nEND\n")
	}
}

func (s *steps) delete(kind string, objects []string) {
	s.feed("delete "+kind, each(objects, func(object string) string { return kind + " " + object }))
}

func (s *steps) restore(change tableChange) {
	call := "restore " + change.id.command + " " + change.id.backend
	if change.id.backend == "nft" && len(change.added) == 0 && len(change.deleted) >= largeTable {
		call += " bulk"
	}
	s.feed(call, change.transaction())
}

func (s *steps) script(p *plan, image string) string {
	removal := ""
	if p.keep == 0 {
		removal = "yes"
	}
	return changeMarker + "(\nset +efu\n" + assign("removal", removal) + prelude(image) + remote.Compact(changeSh) +
		"# steps\n" + s.String() + "exit $status\n)\n"
}

func each[T any](items []T, format func(T) string) []string {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = format(item)
	}
	return lines
}

func serverWords(v server) string { return v.protocol + " " + formatEndpoint(v.address) }

// savedList is what a later run needs to finish the job. Servers and UDP Services are known only by evidence that
// the clean-up destroys; the rest is known by name, and is listed for whoever finds the file.
func (p *plan) savedList() []string {
	lines := []string{"format " + savedFormat}
	for _, c := range p.leftovers().Counts {
		lines = append(lines, fmt.Sprintf("count %d %s", c.N, c.Kind))
	}
	for _, v := range p.servers {
		lines = append(lines, "server "+serverWords(v))
	}
	for _, frontend := range p.frontends {
		lines = append(lines, "udp "+formatEndpoint(frontend))
	}
	return lines
}

// removalSteps takes the addresses away before their servers, since an address without one refuses connections,
// and the rules before the sets and counters that they use.
func (p *plan) removalSteps() *steps {
	s := &steps{}
	s.feed("save_list", p.savedList())
	if p.link {
		s.WriteString("delete_link\n")
	}
	s.delete("server", each(p.servers, serverWords))
	if p.keep == ipvsMode && len(p.nftables) > 0 {
		s.WriteString("prefer_source\n")
	}
	s.delete("nftable", each(p.nftables, nftTable.String))
	for _, change := range p.tables {
		s.restore(change)
	}
	s.delete("set", p.sets)
	s.delete("counter", p.counters)
	return s
}

func finalSteps(stale []flow) *steps {
	s := &steps{}
	s.delete("flow", each(stale, func(f flow) string { return formatEndpoint(f.to) }))
	s.WriteString("forget_list\n")
	return s
}
