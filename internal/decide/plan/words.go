package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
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
	var parts []string
	others := len(n.Differences)
	if before.State != after.State {
		parts = append(parts, fmt.Sprintf("%s -> %s", before.State, after.State))
	}
	for _, pair := range [][2]string{{before.Mode, after.Mode}, {before.Version, after.Version}} {
		if pair[0] != "" && pair[1] != "" && pair[0] != pair[1] {
			parts, others = append(parts, pair[0]+" -> "+pair[1]), others-1
		}
	}
	switch {
	case !n.Swaps:
		return "stays " + string(before.State)
	case others > 0:
		parts = append(parts, "new settings")
	case len(parts) == 0:
		return "restart"
	}
	return strings.Join(parts, ", ")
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

// Aims identifies what the plan does to nodes, whichever they are. A canary and its completion share one.
func (p *Plan) Aims() []string {
	const most = 20
	aims := map[string]bool{}
	for _, n := range p.Nodes {
		if n.Swaps {
			aims[fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, n.To, n.Differences)))] = true
		}
	}
	return slices.Sorted(maps.Keys(aims))[:min(most, len(aims))]
}

// Marks identifies each new form and each new setting by itself, so that one is recognised in the company of others.
func (p *Plan) Marks() []string {
	const most = 50
	marks := map[string]bool{}
	for _, n := range p.Nodes {
		changes := n.Differences
		if n.Node.State != n.To && n.Node.State != layout.Broken && n.Node.State != layout.Both {
			changes = append(slices.Clip(changes), string(n.To))
		}
		for _, change := range changes {
			if n.Swaps {
				marks[fmt.Sprintf("%.4x", sha256.Sum256([]byte(change)))] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(marks))[:min(most, len(marks))]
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
