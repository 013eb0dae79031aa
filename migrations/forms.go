package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// form is one way to run a proxy. A broken node may have several at once, or none.
type form struct {
	runs        func(layout.Node) bool
	stop, start func(move) steps
}

// forms start in this order, and stop in the reverse.
func forms() []form {
	return []form{
		{
			runs:  func(n layout.Node) bool { return len(n.WithRole(layout.Running)) > 0 },
			stop:  move.removeManifest,
			start: move.writeManifest,
		},
		{
			runs:  func(n layout.Node) bool { return n.Unit.HasProxy() },
			stop:  move.stopUnit,
			start: move.startUnit,
		},
		{
			runs:  func(n layout.Node) bool { return n.Daemon },
			stop:  move.labelOff,
			start: move.labelNew,
		},
	}
}

// stopProxy stops whatever the node runs. Where the label stops nothing, it marks the handover.
func (m move) stopProxy() steps {
	list := when(!m.From.Daemon, m.labelOff())
	for _, f := range slices.Backward(forms()) {
		list = append(list, when(f.runs(m.From), f.stop(m))...)
	}
	return list
}

// startProxy starts whatever the node should run. Where the label starts nothing, it comes last, and the
// check of the new proxy need not wait for it.
func (m move) startProxy() (list steps) {
	for _, f := range forms() {
		list = append(list, when(f.runs(m.To), f.start(m))...)
	}
	return slices.Concat(list, m.awaitFirstSync(), when(!m.To.Daemon, independent(m.labelNew())))
}
