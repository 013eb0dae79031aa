package goal

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// Switchover is what becomes of the replacement's own settings.
type Switchover struct {
	To replacement.Values
	// Start is what a failed switch goes back to.
	Start replacement.Values
	// Enables is set when the run sees to it that the replacement serves, and Disables that it no longer does where
	// there is a proxy. A move node by node can do both.
	Enables, Disables bool
	// Addressed is set when, with these settings, new agents reach the API at its own address.
	Addressed bool
}

// Drives reports whether the run switches the replacement one way or the other.
func (s Switchover) Drives() bool { return s.Enables || s.Disables }

func (g *Goal) decideSwitchover() {
	r, s := g.World.Replacement, &g.Switchover
	if !r.Has(replacement.Switch) {
		return
	}
	s.To, s.Start, s.Addressed = r.Values(), r.Values(), !r.TemplateViaClusterIP()
	var earlier replacement.Values
	if g.Earlier != nil {
		earlier = g.Earlier.Replacement
	}
	maps.Copy(s.Start, earlier)
	someWithout := slices.ContainsFunc(g.World.Nodes, g.LacksProxy)
	switch {
	case g.Plan.Rollback:
		g.returnTo(earlier, someWithout)
	case !someWithout:
		g.returnTo(g.beforeRemovals(earlier), false)
	case g.Options.EnableReplacement:
		g.switchOn()
	}
	// Our own Override says that a move is under way, whatever this run was asked.
	s.Disables = s.Disables || r.IsSet(r.Values(), replacement.Override) && !r.IsSet(s.To, replacement.Switch)
	g.spareRules()
}

// recordReplacement notes which plugin is to be watched from now on.
func (g *Goal) recordReplacement() {
	r, was := g.World.Replacement, g.World.Record.Wanted.Replacement
	name := was
	switch {
	case !slices.ContainsFunc(g.World.Nodes, g.LacksProxy):
		return
	case g.Options.Replacement != "":
		name, g.Plan.ChangesRecord = "", g.Plan.ChangesRecord || was != ""
	case r != nil && (r.On || g.Switchover.Enables):
		name = r.Name
	}
	g.Plan.Wanted.Replacement, g.Plan.WantedAtEnd.Replacement = name, name
}

// LacksProxy holds for a node that relies on the replacement when the run has ended. One that joined after a removal
// has no label, and gets a proxy with the default DaemonSet.
func (g *Goal) LacksProxy(n *facts.Node) bool {
	goal := g.Nodes[n.UID]
	meant := g.Touched(n) || g.wishes[n].explicit
	return goal.Labels.Slot == string(layout.None) || goal.State == layout.None && meant
}

func (g *Goal) switchOn() {
	r, s := g.World.Replacement, &g.Switchover
	s.Enables, s.Addressed = true, r.SetAddress(s.To, g.apiAddress())
	keepsProxy := func(n *facts.Node) bool { return !n.Windows && !g.LacksProxy(n) && g.Nodes[n.UID].State != layout.None }
	if !r.Has(replacement.Override) {
		r.Set(s.To, replacement.CleanUp, replacement.HealthPort, replacement.Switch)
		return
	}
	if slices.ContainsFunc(g.World.Nodes, keepsProxy) {
		r.Set(s.To, replacement.Override)
		return
	}
	r.Set(s.To, replacement.HealthPort, replacement.Switch)
	s.To[r.Controls(replacement.Override)[0].Key()] = nil
}

// apiAddress is the one that the cluster publishes, or else kube-proxy's own.
func (g *Goal) apiAddress() string {
	if g.World.Address != "" || g.usual() == "" {
		return g.World.Address
	}
	return g.Render(g.usual()).Server
}

