package goal

import (
	"bytes"
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// handBack gives the proxy back to the installer if every node wants what the installer offers, and reports so.
func (g *Goal) handBack() bool {
	objects := maps.Clone(g.World.Objects)
	stepsAside := len(layout.Active(objects)) == 0 || g.hasDefault()
	var obstacle string
	switch {
	case slices.ContainsFunc(g.World.Nodes, g.avoidsDaemonSets):
		obstacle = "not every node is to run a DaemonSet; pass --to daemonset, without --limit"
	case g.Plan.Wanted.Owned:
		return false
	case stepsAside && !Accounted(g.World):
		obstacle = "some Nodes were not read"
	case len(layout.Installers(objects)) == 0 && !g.reviveInstaller(objects):
		obstacle = "there is no DaemonSet of the installer's, now or on record"
	case slices.ContainsFunc(layout.Installers(objects), func(d layout.Daemon) bool { return ParkingSelector(d, g.World.Nodes) != "" }):
		obstacle = "another tool has parked the installer's DaemonSet"
	default:
		g.stepAside(objects)
		return true
	}
	if g.Options.HandBack {
		g.refuse("", "cannot hand the proxy back: %s", obstacle)
	}
	return false
}

// avoidsDaemonSets holds for a node that an installer's ungated DaemonSet must not reach.
func (g *Goal) avoidsDaemonSets(n *facts.Node) bool {
	if w, wished := g.wishes[n]; wished {
		return w.state != layout.DaemonSet && !w.foundNone()
	}
	labelledUnread := n.Seen == nil && !n.Windows && n.Labels.Slot != ""
	return labelledUnread || g.recorded[n.Name] == layout.None
}

// stepAside takes away the gates, the policy and our default, and returns the switches to what they were.
func (g *Goal) stepAside(objects map[kube.Ref]kube.Object) {
	for _, daemon := range layout.Installers(objects) {
		objects[daemon.Ref] = layout.Ungate(daemon.Object)
	}
	delete(objects, layout.Policy())
	delete(objects, layout.PolicyBinding())
	delete(objects, layout.Default())
	g.Objects, g.Plan.WantedAtEnd.Origin = objects, ""
	if origin := g.World.Journals[g.World.Record.Wanted.Origin]; origin != nil {
		for name, place := range g.World.SwitchPlace {
			value, known := origin.Start.Switches[name]
			if g.Switches[name] = value; !known {
				g.Switches[name] = place.Off
			}
		}
	}
}

// reviveInstaller adds the installer's DaemonSet from the record, unless that would change some node's proxy unasked.
func (g *Goal) reviveInstaller(objects map[kube.Ref]kube.Object) bool {
	origin := g.origin()
	if origin == nil {
		return false
	}
	daemons := layout.Installers(origin.Start.Objects)
	offered := map[string]bool{"": true}
	for _, daemon := range daemons {
		objects[daemon.Ref] = daemon.Object
		for _, ref := range daemon.Mounts() {
			if objects[ref] == nil && origin.Start.Objects[ref] != nil {
				objects[ref] = origin.Start.Objects[ref]
			}
		}
		spec, err := daemon.Proxy(origin.Start.Objects)
		if err != nil {
			continue
		}
		offered[spec.ID()] = true
		// Handing back is no reason to return to an old version.
		if image := g.Settings(g.usual()).Image; image != "" && g.Options.HandBack {
			objects[daemon.Ref] = bytes.ReplaceAll(daemon.Object, kube.Encode(spec.Settings().Image), kube.Encode(image))
		}
	}
	for _, w := range g.wishes {
		if w.state == layout.DaemonSet && !offered[w.spec] && !g.Options.HandBack {
			return false
		}
	}
	return len(daemons) > 0
}
