package ownership

import (
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// gateInstaller keeps the installers' DaemonSets off the labelled nodes, and leaves them the rest.
func (s *endState) gateInstaller() {
	anyLabelled := layout.AnyLabelled(s.end.Nodes)
	active := layout.Active(s.end.Objects)
	for _, daemon := range layout.ForeignDaemonSets(s.end.Objects) {
		if !daemon.NeedsGate() {
			continue
		}
		if s.hasDefault() { // ours serves the unlabelled nodes
			s.end.Objects[daemon.Ref] = layout.Park(daemon.Object)
			continue
		}
		needsGate := anyLabelled
		comesBack := s.World.Daemons[daemon.Ref] == nil
		if !needsGate && comesBack {
			needsGate = s.labelExposedNodes(func(n *facts.Node) bool { return n.WouldBeServedBy(active) != nil })
		}
		if needsGate {
			s.end.Objects[daemon.Ref] = layout.Gate(daemon.Object)
		}
	}
}

// labelExposedNodes protects nodes from a default DaemonSet that is about to come. It would start a second proxy on an
// unlabelled node with an installer's static pod, say. The result says whether any node got a label.
func (s *endState) labelExposedNodes(reached func(*facts.Node) bool) bool {
	labelled := false
	for _, n := range s.World.Nodes {
		end := s.end.Nodes[n.UID]
		if n.Access != facts.Unread && !n.LeftAlone() && end.Exposed() && reached(n) {
			end.Labels.Slot = string(end.State)
			s.end.Nodes[n.UID] = end
			labelled = true
		}
	}
	return labelled
}

func (s *endState) hasDefault() bool { return s.end.Objects[layout.Default()] != nil }
