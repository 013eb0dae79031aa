// Package rollout decides in which order, and how many at once, the nodes of a plan have their turns.
package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Pace is what the operator says about the speed of a run.
type Pace struct {
	Serial   request.Serial
	Forks    int
	Soak     time.Duration // at each checkpoint
	Pause    bool          // at each checkpoint
	Deadline time.Time     // zero for none
	// MaxFailures is how many nodes that were put back the rollout may go past.
	MaxFailures request.Amount
}

// Turn is one node's place in the order.
type Turn struct {
	Node   *plan.NodePlan
	Canary bool
	// Waits is set where every earlier turn must have ended: after the canaries, between zones, and at a checkpoint.
	Waits bool
	// Checkpoint is set where the operator's soak or pause comes first.
	Checkpoint bool
}

// Schedule is the order of the nodes whose work can fail a Service.
type Schedule struct {
	Pace
	Turns []Turn
	Zones []string // in their order; empty unless there are several
}

// New puts the nodes that must lead first, then the canaries, then each zone's workers, then the control plane.
func New(planned *plan.Plan, pace Pace) Schedule {
	s := Schedule{Pace: pace}
	hasCanary := map[string]bool{} // by kindOf
	for _, n := range byZone(planned.Nodes) {
		kind := kindOf(planned, n)
		ordinary := !n.Node.ControlPlane && !n.Leads
		turn := Turn{Node: n, Canary: len(pace.Serial) == 0 && ordinary && !hasCanary[kind]}
		if turn.Canary {
			hasCanary[kind] = true
		}
		s.Turns = append(s.Turns, turn)
		if !n.Node.ControlPlane && !slices.Contains(s.Zones, zoneOf(n)) {
			s.Zones = append(s.Zones, zoneOf(n))
		}
	}
	if len(s.Zones) < 2 {
		s.Zones = nil
	}
	slices.SortStableFunc(s.Turns, func(a, b Turn) int {
		return cmp.Or(trueLast(b.Node.Leads, a.Node.Leads), trueLast(b.Canary, a.Canary))
	})
	for i := 1; i < len(s.Turns); i++ {
		s.Turns[i].Waits = beginsGroup(s.Turns[i-1], s.Turns[i])
	}
	if pace.Soak > 0 || pace.Pause {
		s.addCheckpoints()
	}
	return s
}

func beginsGroup(previous, turn Turn) bool {
	return previous.Node.Leads != turn.Node.Leads || previous.Canary != turn.Canary || zoneOf(previous.Node) != zoneOf(turn.Node)
}

// byZone lists the nodes that need a turn: those with a phase that can be put back, and those that lead.
func byZone(nodes []*plan.NodePlan) []*plan.NodePlan {
	risky := slices.DeleteFunc(slices.Clone(nodes), func(n *plan.NodePlan) bool {
		return !n.Leads && !slices.ContainsFunc(n.Phases, func(p plan.Phase) bool { return !p.Settled })
	})
	slices.SortStableFunc(risky, func(a, b *plan.NodePlan) int {
		return cmp.Or(trueLast(a.Node.ControlPlane, b.Node.ControlPlane), cmp.Compare(zoneOf(a), zoneOf(b)))
	})
	return risky
}

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func zoneOf(n *plan.NodePlan) string { return n.Node.Object.Labels[corev1.LabelTopologyZone] }

// kindOf is the same for nodes on which a change should go the same way.
func kindOf(planned *plan.Plan, n *plan.NodePlan) string {
	info := n.Node.Object.Status.NodeInfo
	return fmt.Sprintln(info.KernelVersion, info.OSImage, n.Node.Spec, n.To, planned.Goal.Nodes[n.Node.UID].Spec)
}

// addCheckpoints puts one after the canaries and after the first nodes at each new width. The default window then
// doubles at each, since growing with every node would make a checkpoint of every node.
func (s *Schedule) addCheckpoints() {
	total := len(s.Turns)
	canaries := len(slices.DeleteFunc(slices.Clone(s.Turns), func(t Turn) bool { return !t.Canary && !t.Node.Leads }))
	if len(s.Serial) == 0 {
		widest := min(s.Forks, s.Serial.Width(total, total))
		s.Serial = slices.Repeat(request.Serial{{Number: 1}}, max(1, canaries))
		for nodes := 2; nodes < 2*widest; nodes *= 2 {
			s.Serial = append(s.Serial, request.Amount{Number: min(nodes, widest)})
		}
	}
	done := 0
	for _, width := range s.Serial {
		done += max(1, width.Of(total))
		if done >= canaries && done < total {
			s.Turns[done].Waits, s.Turns[done].Checkpoint = true, true
		}
	}
}

// Width is how many nodes may have their turn, the next included, when so many are done.
func (s Schedule) Width(done int, next Turn) int {
	if next.Waits || next.Node.Node.ControlPlane || next.Node.Restarts {
		return 1
	}
	return max(1, min(s.Forks, s.Serial.Width(done, len(s.Turns))))
}

// MostAtWork is how many nodes may be in their turn or getting ready for it, the next included. A node that only waits
// for its new proxy lends its fork to one that gets ready, so that a full window never waits for an image or a token.
func (s Schedule) MostAtWork(next Turn) int {
	switch {
	case next.Waits:
		return 1
	case slices.ContainsFunc(next.Node.Steps(), diverts):
		return s.Forks // leaving IPVS changes the data path, even ahead of the turn
	}
	return 2 * s.Forks
}

func diverts(step tasks.Step) bool {
	_, is := step.Task.(tasks.Divert)
	return is
}

// Takes is how long the schedule lasts if each turn takes so long. Pauses are not counted.
func (s Schedule) Takes(turn func(*plan.NodePlan) time.Duration) (now time.Duration) {
	var ends []time.Duration // of the turns under way, in order
	for i, next := range s.Turns {
		for len(ends) >= s.Width(i-len(ends), next) {
			now, ends = ends[0], ends[1:]
		}
		if next.Checkpoint {
			now += s.Soak
		}
		end := now + turn(next.Node)
		at, _ := slices.BinarySearch(ends, end)
		ends = slices.Insert(ends, at, end)
	}
	if len(ends) > 0 {
		now = ends[len(ends)-1]
	}
	if s.SoaksAtEnd() {
		now += s.Soak
	}
	return now
}

// SoaksAtEnd holds for a run that is all canary, as with --limit, and so has no checkpoint.
func (s Schedule) SoaksAtEnd() bool {
	return s.Soak > 0 && len(s.Turns) > 0 && !slices.ContainsFunc(s.Turns, func(t Turn) bool { return t.Checkpoint })
}
