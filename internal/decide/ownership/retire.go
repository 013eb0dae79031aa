package ownership

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// canRetire holds when our one default DaemonSet can take over the nodes that the installers still serve.
func (s *endState) canRetire() bool {
	if !s.World.Accounted() || len(s.World.Committed()) > 0 {
		return false
	}
	// kube-up's DaemonSet runs only on the nodes that opt in, so it is no threat, and its addon manager would restore it.
	optIn := slices.ContainsFunc(layout.ForeignDaemonSets(s.end.Objects), layout.Daemon.OptIn)
	if optIn && !s.wishes.RemovesEverywhere() {
		return false
	}
	serving := s.serving()
	return len(serving) == 0 || len(serving) == 1 && s.SpecOf(serving[0], s.end.Objects) != ""
}

// installerMakesDaemonSet reports whether there is, was or could be a DaemonSet of the installer's.
func (s *endState) installerMakesDaemonSet() bool {
	return len(s.daemonSetsToRetire()) > 0 || s.World.Record.Wanted.Origin != "" || s.World.HasInstaller(makesDaemonSet)
}

// serving lists the installers' DaemonSets that still have nodes in the end.
func (s *endState) serving() []layout.Daemon {
	if s.hasDefault() {
		return nil
	}
	daemons := layout.ForeignDaemonSets(s.end.Objects)
	used := map[kube.Ref]bool{}
	for _, n := range s.World.Nodes {
		if !s.end.Nodes[n.UID].OnDefault() {
			continue
		}
		if daemon := n.WouldBeServedBy(daemons); daemon != nil {
			used[daemon.Ref] = true
		}
	}
	return slices.DeleteFunc(daemons, func(d layout.Daemon) bool { return !used[d.Ref] })
}

// installerNeedsObjects holds for kubespray, whose playbooks fail without the DaemonSet and its ConfigMap.
func (s *endState) installerNeedsObjects() bool {
	return s.World.HasInstaller(func(i installer.Installer) bool { return i.NeedsObjects })
}

// daemonSetsToRetire includes one that is gone, if the installer needs it back.
func (s *endState) daemonSetsToRetire() []layout.Daemon {
	daemons := layout.ForeignDaemonSets(s.end.Objects)
	if len(daemons) == 0 && s.installerNeedsObjects() && s.Origin() != nil {
		return layout.ForeignDaemonSets(s.Origin().Start.Objects)
	}
	return daemons
}

// replaceInstaller puts our default DaemonSet in the place of the installer's objects, and returns the names of the
// DaemonSets that go.
func (s *endState) replaceInstaller() (retired []string) {
	defaultInUse := s.decideDefault()
	keepsObjects := s.installerNeedsObjects()
	for _, daemon := range s.daemonSetsToRetire() {
		retired = append(retired, daemon.Name)
		if keepsObjects {
			s.end.Objects[daemon.Ref] = layout.Park(daemon.Object)
		} else {
			delete(s.end.Objects, daemon.Ref)
		}
	}
	config := layout.InstallerConfig()
	borrower := s.World.Borrowed[config]
	switch {
	case borrower != "" && s.end.Objects[config] != nil:
		s.findings = append(s.findings, finding.Notef("config-borrowed", finding.Cluster, "%s stays, because %s mounts it", config, borrower)...)
	case keepsObjects:
	case defaultInUse: // the pods that our default adopts still mount it, and could not restart without it
	default:
		delete(s.end.Objects, config)
	}
	return retired
}

// refuseInstaller adds two more defences to the removal of the installer's objects, because each alone is known to
// fail (kubespray#11227, kubernetes#129415): a policy refuses the pods of a DaemonSet that comes back, and the
// installer's own switch is set.
func (s *endState) refuseInstaller(retired []string) {
	if s.World.HasPolicies {
		refused := slices.Concat(layout.Refused(s.end.Objects), retired, []string{layout.InstallerName})
		basis.Ensure(s.end.Objects, layout.NewPolicy(refused))
	}
	for name, place := range s.World.SwitchPlace {
		s.end.Switches[name] = place.On
	}
	if !s.wishes.RemovesEverywhere() {
		return
	}
	// kube-up's addon manager makes the DaemonSet again from a file on the masters.
	for uid, end := range s.end.Nodes {
		end.Manifests = slices.DeleteFunc(slices.Clone(end.Manifests), func(m layout.Manifest) bool { return m.Role == layout.Addon })
		s.end.Nodes[uid] = end
	}
}

// decideDefault sets our DaemonSet for unlabelled nodes, which is what gives a node that joins its proxy. It reports
// whether any node is on it now.
func (s *endState) decideDefault() (inUse bool) {
	spec, inUse := s.defaultSpec()
	existing := s.World.Daemons[layout.Default()]
	switch {
	case !inUse && !s.joinersNeedDefault():
		delete(s.end.Objects, layout.Default())
	case spec == "":
	case existing == nil:
		s.addDefault(spec, s.installersPlacement())
	case !inUse && !s.World.Limited && existing.SpecID != spec:
		// No node is on it, so it can follow the others' proxy without a restart. It keeps its placement.
		unrestricted := kube.MustAs[appsv1.DaemonSet](layout.Excluding(existing.Object, nil))
		s.addDefault(spec, &unrestricted.Spec.Template.Spec)
		s.end.Objects[layout.Default()] = layout.Excluding(s.end.Objects[layout.Default()], layout.Excluded(existing.Object))
	}
	return inUse
}

func (s *endState) addDefault(spec string, placedLike *corev1.PodSpec) {
	s.findings = append(s.findings, s.AddDaemonSet(s.end.Objects, layout.DefaultName, spec, placedLike)...)
	s.labelExposedNodes(func(*facts.Node) bool { return true })
}

// defaultSpec is the proxy of the nodes on the default DaemonSet, or else of most others.
func (s *endState) defaultSpec() (spec string, inUse bool) {
	onDefault := map[string]int{}
	withProxy := map[string]int{}
	for _, n := range s.World.Nodes {
		end := s.end.Nodes[n.UID]
		if end.OnDefault() {
			onDefault[end.Spec]++
		}
		if end.State != layout.None && !s.wishes.Claims(n) {
			withProxy[end.Spec]++
		}
	}
	inUse = len(onDefault) > 0
	existing := s.World.Daemons[layout.Default()]
	if existing != nil && len(withProxy) == 0 {
		return existing.SpecID, inUse
	}
	return cmp.Or(facts.Commonest(onDefault), facts.Commonest(withProxy), s.Usual()), inUse
}

func (s *endState) joinersNeedDefault() bool {
	switch {
	case s.wishes.RemovesEverywhere():
		return false
	case s.World.Daemons[layout.Default()] != nil:
		return true
	case s.wishes.Record.Ahead.ActiveWriter() != nil:
		return false // it writes a manifest on each new node, which would then have two proxies
	}
	for _, end := range s.end.Nodes {
		if end.Daemon || len(end.OwnSpecs()) > 0 {
			return true
		}
	}
	return len(layout.ForeignDaemonSets(s.end.Objects)) > 0
}

// installersPlacement is the pod of the DaemonSet whose nodes our default takes over, or nil.
func (s *endState) installersPlacement() *corev1.PodSpec {
	serving := s.serving()
	daemons := layout.ForeignDaemonSets(s.end.Objects)
	switch {
	case len(serving) == 1:
		return &serving[0].Spec.Template.Spec
	case s.Released() != nil:
		return &s.Released().Spec.Template.Spec
	case len(daemons) == 1 && s.World.ParkingSelector(daemons[0]) == "":
		return &daemons[0].Spec.Template.Spec
	}
	return nil
}
