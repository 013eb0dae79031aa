package goal

import (
	"cmp"
	"errors"

	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// A systemd unit can run kube-proxy itself, have it built in (k3s), or write its static pod (RKE2).

func (p *placement) asUnit(n *facts.Node, w wish.Wish) (layout.Node, error) {
	if p.UnitOf(n).State() != w.State {
		return layout.Node{}, errors.New("it has no unit to run a proxy: pass --to")
	}
	_, beforeRemoval := p.Removal(n)
	to := layout.Node{Name: n.Name, State: w.State, Spec: cmp.Or(p.StartOf(n).Spec, beforeRemoval.Spec), Labels: n.Labels}
	if n.State != w.State || n.Labels.Slot == layout.SlotOff {
		to.Labels.Slot = string(w.State)
	}
	return to, nil
}

// unitFor turns a unit's proxy off where something else takes its place. One that the operator has turned off is left
// as it is.
func (p *placement) unitFor(n *facts.Node, state layout.State) layout.Unit {
	unit := p.UnitOf(n)
	wasOn := unit.Enabled || p.StartOf(n).Unit.Enabled
	switch {
	case unit.Name == "":
	case unit.Kind == layout.Writes:
		// A shadow manifest is enough against its static pod, so the restart that its switch takes must be asked for.
		if unit.DropIn || wasOn && p.Request.InstallerOff {
			return unit.Turned(false)
		}
	case state.InUnit() || wasOn:
		return unit.Turned(state.InUnit())
	}
	return unit
}

// TurnsUnit reports whether the proxy of the node's unit is switched on or off.
func (c Change) TurnsUnit() bool {
	return c.Node.Managed() && c.To.Unit.Name != "" && c.From.Unit != c.To.Unit
}

// RestartsUnit reports whether that takes a restart of k3s or RKE2, and with it of the kubelet.
func (c Change) RestartsUnit() bool { return c.TurnsUnit() && c.To.Unit.Kind != layout.Runs }
