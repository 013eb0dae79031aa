package migrations

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/facts"
	"github.com/kpmigrate/kpmigrate/internal/installer"
	"github.com/kpmigrate/kpmigrate/internal/kube"
	"github.com/kpmigrate/kpmigrate/internal/layout"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// installerName is what kubeadm, kube-up, k0s, Talos and EKS call the DaemonSet, and kubeadm its ConfigMap.
const installerName = "kube-proxy"

// origin is the journal that holds the installer's objects from before we retired them, or nil.
func (p *planner) origin() *record.Journal {
	return cmp.Or(p.world.Journals[p.world.Record.Wanted.Origin], p.earlier)
}

// handBack gives the proxy back to the installer if every node wants what the installer offers, and reports so.
func (p *planner) handBack() bool {
	refuse := func(why string) bool {
		if p.options.HandBack {
			p.Add(Refusal, "", "cannot hand the proxy back: %s", why)
		}
		return false
	}
	for _, n := range p.world.Nodes {
		w, wished := p.wishes[n]
		stays := !wished && (n.Seen != nil || n.Windows || n.Labels.Slot == "") && p.recorded[n.Name] != layout.None
		if foundNone := wished && w.state == layout.None && !w.explicit; !stays && !foundNone && w.state != layout.DaemonSet {
			return refuse("not every node is to run a DaemonSet; pass --to daemonset, without --limit")
		}
	}
	objects := maps.Clone(p.world.Objects)
	stepsAside := len(active(objects)) == 0 || objects[layout.Default()] != nil
	switch {
	case p.Wanted.Owned:
		return false
	case stepsAside && !p.accounted():
		return refuse("some Nodes were not read")
	}
	if len(layout.Installers(objects)) == 0 && !p.reviveInstaller(objects) {
		return refuse("there is no DaemonSet of the installer's, now or on record")
	}
	for _, daemon := range layout.Installers(objects) {
		objects[daemon.Ref] = layout.Ungate(daemon.Object)
	}
	delete(objects, layout.Policy())
	delete(objects, layout.PolicyBinding())
	delete(objects, layout.Default())
	p.goal.Objects = objects
	if origin := p.world.Journals[p.world.Record.Wanted.Origin]; origin != nil {
		for name, place := range p.world.SwitchPlace {
			value, known := origin.Start.Switches[name]
			if p.goal.Switches[name] = value; !known {
				p.goal.Switches[name] = place.Off
			}
		}
	}
	p.WantedAtEnd.Origin = ""
	return true
}

// reviveInstaller adds the installer's DaemonSet from the record, unless that would change some node's proxy unasked.
func (p *planner) reviveInstaller(objects map[kube.Ref]kube.Object) bool {
	origin := p.origin()
	if origin == nil {
		return false
	}
	daemons := layout.Installers(origin.Start.Objects)
	offered := map[string]bool{}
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
		if usual, known := p.goal.Specs[p.usualSpec()]; known && p.options.HandBack {
			objects[daemon.Ref] = bytes.ReplaceAll(daemon.Object, kube.Encode(spec.Settings().Image), kube.Encode(usual.Settings().Image))
		}
	}
	for _, w := range p.wishes {
		if w.state == layout.DaemonSet && w.spec != "" && !offered[w.spec] && !p.options.HandBack {
			return false
		}
	}
	return len(daemons) > 0
}

// decideShared derives the shared objects from every node's goal, so that --limit cannot take what others use.
func (p *planner) decideShared(place *placement) {
	labelled := false
	for _, goal := range p.goal.Nodes {
		labelled = labelled || goal.Labels.Slot != ""
	}
	lasting := labelled || p.Wanted.Owned || p.Wanted.Default == layout.None
	switch {
	case place.handedBack || !lasting:
		p.holdBack(place.installers, labelled)
	case p.accounted() && p.canRetire():
		p.retire()
	default:
		p.holdBack(place.installers, labelled)
		p.noteUnprotected()
	}
	if p.accounted() {
		p.decideJoiners(place)
	}
	if lasting && !place.handedBack {
		p.noteThreats()
	}
	if p.accounted() {
		p.dropUnused()
	}
}

