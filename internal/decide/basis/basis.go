// Package basis holds what every stage of planning starts from: the facts, the request, and what earlier runs have
// left. It decides nothing. Package planner shows the stages in their order.
package basis

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Basis is the input of one plan. No stage changes it, except that Proxies learns of each proxy that a stage derives.
type Basis struct {
	World   *facts.World
	Request request.Request
	*Proxies

	RunID     string // the run that the plan starts, continues or undoes
	RunNumber int
	// Undoes lists the runs that a rollback undoes, oldest first.
	Undoes   []record.Run
	Rollback bool
	// Detour is set for the first part of a run that must take every proxy out of IPVS mode before it can switch to
	// Calico. Every proxy keeps its form in that part.
	Detour bool

	// Earlier is the journal of the run that this one continues or undoes, or nil.
	Earlier *record.Journal
	// Recorded is the state that the record wants of each node, by the node's name.
	Recorded map[string]layout.State

	orphans orphans
}

// ForRun is the basis of a run. newRunID is used unless there is an unfinished run, which the plan then continues.
func ForRun(w *facts.World, r request.Request, newRunID string) *Basis {
	w = passingOver(w)
	return newBasis(w, withMissedFlags(w, r), newRunID)
}

func newBasis(w *facts.World, r request.Request, newRunID string) *Basis {
	b := &Basis{World: w, Request: r, RunID: newRunID, RunNumber: 1, Recorded: w.Record.Wanted.States(w.Names())}
	for _, run := range w.Record.Runs {
		b.RunNumber = max(b.RunNumber, run.Number+1)
	}
	if open := w.Record.Unfinished(); open != nil {
		b.RunID = open.ID
		b.RunNumber = open.Number
		b.Earlier = w.Journals[open.ID]
	}
	b.Proxies = newProxies(w, b.RunNumber)
	b.orphans = b.recallOrphans()
	return b
}

// ForRollback is the basis of a rollback to where the first of the runs started. The world must hold their journals.
func ForRollback(w *facts.World, r request.Request, runs []record.Run) *Basis {
	r.Allow = slices.Concat(r.Allow, trapsOfTheWayOn())
	b := newBasis(w, r, "")
	b.Rollback = true
	b.Undoes = runs
	b.RunID = runs[0].ID
	b.Earlier = nil
	for _, run := range runs {
		b.Earlier = b.Earlier.Then(w.Journals[run.ID])
	}
	return b
}

// ForDetour is the basis of the first part of b's run: see Basis.Detour.
func (b *Basis) ForDetour() *Basis {
	r := b.Request
	r.To = ""
	r.EnableReplacement = false
	r.ChangeMode = true
	detour := newBasis(b.World, r, b.RunID)
	detour.Detour = true
	return detour
}

// Present is the cluster as it is, in a copy that the caller may edit.
func (b *Basis) Present() layout.Layout {
	present := b.World.Layout()
	present.Specs = b.Specs
	for _, n := range b.World.Nodes {
		node := n.Node
		node.Spec = b.LikelySpec(n)
		present.Nodes[n.UID] = node
	}
	return Copy(present)
}

// Copy returns a layout that can be edited without changing l. The two share their specs, which are only added to.
func Copy(l layout.Layout) layout.Layout {
	l.Nodes = maps.Clone(l.Nodes)
	l.Objects = maps.Clone(l.Objects)
	l.Switches = maps.Clone(l.Switches)
	return l
}

// trapsOfTheWayOn are the traps that guard against a proxy which is new to the cluster, or that the run being undone
// has accepted already. A rollback returns to what ran before, and may run unattended, so there they only warn.
func trapsOfTheWayOn() []string {
	return []string{request.TrapLocalhost, request.TrapDNSCache, request.TrapPluginMode, request.TrapServiceRestart}
}
