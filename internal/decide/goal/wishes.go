package goal

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// wish is what one node should run.
type wish struct {
	state    layout.State // empty when there is no telling, and the node is left alone
	source   string
	explicit bool // asked for, not merely found

	spec     string // of the wanted proxy; empty when it is not understood
	specErr  error
	base     string // the spec to which the settings were applied
	stale    string // why it must restart although they stay
	follows  bool   // its version is ours to keep up
	altered  bool   // the inventory changes the running proxy's settings
	declared bool   // the inventory has a say in them
}

// foundNone holds for a node that runs no proxy, and of which nothing was asked.
func (w wish) foundNone() bool { return w.state == layout.None && !w.explicit }

func declaredAt(setting inventory.Setting) string {
	if setting.File == "" {
		return setting.Variable
	}
	return setting.Variable + " in " + setting.File
}

// wishFor takes the first of the places where a state can be asked for.
func (g *Goal) wishFor(n *facts.Node) wish {
	if g.detour {
		return wish{state: presentForm(n.Node, g.startOf(n)), source: "--enable-replacement"}
	}
	recorded := g.recorded[n.Name]
	if n.APIOnly() && recorded == layout.Static {
		recorded = "" // the record's default cannot apply where there is no SSH
	}
	for _, asked := range []wish{
		{state: g.Options.To, source: "--to"},
		{state: layout.State(n.Host.State.Value), source: declaredAt(n.Host.State)},
		{state: g.restored(n), source: "--restore-proxy"},
		{state: layout.State(n.Host.ImpliedRemoval.Value), source: declaredAt(n.Host.ImpliedRemoval)},
		{state: recorded, source: "an earlier run"},
	} {
		if asked.state != "" {
			asked.explicit = true
			return asked
		}
	}
	return wish{state: presentForm(n.Node, g.startOf(n)), source: "its present setup"}
}

// restored is the form that --restore-proxy gives a node of which nothing else is asked: the one that it had.
func (g *Goal) restored(n *facts.Node) layout.State {
	recorded := g.recorded[n.Name]
	_, before := g.removal(n)
	switch {
	case !g.Options.RestoreProxy || g.meantToHaveNone(n):
		return ""
	case recorded.Runs():
		return recorded
	case recorded == "" && n.State != layout.None:
		return ""
	case before.State.Runs():
		return before.State
	}
	return layout.DaemonSet
}

// presentForm is what a node is set up to run, whether or not that works.
func presentForm(now, start layout.Node) layout.State {
	hasManifest := len(now.WithRole(layout.Running)) > 0
	// In mid-handover, what runs is at best the watchdog's fallback.
	disturbed := !now.State.Runs() || now.Labels.Slot == layout.SlotOff
	switch {
	case disturbed && start.State.Runs():
		return start.State
	case now.State == layout.None, now.State.InUnit():
		return now.State
	case now.Daemon && (!hasManifest || now.Labels.Slot != string(layout.Static)):
		return layout.DaemonSet
	case hasManifest:
		return layout.Static
	}
	return ""
}

func (g *Goal) decideWishes() {
	for _, n := range g.World.Nodes {
		if !n.Managed() {
			continue
		}
		if w := g.wishFor(n); g.grants(n, w) {
			if w.state.InUnit() && declaresSettings(n.Host) {
				g.Plan.Add(plan.Note, n.DisplayName(), "keeps the settings of %s: the inventory's apply once its proxy is a pod", g.unitOf(n).Name)
			}
			if w.state.Runs() && !w.state.InUnit() {
				g.chooseSpec(n, &w)
			}
			g.wishes[n] = w
		}
	}
}

// grants says why a wish is not followed, if it is not.
func (g *Goal) grants(n *facts.Node, w wish) bool {
	switch {
	case w.state == "":
		g.Plan.Add(plan.Warning, n.DisplayName(), "is %s (%s), and nothing says what it should run: pass --to", n.State, n.Reason)
	case n.APIOnly() && w.state != layout.DaemonSet:
		g.refuse(n.DisplayName(), "%s asks for %s, which needs a shell on the node: %s", w.source, w.state, n.WayIn())
	case n.State == layout.Embedded && w.state.Runs() && !w.state.InUnit():
		g.Plan.Add(plan.Note, n.DisplayName(), "is left alone: the proxy inside %s can be removed, but not moved", n.Unit.Installer)
	case !w.state.Runs() || g.Options.RestoreProxy:
		return true
	case g.recorded[n.Name] == layout.None:
		g.refuse(n.DisplayName(), "%s asks for %s, but kube-proxy was removed%s. To bring it back pass --restore-proxy; otherwise set kube_proxy_state: none",
			w.source, w.state, g.removedWhen(n))
	case g.meantToHaveNone(n):
		g.Plan.Add(plan.Note, n.DisplayName(), "was set up without a proxy, and gets none; --restore-proxy would give it one")
	default:
		return true
	}
	return false
}

// meantToHaveNone recognises kube-up's masters, and nodes that the installer's DaemonSet avoids.
func (p Past) meantToHaveNone(n *facts.Node) bool {
	if n.State != layout.None || p.recorded[n.Name] != "" {
		return false
	}
	if installers := layout.ForeignDaemonSets(p.World.Objects); len(installers) > 0 && !n.ControlPlane {
		return installerFor(n, installers) == nil
	}
	return n.ControlPlane && slices.ContainsFunc(p.World.Nodes, func(other *facts.Node) bool { return other.State.Runs() })
}

// decideRecord turns the wishes into what the cluster's record will say.
func (g *Goal) decideRecord() {
	p, was, states := g.Plan, g.World.Record.Wanted, maps.Clone(g.recorded)
	wanted, removes := was, false
	for _, n := range g.World.Nodes {
		w, wished := g.wishes[n]
		if w.explicit {
			gone := n.State == layout.None && g.recorded[n.Name] == layout.None
			removes = removes || w.state == layout.None && !gone
			p.ChangesRecord = p.ChangesRecord || states[n.Name] != "" && states[n.Name] != w.state
			states[n.Name] = w.state
		}
		if wished && n.Writer != nil {
			wanted.Writer = n.Writer.Name
		}
		wanted.Owned = wanted.Owned || w.declared
	}
	if removes && !slices.Contains(was.Removals, p.RunID) && !maps.Equal(states, g.recorded) {
		wanted.Removals = append(slices.Clone(was.Removals), p.RunID)
	}
	wanted.WriterOff = was.WriterOff || g.Options.InstallerOff
	wanted.Owned = wanted.Owned || len(g.selectors()) > 0
	p.ChangesRecord = p.ChangesRecord || was.Writer != "" && was.WriterOff != wanted.WriterOff
	g.recordSettings(&wanted)
	p.WantedAtEnd = wanted.WithStates(states)
	// The journals of removals stay listed until every node has its proxy back.
	p.Wanted = p.WantedAtEnd
	p.Wanted.Removals = wanted.Removals
}
