// Package wish is the first stage of planning. It finds what each node should run, and who asked for that: a flag, the
// inventory, an earlier run, or nobody, in which case the node keeps what it has.
package wish

import (
	"slices"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Wish is what one node should run.
type Wish struct {
	State    layout.State
	Source   string // where State was asked for, such as "--to"
	Explicit bool   // State was asked for, and not merely found

	Spec    string // the ID of the wanted proxy; empty if that is not understood
	SpecErr error  // why it is not
	Base    string // the proxy to which the inventory's settings were applied
	// Declared is set when the inventory or a flag has a say in the settings, and Altered when that changes the proxy.
	Declared, Altered bool
	// CatchesUp is set when the node gets a proxy that it missed while it was not ready.
	CatchesUp bool
	// RestartReason says why a static proxy must start anew although its settings stay.
	RestartReason string
}

// FoundNone holds for a node that runs no proxy, and of which nothing was asked.
func (w Wish) FoundNone() bool { return w.State == layout.None && !w.Explicit }

// Wishes is the result of the stage.
type Wishes struct {
	// Nodes lacks those that stay as they are because we may not change them, or cannot tell what they should run.
	Nodes map[*facts.Node]Wish
	// Selectors are the inventory's entries that declare settings for the Nodes with some label, in its order.
	Selectors []*inventory.Host
	Record    record.Update
	Findings  finding.List
}

// decider collects the findings of one call.
type decider struct {
	*basis.Basis
	clusterVersion string
	// installerGoes reports whether the installer is retired, or will be for the sake of some node.
	installerGoes func() bool
	// These are asked for every node, and worked out once.
	rememberedValues func() proxy.Fields
	followed         map[string]string
	specEdits        map[[2]string][]edit

	findings finding.List
}

func newDecider(b *basis.Basis) *decider {
	d := &decider{Basis: b, clusterVersion: b.World.ClusterVersion()}
	d.installerGoes = sync.OnceValue(d.asksTooMuchOfInstaller)
	d.rememberedValues = sync.OnceValue(d.earlierValues)
	d.followed = map[string]string{}
	d.specEdits = map[[2]string][]edit{}
	return d
}

func (d *decider) report(found finding.List) { d.findings = append(d.findings, found...) }

// Decide finds the wish of every node that a run may change.
func Decide(b *basis.Basis) Wishes {
	d := newDecider(b)
	wishes := Wishes{Nodes: map[*facts.Node]Wish{}}
	for _, entry := range b.World.Selectors {
		if declaresSettings(entry) {
			wishes.Selectors = append(wishes.Selectors, entry)
		}
	}
	for _, n := range b.World.Nodes {
		if !n.Managed() {
			continue
		}
		w := d.formOf(n)
		if objection := d.objectionTo(n, w); objection != nil {
			d.report(objection)
			continue
		}
		wishes.Nodes[n] = d.withSettings(n, w)
	}
	d.report(d.removalsThatTheInventoryContradicts())
	d.report(d.jobWouldUndoOperator(wishes))
	wishes.Record = d.recordOf(wishes)
	wishes.Findings = d.findings
	return wishes
}

// Claims reports whether one of the Selectors matches the node. The default DaemonSet gives such a node up, so it
// needs a label.
func (w Wishes) Claims(n *facts.Node) bool {
	return slices.ContainsFunc(w.Selectors, func(entry *inventory.Host) bool {
		return layout.Selector(entry.NodeSelector).Matches(n.Object.Labels)
	})
}

// RemovesEverywhere reports whether nodes that join are to get no proxy either.
func (w Wishes) RemovesEverywhere() bool { return w.Record.Ahead.Default == layout.None }
