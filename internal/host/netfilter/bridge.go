package netfilter

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// ErrNoBridge means that the old mode's rules cannot be copied. A change of mode still works, with a gap.
var ErrNoBridge = errors.New("cannot bridge the change of mode")

// Bridge covers the moment in which a kube-proxy has deleted another mode's rules and not yet written its own. It
// installs a frozen copy of mode from's rules behind them, under names that kube-proxy does not know. An earlier
// bridge is brought up to date. Any Clean removes the bridge; scope.Keep plays no part here.
func Bridge(ctx context.Context, runner remote.Runner, from string, scope Scope) (changed bool, err error) {
	switch parseMode(from) {
	case 0:
		return false, unknownMode(from)
	case ipvsMode:
		return false, fmt.Errorf("%w: IPVS virtual servers cannot be copied, only diverted", ErrNoBridge)
	}
	scope.Keep = from
	n := &node{runner: runner, scope: scope}
	if err := n.read(ctx, everyRule); err != nil {
		return false, err
	}
	s, err := n.bridgeSteps()
	if err != nil && n.survey.proxy == "" && n.survey.canMount(scope) {
		if err := n.readWithImage(ctx, everyRule); err != nil {
			return false, err
		}
		s, err = n.bridgeSteps()
	}
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrNoBridge, err)
	}
	if s.Len() == 0 {
		return false, nil
	}
	_, err = runner.Run(ctx, s.script(n.plan, n.image))
	if _, ran := errors.AsType[*remote.ExitError](err); ran {
		// One family may have its copy all the same.
		bridged, readErr := Bridged(ctx, runner)
		return bridged || readErr != nil, fmt.Errorf("%w: %w", ErrNoBridge, err)
	}
	if err != nil {
		return true, fmt.Errorf("copying kube-proxy's rules: %w", err)
	}
	return true, nil
}

// Bridged reports whether the node has a bridge of any kind.
func Bridged(ctx context.Context, runner remote.Runner) (bool, error) {
	n := &node{runner: runner}
	if err := n.read(ctx, summary); err != nil {
		return false, err
	}
	return slices.Contains(n.plan.leftovers().Counts, Count{bridgeKind, 1}), nil
}

// bridgeSteps writes the copies that are absent or outdated, and then removes any other, which could come first.
func (n *node) bridgeSteps() (*steps, error) {
	s, survey := &steps{}, n.survey
	var tables []tableID
	var families []string
	if n.plan.keep == iptablesMode {
		stale := n.plan.staleBackend(survey)
		for _, id := range survey.tableIDs() {
			if id.backend != stale && survey.tables[tableID{id.command, id.backend, "nat"}].serves() && survey.usable("iptables-"+id.backend) {
				tables = append(tables, id)
				if change := survey.tables[id].bridge(id); !change.empty() {
					s.restore(change)
				}
			}
		}
	}
	for _, t := range survey.nftables {
		if t.name != nftablesTable || n.plan.keep != nftablesMode {
			continue
		}
		if survey.tools["nft"] == "" {
			return nil, errors.New("neither the host nor the proxy's image offers nft: install it")
		}
		listing := survey.listings[t]
		if len(listing) == 0 || listing[len(listing)-1] != "}" {
			return nil, fmt.Errorf("nft could not list table %s: upgrade it", t)
		}
		families = append(families, t.family)
		bridge := nftTable{t.family, bridgeTable}
		if lines, stamp := copyNftables(listing, bridge); !strings.Contains(strings.Join(survey.listings[bridge], "\n"), stamp) {
			s.feed("load_nftables", lines)
		}
	}
	if len(tables)+len(families) == 0 {
		return nil, errors.New(strings.Join(append([]string{"no rules of " + n.scope.Keep + " mode were found"}, survey.blind()...), "; "))
	}
	for _, t := range survey.nftables {
		if t.name == bridgeTable && !slices.Contains(families, t.family) {
			s.delete("nftable", []string{t.String()})
		}
	}
	for _, change := range n.plan.tables {
		if _, bridge := change.split(); !bridge.empty() && !slices.Contains(tables, change.id) {
			s.restore(bridge)
		}
	}
	return s, nil
}

// serves reports whether a nat table holds iptables mode's rules, hooked and written.
func (t *table) serves() bool {
	return t != nil && slices.ContainsFunc(t.rules, func(r rule) bool { return r.target == "KUBE-SERVICES" }) &&
		slices.ContainsFunc(t.chains, func(c chain) bool { return c.name == "KUBE-SERVICES" && c.rules > 0 })
}