// holdBack keeps the installers' DaemonSets off the labelled nodes, and leaves them the rest.
func (p *planner) holdBack(serving []layout.Daemon, labelled bool) {
	for _, daemon := range layout.Installers(p.goal.Objects) {
		switch {
		case daemon.OptIn() || daemon.Parked():
		case p.goal.Objects[layout.Default()] != nil:
			p.goal.Objects[daemon.Ref] = layout.Park(daemon.Object)
		case labelled || p.holdUnserved(serving, daemon):
			p.goal.Objects[daemon.Ref] = layout.Gate(daemon.Object)
		}
	}
}

// holdUnserved labels the nodes that run something else, where a DaemonSet that returns would start beside it.
func (p *planner) holdUnserved(serving []layout.Daemon, daemon layout.Daemon) bool {
	return p.world.Daemons[daemon.Ref] == nil && p.hold(func(n *facts.Node) bool { return chooseInstaller(serving, n) != nil })
}

// hold labels those of the nodes that are not to run a DaemonSet, and reports whether there are any.
func (p *planner) hold(selected func(*facts.Node) bool) (held bool) {
	for _, n := range p.world.Nodes {
		if goal := p.goal.Nodes[n.UID]; n.Seen != nil && !n.Windows && !goal.Daemon && goal.Labels.Slot == "" && selected(n) {
			goal.Labels.Slot, held = string(goal.State), true
			p.goal.Nodes[n.UID] = goal
		}
	}
	return held
}

// serving lists the installers' DaemonSets that still have nodes in the goal.
func (p *planner) serving() []layout.Daemon {
	if p.goal.Objects[layout.Default()] != nil {
		return nil
	}
	installers := layout.Installers(p.goal.Objects)
	used := map[kube.Ref]bool{}
	for _, n := range p.world.Nodes {
		if p.goal.Nodes[n.UID].OnDefault() {
			if daemon := chooseInstaller(installers, n); daemon != nil {
				used[daemon.Ref] = true
			}
		}
	}
	return slices.DeleteFunc(installers, func(d layout.Daemon) bool { return !used[d.Ref] })
}

// canRetire holds when our one default DaemonSet can take over the nodes that the installers still serve.
func (p *planner) canRetire() bool {
	serving := p.serving()
	optIn := slices.ContainsFunc(layout.Installers(p.goal.Objects), layout.Daemon.OptIn)
	return len(serving) <= 1 && (!optIn || p.Wanted.Default == layout.None) && (len(serving) == 0 || p.specOf(serving[0]) != "")
}

// retire takes the installer out of the picture in three layers, because each alone is known to fail: its switch is
// set, what it re-creates the proxy from goes, and a policy refuses the pods of a DaemonSet that returns anyway.
func (p *planner) retire() {
	installers := layout.Installers(p.goal.Objects)
	adopts := p.decideDefault(installers)
	names := append(layout.Refused(p.goal.Objects), installerName)
	keep := p.installerNeedsObjects()
	if origin := p.origin(); len(installers) == 0 && keep && origin != nil {
		installers = layout.Installers(origin.Start.Objects)
	}
	for _, daemon := range installers {
		names = append(names, daemon.Name)
		if delete(p.goal.Objects, daemon.Ref); keep {
			p.goal.Objects[daemon.Ref] = layout.Park(daemon.Object)
		}
	}
	// Pods that we adopted still mount the ConfigMap, and could not restart without it.
	config := kube.ConfigMaps.In(kube.System, installerName)
	if user := p.world.Borrowed[config]; user != "" && p.goal.Objects[config] != nil {
		p.Add(Note, "", "%s stays, because %s mounts it", config, user)
	} else if !keep && !adopts {
		delete(p.goal.Objects, config)
	}
	if len(installers) == 0 && !p.world.HasKubeadm && p.Wanted.Origin == "" && p.Wanted.Default != layout.None {
		return // no installer makes a DaemonSet here
	}
	if p.world.HasPolicies {
		p.want(layout.NewPolicy(names))
	}
	for name, place := range p.world.SwitchPlace {
		p.goal.Switches[name] = place.On
	}
	p.Wanted.Origin = cmp.Or(p.Wanted.Origin, p.RunID)
	p.WantedAtEnd.Origin = p.Wanted.Origin
	if p.Wanted.Default == layout.None {
		for uid, goal := range p.goal.Nodes {
			goal.Manifests = slices.DeleteFunc(slices.Clone(goal.Manifests), func(m layout.Manifest) bool { return m.Role == layout.Addon })
			p.goal.Nodes[uid] = goal
		}
	}
}

