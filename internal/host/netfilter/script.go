package netfilter

import (
	"embed"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
)

//go:embed scripts
var scripts embed.FS

var code = sync.OnceValue(func() map[string]string { return scripting.Load(scripts) })

// The operations, as a script's header names them.
const (
	readOperation     = "netfilter read"
	changeOperation   = "netfilter change"
	withdrawOperation = "netfilter withdraw"
)

const (
	savedFormat = "1"
	largeTable  = 1000 // the number of chains from which bulk.pl is quicker than iptables-nft
)

// detail is how much a survey ships.
type detail int

const (
	summary detail = iota
	everyName
	everyRule
	everyBackend // every name, and what IPVS mode does with a connection
)

// toolsCode is tools.sh with its inputs.
var toolsCode = sync.OnceValue(func() string {
	numbers := code()["netlink.numbers"]
	perlNumbers := regexp.MustCompile(`(?m)^.+$`).ReplaceAllString(numbers, "my $$$0;")
	return scripting.Assign("netlink_pl", perlNumbers+code()["netlink.pl"]) +
		scripting.Assign("netlink_py", numbers+code()["netlink.py"]) +
		scripting.Assign("bulk_pl", code()["bulk.pl"]) +
		code()["tools.sh"]
})

// surveyCode is survey.sh with the inputs that never vary.
var surveyCode = sync.OnceValue(func() string {
	return scripting.Assign("owned", ownedNames()) +
		scripting.Assign("modules", surveyedModules()) +
		scripting.Assign("large", strconv.Itoa(largeTable)) +
		scripting.Assign("not_iptables", strangeNames(iptablesMode)) +
		scripting.Assign("not_nftables", strangeNames(nftablesMode)) +
		scripting.Assign("not_none", strangeNames(0)) +
		scripting.Assign("summarise_awk", code()["summarise.awk"]) +
		code()["survey.sh"]
})

// LinkFunctions defines check_links for a script of another package. ParseLinks reads what that prints.
func LinkFunctions() string {
	return toolsCode() +
		scripting.Assign("iptables_links", iptablesLinks) +
		scripting.Assign("nftables_links", nftablesLinks) +
		code()["links.sh"]
}

// SurveyFunctions goes after LinkFunctions, and defines glance and survey. The second prints a summary for ParseSurvey.
func SurveyFunctions() string {
	return scripting.Assign("detail", strconv.Itoa(int(summary))) + surveyCode()
}

// surveyScript reads the node. Mounting an image counts as a change, however brief.
func surveyScript(level detail, image string) string {
	operation := readOperation
	if image != "" {
		operation = changeOperation
	}
	vars := scripting.Vars{"detail": strconv.Itoa(int(level)), "tool_image": image}
	return scripting.Script(operation, vars, toolsCode(), surveyCode(), "find_proxy\nsurvey \"$tool_image\"\n")
}

// WithdrawScript takes every bridge and diversion of ours out of the kernel, and exits with 0 only when none is left.
// It needs nothing from the run, so a node that has stopped hearing from that can run it, as often as it likes.
func WithdrawScript(scope Scope) string {
	vars := scripting.Vars{"tool_image": containerdName(scope.Image)}
	return scripting.Script(withdrawOperation, vars, toolsCode(), code()["change.sh"], code()["withdraw.sh"])
}

// steps is a list of calls to the functions of change.sh.
type steps struct{ strings.Builder }

// feed calls a function with lines as its input, if there are any. No line can be END: each starts with a fixed word.
func (s *steps) feed(call string, lines []string) {
	if len(lines) > 0 {
		s.WriteString(call + " <<'END'\n" + strings.Join(lines, "\n") + "\nEND\n")
	}
}

func (s *steps) delete(kind string, objects []string) {
	s.feed("delete "+kind, lists.Map(objects, func(object string) string { return kind + " " + object }))
}

func (s *steps) restore(change tableChange) {
	call := "restore " + change.id.command + " " + change.id.backend
	if change.id.backend == "nft" && len(change.added) == 0 && len(change.deleted) >= largeTable {
		call += " bulk"
	}
	s.feed(call, change.transaction())
}

// script runs the steps in a subshell, whose end unmounts the image.
func (s *steps) script(p *plan, image string) string {
	vars := scripting.Vars{"tool_image": image, "removal": ""}
	if p.keep == 0 {
		vars["removal"] = "yes"
	}
	const begin = "(\nbegin \"$removal\" \"$tool_image\"\n# steps\n"
	return scripting.Script(changeOperation, vars, toolsCode(), code()["change.sh"], begin, s.String(), "exit $status\n)\n")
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
	s.delete("server", lists.Map(p.servers, serverWords))
	if p.keep == ipvsMode && len(p.nftables) > 0 {
		s.WriteString("prefer_source\n")
	}
	s.delete("nftable", lists.Map(p.nftables, nftTable.String))
	for _, change := range p.tables {
		s.restore(change)
	}
	s.delete("set", p.sets)
	s.delete("counter", p.counters)
	return s
}

func finalSteps(stale []flow) *steps {
	s := &steps{}
	s.delete("flow", lists.Map(stale, func(f flow) string { return formatEndpoint(f.to) }))
	s.WriteString("forget_list\n")
	return s
}
