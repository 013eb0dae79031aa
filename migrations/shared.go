package migrations

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// sharedPlanner plans the steps on the objects that all nodes share. Before the nodes it only adds what they will
// need; what takes something away comes after the last of them.
type sharedPlanner struct {
	*planner
	stage    *[]tasks.Step
	objects  map[kube.Ref]kube.Object // as they are after the steps so far
	switches map[layout.Switch]string
	written  map[kube.Ref][]kube.Object
	// opensDefault is set when a DaemonSet starts to serve unlabelled nodes before the nodes' turn.
	opensDefault bool
}

func newSharedPlanner(p *planner) *sharedPlanner {
	return &sharedPlanner{planner: p, objects: maps.Clone(p.world.Objects), switches: maps.Clone(p.world.Switches), written: map[kube.Ref][]kube.Object{}}
}

func (s *sharedPlanner) prepare(moves []*move) {
	s.stage = &s.Prepare
	swaps := slices.ContainsFunc(moves, func(m *move) bool { return m.Swaps })
	for _, kind := range []kube.Kind{kube.ServiceAccounts, kube.ClusterRoleBindings, kube.ConfigMaps, kube.Secrets} {
		for _, ref := range layout.SortedRefs(s.goal.Objects) {
			if ref.Kind == kind {
				s.put(ref, s.goal.Objects[ref], "a DaemonSet needs it")
			}
		}
	}
	for _, daemon := range layout.Daemons(s.goal.Objects) {
		if daemon.Ours() && daemon.Ref != layout.Default() && s.objects[daemon.Ref] == nil {
			s.put(daemon.Ref, layout.WithoutJoiners(daemon.Object), "it serves the nodes that carry its name as their label")
		}
	}
	joinsDefault := slices.ContainsFunc(moves, func(m *move) bool { return m.Swaps && m.to.OnDefault() })
	for _, pool := range layout.Daemons(s.objects) {
		if joinsDefault && pool.TakesJoiners() && !pool.Object.Equal(s.goal.Objects[pool.Ref]) {
			s.place(pool.Ref, layout.WithoutJoiners(pool.Object), "it must not follow the nodes that give up their label")
		}
	}
	hadDefault := s.hasDefault()
	if returning := active(s.goal.Objects); len(returning) > 0 && s.goal.Objects[layout.Default()] == nil {
		for _, daemon := range returning {
			if s.objects[layout.Default()] != nil {
				s.put(daemon.Ref, nil, "as it is, it would adopt our pods only to delete them")
			}
		}
		s.release(layout.Default(), "the installer's DaemonSet takes over")
		for _, daemon := range returning {
			if (swaps || !s.Complete || s.anyLabelled()) && !daemon.OptIn() {
				daemon.Object = layout.Gate(daemon.Object)
			}
			s.place(daemon.Ref, daemon.Object, "a node's label then decides whether it runs there")
		}
		s.setProtection()
	} else if swaps {
		for _, daemon := range layout.Installers(s.objects) {
			if !daemon.OptIn() && !daemon.Parked() {
				gate := layout.Gate
				if s.objects[layout.Default()] != nil {
					gate = layout.Park
				}
				s.place(daemon.Ref, gate(daemon.Object), "a node's label then decides whether it runs there")
			}
		}
		// A run lets the installer's DaemonSet start the pod, so that the canary comes before any deletion.
		if joinsDefault && s.goal.Objects[layout.Default()] != nil && (s.Rollback || len(active(s.objects)) == 0) {
			s.takeOver()
		}
	}
	for _, n := range s.world.Nodes {
		if swaps && n.Host == nil && n.Labels.Slot != "" && slices.ContainsFunc(n.ServedBy, func(ref kube.Ref) bool { return !s.world.Daemons[ref].Ours() }) {
			s.Add(plan.Warning, n.Name, "is outside this run, but the gate will stop the installer's proxy that has come back there; a full run cleans up after it")
		}
	}
	s.opensDefault = !hadDefault && s.hasDefault()
}

func (s *sharedPlanner) anyLabelled() bool {
	for _, n := range s.world.Nodes {
		if n.Labels.Slot != "" {
			return true
		}
	}
	return false
}

// hasDefault reports whether a DaemonSet would start a proxy on an unlabelled node.
func (s *sharedPlanner) hasDefault() bool {
	return s.objects[layout.Default()] != nil || slices.ContainsFunc(active(s.objects), func(d layout.Daemon) bool { return !d.OptIn() })
}

// takeOver retires the installers' DaemonSets as far as the goal does, and puts our default in their place.
func (s *sharedPlanner) takeOver() {
	s.setProtection()
	adopts := false
	for _, goal := range s.goal.Nodes {
		adopts = adopts || goal.OnDefault() && s.objects[layout.Default()] == nil && s.goal.Objects[layout.Default()] != nil
	}
	for _, daemon := range layout.Installers(s.objects) {
		if adopts && !daemon.Parked() {
			s.release(daemon.Ref, "an upgrade would overwrite it; ours adopts its pods")
		} else {
			s.placeInstaller(daemon.Ref)
		}
	}
	if goal := s.goal.Objects[layout.Default()]; goal != nil {
		s.place(layout.Default(), goal, "it serves unlabelled nodes, such as those that join")
	}
	for _, daemon := range layout.Installers(s.goal.Objects) {
		s.placeInstaller(daemon.Ref)
	}
}

