package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// runbook lists the phases of one node's work.
type runbook func(move) []plan.Phase

// route says which runbook leads from one state to another.
type route struct {
	from, to layout.State
	runbook  runbook
}

const anyState layout.State = "*"

func (r route) leads(from, to layout.State) bool {
	return (r.from == anyState || r.from == from) && (r.to == anyState || r.to == to)
}

// routes are tried in order. Each is in the file of its name.
func routes() []route {
	return []route{daemonSetToStatic(), staticToDaemonSet(), reconfigureDaemonSet(), reconfigureStatic(), removal(), restoration()}
}

func choose(c goal.Change) runbook {
	switch {
	case !c.Node.Managed():
		return leaveAlone
	case !c.Swaps && !c.Removes():
		return maintain
	case c.Node.APIOnly():
		return reconfigureWithoutShell
	}
	for _, r := range routes() {
		if r.leads(c.From.State, c.To.State) {
			return r.runbook
		}
	}
	// The node is broken or runs two proxies, as after a killed run; a rollback takes it back to such a state; or its
	// proxy moves to or from a systemd unit.
	return handover
}

// The words in which runbooks are written.

type steps = []tasks.Step

func step(task tasks.Task, why string) steps { return steps{{Task: task, Why: why}} }

// when is the steps if they apply.
func when(applies bool, list steps) steps {
	if !applies {
		return nil
	}
	return list
}

// independent lets the check that follows these steps begin beside them, which saves the turn a round trip. The look at a
// node's other pods, for example, needs nothing from the check of its kubelet.
func independent(list steps) steps {
	for i := range list {
		list[i].Independent = true
	}
	return list
}

// phase is one that has yet to say how it is undone.
type phase plan.Phase

// do is a phase that lies wholly within the node's turn.
func do(list ...steps) phase { return phase{Steps: slices.Concat(list...)} }

// ahead begins a phase with steps that touch nothing which runs, and so need not wait for the node's turn.
func ahead(list ...steps) phase {
	first := slices.Concat(list...)
	return phase{Steps: first, Ahead: len(first)}
}

// then adds the steps that must wait for the turn.
func (p phase) then(list ...steps) phase {
	p.Steps = append(p.Steps, slices.Concat(list...)...)
	return p
}

// undo completes a phase with the steps that run if it fails, or if a later one does. The latest phase is undone first.
func (p phase) undo(list ...steps) plan.Phase {
	p.Undo = slices.Concat(list...)
	return plan.Phase(p)
}

// settled is a phase after the new proxy has proved itself. Its failure stops the run, and puts nothing back.
func settled(list ...steps) plan.Phase {
	return plan.Phase{Steps: slices.Concat(list...), Settled: true}
}
