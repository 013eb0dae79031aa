package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/tasks"
)

const whyOneWrite = "it has no fallback, so a killed run must not leave it between two proxies"

// armWatchdog covers the time in which the node has no proxy. A run that died then would leave it with frozen rules, and
// with a label that keeps every DaemonSet away.
func (m move) armWatchdog() steps {
	switch {
	case m.FallsBackOnUnit():
		return step(tasks.Arm{Unit: m.To.Unit.Name}, "if this run dies, the node starts the unit by itself")
	case len(m.Fallback) > 0:
		return step(m.arm(), "if this run dies, the node starts a proxy by itself")
	}
	// Any other node without a fallback has the operator's consent, or no working proxy to lose.
	return when(m.LacksFallback() && m.BetweenDaemonSets(), step(m.withoutFallback(), whyOneWrite))
}

func (m move) arm() tasks.Arm {
	task := tasks.Arm{Fallback: m.Fallback[0].File, Removal: m.Removes(), Otherwise: m.withoutFallback()}
	for _, coming := range m.To.WithRole(layout.Running) {
		if coming.Path != task.Fallback.Path {
			task.Replaces = coming.Path
		}
	}
	return task
}

func (m move) withoutFallback() tasks.WithoutFallback {
	return tasks.WithoutFallback{
		OneWrite: m.BetweenDaemonSets(),
		Allowed:  m.Request.Allows(request.TrapNoWatchdog) || m.IsRecovery(),
	}
}

// armForRemoval is empty unless the removal could cut our own way to the node, and so has a fallback.
func (m move) armForRemoval() steps {
	if len(m.Fallback) == 0 {
		return nil
	}
	return slices.Concat(m.giveCredential(), m.writeStaticFiles(), step(m.arm(), "the API may reach the kubelet through a Service"))
}

// disarmAfterRemoval keeps every file that a put-back needs.
func (m move) disarmAfterRemoval() steps {
	needed := layout.Node{Manifests: slices.Concat(m.From.Manifests, m.Safe.Manifests, m.Fallback)}
	return when(len(m.Fallback) > 0, step(tasks.Disarm{Tidy: tasks.Tidy{Keep: needed.OwnSpecs()}}, "the node is still within reach"))
}
