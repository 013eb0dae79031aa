package migrations

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps that carry out the moves of package ownership.
//
// A DaemonSet's controller adopts the ownerless pods that match its selector, and replaces those whose revision is not
// its own. So pods change hands without a restart only if the DaemonSet that takes them is new: tasks.DaemonSet then
// marks them with its revision before it lets the controller act.

const (
	whyGate       = "a node's label then decides whether it runs there"
	whyMadeAnew   = "it is made anew, since only a new DaemonSet can adopt our pods without restarting them"
	whyHandedBack = "the installer's DaemonSet takes over"
)

// prepareInstaller readies the default DaemonSet for the nodes' turns.
func (s *shared) prepareInstaller() steps {
	endsWithOurs := s.goal.Objects[layout.Default()] != nil
	installers := layout.Active(s.goal.Objects)
	if len(installers) > 0 && !endsWithOurs && s.goal.Transit == "" {
		return s.letInstallersServe(installers)
	}
	if !s.goal.Swaps() {
		return nil
	}
	list := s.gateInstallers()
	// A node that is to run the default needs one in its turn. A run lets the installer's start the pod if it can, so
	// that the canary comes before any deletion.
	installerCanServe := !s.Rollback && len(layout.Active(s.now.Objects)) > 0
	if endsWithOurs && s.someNodeJoinsDefault() && !installerCanServe {
		list = append(list, s.placeDefaults()...)
	}
	return list
}

// letInstallersServe puts the installers' DaemonSets in the place of our default, if we have one, and lets their pods
// start. They are gated for as long as any node has a label.
func (s *shared) letInstallersServe(installers []layout.Daemon) (list steps) {
	if s.now.Objects[layout.Default()] != nil {
		for _, daemon := range installers {
			list = append(list, s.put(daemon.Ref, nil, whyMadeAnew)...)
		}
	}
	list = append(list, s.release(layout.Default(), whyHandedBack)...)
	gated := s.goal.Swaps() || !s.goal.Complete || layout.AnyLabelled(s.World.Layout().Nodes)
	for _, daemon := range installers {
		if gated && daemon.NeedsGate() {
			daemon.Object = layout.Gate(daemon.Object)
		}
		list = append(list, s.place(daemon.Ref, daemon.Object, whyGate)...)
	}
	return slices.Concat(list, s.setPolicy(), s.setSwitches())
}

// gateInstallers makes the installers' DaemonSets give up each node that gets a label, so that nodes can leave them
// one by one. Beside our default, one that an upgrade has brought back is kept off all nodes.
func (s *shared) gateInstallers() (list steps) {
	gate := layout.Gate
	if s.now.Objects[layout.Default()] != nil {
		gate = layout.Park
	}
	for _, daemon := range layout.ForeignDaemonSets(s.now.Objects) {
		if daemon.NeedsGate() {
			list = append(list, s.place(daemon.Ref, gate(daemon.Object), whyGate)...)
		}
	}
	return list
}

// endTransit gives the installer's ConfigMap the settings that every node has now proved on the transit pool. It then
// deletes the DaemonSets without their pods, which placeDefaults has the installer's new DaemonSet adopt.
func (s *shared) endTransit() (list steps) {
	if s.goal.Transit == "" {
		return nil
	}
	daemon := layout.ForeignDaemonSets(s.goal.Objects)[0]
	for _, ref := range daemon.Mounts() {
		list = append(list, s.put(ref, s.goal.Objects[ref], "every node has proved these settings, and upgrades keep them")...)
	}
	return slices.Concat(list,
		s.release(daemon.Ref, whyMadeAnew),
		s.setPolicy(),
		s.release(layout.Default(), whyHandedBack),
		s.release(layout.Pool(s.goal.Transit), whyHandedBack))
}

// placeDefaults makes the policy, the switches, the installers' DaemonSets and our default as the goal has them.
func (s *shared) placeDefaults() steps {
	list := slices.Concat(s.setPolicy(), s.setSwitches())
	ours := s.goal.Objects[layout.Default()]
	oursIsNew := ours != nil && s.now.Objects[layout.Default()] == nil
	oursAdopts := oursIsNew && slices.ContainsFunc(slices.Collect(maps.Values(s.goal.Nodes)), layout.Node.OnDefault)
	for _, daemon := range layout.ForeignDaemonSets(s.now.Objects) {
		if oursAdopts && !daemon.Parked() {
			list = append(list, s.release(daemon.Ref, "an upgrade would overwrite it; ours adopts its pods")...)
		} else {
			list = append(list, s.placeInstaller(daemon.Ref)...)
		}
	}
	if ours != nil {
		list = append(list, s.place(layout.Default(), ours, "it serves unlabelled nodes, such as those that join")...)
	}
	// Those that are to exist and do not: after a transit, or parked for an installer that fails without them.
	for _, daemon := range layout.ForeignDaemonSets(s.goal.Objects) {
		list = append(list, s.placeInstaller(daemon.Ref)...)
	}
	return list
}

func (s *shared) placeInstaller(ref kube.Ref) steps {
	wanted := s.goal.Objects[ref]
	switch {
	case wanted == nil:
		return s.put(ref, nil, "no node uses it, and an upgrade would start it everywhere")
	case wanted.Equal(layout.Ungate(wanted)):
		return s.place(ref, wanted, "it runs on every node again, whatever the label")
	}
	return s.place(ref, wanted, "it must stay off the nodes that run something else")
}

func (s *shared) setPolicy() (list steps) {
	refusedBefore := len(layout.Refused(s.now.Objects)) > 0
	refs := []kube.Ref{layout.Policy(), layout.PolicyBinding()}
	why := "a DaemonSet that an upgrade brings back then starts nothing"
	if s.goal.Objects[layout.Policy()] == nil {
		slices.Reverse(refs)
		why = "the installer's pods may start again"
	}
	for _, ref := range refs {
		list = append(list, s.put(ref, s.goal.Objects[ref], why)...)
	}
	refusedAfter := len(layout.Refused(s.now.Objects)) > 0
	await := step(tasks.AwaitPolicy{DaemonSet: layout.InstallerName, Refused: refusedAfter}, "each API server learns of a policy by itself")
	return append(list, when(len(list) > 0 && (refusedBefore || refusedAfter), await)...)
}

func (s *shared) setSwitches() (list steps) {
	for _, name := range slices.Sorted(maps.Keys(s.now.Switches)) {
		task := tasks.SetSwitch{Place: s.World.SwitchPlace[name], Before: s.now.Switches[name], After: s.goal.Switches[name]}
		why := "upgrades look after kube-proxy again"
		if task.After == task.Place.On {
			why = "an upgrade then leaves kube-proxy alone"
		}
		list = append(list, when(task.Before != task.After, step(task, why))...)
		s.now.Switches[name] = task.After
	}
	return list
}

// updateAddons removes or puts back the file from which kube-up's addon manager makes the DaemonSet.
func (m move) updateAddons() (list steps) {
	for _, addon := range m.From.WithRole(layout.Addon) {
		goes := m.Goal.Complete && !slices.ContainsFunc(m.To.Manifests, addon.Same)
		list = append(list, when(goes, erase(addon, false, "the addon manager would re-create the DaemonSet from it"))...)
	}
	for _, addon := range m.To.WithRole(layout.Addon) {
		returns := !slices.ContainsFunc(m.From.Manifests, addon.Same)
		list = append(list, when(returns, step(tasks.Manifest{After: addon.File, Force: true}, "the addon manager had it"))...)
	}
	return list
}
