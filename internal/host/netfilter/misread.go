package netfilter

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
)

// A program that is older than the one that wrote a rule may print it with parts left out, and report no error.
// iptables 1.8.7 turns "-p tcp --dport 30080 -j KUBE-EXT-..." into "-p tcp -j KUBE-EXT-..." (kubernetes#112477), and a
// copy of that sends every connection to the node, SSH included, to a Service. The checks in this file stand between
// every listing and its copy.

// narrowing says that kube-proxy writes no rule from a chain to a target without one of some options.
type narrowing struct {
	table, chain string
	target       string // the start of its name
	options      []string
}

func narrowings() []narrowing {
	all := []narrowing{
		{"nat", "KUBE-SERVICES", "KUBE-NODEPORTS", []string{"--dst-type", "-d"}},
		{"nat", "KUBE-NODEPORTS", "KUBE-", []string{"--dport"}},
		{"nat", masqueradeChain, "RETURN", []string{"--mark"}},
		{"filter", "KUBE-FORWARD", "ACCEPT", []string{"--mark", "--ctstate"}},
		{"filter", "KUBE-FORWARD", "DROP", []string{"--ctstate"}},
	}
	for _, service := range []string{"KUBE-SVC-", "KUBE-SVL-", "KUBE-EXT-", "KUBE-FW-"} {
		all = append(all,
			narrowing{"nat", "KUBE-SERVICES", service, []string{"-d"}},
			narrowing{"nat", "KUBE-SERVICES", service, []string{"--dport"}})
	}
	return all
}

// checkRules fails at the first rule of the table that catches more than kube-proxy would have it catch.
func (t *table) checkRules(id tableID) error {
	expected := narrowings()
	for _, r := range t.rules {
		for _, n := range expected {
			if n.table != id.name || n.chain != r.chain || !strings.HasPrefix(r.target, n.target) {
				continue
			}
			if !slices.ContainsFunc(splitRule(r.text), func(word string) bool { return slices.Contains(n.options, word) }) {
				return fmt.Errorf("%s-%s prints this rule without %s, so a copy would catch too much: %s",
					id.command, id.backend, strings.Join(n.options, " or "), display.OneLine(r.text))
			}
		}
	}
	return nil
}

// misreadRules checks every iptables table. A summary holds one rule of each kind, which is enough to show an old program.
func (s Survey) misreadRules() error {
	for _, id := range s.tableIDs() {
		if err := s.tables[id].checkRules(id); err != nil {
			return err
		}
	}
	return nil
}

// checkListing is checkRules for what nft prints of kube-proxy's table. All traffic enters by chain services, where only
// a look-up by port may hand it on.
func checkListing(id nftTable, listing []string) error {
	if len(listing) == 0 || listing[len(listing)-1] != "}" {
		return fmt.Errorf("nft could not list table %s", id)
	}
	var chain string
	for _, line := range listing {
		rule, _, _ := strings.Cut(strings.TrimSpace(line), ` comment "`)
		words := strings.Fields(rule)
		if len(words) == 3 && words[2] == "{" {
			chain = words[1]
		}
		handsOn := slices.ContainsFunc([]string{"vmap", "goto", "dnat"}, func(verb string) bool { return slices.Contains(words, verb) })
		byAddressAndPort := slices.Contains(words, "daddr") && slices.Contains(words, "dport")
		garbled := strings.Contains(rule, "[invalid type]") || strings.Contains(rule, "unknown ")
		if garbled || chain == "services" && handsOn && !byAddressAndPort {
			return fmt.Errorf("nft prints a line of table %s that kube-proxy does not write, so a copy could catch too much: %s", id, display.OneLine(rule))
		}
	}
	return nil
}
