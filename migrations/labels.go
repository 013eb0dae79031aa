package migrations

import (
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// A default DaemonSet starts a proxy on every unlabelled node, also on one that runs something else. Such a node takes
// a label before that DaemonSet comes, and gives it up only after it has gone.

// decideEarlyLabels sets m.labels, which the node has when its turn comes, and m.Safe.Labels, which a put-back gives it.
// It returns the step that writes the former.
func (m *move) decideEarlyLabels(shared *shared) steps {
	m.labels = m.From.Labels
	var why string
	switch {
	case m.runsOnlyAnIntruder():
		m.labels.Slot = ""
		m.Safe.Labels.Slot = ""
		why = "with the label, the DaemonSet would stop the proxy that has come back, before this node's turn"
	case m.From.Exposed():
		if !m.Swaps {
			m.labels.Slot = m.To.Labels.Slot
		} else if shared.opensDefault {
			m.labels.Slot = string(m.From.State)
		}
		why = "no DaemonSet may start a proxy there"
	case m.Node.Unpinned:
		why = "it joined that pool, and must stay when the pool's selector changes"
	}
	before := m.From.Labels
	if m.Node.Unpinned {
		before.Slot = ""
	}
	if m.Node.SpareSlot != "" {
		before.Slot = m.Node.SpareSlot
		why = "its pool has gone"
	}
	if m.Safe.Exposed() && shared.hasDefault {
		m.Safe.Labels.Slot = string(m.Safe.State)
	}
	return label(before, m.labels, why)
}

// runsOnlyAnIntruder holds where the only proxy is one that an upgrade brought back, and the node is to have one.
func (m move) runsOnlyAnIntruder() bool {
	intruded := m.From.State == layout.DaemonSet && m.From.Intruded(m.World.Objects) && m.World.Daemons[layout.Default()] == nil
	return intruded && m.Swaps && m.To.State.Runs()
}

// decideLateLabels adds to m.To a label that the goal lacks, but that the node needs until the shared objects are final.
// It returns the step that then takes the label away.
func (m *move) decideLateLabels(shared *shared) steps {
	final := m.Goal.Nodes[m.Node.UID].Labels
	if m.Goal.Transit != "" && m.To.Labels.Slot == m.Goal.Transit {
		// Any earlier, and the pool would stop the node's proxy, since its DaemonSet no longer selects the node.
		return label(m.To.Labels, final, "the installer's DaemonSet has adopted its pod")
	}
	if !m.To.Exposed() || !shared.hasDefault {
		return nil
	}
	m.To.Labels.Slot = m.labels.Slot
	if m.Swaps {
		m.To.Labels.Slot = string(m.To.State)
	}
	return when(m.Goal.Complete, label(m.To.Labels, final, "no DaemonSet is left to keep off the node"))
}

func label(before, after layout.Labels, why string) steps {
	return when(before != after, step(tasks.Label{Before: before, After: after}, why))
}
