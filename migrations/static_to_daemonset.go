package migrations

import (
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// staticToDaemonSet removes the manifest, and then lets the DaemonSet onto the node by its label (kubernetes#50705).
// The old manifest is the fallback. Where an installer such as kops would write it again at the next boot, a shadow
// takes its place.
func staticToDaemonSet() route {
	return route{from: layout.Static, to: layout.DaemonSet, runbook: handover}
}

// writeIdleManifests gives a node without a static proxy its shadow. That comes after the handover, since it would
// have hidden the fallback.
func (m move) writeIdleManifests() steps {
	return when(len(m.To.WithRole(layout.Running)) == 0, m.writeManifest())
}
