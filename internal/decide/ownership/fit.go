package ownership

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const someUnread = "some Nodes were not read"

// Fit says whether the installer can hold what every node is to run.
type Fit struct {
	InstallerKeeps bool
	Obstacle       string // why it cannot
	// NeverFits is set when the obstacle is what was asked for, such as a patch, and not that the nodes differ for now.
	// Finishing a canary's change would then not remove it.
	NeverFits bool
	// Rewritten is set when the installer keeps the proxy, but its objects must get another image or configuration.
	Rewritten bool
	// Objects and Switches are those that the nodes are placed among: the installer's as it will have them if it keeps
	// the proxy, and otherwise the present ones.
	Objects  map[kube.Ref]kube.Object
	Switches map[layout.SwitchName]string
	Findings finding.List
}

// fitter tries the wishes on a copy of the cluster's objects.
type fitter struct {
	*basis.Basis
	wishes    wish.Wishes
	objects   map[kube.Ref]kube.Object
	rewritten bool
}

// FitOf leaves the proxy to the installer, or returns it there, if that can hold what every node is to run.
func FitOf(b *basis.Basis, wishes wish.Wishes) Fit {
	f := &fitter{Basis: b, wishes: wishes, objects: maps.Clone(b.World.Objects)}
	fit := Fit{Obstacle: f.tryInstaller(), Objects: b.World.Objects, Switches: b.World.Switches}
	fit.NeverFits = fit.Obstacle != "" && (f.asksForAnotherForm() || f.lostInAnUpgrade() != "")
	if fit.Obstacle != "" && b.Request.HandBack {
		fit.Findings = finding.Refusef("cannot-hand-back", finding.Cluster, "cannot hand the proxy back: %s", fit.Obstacle)
	}
	if fit.Obstacle != "" || f.staysOurs() {
		return fit
	}
	f.removeOurDefences()
	return Fit{InstallerKeeps: true, Rewritten: f.rewritten, Objects: f.objects, Switches: f.originalSwitches()}
}

func (f *fitter) asksForAnotherForm() bool {
	for _, w := range f.wishes.Nodes {
		if w.Explicit && w.Source != wish.FromRecord && w.State != layout.DaemonSet {
			return true
		}
	}
	return false
}

// staysOurs holds where an earlier run took the proxy over for the sake of its settings, and nothing asks for a move.
func (f *fitter) staysOurs() bool {
	was := f.World.Record.Wanted
	becomesDaemonSet := func(n *facts.Node) bool { return f.wishes.Nodes[n].State == layout.DaemonSet && !n.Daemon }
	asked := f.Request.HandBack || slices.ContainsFunc(f.World.Nodes, becomesDaemonSet)
	return was.Owned && was.Origin != "" && !asked
}

// tryInstaller gives the installer's objects the wanted proxy, or says why they cannot have it.
func (f *fitter) tryInstaller() (obstacle string) {
	if slices.ContainsFunc(f.World.Nodes, f.avoidsDaemonSets) {
		return "not every node is to run a DaemonSet"
	}
	// An installer's DaemonSet that comes back would start a pod on every node, also on one that we know nothing of.
	comesBack := len(layout.Active(f.objects)) == 0 || f.objects[layout.Default()] != nil
	if comesBack && !f.World.Accounted() {
		return someUnread
	}
	deleted := len(layout.ForeignDaemonSets(f.objects)) == 0
	if deleted {
		f.reviveFromJournal()
	}
	daemons := layout.ForeignDaemonSets(f.objects)
	if len(daemons) == 0 {
		return "there is no DaemonSet of the installer's, now or on record"
	}
	if slices.ContainsFunc(daemons, func(d layout.Daemon) bool { return f.World.ParkingSelector(d) != "" }) {
		return "another tool has parked the installer's DaemonSet"
	}
	if lost := f.lostInAnUpgrade(); lost != "" {
		asker := "the inventory declares "
		if !f.Request.Declared().IsZero() {
			asker = "this run sets "
		}
		return asker + lost + ", which the installer's next upgrade would undo"
	}

	var offered []string
	for _, daemon := range daemons {
		offered = append(offered, f.SpecOf(daemon, f.objects))
	}
	exact := deleted || f.wishes.Record.Ahead.Owned || f.Request.HandBack
	switch {
	case f.satisfiesAll(offered, exact), len(daemons) > 1 && f.Request.HandBack:
		return ""
	case !f.World.Accounted():
		return someUnread
	case len(daemons) > 1:
		return "the installer has several DaemonSets"
	}
	return f.rewrite(daemons[0], f.mostWanted(offered[0]))
}