// installerNeedsObjects is true of kubespray, whose playbooks fail without the DaemonSet and the ConfigMap until its
// own switch is set.
func (p *planner) installerNeedsObjects() bool {
	return slices.ContainsFunc(p.world.Nodes, func(n *facts.Node) bool { return n.Host != nil && n.Host.Kubespray && !n.Host.KubespraySkipsProxy })
}

// decideDefault sets the DaemonSet for unlabelled nodes, which is what gives a node that joins its proxy. It reports
// whether any node is on it now.
func (p *planner) decideDefault(installers []layout.Daemon) (inUse bool) {
	votes, remaining, ours := map[string]int{}, map[string]int{}, false
	for _, n := range p.world.Nodes {
		goal := p.goal.Nodes[n.UID]
		if goal.OnDefault() {
			remaining[goal.Spec]++
		}
		if goal.State != layout.None && !p.claimed(n) {
			votes[goal.Spec]++
		}
		ours = ours || goal.Daemon || len(goal.OwnSpecs()) > 0
	}
	inUse = len(remaining) > 0
	existing := p.world.Daemons[layout.Default()]
	writes := installer.WriterNamed(p.Wanted.Writer) != nil && !p.Wanted.WriterOff
	spec := cmp.Or(facts.Commonest(remaining), facts.Commonest(votes), p.usualSpec())
	if existing != nil && len(votes) == 0 {
		spec = existing.SpecID
	}
	switch {
	case !inUse && (p.Wanted.Default == layout.None || existing == nil && (writes || !ours && len(installers) == 0)):
		// While the installer writes a manifest on new nodes, they would get two proxies.
		delete(p.goal.Objects, layout.Default())
		return false
	case spec == "" || existing != nil && (inUse || p.world.Limited || existing.SpecID == spec):
		return inUse
	}
	var like *corev1.PodSpec
	if serving := p.serving(); existing != nil {
		like = &kube.As[appsv1.DaemonSet](layout.Excluding(existing.Object, nil)).Spec.Template.Spec
	} else if len(serving) == 1 {
		like = &serving[0].Spec.Template.Spec
	} else if p.released != nil {
		like = &p.released.Spec.Template.Spec
	} else if len(installers) == 1 {
		like = &installers[0].Spec.Template.Spec
	}
	p.addDaemon(layout.DefaultName, spec, like)
	if existing != nil {
		p.goal.Objects[layout.Default()] = layout.Excluding(p.goal.Objects[layout.Default()], layout.Excluded(existing.Object))
	}
	p.hold(func(*facts.Node) bool { return true })
	return inUse
}

// dropUnused removes the pools that no node is on, and the objects of ours that no DaemonSet needs.
func (p *planner) dropUnused() {
	needed := map[kube.Ref]bool{layout.Default(): true, layout.Policy(): true, layout.PolicyBinding(): true}
	for _, goal := range p.goal.Nodes {
		needed[kube.DaemonSets.In(kube.System, goal.Labels.Slot)] = true
	}
	account, binding := layout.Account()
	for _, daemon := range layout.Daemons(p.goal.Objects) {
		if needed[daemon.Ref] = needed[daemon.Ref] || daemon.TakesJoiners(); daemon.Ours() && !needed[daemon.Ref] {
			continue
		}
		for _, ref := range daemon.Mounts() {
			needed[ref] = true
		}
		if daemon.Spec.Template.Spec.ServiceAccountName == account.Name {
			needed[account], needed[binding] = true, true
		}
	}
	maps.DeleteFunc(p.goal.Objects, func(ref kube.Ref, object kube.Object) bool {
		return !needed[ref] && object.Meta().Labels[layout.ManagedLabel] == layout.ManagedValue
	})
}
