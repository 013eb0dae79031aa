package migrations

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// installerName is what kubeadm, kube-up, k0s, Talos and EKS call the DaemonSet, and kubeadm its ConfigMap.
const installerName = "kube-proxy"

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
		p.Add(plan.Note, "", "%s stays, because %s mounts it", config, user)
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
	switch serving := p.serving(); {
	case existing != nil:
		like = &kube.As[appsv1.DaemonSet](layout.Excluding(existing.Object, nil)).Spec.Template.Spec
	case len(serving) == 1:
		like = &serving[0].Spec.Template.Spec
	case p.released != nil:
		like = &p.released.Spec.Template.Spec
	case len(installers) == 1:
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
