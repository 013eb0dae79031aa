package migrations

import (
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

func restoration() route { return route{from: layout.None, to: anyState, runbook: restore} }

// restore starts a proxy on a node that has none, so there is nothing to stop and nothing to fall back on.
func restore(m move) []plan.Phase {
	return []plan.Phase{
		ahead(m.giveCredential(), m.writeStaticFiles(), m.pullImage(), m.probeBefore()).
			then(m.checkKubelet(), m.cordon()).
			undo(m.abandon()),
		do(m.removeIdleManifests()).
			undo(m.startOldProxy()),
		do(m.startProxy(), m.outlastOwnProbes(), m.cleanOldMode(), m.verify()).
			undo(m.stopNewProxy()),
		settled(m.writeIdleManifests(), m.tidyUp(), m.uncordon()),
	}
}
