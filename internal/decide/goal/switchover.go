package goal

import (
	"cmp"
	"errors"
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
	// NoAddress says why, even with these settings, new agents would reach the API through the kubernetes Service.
	NoAddress error
	// Options are those that a move writes so that Services behave as they did under kube-proxy.
	Options replacement.Options
}

// Drives reports whether the run switches the replacement one way or the other.
func (s Switchover) Drives() bool { return s.Enables || s.Disables }

func (g *Goal) switchover() Switchover {
	b := g.basis
	r := b.World.Replacement
	if !r.Has(replacement.Serve) {
		return Switchover{}
	}
	var earlier replacement.Values
	if b.Earlier != nil {
		earlier = b.Earlier.Replacement
	}
	s := Switchover{To: r.Values(), Start: r.Values()}
	maps.Copy(s.Start, earlier)
	switch {
	case b.Rollback:
		s = g.returnTo(s, earlier)
	case !g.anyLacksProxy():
		s = g.returnTo(s, g.beforeRemovals(earlier))
	case b.Request.EnableReplacement:
		s = g.enable(s)
	}
	// Our own Override says that a move is under way, whatever this run was asked.
	if r.IsSet(r.Values(), replacement.Override) && !r.IsSet(s.To, replacement.Serve) {
		s.Disables = true
	}
	if g.proxiesNeedTheirRules(s) {
		r.Set(s.To, replacement.CleanUp)
	}
	return s
}

// LacksProxy holds for a node that relies on the replacement when the run has ended. One that joined after a removal
// has no label, and gets a proxy with the default DaemonSet.
func (g *Goal) LacksProxy(n *facts.Node) bool {
	to := g.Nodes[n.UID]
	meant := g.basis.Touched(n) || g.wishes.Nodes[n].Explicit
	return to.Labels.Slot == string(layout.None) || to.State == layout.None && meant
}

func (g *Goal) enable(s Switchover) Switchover {
	r := g.basis.World.Replacement
	s.Enables = true
	s.NoAddress = r.SetAddress(s.To, g.apiAddress(), g.basis.World.Neighbours)
	s.Options = g.keepingOptions()
	keepsProxy := func(n *facts.Node) bool {
		return !n.LeftAlone() && !g.LacksProxy(n) && g.Nodes[n.UID].State != layout.None
	}
	switch {
	case !r.Has(replacement.Override): // Calico: all nodes at once
		r.Set(s.To, replacement.CleanUp, replacement.HealthPort, replacement.Serve)
		r.SetOptions(s.To, s.Options)
	case slices.ContainsFunc(g.basis.World.Nodes, keepsProxy): // Cilium, on the nodes with our label only
		r.SetOverride(s.To, s.Options)
	default: // Cilium, for good
		r.Set(s.To, replacement.HealthPort, replacement.Serve)
		r.SetOptions(s.To, s.Options)
		s.To[r.Controls(replacement.Override)[0].Key()] = nil
	}
	return s
}

// apiAddress is the one that kube-proxy itself uses, so that the replacement depends on nothing new. The address that the
// cluster publishes may be that of a single control-plane host, as under kubespray (kubespray#12598).
func (g *Goal) apiAddress() string {
	b := g.basis
	var servers []string
	for _, n := range b.World.Nodes {
		if spec := cmp.Or(n.Spec, b.StartOf(n).Spec); spec != "" {
			servers = append(servers, b.Settings(spec).APIServer)
		}
	}
	return b.World.Replacement.ChooseServer(servers, b.World.Address)
}

// returnTo aims at earlier settings, unless that would take Services from a node.
func (g *Goal) returnTo(s Switchover, earlier replacement.Values) Switchover {
	r := g.basis.World.Replacement
	to := maps.Clone(s.To)
	maps.Copy(to, earlier)
	on := r.IsSet(to, replacement.Serve)
	someLackProxy := g.anyLacksProxy()
	if !g.Complete || someLackProxy && !on && !r.Has(replacement.Override) {
		return s
	}
	s.To = to
	if r.Knows(earlier, replacement.Serve) {
		s.Enables = someLackProxy && (on || r.IsSet(to, replacement.Override))
		s.Disables = !on
	}
	if s.Enables && r.TemplateViaClusterIP() {
		s.NoAddress = errors.New("the earlier run gave it none")
	}
	return s
}

// beforeRemovals is what the removals that a run lifts have changed, as the first of them found it.
func (g *Goal) beforeRemovals(unfinished replacement.Values) replacement.Values {
	w := g.basis.World
	values := replacement.Values{}
	if g.basis.Request.RestoreProxy {
		maps.Copy(values, unfinished) // a removal that failed at its first node is not listed
	}
	for _, id := range slices.Backward(w.Record.Wanted.Removals) {
		if journal := w.Journals[id]; journal != nil {
			maps.Copy(values, journal.Replacement)
		}
	}
	return values
}

// proxiesNeedTheirRules holds where the replacement stays on beside a proxy that this run, or the one that it
// continues, starts. Calico would delete that proxy's rules unless its clean-up is off.
func (g *Goal) proxiesNeedTheirRules(s Switchover) bool {
	r := g.basis.World.Replacement
	staysOn := r.IsSet(s.To, replacement.Serve) || r.On && !s.Disables
	if !r.Has(replacement.CleanUp) || !staysOn {
		return false
	}
	sparedNow := r.IsSet(r.Values(), replacement.CleanUp)
	return slices.ContainsFunc(g.Changes, func(c Change) bool { return c.Starts() || c.To.State.Runs() && sparedNow })
}

// NeedsDetour holds for a node that must go to iptables mode, and lose what IPVS left, before the replacement is
// switched on (calico#8530).
func (g *Goal) NeedsDetour(n *facts.Node) bool {
	b := g.basis
	r := b.World.Replacement
	if !g.Switchover.Enables || b.Rollback || !r.RefusesIPVS || r.On {
		return false
	}
	wasIPVS := b.Settings(b.StartOf(n).Spec).Mode == "ipvs" && n.State != layout.None
	halfWay := wasIPVS && n.Managed() && (!n.Clean || !n.State.Runs())
	return b.Settings(n.Spec).Mode == "ipvs" || halfWay
}

// EnablesAgent holds for a node whose agent a move node by node switches on in its turn.
func (c Change) EnablesAgent() bool {
	r := c.World.Replacement
	if !c.Goal.Switchover.Enables || !r.Has(replacement.Override) {
		return false
	}
	if !c.Node.Managed() || !c.Goal.LacksProxy(c.Node) {
		return false
	}
	// A rollback to the middle of a move hands the nodes that stay without a proxy back to the Override.
	globalSettingGoes := r.IsSet(r.Values(), replacement.Serve) && !r.IsSet(c.Goal.Switchover.To, replacement.Serve)
	unfinished := c.Removes() || r.Lacks(c.Node.Name, replacement.Answering).Reason != ""
	return unfinished || globalSettingGoes
}

// Selects holds where that takes our label, since the plugin's own settings do not say it yet, or will not.
func (c Change) Selects() bool {
	if !c.EnablesAgent() {
		return false
	}
	r := c.World.Replacement
	onForAll := r.IsSet(r.Values(), replacement.Serve) && r.IsSet(r.Values(), replacement.HealthPort) && r.HasOptions(c.Goal.Switchover.Options)
	return !onForAll || !r.IsSet(c.Goal.Switchover.To, replacement.Serve)
}
