package goal

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// handBack leaves the proxy to the installer, or returns it there, if that can hold what every node wants. It reports
// whether it did.
func (g *Goal) handBack() bool {
	objects := maps.Clone(g.World.Objects)
	switch g.Obstacle = g.fitInstaller(objects); {
	case g.Obstacle != "" && g.Options.HandBack:
		g.refuse("", "cannot hand the proxy back: %s", g.Obstacle)
	case g.Obstacle != "":
	case g.staysOurs():
		g.Plan.Offer("", "the installer could hold this proxy as it is, and its upgrades would then look after it again", "--hand-back")
	default:
		g.stepAside(objects)
		return true
	}
	return false
}

// staysOurs holds where the proxy was taken over for settings, and nothing asks for a move now.
func (g *Goal) staysOurs() bool {
	was := g.World.Record.Wanted
	moves := slices.ContainsFunc(g.World.Nodes, func(n *facts.Node) bool { return g.wishes[n].state == layout.DaemonSet && !n.Daemon })
	asked := moves || g.Options.HandBack
	return was.Owned && was.Origin != "" && !asked
}

// fitInstaller gives the installer's objects the wanted proxy, or says why they cannot have it.
func (g *Goal) fitInstaller(objects map[kube.Ref]kube.Object) (obstacle string) {
	stepsAside, revives := len(layout.Active(objects)) == 0 || g.hasDefault(), len(layout.ForeignDaemonSets(objects)) == 0
	switch {
	case slices.ContainsFunc(g.World.Nodes, g.avoidsDaemonSets):
		return "not every node is to run a DaemonSet"
	case stepsAside && !Accounted(g.World):
		return someUnread
	case revives && !g.reviveInstaller(objects):
		return "there is no DaemonSet of the installer's, now or on record"
	case slices.ContainsFunc(layout.ForeignDaemonSets(objects), func(d layout.Daemon) bool { return ParkingSelector(d, g.World.Nodes) != "" }):
		return "another tool has parked the installer's DaemonSet"
	}
	if lost := g.lostInAnUpgrade(); lost != "" {
		return "the inventory declares " + lost + ", which the installer's next upgrade would undo"
	}
	installers, offered := layout.ForeignDaemonSets(objects), map[string]bool{}
	for _, daemon := range installers {
		offered[g.add(daemon.Proxy(objects))] = true
	}
	// A proxy for which nothing was ever declared takes what a DaemonSet in the cluster offers, short of a downgrade.
	insists := revives || g.Plan.Wanted.Owned || g.Options.HandBack
	votes, unmet := map[string]int{}, false
	for _, w := range g.wishes {
		if w.state == layout.DaemonSet && w.spec != "" {
			votes[w.spec] += 2
			particular := insists || g.newerThanAll(w.spec, offered)
			unmet = unmet || particular && !offered[w.spec]
		}
	}
	switch {
	case !unmet || len(installers) > 1 && g.Options.HandBack:
		return ""
	case !Accounted(g.World):
		return someUnread
	case len(installers) > 1:
		return "the installer has several DaemonSets"
	}
	for id := range offered {
		votes[id]++ // a tie changes nothing
	}
	return g.rewrite(installers[0], objects, facts.Commonest(votes))
}

const someUnread = "some Nodes were not read"

func (g *Goal) newerThanAll(id string, others map[string]bool) bool {
	for other := range others {
		if !skew.Before(g.Settings(other).Version, g.Settings(id).Version) {
			return false
		}
	}
	return true
}

// avoidsDaemonSets holds for a node that an installer's ungated DaemonSet must not reach.
func (g *Goal) avoidsDaemonSets(n *facts.Node) bool {
	if w, wished := g.wishes[n]; wished {
		return w.state != layout.DaemonSet && !w.foundNone()
	}
	labelledUnread := n.Seen == nil && !n.Windows && n.Labels.Slot != ""
	return labelledUnread || g.recorded[n.Name] == layout.None
}

// upgradesKeep reports whether the cluster has an installer that makes the DaemonSet, and every such one keeps a setting.
func (g *Goal) upgradesKeep(keeps func(installer.Installer) bool) bool {
	return g.anInstaller(func(i installer.Installer) bool { return i.MakesDaemonSet }) &&
		!g.anInstaller(func(i installer.Installer) bool { return i.MakesDaemonSet && !keeps(i) })
}

