// Package goal decides where a run ends: facts and options go in, and a layout of the whole cluster comes out. It
// knows no steps. It refuses only a wish that no layout could meet; whether the way there is safe is for preflight.
// Package migrations has the glossary.
package goal

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Goal starts as a copy of the present, so whatever no rule touches stays as it is.
type Goal struct {
	layout.Layout
	Past
	*Proxies
	Options request.Request
	// Plan is begun here, with the run's identity, what the record will say, and what was found while deciding.
	Plan      *plan.Plan
	Installer Tenure
	Obstacle  string // why the installer cannot hold the result
	// Scaffolding exists only during the run, and Transit is its pool on the way to the installer's DaemonSet, if any.
	Scaffolding map[kube.Ref]kube.Object
	Transit     string
	Switchover  Switchover

	wishes    map[*facts.Node]wish
	version   string // the cluster's
	takesOver func() bool
	rewritten bool // the installer's own objects get another proxy
	detour    bool // every proxy stays, and leaves IPVS mode
}

// Tenure is what becomes of the installer's DaemonSet.
type Tenure int

// The tenures.
const (
	InCharge Tenure = iota // the result is the installer's own arrangement
	HeldBack               // a gate keeps it off some nodes, until an upgrade overwrites that
	Retired
)

func begin(w *facts.World, options request.Request, runID string) *Goal {
	g := &Goal{
		Layout: w.Layout(), Past: pastOf(w), Options: options, wishes: map[*facts.Node]wish{},
		version: clusterVersion(w), Scaffolding: map[kube.Ref]kube.Object{},
		Plan: &plan.Plan{RunID: runID, RunNumber: 1, Wanted: w.Record.Wanted, Complete: true},
	}
	g.Specs, g.Objects, g.Switches = map[string]proxy.Spec{}, maps.Clone(w.Objects), maps.Clone(w.Switches)
	for _, journal := range w.Journals {
		maps.Copy(g.Specs, journal.Start.Specs)
	}
	maps.Copy(g.Specs, w.Specs)
	for _, run := range w.Record.Runs {
		g.Plan.RunNumber = max(g.Plan.RunNumber, run.Number+1)
	}
	if run := w.Record.Unfinished(); run != nil {
		g.Plan.RunID, g.Plan.RunNumber = run.ID, run.Number
	}
	g.Proxies = newProxies(w, g.Specs, g.Plan.RunNumber)
	g.takesOver = sync.OnceValue(g.asksTooMuchOfInstaller)
	g.recallReleased()
	return g
}

// ForRun aims at what the options, the inventory and the record ask for. runID is used unless an unfinished run is
// continued.
func ForRun(w *facts.World, options request.Request, runID string) *Goal {
	g := begin(w, options, runID)
	g.decideRun()
	return g
}

func (g *Goal) decideRun() {
	g.decideWishes()
	g.decideRecord()
	place := g.newPlacement(g.handBack())
	place.decideNodes()
	place.decideShared()
	place.decideTransit()
	g.keepAccount()
	g.offerResets()
	if g.Earlier != nil {
		g.Plan.Complete = !slices.ContainsFunc(g.World.Nodes, g.outOfReach)
		g.Plan.ChangesRecord = g.Plan.ChangesRecord || g.Plan.Complete // it was killed just before its end
	}
	g.decideSwitchover()
	g.recordReplacement()
}

func (g *Goal) refuse(host, format string, args ...any) {
	g.Plan.Add(plan.Refusal, host, format, args...)
}

// Accounted reports whether we know what every node runs: we have read its host, or labelled it in an earlier run.
func Accounted(w *facts.World) bool {
	return !slices.ContainsFunc(w.Nodes, func(n *facts.Node) bool {
		labelled := n.Host == nil && n.Labels.Slot != "" && n.Labels.Slot != layout.SlotOff
		return !n.Windows && n.Seen == nil && !labelled
	})
}

// want adds objects to the goal. One that exists with the server's defaults filled in stays as it is.
func (g *Goal) want(objects map[kube.Ref]kube.Object) {
	for ref, object := range objects {
		if !g.Objects[ref].Covers(object) {
			g.Objects[ref] = object
		}
	}
}

func (g *Goal) hasDefault() bool { return g.Objects[layout.Default()] != nil }

// installerFor returns the DaemonSet that would serve the node if every gate were open.
func installerFor(n *facts.Node, installers []layout.Daemon) *layout.Daemon {
	for i, daemon := range installers {
		open := &corev1.Node{ObjectMeta: n.Object.ObjectMeta, Spec: n.Object.Spec}
		open.Labels = map[string]string{}
		maps.Copy(open.Labels, n.Object.Labels)
		delete(open.Labels, layout.SlotLabel)
		if daemon.OptIn() {
			open.Labels[layout.ReadyLabel] = daemon.Spec.Template.Spec.NodeSelector[layout.ReadyLabel]
		}
		if daemon.Selects()(open) {
			return &installers[i]
		}
	}
	return nil
}
