package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Ends returns a node's proxy as it is, and as the plan leaves it.
func (p *Plan) Ends(n *NodePlan) (before, after layout.Proxy) {
	before = p.Goal.Proxy(n.Node.Node)
	if !n.Swaps {
		return before, before
	}
	return before, p.Goal.Proxy(p.Goal.Nodes[n.Node.UID])
}

// Move says in a few words what happens to a node's proxy, such as "daemonset -> static" or "v1.33.4 -> v1.33.5".
func (p *Plan) Move(n *NodePlan) string {
	before, after := p.Ends(n)
	if !n.Swaps {
		return "stays " + string(before.State)
	}
	var parts []string
	if before.State != after.State {
		parts = append(parts, fmt.Sprintf("%s -> %s", before.State, after.State))
	}
	unnamed := len(n.Differences)
	for _, pair := range [][2]string{{before.Mode, after.Mode}, {before.Version, after.Version}} {
		if pair[0] != "" && pair[1] != "" && pair[0] != pair[1] {
			parts = append(parts, pair[0]+" -> "+pair[1])
			unnamed--
		}
	}
	if unnamed > 0 {
		parts = append(parts, "new settings")
	}
	return cmp.Or(strings.Join(parts, ", "), "restart")
}

// Differences lists a node's changed settings, each with the variable that asks for it.
func (p *Plan) Differences(n *NodePlan) []string {
	differences := slices.Clone(n.Differences)
	for i, difference := range differences {
		if p.Rollback || n.Node.Host == nil || difference == n.RestartReason {
			continue
		}
		if asker := askerOf(difference, n.Node.Host); asker.Variable != "" {
			differences[i] += " (" + asker.Origin() + ")"
		}
	}
	return differences
}

// askerOf finds the variable behind a phrase of proxy.Diff, such as "setting iptables.syncPeriod 30s -> 7s".
func askerOf(difference string, host *inventory.Host) inventory.Setting {
	kind, rest, _ := strings.Cut(difference, " ")
	field, _, _ := strings.Cut(rest, " ")
	switch {
	case kind == "image" && host.Version.Value != "":
		return host.Version
	case kind == "mode":
		return host.Mode
	case kind == "setting" && strings.HasSuffix(host.ConfigSource, inventory.SetFlag) && proxy.Declares(host.Flagged.Config, field):
		return inventory.Setting{Variable: inventory.SetFlag}
	case kind == "setting" && proxy.Declares(host.Config, field):
		return inventory.Setting{Variable: "kube_proxy_config", File: host.ConfigSource}
	case len(host.Patches) > 0:
		return inventory.Setting{Variable: "kube_proxy_patches"}
	}
	return inventory.Setting{}
}

// Summary counts the nodes of each move.
func (p *Plan) Summary() string {
	counts := map[string]int{}
	for _, n := range p.Nodes {
		if n.Swaps {
			counts[p.Move(n)]++
		}
	}
	var parts []string
	for _, move := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", move, counts[move]))
	}
	return cmp.Or(strings.Join(parts, "; "), "no proxy restarted")
}

// Aims identifies each whole change that the plan makes to a node, whichever that is. A canary and the run that finishes
// it share one.
func (p *Plan) Aims() []string {
	const most = 20
	return p.fingerprints(most, func(n *NodePlan) []string { return []string{fmt.Sprint(n.To, n.Differences)} })
}

// Marks identifies each new form and each new setting by itself, so that one is recognised in the company of others.
func (p *Plan) Marks() []string {
	const most = 50
	return p.fingerprints(most, func(n *NodePlan) []string {
		if n.Node.State == n.To || n.Node.Unsound() {
			return n.Differences
		}
		return append(slices.Clip(n.Differences), string(n.To))
	})
}

// fingerprints hashes what describe says of each node whose proxy changes. The record stores these, so it holds no
// settings, and has room for only so many.
func (p *Plan) fingerprints(most int, describe func(*NodePlan) []string) []string {
	hashes := map[string]bool{}
	for _, n := range p.Nodes {
		if !n.Swaps {
			continue
		}
		for _, text := range describe(n) {
			hashes[fmt.Sprintf("%.4x", sha256.Sum256([]byte(text)))] = true
		}
	}
	return slices.Sorted(maps.Keys(hashes))[:min(most, len(hashes))]
}

// Unhealthy lists the nodes in scope that have no working proxy, or two, even when all goes well.
func (p *Plan) Unhealthy() (hosts []string) {
	for _, n := range p.Nodes {
		if _, after := p.Ends(n); after.State == layout.Broken || after.State == layout.Both {
			hosts = append(hosts, n.Node.DisplayName())
		}
	}
	return hosts
}