// returnTo aims at earlier settings, unless that would take Services from a node.
func (g *Goal) returnTo(earlier replacement.Values, someWithout bool) {
	r, s := g.World.Replacement, &g.Switchover
	if !g.Plan.Complete {
		return
	}
	to := maps.Clone(s.To)
	maps.Copy(to, earlier)
	on := r.IsSet(to, replacement.Switch)
	if someWithout && !on && !r.Has(replacement.Override) {
		return
	}
	s.To = to
	if r.Knows(earlier, replacement.Switch) {
		s.Enables, s.Disables = someWithout && (on || r.IsSet(to, replacement.Override)), !on
	}
}

// beforeRemovals is what the removals that a run lifts have changed, as the first of them found it.
func (g *Goal) beforeRemovals(unfinished replacement.Values) replacement.Values {
	values := replacement.Values{}
	if g.Options.RestoreProxy {
		maps.Copy(values, unfinished) // a removal that failed at its first node is not listed
	}
	for _, id := range slices.Backward(g.World.Record.Wanted.Removals) {
		if journal := g.World.Journals[id]; journal != nil {
			maps.Copy(values, journal.Replacement)
		}
	}
	return values
}

// spareRules keeps the replacement's clean-up off while it stays on beside a proxy that this run, or the one that it
// continues, starts.
func (g *Goal) spareRules() {
	r, s := g.World.Replacement, &g.Switchover
	staysOn := r.IsSet(s.To, replacement.Switch) || r.On && !s.Disables
	if !r.Has(replacement.CleanUp) || !staysOn {
		return
	}
	needsRules := func(c Change) bool {
		return c.Starts() || c.To.State.Runs() && r.IsSet(r.Values(), replacement.CleanUp)
	}
	if slices.ContainsFunc(g.Changes(), needsRules) {
		r.Set(s.To, replacement.CleanUp)
	}
}

// NeedsDetour holds for a node that must go to iptables mode, and lose what IPVS left, before the replacement is
// switched on.
func (g *Goal) NeedsDetour(n *facts.Node) bool {
	r := g.World.Replacement
	if !g.Switchover.Enables || g.Plan.Rollback || !r.RefusesIPVS {
		return false
	}
	wasIPVS := g.Settings(g.startOf(n).Spec).Mode == "ipvs" && n.State != layout.None
	owes := wasIPVS && g.owesDetour(n)
	return !r.On && (g.Settings(n.Spec).Mode == "ipvs" || owes)
}

func (g *Goal) owesDetour(n *facts.Node) bool { return n.Managed() && (!n.Clean || !n.State.Runs()) }

// Detour returns the goal that must be reached first, as a part of the same run, or nil.
func (g *Goal) Detour() *Goal {
	if !slices.ContainsFunc(g.World.Nodes, g.NeedsDetour) {
		return nil
	}
	options := g.Options
	options.To, options.EnableReplacement, options.ChangeMode = "", false, true
	first := begin(g.World, options, g.Plan.RunID)
	first.detour = true
	first.decideRun()
	return first
}

// detourMode is the mode that a proxy has on the detour.
func detourMode(running string) string {
	if running == "ipvs" {
		return "iptables"
	}
	return ""
}

// SwitchesOn holds for a node whose agent a move node by node switches on in its turn.
func (c Change) SwitchesOn() bool {
	r := c.World.Replacement
	if !c.Switchover.Enables || !r.Has(replacement.Override) {
		return false
	}
	if !c.Node.Managed() || !c.LacksProxy(c.Node) {
		return false
	}
	// A rollback to the middle of a move hands the nodes that stay without a proxy back to the Override.
	losesSwitch := r.IsSet(r.Values(), replacement.Switch) && !r.IsSet(c.Switchover.To, replacement.Switch)
	unfinished := c.Removes() || r.Lacks(c.Node.Name, replacement.Answering).Reason != ""
	return unfinished || losesSwitch
}

// Selects holds where that takes our label, since the plugin's own settings do not say it yet, or will not.
func (c Change) Selects() bool {
	if !c.SwitchesOn() {
		return false
	}
	r := c.World.Replacement
	lasts := r.IsSet(r.Values(), replacement.Switch) && r.IsSet(r.Values(), replacement.HealthPort)
	return !lasts || !r.IsSet(c.Switchover.To, replacement.Switch)
}
