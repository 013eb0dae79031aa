package migrations

import (
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/tasks"
)

const (
	hookTimeout  = 10 * time.Minute
	agentRestart = 30 * time.Second // Felix takes up to 20 s to start in eBPF mode
)

func removal() route { return route{from: anyState, to: layout.None, runbook: remove} }

// remove takes the proxy away for good. Its rules keep serving until they are cleaned, so only a probe after that
// proves the replacement. On a node whose proxy has gone already, the probes and the clean-up remain.
func remove(m move) []plan.Phase {
	return []plan.Phase{
		ahead(m.drainIPVSForRemoval()).
			then(m.checkReplacement(), m.checkKubelet(), m.cordon(), m.drain(), m.startProbePod(), m.probeBefore(), m.armForRemoval()).
			undo(m.abandon()),
		do(m.removeIdleManifests(), m.stopProxy(), m.awaitOldProxyGone(), m.runHook(), m.enableAgent(), m.passHealthPorts(),
			m.cleanAllRules(), m.verify(), m.disarmAfterRemoval()).
			undo(m.hookStays(), m.spareRules(), m.startRemovedProxy(), m.disableAgent(), m.returnHealthPorts()),
		settled(m.labelNew(), m.writeIdleManifests(), m.tidyUp(), m.uncordon()),
	}
}

// hooks reports whether it is the operator's command that switches the replacement on.
func (m move) hooks() bool { return m.Request.NodeHook != "" && m.Swaps }

func (m move) agent(want replacement.Want, restart bool, why string) steps {
	return step(tasks.Agents{Name: m.World.Replacement.Name, Want: want, Restart: restart}, why)
}

func (m move) checkReplacement() steps {
	return when(!m.hooks() && !m.EnablesAgent(), m.awaitReplacement())
}

func (m move) awaitReplacement() steps {
	if m.Recognised() == nil {
		return nil
	}
	return m.agent(replacement.Serving, false, "it is about to carry all Service traffic")
}

func (m move) runHook() steps {
	if !m.hooks() {
		return nil
	}
	hook := tasks.Hook{Flag: "--node-hook", Command: m.Request.NodeHook, Timeout: hookTimeout}
	return slices.Concat(step(hook, "as asked"), when(!m.EnablesAgent(), m.awaitReplacement()))
}

func (m move) hookStays() steps {
	return when(m.hooks(), step(tasks.HookStays{}, "only you know what it did"))
}

// enableAgent comes after the proxy has gone, since an agent that moves node by node tries the health port only once.
func (m move) enableAgent() steps {
	if !m.EnablesAgent() && !m.freesHealthPort() {
		return nil
	}
	return slices.Concat(when(m.Selects(), step(tasks.Select{On: true}, "the agent's next pod then replaces kube-proxy")),
		m.agent(replacement.Answering, true, "it reads its settings, and tries the health port, only when it starts"))
}

func (m move) freesHealthPort() bool {
	if m.Recognised() == nil || !m.Swaps {
		return false
	}
	return m.World.Replacement.Has(replacement.Override) && m.World.Replacement.AnswersHealthPort
}

func (m move) disableAgent() steps {
	if !m.Selects() || !m.putsBack() {
		return nil
	}
	const why = "the proxy has synced"
	return slices.Concat(step(tasks.Select{}, why), m.agent(replacement.Off, true, why))
}

func (m move) spareRules() steps {
	r := m.World.Replacement
	if !m.putsBack() || !r.Has(replacement.CleanUp) {
		return nil
	}
	if !r.On && !m.Goal.Switchover.Enables {
		return nil
	}
	// A proxy whose rules the agent may delete is still better than none.
	list := m.switchover.aside().stopCleanUp(nil)
	for i := range list {
		list[i].Task = tasks.Briefly{Task: list[i].Task, Patience: agentRestart}
	}
	return list
}

func (m move) drain() steps {
	return when(m.Swaps && m.Request.Drain, step(tasks.Drain{Timeout: m.Request.DrainTimeout, DeleteEmptyDir: m.Request.DeleteEmptyDir}, "as asked"))
}

func (m move) cleanAllRules() steps {
	return step(tasks.Clean{Scope: m.Scope("")}, "stale rules would hide the replacement")
}

// putsBack also holds for a proxy that is broken, as one is whose rules the replacement has deleted: a new start mends that.
func (m move) putsBack() bool {
	hadOne := m.Safe.Mended().State.Runs() || m.Safe.State == layout.Both
	return hadOne && !m.CameBack() && !m.asksServers()
}

func (m move) startRemovedProxy() steps {
	m.Safe = m.Safe.Mended()
	return when(m.putsBack(), m.startOldProxy())
}