// avoidsDaemonSets holds for a node that an installer's DaemonSet must not reach.
func (f *fitter) avoidsDaemonSets(n *facts.Node) bool {
	if w, wished := f.wishes.Nodes[n]; wished {
		return w.State != layout.DaemonSet && !w.FoundNone()
	}
	labelledButUnread := n.Access == facts.Unread && !n.LeftAlone() && n.Labels.Slot != ""
	return labelledButUnread || f.Recorded[n.Name] == layout.None
}

// satisfiesAll reports whether the offered proxies will do for every node. Unless they must be exact, a node takes
// whatever the installer offers, short of a downgrade.
func (f *fitter) satisfiesAll(offered []string, exact bool) bool {
	for _, w := range f.wishes.Nodes {
		if w.State != layout.DaemonSet || w.Spec == "" || slices.Contains(offered, w.Spec) {
			continue
		}
		noOlder := func(offer string) bool { return !skew.Before(f.Settings(offer).Version, f.Settings(w.Spec).Version) }
		if exact || !slices.ContainsFunc(offered, noOlder) {
			return false
		}
	}
	return true
}

// mostWanted is the proxy that most nodes are to run. The installer's present one gets half a vote, to win a tie.
func (f *fitter) mostWanted(present string) string {
	halfVotes := map[string]int{present: 1}
	for _, w := range f.wishes.Nodes {
		if w.State == layout.DaemonSet {
			halfVotes[w.Spec] += 2
		}
	}
	return facts.Commonest(halfVotes)
}

// upgradesKeep reports whether the cluster has an installer that makes the DaemonSet, and every such one keeps a setting.
func (f *fitter) upgradesKeep(keeps func(installer.Installer) bool) bool {
	loses := func(i installer.Installer) bool { return i.MakesDaemonSet && !keeps(i) }
	return f.World.HasInstaller(makesDaemonSet) && !f.World.HasInstaller(loses)
}

func makesDaemonSet(i installer.Installer) bool { return i.MakesDaemonSet }

// lostInAnUpgrade names something declared that the installer has no place for. kubeadm keeps what is in its
// ConfigMap. kubespray writes that anew, but takes the mode from kube_proxy_mode in group_vars.
func (f *fitter) lostInAnUpgrade() string {
	if len(f.wishes.Selectors) > 0 {
		return "settings for a kube_node_selector"
	}
	keepsConfig := f.upgradesKeep(func(i installer.Installer) bool { return i.KeepsConfig })
	keepsMode := f.upgradesKeep(func(i installer.Installer) bool { return i.KeepsConfig || i.ReadsMode })
	clusterVersion := f.World.ClusterVersion()
	for _, n := range f.World.Nodes {
		w := f.wishes.Nodes[n]
		if !w.Declared {
			continue
		}
		changesMode := f.Settings(w.Base).Mode != f.Settings(w.Spec).Mode
		installerReadsMode := keepsMode && strings.Contains(n.Host.Mode.File, "group_vars")
		switch {
		case len(n.Host.Patches) > 0:
			return "kube_proxy_patches"
		case wish.Pins(n.Host, clusterVersion), n.Host.Version.Value != "" && !keepsMode:
			return "kube_proxy_version " + n.Host.Version.Value
		case len(n.Host.Config) > 0 && !keepsConfig:
			return "kube_proxy_config"
		case w.CatchesUp && slices.Contains(f.World.Record.Wanted.Pins, f.Settings(w.Spec).Version):
			return "kube_proxy_version " + f.Settings(w.Spec).Version
		case w.CatchesUp && !changesMode && !keepsConfig && len(proxy.ChangedFields(f.Specs[w.Base], f.Specs[w.Spec])) > 0:
			return "kube_proxy_config"
		case changesMode && !keepsConfig && !installerReadsMode:
			return "kube_proxy_mode"
		}
	}
	return ""
}

