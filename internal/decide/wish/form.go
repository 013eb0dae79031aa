package wish

import (
	"fmt"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// The codes of the findings about a removed proxy that the inventory wants back. Status has advice of its own on them.
const (
	CodeWasRemoved = "proxy-was-removed"
	CodeWantedBack = "removal-contradicted"
)

// FromRecord is the Source of a state that only the record asks for.
const FromRecord = "an earlier run"

// formOf takes the first of the places where a state can be asked for. The state is empty if there is no telling.
func (d *decider) formOf(n *facts.Node) Wish {
	present := presentForm(n.Node, d.StartOf(n))
	if d.Detour {
		return Wish{State: present, Source: "--enable-replacement"}
	}
	recorded := d.Recorded[n.Name]
	if n.APIOnly() && recorded == layout.Static {
		recorded = "" // the record's default cannot apply to a node without a shell
	}
	for _, asked := range []Wish{
		{State: d.Request.To, Source: "--to"},
		{State: layout.State(n.Host.State.Value), Source: n.Host.State.Origin()},
		{State: d.restoredForm(n), Source: "--restore-proxy"},
		{State: layout.State(n.Host.ImpliedRemoval.Value), Source: n.Host.ImpliedRemoval.Origin()},
		{State: recorded, Source: FromRecord},
	} {
		if asked.State != "" {
			asked.Explicit = true
			return asked
		}
	}
	return Wish{State: present, Source: "its present setup"}
}

// restoredForm is the form that --restore-proxy gives a node: the one that it had.
func (d *decider) restoredForm(n *facts.Node) layout.State {
	if !d.Request.RestoreProxy || d.meantToHaveNone(n) {
		return ""
	}
	recorded := d.Recorded[n.Name]
	_, beforeRemoval := d.Removal(n)
	switch {
	case recorded.Runs():
		return recorded
	case recorded == "" && n.State != layout.None:
		return "" // it never lost its proxy
	case beforeRemoval.State.Runs():
		return beforeRemoval.State
	}
	return layout.DaemonSet
}

// presentForm is what a node is set up to run, whether or not that works.
func presentForm(now, start layout.Node) layout.State {
	hasManifest := len(now.WithRole(layout.Running)) > 0
	// In mid-handover, what runs is at best the watchdog's fallback.
	disturbed := !now.State.Runs() || now.Labels.Slot == layout.SlotOff
	// On a node that we made static, a DaemonSet's pod is one that an upgrade brought back.
	madeStatic := hasManifest && now.Labels.Slot == string(layout.Static)
	switch {
	case disturbed && start.State.Runs():
		return start.State
	case now.State == layout.None, now.State.InUnit():
		return now.State
	case now.Daemon && !madeStatic:
		return layout.DaemonSet
	case hasManifest:
		return layout.Static
	}
	return ""
}

// objectionTo says why a wish is not followed, or returns nil.
func (d *decider) objectionTo(n *facts.Node, w Wish) finding.List {
	host := n.DisplayName()
	switch {
	case w.State == "":
		return finding.Warnf("form-unknown", host, "is %s (%s), and nothing says what it should run: pass --to", n.State, n.Reason)
	case n.APIOnly() && w.State != layout.DaemonSet:
		return finding.Refusef("needs-shell", host, "%s asks for %s, which needs a shell on the node: %s", w.Source, w.State, n.WayIn())
	case n.State == layout.Embedded && w.State.Runs() && !w.State.InUnit():
		return finding.Notef("embedded-proxy", host, "is left alone: the proxy inside %s can be removed, but not moved", n.Unit.Installer)
	case !w.State.Runs() || d.Request.RestoreProxy:
		return nil
	case d.Recorded[n.Name] == layout.None:
		return finding.Refusef(CodeWasRemoved, host, "%s asks for %s, but kube-proxy was removed%s. "+
			"To bring it back pass --restore-proxy; otherwise set kube_proxy_state: none", w.Source, w.State, d.removedWhen(n))
	case d.meantToHaveNone(n):
		return finding.Notef("set-up-without-proxy", host, "was set up without a proxy, and gets none; --restore-proxy would give it one")
	}
	return nil
}

func (d *decider) removedWhen(n *facts.Node) string {
	id, _ := d.Removal(n)
	run := d.World.Record.Find(id)
	if run == nil {
		return ""
	}
	return fmt.Sprintf(" on %s by %s (run %s)", run.Started.UTC().Format(time.DateOnly), run.By, run.ID)
}

// meantToHaveNone recognises kube-up's masters, and nodes that the installer's DaemonSet avoids.
func (d *decider) meantToHaveNone(n *facts.Node) bool {
	if n.State != layout.None || d.Recorded[n.Name] != "" {
		return false
	}
	if n.ControlPlane {
		return slices.ContainsFunc(d.World.Nodes, func(other *facts.Node) bool { return other.State.Runs() })
	}
	daemons := layout.ForeignDaemonSets(d.World.Objects)
	return len(daemons) > 0 && n.WouldBeServedBy(daemons) == nil
}

// WantedBack lists the hosts whose proxy was removed although their inventory says that it is to run, and one of the
// variables that say so. A variable of the installer's counts, such as kubespray's kube_proxy_remove: false.
func WantedBack(w *facts.World) (hosts []string, variable inventory.Setting) {
	recorded := w.Record.Wanted.States(w.Names())
	for _, n := range w.Nodes {
		if n.Host == nil || recorded[n.Name] != layout.None {
			continue
		}
		switch {
		case layout.State(n.Host.State.Value).Runs():
			variable = n.Host.State
		case impliesProxy(n.Host):
			variable = n.Host.ImpliedProxy
		default:
			continue
		}
		hosts = append(hosts, n.DisplayName())
	}
	return hosts, variable
}

func impliesProxy(host *inventory.Host) bool {
	return host.State.Value == "" && host.ImpliedProxy.Value != ""
}

// removalsThatTheInventoryContradicts only warns, since kube_proxy_state does not say it: objectionTo refuses that.
func (d *decider) removalsThatTheInventoryContradicts() finding.List {
	if d.Request.RestoreProxy || d.Request.To != "" || d.Detour {
		return nil
	}
	var found finding.List
	for _, n := range d.World.Nodes {
		if n.Host != nil && d.Recorded[n.Name] == layout.None && impliesProxy(n.Host) {
			found = append(found, finding.Warnf(CodeWantedBack, n.DisplayName(),
				"kube-proxy was removed, but %s says that it is to run; --restore-proxy brings it back", n.Host.ImpliedProxy.Origin())...)
		}
	}
	return found
}