func (s *sharedPlanner) finish(moves []*move) {
	s.stage = &s.Finish
	s.takeOver()
	// Pools give up new nodes before others take them, so that none gets two proxies.
	for _, takes := range []bool{false, true} {
		for _, daemon := range layout.Daemons(s.objects) {
			switch goal := s.goal.Objects[daemon.Ref]; {
			case !daemon.Ours() || daemon.Ref == layout.Default():
			case goal == nil && daemon.TakesJoiners():
				s.put(daemon.Ref, nil, "no node uses it")
			case goal != nil && layout.WithoutJoiners(goal).Equal(goal) != takes:
				s.place(daemon.Ref, goal, "new nodes fall into the pool of their label")
			}
		}
	}
	mounted := map[kube.Ref]bool{}
	swapped := map[string]bool{}
	for _, m := range moves {
		swapped[m.Node.Name] = m.Swaps
	}
	for _, n := range s.world.Nodes {
		// A pod that an upgrade slipped onto a labelled node goes with the installer's DaemonSet.
		stays := n.Daemon && !swapped[n.Name] && (n.Labels.Slot == "" || s.objects[kube.DaemonSets.In(kube.System, n.Labels.Slot)] != nil)
		for _, pod := range n.Pods {
			for _, ref := range pod.Mounts {
				mounted[ref] = mounted[ref] || stays && !pod.Leaving
			}
		}
	}
	for _, kind := range slices.Backward(layout.ManagedKinds()) {
		for _, ref := range layout.SortedRefs(s.objects) {
			if ref.Kind == kind && s.goal.Objects[ref] == nil && !mounted[ref] {
				why := "no node uses it"
				if ref.Name == installerName {
					why = "kubeadm would re-create the proxy from it"
				}
				s.put(ref, nil, why)
			}
		}
	}
}

func (s *sharedPlanner) placeInstaller(ref kube.Ref) {
	switch goal := s.goal.Objects[ref]; {
	case goal == nil:
		s.put(ref, nil, "no node uses it, and an upgrade would start it everywhere")
	case goal.Equal(layout.Ungate(goal)):
		s.place(ref, goal, "the gate is no longer needed")
	default:
		s.place(ref, goal, "it must stay off the nodes that run something else")
	}
}

// setProtection sets or lifts the policy and the installers' switches.
func (s *sharedPlanner) setProtection() {
	before := layout.Refused(s.objects)
	steps := len(*s.stage)
	refs, why := []kube.Ref{layout.Policy(), layout.PolicyBinding()}, "a DaemonSet that an upgrade brings back then starts nothing"
	if s.goal.Objects[layout.Policy()] == nil {
		slices.Reverse(refs)
		why = "the installer's pods may start again"
	}
	for _, ref := range refs {
		s.put(ref, s.goal.Objects[ref], why)
	}
	if after := layout.Refused(s.objects); len(*s.stage) > steps && len(before)+len(after) > 0 {
		*s.stage = append(*s.stage, step(tasks.AwaitPolicy{DaemonSet: installerName, Refused: len(after) > 0}, "each API server learns of a policy by itself")...)
	}
	for _, name := range slices.Sorted(maps.Keys(s.switches)) {
		if value, known := s.goal.Switches[name]; known && value != s.switches[name] {
			why := "upgrades look after kube-proxy again"
			if value == s.world.SwitchPlace[name].On {
				why = "an upgrade then leaves kube-proxy alone"
			}
			*s.stage = append(*s.stage, step(tasks.Switch{Place: s.world.SwitchPlace[name], Before: s.switches[name], After: value}, why)...)
			s.switches[name] = value
		}
	}
}

func (s *sharedPlanner) put(ref kube.Ref, after kube.Object, why string) {
	if !s.objects[ref].Equal(after) {
		s.add(ref, after, why, func(change tasks.Object) tasks.Task { return change })
	}
}

// place writes a DaemonSet. Where only its placement changes, or it is new, no pod restarts.
func (s *sharedPlanner) place(ref kube.Ref, after kube.Object, why string) {
	before, live := s.objects[ref], s.world.Daemons[ref]
	paused := live != nil && live.Paused && len(s.written[ref]) == 0
	switch {
	case before.Equal(after) && !paused:
	case before == nil || paused || layout.Unplaced(before).Equal(layout.Unplaced(after)):
		s.noteRolling(ref)
		s.add(ref, after, why, func(change tasks.Object) tasks.Task { return tasks.DaemonSet{Object: change} })
	default:
		s.put(ref, after, why)
	}
}

func (s *sharedPlanner) release(ref kube.Ref, why string) {
	if s.objects[ref] != nil {
		s.noteRolling(ref)
		s.add(ref, nil, why, func(change tasks.Object) tasks.Task { return tasks.Release{Object: change} })
	}
}

func (s *sharedPlanner) noteRolling(ref kube.Ref) {
	if live := s.world.Daemons[ref]; live != nil && live.Rolling {
		s.Add(plan.Warning, "", "%s is in the middle of a rolling update, which the run will wait for", ref)
	}
}

func (s *sharedPlanner) add(ref kube.Ref, after kube.Object, why string, task func(tasks.Object) tasks.Task) {
	if live := s.world.Daemons[ref]; live != nil && live.Reconciler != nil && !live.OptIn() {
		s.Add(plan.Refusal, "", "%s is managed by %s, which would undo our change. First %s", ref, live.Reconciler.Name, live.Reconciler.Switch)
	}
	*s.stage = append(*s.stage, step(task(tasks.Object{Ref: ref, Before: s.objects[ref], After: after}), why)...)
	s.written[ref] = append(s.written[ref], after)
	if s.objects[ref] = after; after == nil {
		delete(s.objects, ref)
	}
}