// rewrite puts a proxy's image and configuration into the installer's objects. With --hand-back, whatever else the
// nodes have and the inventory does not declare is given up.
func (f *fitter) rewrite(daemon layout.Daemon, target string) (obstacle string) {
	ungated := []layout.Daemon{layout.DaemonOf(daemon.Ref, layout.Ungate(daemon.Object))}
	for _, n := range f.World.Nodes {
		w := f.wishes.Nodes[n]
		switch {
		case w.State != layout.DaemonSet:
		case n.WouldBeServedBy(ungated) == nil:
			return "the installer's DaemonSet does not select every node"
		case !f.settlesFor(n, w, target):
			return "the nodes' proxies differ"
		}
	}
	have, err := daemon.Proxy(f.objects)
	if err != nil {
		return "the installer's DaemonSet is not understood"
	}
	want := f.Specs[target]
	f.objects[daemon.Ref] = bytes.ReplaceAll(daemon.Object, kube.Encode(have.Settings().Image), kube.Encode(want.Settings().Image))
	source, key, _ := have.ConfigFile()
	_, _, content := want.ConfigFile()
	if source.Kind == "ConfigMap" && content != nil && len(proxy.ChangedFields(have, want)) > 0 {
		configMap := layout.DataRef(daemon.Namespace, source)
		f.objects[configMap] = f.objects[configMap].With(string(content), "data", key)
	}
	f.rewritten = true
	result := f.SpecOf(layout.DaemonOf(daemon.Ref, f.objects[daemon.Ref]), f.objects)
	if result != target && !f.Request.HandBack {
		return "the proxy differs from the installer's in more than its version and configuration"
	}
	return ""
}

// settlesFor reports whether a node can do with the target, though its own wish may differ.
func (f *fitter) settlesFor(n *facts.Node, w wish.Wish, target string) bool {
	if w.Spec == target || w.Spec == "" {
		return true
	}
	declaredMode := n.Host.Mode.Value
	losesMode := declaredMode == f.Settings(w.Spec).Mode && declaredMode != f.Settings(target).Mode
	return f.Request.HandBack && len(n.Host.Config) == 0 && !losesMode
}

// reviveFromJournal adds the installer's DaemonSets, and the data that they mount, as they were before we retired them.
func (f *fitter) reviveFromJournal() {
	origin := f.Origin()
	if origin == nil {
		return
	}
	for _, daemon := range layout.ForeignDaemonSets(origin.Start.Objects) {
		f.objects[daemon.Ref] = daemon.Object
		for _, ref := range daemon.Mounts() {
			if f.objects[ref] == nil && origin.Start.Objects[ref] != nil {
				f.objects[ref] = origin.Start.Objects[ref]
			}
		}
	}
}

// removeOurDefences takes away the gates, the policy and our default DaemonSet.
func (f *fitter) removeOurDefences() {
	for _, daemon := range layout.ForeignDaemonSets(f.objects) {
		f.objects[daemon.Ref] = layout.Ungate(daemon.Object)
	}
	delete(f.objects, layout.Policy())
	delete(f.objects, layout.PolicyBinding())
	delete(f.objects, layout.Default())
}

// originalSwitches are the installers' switches as they were before we set them.
func (f *fitter) originalSwitches() map[layout.SwitchName]string {
	origin := f.World.Journals[f.World.Record.Wanted.Origin]
	if origin == nil {
		return f.World.Switches
	}
	switches := maps.Clone(f.World.Switches)
	for name, place := range f.World.SwitchPlace {
		value, known := origin.Start.Switches[name]
		if !known {
			value = place.Off
		}
		switches[name] = value
	}
	return switches
}
