package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// reconfigureDaemonSet changes version, mode or settings by moving the node to another DaemonSet. The old one stays
// for a put-back. The label goes to "off" first, so that the old pod has gone before the new one starts. A node that can
// have no fallback must not be left at "off" by a killed run, and so gets its new label in one write.
func reconfigureDaemonSet() route {
	return route{from: layout.DaemonSet, to: layout.DaemonSet, runbook: handover}
}

// reconfigureStatic exchanges one manifest for another. The old proxy's files stay until the new one has synced.
func reconfigureStatic() route {
	return route{from: layout.Static, to: layout.Static, runbook: handover}
}

// reconfigureWithoutShell moves a node between DaemonSets through the API alone, as on Talos and Bottlerocket.
func reconfigureWithoutShell(m move) []plan.Phase {
	return []plan.Phase{
		do(m.pullImage(), m.probeBefore(), m.cordon(), step(m.withoutFallback(), whyOneWrite)).
			undo(m.uncordon()),
		do(m.swapPods(), m.outlastOwnProbes(), m.verify()).
			undo(m.reversed().swapPods()),
		settled(m.uncordon()),
	}
}

func (m move) swapPods() steps {
	var gone tasks.Task = tasks.AwaitGone{AwaitsPods: true}
	if m.puttingBack {
		gone = tasks.Briefly{Task: gone}
	}
	return slices.Concat(
		step(m.leaveDaemonSet(), "on a full node the new pod would evict a workload"),
		step(gone, "its rules keep serving meanwhile"),
		step(tasks.Label{Before: m.between, After: m.To.Labels}, "the DaemonSet then starts its pod"),
		step(tasks.AwaitPod{Pool: m.To.Labels.Slot, Proxy: m.New()}, "if it fails, the old proxy is put back"))
}

func (m move) leaveDaemonSet() tasks.LeaveDaemonSet {
	return tasks.LeaveDaemonSet{
		Off:      tasks.Label{Before: m.labels, After: m.between},
		Next:     m.To.Labels,
		Restart:  m.labels.Slot == m.To.Labels.Slot,
		Expected: m.LacksFallback() || m.Node.APIOnly(),
		PutBack:  m.puttingBack,
	}
}
