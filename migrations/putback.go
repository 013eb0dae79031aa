package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps that undo a failure on one node. None of them is a check that could keep the old proxy from starting.

// reversed is the move from the failed proxy back to the safe one, whose steps undo those of m.
func (m move) reversed() move {
	back := m
	back.From, back.To = m.To, m.Safe
	back.labels = m.To.Labels
	back.between = layout.Labels{Slot: layout.SlotOff}
	back.puttingBack = true
	return back
}

func (m move) stopNewProxy() steps {
	gone := tasks.AwaitGone{AwaitsPods: true, AwaitsFreeName: m.Safe.State == layout.Static}
	return slices.Concat(
		when(len(m.Fallback) > 0, step(tasks.Briefly{Task: tasks.Rearm{}}, "the node is about to have no proxy again")),
		m.bridgeBack(),
		m.reversed().stopProxy(),
		step(tasks.Briefly{Task: gone}, "the old proxy needs its place"))
}

func (m move) startOldProxy() steps {
	back := m.reversed()
	return slices.Concat(back.startProxy(), back.writeIdleManifests(), m.cleanFailedMode())
}

// abandon ends a handover that failed. If it failed early, what ran before it still runs, and keeps its files and its
// token. The diversion goes first, while the watchdog would still take it out if we could not.
func (m move) abandon() steps {
	ours := slices.DeleteFunc(slices.Clone(m.From.Manifests), func(manifest layout.Manifest) bool { return manifest.Spec == "" })
	left := m
	left.To = layout.Node{Manifests: slices.Concat(m.Safe.Manifests, ours)}
	return slices.Concat(
		m.endDiversion(),
		step(tidy(left.To), whyTidy),
		when(len(left.To.OwnSpecs()) == 0, left.revokeSpareCredentials()),
		m.uncordon())
}