// A copy that used a counter would keep kube-proxy from deleting it.
var counterMatch = regexp.MustCompile(` -m nfacct --nfacct-name +\S+`)

// bridge is the transaction that makes the table's copies equal to their originals. It is empty if they are.
func (t *table) bridge(id tableID) tableChange {
	change := tableChange{id: id}
	owners := map[string]*ownedChain{}
	for _, c := range t.chains {
		owners[c.name] = c.owner
	}
	bridged := func(name string) bool { return owners[name] != nil && owners[name].bridged() }
	wanted, present := map[string][]string{}, map[string][]string{}
	for _, r := range t.rules {
		if bridged(r.chain) {
			text := strings.TrimPrefix(r.text, r.chain)
			if len(r.counters) > 0 {
				text = counterMatch.ReplaceAllString(text, "")
			}
			if bridged(r.target) {
				text = strings.TrimSuffix(text, r.target) + bridgeName(r.target)
			}
			wanted[bridgeName(r.chain)] = append(wanted[bridgeName(r.chain)], "-A "+bridgeName(r.chain)+text)
		} else if strings.HasPrefix(r.chain, bridgePrefix) {
			present[r.chain] = append(present[r.chain], "-A "+r.text)
		}
	}
	for _, c := range t.chains {
		name := bridgeName(c.name)
		switch {
		case c.owner.bridged() && (owners[name] == nil || !slices.Equal(wanted[name], present[name])):
			change.emptied, change.added = append(change.emptied, chain{name: name}), append(change.added, wanted[name]...)
		case c.owner.modes == bridgeMode && owners["KUBE-"+strings.TrimPrefix(c.name, bridgePrefix)] == nil:
			change.deleted = append(change.deleted, c)
		}
	}
	for _, r := range t.rules {
		if !bridged(r.target) || !owners[r.target].hookedBy(r) {
			continue
		}
		// Right behind kube-proxy's own jump, so that the copy stands to foreign rules as the original does.
		target := bridgeName(r.target)
		if !slices.ContainsFunc(t.rules, func(other rule) bool { return other.chain == r.chain && other.target == target }) {
			change.added = append(change.added,
				fmt.Sprintf(`-I %s %d -m comment --comment "kpmigrate: bridges a change of mode" -j %s`, r.chain, r.position+1, target))
		}
	}
	return change
}

// The priorities of a bridge, which sees only what the live rules did not translate.
const behindDNAT, behindSNAT = -99, 101

var baseChain = regexp.MustCompile(`^ +type (\w+) hook (\w+) priority `)

// copyNftables turns nft's listing of kube-proxy's table into the transaction that replaces the bridge. The stamp,
// which the bridge carries as its comment, changes with the rules.
func copyNftables(listing []string, bridge nftTable) (lines []string, stamp string) {
	var body []string
	digest := sha256.New()
	for i := 1; i < len(listing); i++ {
		line := listing[i]
		if strings.HasPrefix(line, "  comment ") {
			continue
		}
		switch base := baseChain.FindStringSubmatch(line); {
		case base == nil:
		case base[1] == "nat" && base[2] == "postrouting":
			line = fmt.Sprintf("%s%d;", base[0], behindSNAT)
		case base[1] == "nat":
			line = fmt.Sprintf("%s%d;", base[0], behindDNAT)
		case !guardsLoadBalancers(listing[i:]):
			continue // unhooked, since it would refuse traffic whatever the live rules say
		}
		if !strings.Contains(line, " expires ") { // a client's session affinity
			digest.Write([]byte(line + "\n"))
		}
		body = append(body, " "+line)
	}
	stamp = fmt.Sprintf("bridges a change of mode, %.8x", digest.Sum(nil))
	return append([]string{
		"add table " + bridge.String(), "delete table " + bridge.String(), fmt.Sprintf("table %s { comment %q;", bridge, stamp),
	}, body...), stamp
}

// guardsLoadBalancers reports whether the chain at the start of the listing enforces loadBalancerSourceRanges.
// Without it, the copy would let anyone in.
func guardsLoadBalancers(listing []string) bool {
	end := max(0, slices.Index(listing, "  }"))
	return slices.ContainsFunc(listing[:end], func(line string) bool { return strings.HasSuffix(line, " firewall-check") })
}
