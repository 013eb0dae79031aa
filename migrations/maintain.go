package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// maintain looks after a node whose proxy stays as it is.
func maintain(m move) []plan.Phase {
	return []plan.Phase{
		settled(m.labelNew(), m.enableAgent(), m.updateIdleManifests(), m.cleanOldMode(), m.finishInterruptedRun(), m.verifyMended(), m.recheck()),
	}
}

// leaveAlone keeps DaemonSets off a node whose proxy is not ours to change.
func leaveAlone(m move) []plan.Phase { return []plan.Phase{settled(m.labelNew())} }

func (m move) updateIdleManifests() (list steps) {
	for _, manifest := range idle(m.From) {
		why := "the installer no longer writes its own"
		if manifest.Foreign() {
			why = "it could start a proxy later"
		}
		kept := slices.ContainsFunc(m.To.Manifests, func(other layout.Manifest) bool { return other.Path == manifest.Path })
		list = append(list, when(!kept, erase(manifest, false, why))...)
	}
	for _, manifest := range slices.Backward(idle(m.To)) {
		list = append(list, when(!slices.ContainsFunc(m.From.Manifests, manifest.Same), write(manifest, true))...)
	}
	return list
}

func (m move) finishInterruptedRun() steps {
	return slices.Concat(
		when(m.LeftCordoned(), step(tasks.Uncordon{}, "an interrupted run left it cordoned")),
		when(m.HasSpareFiles(), step(tidy(m.To), "an interrupted run left them")),
		m.revokeSpareCredentials())
}