// lostInAnUpgrade names something declared that the installer has no place for.
func (g *Goal) lostInAnUpgrade() string {
	if len(g.selectors()) > 0 {
		return "settings for a kube_node_selector"
	}
	keepsConfig := g.upgradesKeep(func(i installer.Installer) bool { return i.KeepsConfig })
	keepsMode := g.upgradesKeep(func(i installer.Installer) bool { return i.KeepsConfig || i.ReadsMode })
	for _, n := range g.World.Nodes {
		switch w, host := g.wishes[n], n.Host; {
		case !w.declared:
		case len(host.Patches) > 0:
			return "kube_proxy_patches"
		case g.pins(host) || host.Version.Value != "" && !keepsMode:
			return "kube_proxy_version " + host.Version.Value
		case len(host.Config) > 0 && !keepsConfig:
			return "kube_proxy_config"
		case keepsConfig || g.Settings(w.base).Mode == g.Settings(w.spec).Mode:
		case !keepsMode || !strings.Contains(host.Mode.File, "group_vars"):
			return "kube_proxy_mode"
		}
	}
	return ""
}

// rewrite puts a proxy's image and configuration into the installer's objects. With --hand-back, whatever else the
// nodes have and the inventory does not declare is given up.
func (g *Goal) rewrite(daemon layout.Daemon, objects map[kube.Ref]kube.Object, target string) (obstacle string) {
	for _, n := range g.World.Nodes {
		if w := g.wishes[n]; w.state == layout.DaemonSet && installerFor(n, []layout.Daemon{layout.DaemonOf(daemon.Ref, layout.Ungate(daemon.Object))}) == nil {
			return "the installer's DaemonSet does not select every node"
		} else if w.state == layout.DaemonSet && !g.settlesFor(n, w, target) {
			return "the nodes' proxies differ"
		}
	}
	have, err := daemon.Proxy(objects)
	if err != nil {
		return "the installer's DaemonSet is not understood"
	}
	want := g.Specs[target]
	objects[daemon.Ref] = bytes.ReplaceAll(daemon.Object, kube.Encode(have.Settings().Image), kube.Encode(want.Settings().Image))
	ref, key, _ := have.ConfigFile()
	if _, _, content := want.ConfigFile(); ref.Kind == "ConfigMap" && content != nil && len(proxy.ChangedFields(have, want)) > 0 {
		configMap := layout.DataRef(daemon.Namespace, ref)
		objects[configMap] = objects[configMap].With(string(content), "data", key)
	}
	g.rewritten = true
	if got := g.add(layout.DaemonOf(daemon.Ref, objects[daemon.Ref]).Proxy(objects)); got != target && !g.Options.HandBack {
		return "the proxy differs from the installer's in more than its version and configuration"
	}
	return ""
}

func (g *Goal) settlesFor(n *facts.Node, w wish, target string) bool {
	if w.spec == target || w.spec == "" {
		return true
	}
	losesMode := n.Host.Mode.Value == g.Settings(w.spec).Mode && n.Host.Mode.Value != g.Settings(target).Mode
	return g.Options.HandBack && len(n.Host.Config) == 0 && !losesMode
}

// reviveInstaller adds the installer's DaemonSets from the record, and reports whether there are any.
func (g *Goal) reviveInstaller(objects map[kube.Ref]kube.Object) bool {
	origin := g.origin()
	if origin == nil {
		return false
	}
	daemons := layout.ForeignDaemonSets(origin.Start.Objects)
	for _, daemon := range daemons {
		objects[daemon.Ref] = daemon.Object
		for _, ref := range daemon.Mounts() {
			if objects[ref] == nil && origin.Start.Objects[ref] != nil {
				objects[ref] = origin.Start.Objects[ref]
			}
		}
	}
	return len(daemons) > 0
}

// stepAside takes away the gates, the policy and our default, and returns the switches to what they were.
func (g *Goal) stepAside(objects map[kube.Ref]kube.Object) {
	for _, daemon := range layout.ForeignDaemonSets(objects) {
		objects[daemon.Ref] = layout.Ungate(daemon.Object)
	}
	delete(objects, layout.Policy())
	delete(objects, layout.PolicyBinding())
	delete(objects, layout.Default())
	g.Objects, g.Plan.ChangesRecord = objects, g.Plan.ChangesRecord || g.World.Record.Wanted.Owned
	g.Plan.Wanted.Owned, g.Plan.WantedAtEnd.Owned, g.Plan.WantedAtEnd.Origin = false, false, ""
	if origin := g.World.Journals[g.World.Record.Wanted.Origin]; origin != nil {
		for name, place := range g.World.SwitchPlace {
			value, known := origin.Start.Switches[name]
			if g.Switches[name] = value; !known {
				g.Switches[name] = place.Off
			}
		}
	}
}
