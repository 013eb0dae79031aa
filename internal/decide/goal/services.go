package goal

import (
	"cmp"
	"errors"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// unitOf remembers a unit that is not to be seen while it restarts.
func (g *Goal) unitOf(n *facts.Node) layout.Unit {
	_, before := g.removal(n)
	return cmp.Or(n.Unit, g.startOf(n).Unit, before.Unit)
}

func (g *Goal) asUnit(n *facts.Node, w wish) (layout.Node, error) {
	if g.unitOf(n).State() != w.state {
		return layout.Node{}, errors.New("it has no unit to run a proxy: pass --to")
	}
	_, before := g.removal(n)
	goal := layout.Node{Name: n.Name, State: w.state, Spec: cmp.Or(g.startOf(n).Spec, before.Spec), Labels: n.Labels}
	if n.State != w.state || n.Labels.Slot == layout.SlotOff {
		goal.Labels.Slot = string(w.state)
	}
	return goal, nil
}

// unitFor turns a unit's proxy off where something else takes its place. One that the operator has turned off stays
// theirs.
func (g *Goal) unitFor(n *facts.Node, state layout.State) layout.Unit {
	s := g.unitOf(n)
	wasOn := s.Enabled || g.startOf(n).Unit.Enabled
	switch switchesOff := s.DropIn || wasOn && g.Options.InstallerOff; {
	case s.Kind == layout.Writes && switchesOff:
		return s.Turned(false)
	case s.Kind == layout.Writes || s.Name == "":
		return s
	case state.InUnit() || wasOn:
		return s.Turned(state.InUnit())
	}
	return s
}

// TurnsUnit reports whether the node's unit is switched on or off.
func (c Change) TurnsUnit() bool {
	return c.Node.Managed() && c.To.Unit.Name != "" && c.From.Unit != c.To.Unit
}

// RestartsUnit reports whether that takes a restart of the installer's service, and with it of the kubelet.
func (c Change) RestartsUnit() bool { return c.TurnsUnit() && c.To.Unit.Kind != layout.Runs }

// FallsBackOnUnit reports whether the watchdog would start the proxy's unit, which needs no files and no kubelet.
func (c Change) FallsBackOnUnit() bool {
	hasUnit := c.Safe.State == layout.Systemd || c.To.State == layout.Systemd
	return hasUnit && c.HandsOver() && c.Safe.State.Runs()
}
