package migrations

import (
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

func (m *move) changesMode() bool {
	before, after := m.p.settings(m.safe.Spec).Mode, m.p.settings(m.to.Spec).Mode
	return m.Swaps && before != "" && after != "" && before != after
}

// wipesRules reports whether the new proxy deletes the old one's rules before it has written its own.
func (m *move) wipesRules() bool {
	return m.changesMode() && (m.p.settings(m.safe.Spec).Mode == "nftables" || m.p.settings(m.to.Spec).Mode == "nftables")
}

func (m *move) bridge() []tasks.Step {
	from := m.p.settings(m.safe.Spec).Mode
	if !m.wipesRules() || from == "ipvs" {
		return nil
	}
	return step(tasks.Bridge{From: from, Scope: m.scope(from)}, "the new proxy deletes them before it writes its own")
}

func (m *move) awaitNetwork() []tasks.Step {
	if !m.changesMode() {
		return nil
	}
	return step(tasks.AwaitNetwork{}, "if it does not, the run stops at this node")
}

// cleanOtherModes removes what a proxy in another mode, or in the other iptables back end, left behind.
func (m *move) cleanOtherModes(n layout.Node) []tasks.Step {
	mode := m.p.settings(n.Spec).Mode
	if !n.State.Healthy() || mode == "" || m.Node.APIOnly() || !m.changesMode() && (!n.Clean || m.from.Clean) {
		return nil
	}
	scope := m.scope(mode)
	scope.DrainTimeout = ipvsDrain
	return step(tasks.Clean{Scope: scope}, "stale rules would send traffic to endpoints that have gone")
}
