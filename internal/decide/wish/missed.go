package wish

import (
	"cmp"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// A run goes on without a node that is not ready. The record then notes what that node has missed, and the first run
// after its return catches it up. So no run stays open for a machine that may never come back.

// missedChanges is what each node that is outside this run lacks once the run has ended.
func (d *decider) missedChanges(wishes Wishes) map[string]record.Missed {
	behind := map[string]record.Missed{}
	for _, n := range d.World.Nodes {
		if _, caughtUp := wishes.Nodes[n]; caughtUp {
			continue
		}
		missed, lags := d.World.Record.Wanted.Behind[n.Name]
		if n.PassedOver() && (n.Host != nil || !d.World.Limited) {
			if more, found := d.changeOfPeers(n, missed, wishes); found {
				missed, lags = more, true
			}
		}
		if lags {
			behind[n.Name] = missed
		}
	}
	return behind
}

// changeOfPeers adds what this run does to most of the nodes that are declared like n and run the proxy that n is to have.
func (d *decider) changeOfPeers(n *facts.Node, missed record.Missed, wishes Wishes) (_ record.Missed, found bool) {
	// This is empty for a static proxy, whose host was not read. Then every node that is declared alike is a peer.
	due := cmp.Or(missed.Spec, d.StartOf(n).Spec)
	peers, changing := 0, 0
	newSpecs := map[string]int{}
	for peer, w := range wishes.Nodes {
		start := d.StartOf(peer).Mended()
		if due != "" && start.Spec != due || !basis.DeclaredAlike(n, peer) {
			continue
		}
		peers++
		switch {
		case w.Spec != "" && start.Spec != "" && w.Spec != start.Spec:
			newSpecs[w.Spec]++
			changing++
		case w.State != start.State && (start.State.Runs() || start.State == layout.None):
			changing++
		}
	}
	if 2*changing <= peers {
		return missed, false
	}
	missed.Spec = cmp.Or(facts.Commonest(newSpecs), missed.Spec)
	if d.Request.To == layout.None {
		missed.Replacement = d.Request.Replacement
		missed.EnableReplacement = d.Request.EnableReplacement
	} else if d.Request.To != "" || d.Request.RestoreProxy {
		missed = record.Missed{Spec: missed.Spec}
	}
	return missed, true
}

// missedForm is the form that this run's flags ask of a node that it passes over, or empty. What the inventory asks
// needs no note, since the next run reads that again.
func (d *decider) missedForm(n *facts.Node) layout.State {
	if !n.PassedOver() || n.Host == nil || d.Request.To == "" && !d.Request.RestoreProxy {
		return ""
	}
	w := d.formOf(n)
	revives := w.State.Runs() && d.Recorded[n.Name] == layout.None && !d.Request.RestoreProxy
	if !w.Explicit || revives {
		return ""
	}
	return w.State
}

// missedSpec is the proxy that a node which is back has missed, or empty. It is also empty if no node or journal has
// that proxy any more.
func (d *decider) missedSpec(n *facts.Node) string {
	spec := d.World.Record.Wanted.Behind[n.Name].Spec
	if _, known := d.Specs[spec]; !known {
		return ""
	}
	return spec
}
