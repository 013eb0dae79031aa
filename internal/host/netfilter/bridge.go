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

// ErrNoBridge means that the old mode's rules cannot be copied, so new connections would fail between the two modes.
var ErrNoBridge = errors.New("cannot bridge the change of mode")

// ErrNothingToBridge means that the node has no rules of the old mode, and so has nothing to lose.
var ErrNothingToBridge = errors.New("there are no rules to copy")

// Bridge covers the moment in which a kube-proxy has deleted another mode's rules and not yet written its own. It
// installs a frozen copy of mode from's rules behind them, under names that kube-proxy does not know. An earlier
// bridge is brought up to date. Any Clean removes the bridge, as does WithdrawScript; scope.Keep plays no part here.
func Bridge(ctx context.Context, runner remote.Runner, from string, scope Scope) (changed bool, err error) {
	switch parseMode(from) {
	case 0:
		return false, unknownMode(from)
	case ipvsMode:
		return false, fmt.Errorf("%w: IPVS virtual servers cannot be copied, only diverted", ErrNoBridge)
	}
	scope.Keep = from
	n := &node{runner: runner, scope: scope}
	// The copy is always made with the proxy's own programs, if those can be had.
	if err := n.readWithImageIf(ctx, everyRule, func() bool { return true }); err != nil {
		return false, err
	}
	s, err := n.bridgeSteps()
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

// Bridgeable says why the rules of mode scope.Keep could not be carried over a change of mode, with the way out. An
// empty survey objects to nothing.
func (s Survey) Bridgeable(scope Scope) error {
	switch mode := parseMode(scope.Keep); {
	case s.kernel == "":
		return nil
	case mode == ipvsMode:
		return s.Divertible(scope)
	case mode == nftablesMode:
		return s.obtainable("nft", scope)
	}
	if err := s.canReadIPTables(scope); err != nil {
		return err
	}
	for _, id := range s.unreadable {
		if id.name == "nat" {
			return fmt.Errorf("iptables cannot read %s: move its native nftables rules to a table of their own", id)
		}
	}
	if err := s.misreadRules(); err != nil && !s.mountAdds(scope) {
		return fmt.Errorf("%w. Upgrade the host's iptables to 1.8.8 or later, or install ctr so that the image's can be used", err)
	}
	return nil
}

func (s Survey) canReadIPTables(scope Scope) error {
	for _, backend := range s.backendsInUse() {
		if err := s.obtainable("iptables-"+backend, scope); err != nil {
			return err
		}
	}
	return nil
}

// backendsInUse lists the back ends of iptables that hold chains of kube-proxy's. If none is seen to, it lists those
// that could not be read.
func (s Survey) backendsInUse() (backends []string) {
	for _, id := range s.tableIDs() {
		if id.name == "nat" && len(s.tables[id].chains) > 0 {
			backends = append(backends, id.backend)
		}
	}
	if len(backends) > 0 {
		return backends
	}
	for _, subject := range s.unseen {
		if _, backend, found := strings.Cut(subject, "tables-"); found {
			backends = append(backends, backend)
		}
	}
	return backends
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
	// The image is mounted by now, or cannot be.
	withoutImage := n.scope
	withoutImage.Image = ""
	if err := n.survey.Bridgeable(withoutImage); err != nil {
		if problem := n.survey.failures["image"]; problem != "" {
			return nil, fmt.Errorf("%w (the image could not be mounted: %s)", err, problem)
		}
		return nil, err
	}
	s := &steps{}
	tables := n.copyIPTables(s)
	families, err := n.copyNFTables(s)
	if err != nil {
		return nil, err
	}
	if len(tables)+len(families) == 0 {
		if problems := n.survey.readFailures(); len(problems) > 0 {
			return nil, errors.New(strings.Join(problems, "; "))
		}
		return nil, ErrNothingToBridge
	}
	for _, t := range n.survey.nftables {
		if t.name == bridgeTable && !slices.Contains(families, t.family) {
			s.delete("nftable", []string{t.String()})
		}
	}
	for _, change := range n.plan.tables {
		_, bridge := change.split()
		if !bridge.empty() && !slices.Contains(tables, change.id) {
			s.restore(bridge)
		}
	}
	return s, nil
}

// copyIPTables adds the steps for iptables mode, and returns the tables that will have a copy.
func (n *node) copyIPTables(s *steps) (copied []tableID) {
	if n.plan.keep != iptablesMode {
		return nil
	}
	stale := n.plan.staleBackend(n.survey)
	for _, id := range n.survey.tableIDs() {
		nat := n.survey.tables[tableID{id.command, id.backend, "nat"}]
		if id.backend == stale || !nat.serves() {
			continue
		}
		copied = append(copied, id)
		change := n.survey.tables[id].bridge(id)
		if !change.empty() {
			s.restore(change)
		}
	}
	return copied
}

// copyNFTables adds the steps for nftables mode, and returns the families that will have a copy.
func (n *node) copyNFTables(s *steps) (families []string, err error) {
	for _, t := range n.survey.nftables {
		if t.name != nftablesTable || n.plan.keep != nftablesMode {
			continue
		}
		listing := n.survey.listings[t]
		if err := checkListing(t, listing); err != nil {
			return nil, fmt.Errorf("%w. Upgrade the host's nft, or install ctr so that the image's can be used", err)
		}
		families = append(families, t.family)
		bridge := nftTable{t.family, bridgeTable}
		lines, stamp := bridgeTransaction(listing, bridge)
		upToDate := strings.Contains(strings.Join(n.survey.listings[bridge], "\n"), stamp)
		if !upToDate {
			s.feed("load_nftables", lines)
		}
	}
	return families, nil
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
	owners := chainOwners{}
	for _, c := range t.chains {
		owners[c.name] = c.owner
	}
	wanted, present := map[string][]string{}, map[string][]string{} // the rules of each copy
	for _, r := range t.rules {
		if owners.bridged(r.chain) {
			name := bridgeName(r.chain)
			wanted[name] = append(wanted[name], owners.copyRule(r))
		} else if strings.HasPrefix(r.chain, bridgePrefix) {
			present[r.chain] = append(present[r.chain], "-A "+r.text)
		}
	}
	change := tableChange{id: id}
	for _, c := range t.chains {
		name := bridgeName(c.name)
		outdated := owners[name] == nil || !slices.Equal(wanted[name], present[name])
		original := "KUBE-" + strings.TrimPrefix(c.name, bridgePrefix)
		switch {
		case c.owner.bridged() && outdated:
			change.emptied = append(change.emptied, chain{name: name})
			change.added = append(change.added, wanted[name]...)
		case c.owner.modes == bridgeMode && owners[original] == nil:
			change.deleted = append(change.deleted, c)
		}
	}
	change.added = append(change.added, t.missingHooks(owners)...)
	return change
}

// chainOwners holds the chains that one table has, by name.
type chainOwners map[string]*ownedChain

func (o chainOwners) bridged(name string) bool { return o[name] != nil && o[name].bridged() }

// copyRule is the command that adds a rule to its chain's copy, where it jumps to copies too.
func (o chainOwners) copyRule(r rule) string {
	text := strings.TrimPrefix(r.text, r.chain)
	if len(r.counters) > 0 {
		text = counterMatch.ReplaceAllString(text, "")
	}
	if o.bridged(r.target) {
		text = strings.TrimSuffix(text, r.target) + bridgeName(r.target)
	}
	return "-A " + bridgeName(r.chain) + text
}

// missingHooks puts a jump to each copy right behind kube-proxy's own, so that the copy stands to foreign rules as the
// original does.
func (t *table) missingHooks(owners chainOwners) (commands []string) {
	for _, r := range t.rules {
		if !owners.bridged(r.target) || !owners[r.target].hookedBy(r) {
			continue
		}
		target := bridgeName(r.target)
		hooked := slices.ContainsFunc(t.rules, func(other rule) bool { return other.chain == r.chain && other.target == target })
		if !hooked {
			commands = append(commands,
				fmt.Sprintf(`-I %s %d -m comment --comment "kpmigrate: bridges a change of mode" -j %s`, r.chain, r.position+1, target))
		}
	}
	return commands
}

// The priorities of a bridge, which sees only what the live rules did not translate.
const behindDNAT, behindSNAT = -99, 101

var baseChain = regexp.MustCompile(`^ +type (\w+) hook (\w+) priority `)

// bridgeTransaction turns nft's listing of kube-proxy's table into the transaction that replaces the bridge. The stamp,
// which the bridge carries as its comment, changes with the rules.
func bridgeTransaction(listing []string, bridge nftTable) (lines []string, stamp string) {
	var body []string
	digest := sha256.New()
	for i := 1; i < len(listing); i++ {
		line := listing[i]
		if strings.HasPrefix(line, "  comment ") {
			continue
		}
		base := baseChain.FindStringSubmatch(line) // the line up to the priority, the chain's type, and its hook
		switch {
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
	head := []string{
		"add table " + bridge.String(), // so that there is one to delete
		"delete table " + bridge.String(),
		fmt.Sprintf("table %s { comment %q;", bridge, stamp),
	}
	return append(head, body...), stamp
}

// guardsLoadBalancers reports whether the chain at the start of the listing enforces loadBalancerSourceRanges.
// Without it, the copy would let anyone in.
func guardsLoadBalancers(listing []string) bool {
	end := max(0, slices.Index(listing, "  }"))
	return slices.ContainsFunc(listing[:end], func(line string) bool { return strings.HasSuffix(line, " firewall-check") })
}
