package goal

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// decideShared derives the shared objects from every node's goal, so that --limit cannot take what others use.
func (p *placement) decideShared() {
	if p.Installer = p.tenure(); p.Installer == Retired {
		p.retire()
	} else {
		p.holdBack()
	}
	if Accounted(p.World) {
		p.decideJoiners()
		p.dropUnused()
	}
}

func (p *placement) tenure() Tenure {
	mustOutlastUpgrades := layout.AnyLabelled(p.Nodes) || p.Plan.Wanted.Owned || p.removesEverywhere()
	switch {
	case p.handedBack || !mustOutlastUpgrades:
		return InCharge
	case Accounted(p.World) && p.canRetire():
		return Retired
	}
	return HeldBack
}

// removesEverywhere reports whether nodes that join are to get no proxy either.
func (g *Goal) removesEverywhere() bool { return g.Plan.Wanted.Default == layout.None }

// holdBack keeps the installers' DaemonSets off the labelled nodes, and leaves them the rest.
func (p *placement) holdBack() {
	labelled := layout.AnyLabelled(p.Nodes)
	served := func(n *facts.Node) bool { return installerFor(n, p.installers) != nil }
	for _, daemon := range layout.ForeignDaemonSets(p.Objects) {
		// One that returns would start beside the proxy of a node that runs something else.
		switch returns := p.World.Daemons[daemon.Ref] == nil; {
		case !daemon.NeedsGate():
		case p.hasDefault():
			p.Objects[daemon.Ref] = layout.Park(daemon.Object)
		case labelled || returns && p.hold(served):
			p.Objects[daemon.Ref] = layout.Gate(daemon.Object)
		}
	}
}

// hold labels those of the nodes that are not to run a DaemonSet, and reports whether there are any.
func (g *Goal) hold(selected func(*facts.Node) bool) (held bool) {
	for _, n := range g.World.Nodes {
		if goal, read := g.Nodes[n.UID], n.Seen != nil && !n.Windows; read && goal.Exposed() && selected(n) {
			goal.Labels.Slot, held = string(goal.State), true
			g.Nodes[n.UID] = goal
		}
	}
	return held
}

// serving lists the installers' DaemonSets that still have nodes in the goal.
func (g *Goal) serving() []layout.Daemon {
	if g.hasDefault() {
		return nil
	}
	installers, used := layout.ForeignDaemonSets(g.Objects), map[kube.Ref]bool{}
	for _, n := range g.World.Nodes {
		if g.Nodes[n.UID].OnDefault() {
			if daemon := installerFor(n, installers); daemon != nil {
				used[daemon.Ref] = true
			}
		}
	}
	return slices.DeleteFunc(installers, func(d layout.Daemon) bool { return !used[d.Ref] })
}

// canRetire holds when our one default DaemonSet can take over the nodes that the installers still serve.
func (g *Goal) canRetire() bool {
	if slices.ContainsFunc(layout.ForeignDaemonSets(g.Objects), layout.Daemon.OptIn) && !g.removesEverywhere() {
		return false
	}
	if len(g.Committed()) > 0 {
		return false
	}
	serving := g.serving()
	return len(serving) == 0 || len(serving) == 1 && g.specOf(serving[0]) != ""
}

// retire takes the installer out of the picture in three layers, because each alone is known to fail: what it
// re-creates the proxy from goes, a policy refuses the pods of a DaemonSet that returns anyway, and its switch is set.
func (g *Goal) retire() {
	adopts := g.decideDefault()
	retired := g.removeInstallersObjects(adopts)
	makesDaemonSet := len(retired) > 0 || g.Plan.Wanted.Origin != "" || g.anInstaller(func(i installer.Installer) bool { return i.MakesDaemonSet })
	if !makesDaemonSet && !g.removesEverywhere() {
		return
	}
	if g.World.HasPolicies {
		g.want(layout.NewPolicy(slices.Concat(layout.Refused(g.Objects), retired, []string{layout.InstallerName})))
	}
	for name, place := range g.World.SwitchPlace {
		g.Switches[name] = place.On
	}
	g.Plan.Wanted.Origin = cmp.Or(g.Plan.Wanted.Origin, g.Plan.RunID)
	g.Plan.WantedAtEnd.Origin = g.Plan.Wanted.Origin
	if g.removesEverywhere() {
		for uid, goal := range g.Nodes {
			goal.Manifests = slices.DeleteFunc(slices.Clone(goal.Manifests), func(m layout.Manifest) bool { return m.Role == layout.Addon })
			g.Nodes[uid] = goal
		}
	}
}

