package migrations

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

const whyGate = "a node's label then decides whether it runs there"

// prepareInstaller readies the default DaemonSet for the nodes' turns.
func (s *shared) prepareInstaller() steps {
	keepsOurs := s.Objects[layout.Default()] != nil
	if returning := layout.Active(s.Objects); len(returning) > 0 && !keepsOurs && s.Transit == "" {
		return s.handBack(returning)
	}
	if !s.swaps() {
		return nil
	}
	list := s.gateInstallers()
	// A run lets the installer's DaemonSet start the pod, so that the canary comes before any deletion.
	installerCanServe := !s.Plan.Rollback && len(layout.Active(s.now.Objects)) > 0
	if keepsOurs && s.joinsDefault() && !installerCanServe {
		list = append(list, s.takeOver()...)
	}
	return list
}

// handBack puts the installers' DaemonSets in the place of our default, if we have one, and lets their pods start.
func (s *shared) handBack(returning []layout.Daemon) (list steps) {
	for _, daemon := range returning {
		if s.now.Objects[layout.Default()] != nil {
			list = append(list, s.put(daemon.Ref, nil, "as it is, it would adopt our pods only to delete them")...)
		}
	}
	list = append(list, s.release(layout.Default(), "the installer's DaemonSet takes over")...)
	gated := s.swaps() || !s.Plan.Complete || layout.AnyLabelled(s.World.Layout().Nodes)
	for _, daemon := range returning {
		if gated && daemon.NeedsGate() {
			daemon.Object = layout.Gate(daemon.Object)
		}
		list = append(list, s.place(daemon.Ref, daemon.Object, whyGate)...)
	}
	return slices.Concat(list, s.setPolicy(), s.setSwitches())
}

// endTransit gives the installer's objects the proxy that every node has now proved. Its DaemonSet is made anew, since
// only a new one adopts pods; takeOver does that.
func (s *shared) endTransit() (list steps) {
	if s.Transit == "" {
		return nil
	}
	daemon := layout.ForeignDaemonSets(s.Objects)[0]
	for _, ref := range daemon.Mounts() {
		list = append(list, s.put(ref, s.Objects[ref], "every node has proved these settings, and upgrades keep them")...)
	}
	return slices.Concat(list,
		s.release(daemon.Ref, "as it is, it would adopt our pods only to delete them"),
		s.setPolicy(),
		s.release(layout.Default(), "the installer's DaemonSet takes over"),
		s.release(layout.Pool(s.Transit), "the installer's DaemonSet takes over"))
}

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

// takeOver retires the installers' DaemonSets as far as the goal does, and puts our default in their place.
func (s *shared) takeOver() steps {
	list, ours := slices.Concat(s.setPolicy(), s.setSwitches()), s.Objects[layout.Default()]
	adopts := ours != nil && s.now.Objects[layout.Default()] == nil && slices.ContainsFunc(slices.Collect(maps.Values(s.Nodes)), layout.Node.OnDefault)
	for _, daemon := range layout.ForeignDaemonSets(s.now.Objects) {
		if adopts && !daemon.Parked() {
			list = append(list, s.release(daemon.Ref, "an upgrade would overwrite it; ours adopts its pods")...)
		} else {
			list = append(list, s.placeInstaller(daemon.Ref)...)
		}
	}
	if ours != nil {
		list = append(list, s.place(layout.Default(), ours, "it serves unlabelled nodes, such as those that join")...)
	}
	for _, daemon := range layout.ForeignDaemonSets(s.Objects) {
		list = append(list, s.placeInstaller(daemon.Ref)...)
	}
	return list
}

func (s *shared) placeInstaller(ref kube.Ref) steps {
	switch wanted := s.Objects[ref]; {
	case wanted == nil:
		return s.put(ref, nil, "no node uses it, and an upgrade would start it everywhere")
	case wanted.Equal(layout.Ungate(wanted)):
		return s.place(ref, wanted, "it runs on every node again, whatever the label")
	default:
		return s.place(ref, wanted, "it must stay off the nodes that run something else")
	}
}

func (s *shared) setPolicy() (list steps) {
	before := layout.Refused(s.now.Objects)
	refs, why := []kube.Ref{layout.Policy(), layout.PolicyBinding()}, "a DaemonSet that an upgrade brings back then starts nothing"
	if s.Objects[layout.Policy()] == nil {
		slices.Reverse(refs)
		why = "the installer's pods may start again"
	}
	for _, ref := range refs {
		list = append(list, s.put(ref, s.Objects[ref], why)...)
	}
	after := layout.Refused(s.now.Objects)
	return append(list, when(len(list) > 0 && len(before)+len(after) > 0,
		step(tasks.AwaitPolicy{DaemonSet: layout.InstallerName, Refused: len(after) > 0}, "each API server learns of a policy by itself"))...)
}

func (s *shared) setSwitches() (list steps) {
	for _, name := range slices.Sorted(maps.Keys(s.now.Switches)) {
		task := tasks.Switch{Place: s.World.SwitchPlace[name], Before: s.now.Switches[name], After: s.Switches[name]}
		why := "upgrades look after kube-proxy again"
		if task.After == task.Place.On {
			why = "an upgrade then leaves kube-proxy alone"
		}
		list, s.now.Switches[name] = append(list, when(task.Before != task.After, step(task, why))...), task.After
	}
	return list
}

// updateAddons removes or puts back the file from which kube-up's addon manager makes the DaemonSet.
func (m move) updateAddons() (list steps) {
	for _, addon := range m.From.WithRole(layout.Addon) {
		goes := m.Plan.Complete && !slices.ContainsFunc(m.To.Manifests, addon.Same)
		list = append(list, when(goes, erase(addon, false, "the addon manager would re-create the DaemonSet from it"))...)
	}
	for _, addon := range m.To.WithRole(layout.Addon) {
		returns := !slices.ContainsFunc(m.From.Manifests, addon.Same)
		list = append(list, when(returns, step(tasks.Manifest{After: addon.File, Force: true}, "the addon manager had it"))...)
	}
	return list
}
