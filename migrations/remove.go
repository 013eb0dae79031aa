package migrations

import (
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

const hookTimeout = 10 * time.Minute

// remove takes the proxy away for good. Its rules keep serving until they are cleaned, so only a probe after that
// proves the replacement. On a node whose proxy has gone already, the probes and the clean-up remain.
func remove(m move) []plan.Phase {
	return []plan.Phase{
		do(m.checkReplacement(), m.checkKubelet(), m.cordon(), m.drain(), m.startProbePod(), m.probeBefore()).
			undo(m.abandon()),
		do(m.removeIdleManifests(), m.stopProxy(), m.awaitOldProxyGone(), m.switchReplacementOn(), m.cleanAllRules(), m.verify()).
			undo(m.startRemovedProxy()),
		settled(m.labelNew(), m.writeIdleManifests(), m.disarm(), m.uncordon()),
	}
}

// hooks reports whether it is the operator's command that switches the replacement on.
func (m move) hooks() bool { return m.Options.NodeHook != "" && m.Swaps }

func (m move) checkReplacement() steps { return when(!m.hooks(), m.awaitReplacement()) }

func (m move) switchReplacementOn() steps {
	return when(m.hooks(), append(step(tasks.Hook{Command: m.Options.NodeHook, Timeout: hookTimeout}, "as asked"), m.awaitReplacement()...))
}

func (m move) awaitReplacement() steps {
	if m.World.Replacement == nil || m.Options.Replacement != "" {
		return nil
	}
	return step(tasks.AwaitReplacement{Name: m.World.Replacement.Name}, "it is about to carry all Service traffic")
}

func (m move) drain() steps {
	return when(m.Swaps && m.Options.Drain, step(tasks.Drain{Timeout: m.Options.DrainTimeout, DeleteEmptyDir: m.Options.DeleteEmptyDir}, "as asked"))
}

func (m move) cleanAllRules() steps {
	return step(tasks.Clean{Scope: m.Scope("")}, "stale rules would hide the replacement")
}

func (m move) putsBack() bool {
	return !m.CameBack() && (m.Safe.State.Healthy() || m.Safe.State == layout.Both)
}

func (m move) startRemovedProxy() steps { return when(m.putsBack(), m.startOldProxy()) }