// removeInstallersObjects returns the names of the DaemonSets. Those of an installer that fails without them are parked.
func (g *Goal) removeInstallersObjects(adopts bool) (names []string) {
	installers, keep := layout.ForeignDaemonSets(g.Objects), g.anInstaller(func(i installer.Installer) bool { return i.NeedsObjects })
	if origin := g.origin(); len(installers) == 0 && keep && origin != nil {
		installers = layout.ForeignDaemonSets(origin.Start.Objects)
	}
	for _, daemon := range installers {
		names = append(names, daemon.Name)
		if delete(g.Objects, daemon.Ref); keep {
			g.Objects[daemon.Ref] = layout.Park(daemon.Object)
		}
	}
	// Pods that we adopted still mount the ConfigMap, and could not restart without it.
	config := layout.InstallerConfig()
	if user := g.World.Borrowed[config]; user != "" && g.Objects[config] != nil {
		g.Plan.Add(plan.Note, "", "%s stays, because %s mounts it", config, user)
	} else if !keep && !adopts {
		delete(g.Objects, config)
	}
	return names
}

func (g *Goal) anInstaller(holds func(installer.Installer) bool) bool {
	return slices.ContainsFunc(g.World.Installers, holds)
}

// decideDefault sets the DaemonSet for unlabelled nodes, which is what gives a node that joins its proxy. It reports
// whether any node is on it now.
func (g *Goal) decideDefault() (inUse bool) {
	spec, inUse := g.defaultSpec()
	existing := g.World.Daemons[layout.Default()]
	switch {
	case !inUse && !g.joinersNeedDefault():
		delete(g.Objects, layout.Default())
	case spec == "":
	case existing == nil:
		g.addDaemon(layout.DefaultName, spec, g.installersPlacement())
		g.hold(func(*facts.Node) bool { return true })
	case !inUse && !g.World.Limited && existing.SpecID != spec:
		g.addDaemon(layout.DefaultName, spec, &kube.As[appsv1.DaemonSet](layout.Excluding(existing.Object, nil)).Spec.Template.Spec)
		g.Objects[layout.Default()] = layout.Excluding(g.Objects[layout.Default()], layout.Excluded(existing.Object))
		g.hold(func(*facts.Node) bool { return true })
	}
	return inUse
}

// defaultSpec is the proxy of the nodes on the default DaemonSet, or else of most others.
func (g *Goal) defaultSpec() (spec string, inUse bool) {
	onDefault, others := map[string]int{}, map[string]int{}
	for _, n := range g.World.Nodes {
		goal := g.Nodes[n.UID]
		if goal.OnDefault() {
			onDefault[goal.Spec]++
		}
		if goal.State != layout.None && !g.claimed(n) {
			others[goal.Spec]++
		}
	}
	if existing := g.World.Daemons[layout.Default()]; existing != nil && len(others) == 0 {
		return existing.SpecID, len(onDefault) > 0
	}
	return cmp.Or(facts.Commonest(onDefault), facts.Commonest(others), g.usual()), len(onDefault) > 0
}

func (g *Goal) joinersNeedDefault() bool {
	switch {
	case g.removesEverywhere():
		return false
	case g.World.Daemons[layout.Default()] != nil:
		return true
	case g.Writer() != nil:
		return false // it writes a manifest on new nodes, which would get two proxies
	}
	for _, goal := range g.Nodes {
		if goal.Daemon || len(goal.OwnSpecs()) > 0 {
			return true
		}
	}
	return len(layout.ForeignDaemonSets(g.Objects)) > 0
}

// installersPlacement is the pod of the DaemonSet whose nodes our default takes over, or nil.
func (g *Goal) installersPlacement() *corev1.PodSpec {
	switch serving, installers := g.serving(), layout.ForeignDaemonSets(g.Objects); {
	case len(serving) == 1:
		return &serving[0].Spec.Template.Spec
	case g.released != nil:
		return &g.released.Spec.Template.Spec
	case len(installers) == 1 && ParkingSelector(installers[0], g.World.Nodes) == "":
		return &installers[0].Spec.Template.Spec
	}
	return nil
}
