package netfilter

import (
	"context"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Describe lists the rules and objects that Clean would remove, one a line. It changes nothing.
func Describe(ctx context.Context, runner remote.Runner, scope Scope) (string, error) {
	n := &node{runner: runner, scope: scope}
	if err := n.read(ctx, everyRule); err != nil {
		return "", err
	}
	var out strings.Builder
	list := func(prefix string, items ...string) {
		for _, item := range items {
			out.WriteString(prefix + " " + display.Safe(item) + "\n")
		}
	}
	p := n.plan
	if p.link {
		list("interface", ipvsLink)
	}
	list("IPVS virtual server", lists.Map(p.servers, server.String)...)
	for _, t := range p.nftables {
		list("nftables table", t.String())
		list("nftables", n.survey.listings[t]...)
	}
	for _, change := range p.tables {
		byChain := map[string][]rule{}
		for _, r := range n.survey.tables[change.id].rules {
			byChain[r.chain] = append(byChain[r.chain], r)
		}
		listRules := func(rules []rule) {
			list(change.id.String()+" -A", lists.Map(rules, func(r rule) string { return r.text })...)
		}
		listRules(change.rules)
		for _, c := range change.emptied {
			listRules(byChain[c.name])
		}
		for _, c := range change.deleted {
			list(change.id.String()+" -N", c.name)
			listRules(byChain[c.name])
		}
	}
	list("ipset", p.sets...)
	list("nfacct counter", p.counters...)
	return out.String(), nil
}
