package netfilter

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
)

// tableChange is one transaction on one iptables table.
type tableChange struct {
	id      tableID
	rules   []rule  // deleted one by one, from chains that stay
	deleted []chain // with their rules
	emptied []chain
	added   []string // commands that fill the emptied chains again, and hook them
}

func (c tableChange) empty() bool {
	return len(c.rules)+len(c.deleted)+len(c.emptied)+len(c.added) == 0
}

// split tells apart what a removal does to kube-proxy's chains and to a bridge's.
func (c tableChange) split() (proxys, bridge tableChange) {
	proxys.id, bridge.id = c.id, c.id
	part := func(chain string) *tableChange {
		if strings.HasPrefix(chain, bridgePrefix) {
			return &bridge
		}
		return &proxys
	}
	for _, r := range c.rules {
		part(r.target).rules = append(part(r.target).rules, r)
	}
	for _, ch := range c.deleted {
		part(ch.name).deleted = append(part(ch.name).deleted, ch)
	}
	for _, ch := range c.emptied {
		part(ch.name).emptied = append(part(ch.name).emptied, ch)
	}
	return proxys, bridge
}

func (c tableChange) counts() (chains, rules int) {
	for _, ch := range c.deleted {
		chains += ch.count
	}
	for _, ch := range slices.Concat(c.deleted, c.emptied) {
		rules += ch.rules
	}
	return chains, rules + len(c.rules)
}

// transaction is the input for iptables-restore --noflush. If anyone has begun to use one of the chains since they
// were read, deleting it fails, and the whole transaction with it.
func (c tableChange) transaction() []string {
	lines := []string{"*" + c.id.name}
	// iptables-nft-restore keeps a sorted list of the chains named, which is quickest to build from the end.
	for _, ch := range slices.Backward(slices.Concat(c.deleted, c.emptied)) {
		lines = append(lines, ":"+ch.name+" - [0:0]")
	}
	lines = append(lines, c.added...)
	for _, r := range c.rules {
		lines = append(lines, "-D "+r.text)
	}
	for _, ch := range c.deleted {
		lines = append(lines, "-X "+ch.name)
	}
	return append(lines, "COMMIT")
}

func (s Survey) tableIDs() []tableID {
	return slices.SortedFunc(maps.Keys(s.tables), func(a, b tableID) int {
		return cmp.Or(strings.Compare(a.backend, b.backend), strings.Compare(b.command, a.command), strings.Compare(a.name, b.name))
	})
}

// planIPTables decides on every table of both back ends.
func (p *plan) planIPTables(s Survey, scope Scope) {
	stale := p.staleBackend(s)
	index := newChainIndex()
	for _, id := range s.tableIDs() {
		t := tablePlan{plan: p, id: id, table: s.tables[id], index: index, live: p.keep, needed: map[string]string{}}
		if id.backend == stale {
			t.live = 0
		}
		t.findUsers(s, scope)
		change := tableChange{id: id}
		t.planChains(&change)
		t.planRules(&change)
		if !change.empty() {
			p.tables = append(p.tables, change)
		}
	}
}

// staleBackend names the back end that the running proxy does not write to, if both hold chains of its mode.
func (p *plan) staleBackend(s Survey) string {
	backends := map[string]bool{}
	for id, t := range s.tables {
		if slices.ContainsFunc(t.chains, func(c chain) bool { return c.owner.modes&p.keep != 0 && !c.owner.fixed }) {
			backends[id.backend] = true
		}
	}
	if len(backends) < 2 {
		return ""
	}
	switch s.proxyBackend {
	case "nft":
		return "legacy"
	case "legacy":
		return "nft"
	}
	p.kept = append(p.kept, "the chains in both iptables back ends: there is no running, privileged kube-proxy to ask which it uses")
	return ""
}

// tablePlan is the state of deciding on one table.
type tablePlan struct {
	*plan
	id     tableID
	table  *table
	index  chainIndex
	live   modes             // the mode that runs, if it writes to this table
	needed map[string]string // chain -> who else needs it
}

func (t tablePlan) owner(name string) *ownedChain { return t.index.find(t.id.name, name) }

func (t tablePlan) doomed(name string) bool {
	owner := t.owner(name)
	return owner != nil && owner.modes&t.live == 0 && t.needed[name] == ""
}

func (t tablePlan) findUsers(s Survey, scope Scope) {
	need := func(name, reason string) { t.needed[name] = cmp.Or(t.needed[name], reason) }
	for _, r := range t.table.rules {
		if target := t.owner(r.target); target != nil && t.owner(r.chain) == nil && !target.hookedBy(r) {
			need(r.target, "a rule in "+display.OneLine(r.chain)+" jumps to it")
		}
	}
	if len(s.cniFiles) > 0 {
		need(markChain, s.cniFiles[0]+" names it")
	}
	if scope.KubeletMinor > 0 && scope.KubeletMinor <= lastSharedMinor {
		need(markChain, fmt.Sprintf("kubelet 1.%d writes it too", scope.KubeletMinor))
	}
	if t.needed[markChain] != "" {
		need(masqueradeChain, "it masquerades what "+markChain+" marks")
	}
}

func (t tablePlan) planChains(change *tableChange) {
	for _, c := range t.table.chains {
		reason := t.needed[c.name]
		switch {
		case c.owner.modes&t.live != 0: // the running proxy's
		case reason == "":
			change.deleted = append(change.deleted, c)
			if c.owner.modes != iptablesMode|ipvsMode {
				t.removes |= c.owner.modes
			}
		case c.owner.fixed:
			t.kept = append(t.kept, fmt.Sprintf("%s %s: %s", t.id, c.name, reason))
		default: // its frozen endpoints would go on taking traffic from the replacement
			t.kept = append(t.kept, fmt.Sprintf("%s %s, without its rules: %s", t.id, c.name, reason))
			if c.rules > 0 {
				change.emptied = append(change.emptied, c)
			}
		}
	}
}

func (t tablePlan) planRules(change *tableChange) {
	for _, r := range t.table.rules {
		from, target := t.owner(r.chain), t.owner(r.target)
		usesOldSet := t.keep != ipvsMode && len(r.sets) > 0
		switch {
		case from == nil && target != nil && target.hookedBy(r): // kube-proxy's jump from a built-in chain
			inUse := target.modes&hookModes(r.comment)&t.live != 0 || (r.target == masqueradeChain && t.needed[r.target] != "")
			if !inUse {
				change.rules = append(change.rules, r)
			}
		case from == nil: // someone else's rule
			t.pin(t.id, r)
		case from.modes&t.live != 0: // in a chain that the running proxy rewrites
			if usesOldSet || t.doomed(r.target) {
				t.unsynced = fmt.Sprintf("%s %s", t.id, r.chain)
			}
		case t.doomed(r.chain) || !from.fixed: // it goes with its chain's rules
		case usesOldSet:
			change.rules = append(change.rules, r)
		default:
			t.pin(t.id, r)
		}
	}
}
