package migrations

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// shared plans the steps on the objects that all nodes share. Each method notes what its steps leave, so the order of
// the calls matters.
type shared struct {
	*goal.Goal
	changes []goal.Change
	now     layout.Layout // the objects and switches after the steps so far
	written map[kube.Ref][]kube.Object
	// hasDefault is set when a DaemonSet serves unlabelled nodes during the nodes' turns, and opensDefault if that is new.
	hasDefault, opensDefault bool
}

func newShared(g *goal.Goal, changes []goal.Change) *shared {
	now := layout.Layout{Objects: maps.Clone(g.World.Objects), Switches: maps.Clone(g.World.Switches)}
	return &shared{Goal: g, changes: changes, now: now, written: map[kube.Ref][]kube.Object{}}
}

// prepare only adds what the nodes will need.
func (s *shared) prepare() steps {
	list := slices.Concat(s.addData(), s.addPools(), s.addScaffolding(), s.closePools())
	hadDefault := servesUnlabelled(s.now.Objects)
	list = append(list, s.prepareInstaller()...)
	s.hasDefault = servesUnlabelled(s.now.Objects)
	s.opensDefault = s.hasDefault && !hadDefault
	return list
}

// finish takes things away, after the last node.
func (s *shared) finish() steps {
	// Pools give up joiners before others take them, so that none gets two proxies.
	return slices.Concat(s.endTransit(), s.takeOver(), s.deletePoolsOfJoiners(), s.placePools(false), s.placePools(true), s.deleteUnused(), s.revokeSpareTokens())
}

func (s *shared) swaps() bool {
	return slices.ContainsFunc(s.changes, func(c goal.Change) bool { return c.Swaps })
}

func (s *shared) joinsDefault() bool {
	return slices.ContainsFunc(s.changes, func(c goal.Change) bool { return c.Swaps && c.To.OnDefault() })
}

func servesUnlabelled(objects map[kube.Ref]kube.Object) bool {
	return objects[layout.Default()] != nil || slices.ContainsFunc(layout.Active(objects), layout.Daemon.NeedsGate)
}

func (s *shared) addData() (list steps) {
	for _, kind := range []kube.Kind{kube.ServiceAccounts, kube.ClusterRoleBindings, kube.ConfigMaps, kube.Secrets} {
		for _, ref := range layout.SortedRefs(s.Objects) {
			if waits := s.Transit != "" && !layout.Ours(s.Objects[ref]); ref.Kind == kind && !waits {
				list = append(list, s.put(ref, s.Objects[ref], "a proxy needs it")...)
			}
		}
	}
	return list
}

func (s *shared) addPools() (list steps) {
	for _, pool := range layout.Daemons(s.Objects) {
		if pool.IsPool() && s.now.Objects[pool.Ref] == nil {
			list = append(list, s.put(pool.Ref, layout.WithoutJoiners(pool.Object), "it serves the nodes that carry its name as their label")...)
		}
	}
	return list
}

func (s *shared) addScaffolding() (list steps) {
	for _, kind := range layout.ManagedKinds() {
		for _, ref := range layout.SortedRefs(s.Scaffolding) {
			if ref.Kind == kind && s.now.Objects[ref] == nil {
				list = append(list, s.put(ref, s.Scaffolding[ref], "the nodes need it until the run ends")...)
			}
		}
	}
	return list
}

func (s *shared) revokeSpareTokens() steps {
	return when(len(s.World.SpareTokens) > 0, step(tasks.Revoke{Secrets: s.World.SpareTokens}, "their Nodes have gone"))
}

func (s *shared) closePools() (list steps) {
	for _, pool := range layout.Daemons(s.now.Objects) {
		if pool.TakesJoiners() && !pool.Object.Equal(s.Objects[pool.Ref]) && s.joinsDefault() {
			list = append(list, s.place(pool.Ref, layout.WithoutJoiners(pool.Object), "it must not follow the nodes that give up their label")...)
		}
	}
	return list
}

func (s *shared) deletePoolsOfJoiners() (list steps) {
	for _, pool := range layout.Daemons(s.now.Objects) {
		if pool.TakesJoiners() && s.Objects[pool.Ref] == nil {
			list = append(list, s.put(pool.Ref, nil, "no node uses it")...)
		}
	}
	return list
}

func (s *shared) placePools(takingJoiners bool) (list steps) {
	for _, pool := range layout.Daemons(s.Objects) {
		if pool.IsPool() && pool.TakesJoiners() == takingJoiners {
			list = append(list, s.place(pool.Ref, pool.Object, "new nodes fall into the pool of their label")...)
		}
	}
	return list
}

func (s *shared) deleteUnused() (list steps) {
	mounted := s.mounted()
	for _, kind := range slices.Backward(layout.ManagedKinds()) {
		for _, ref := range layout.SortedRefs(s.now.Objects) {
			why := "no node uses it"
			if ref.Name == layout.InstallerName {
				why = "kubeadm would re-create the proxy from it"
			}
			if ref.Kind == kind && s.Objects[ref] == nil && !mounted[ref] {
				list = append(list, s.put(ref, nil, why)...)
			}
		}
	}
	return list
}

// mounted is the data of the pods that outlast the run. An intruder goes with the installer's DaemonSet.
func (s *shared) mounted() map[kube.Ref]bool {
	swapped, mounted := map[*facts.Node]bool{}, map[kube.Ref]bool{}
	for _, c := range s.changes {
		swapped[c.Node] = c.Swaps
	}
	for _, n := range s.World.Nodes {
		stays := n.Daemon && !swapped[n] && !n.Intruded(s.now.Objects)
		for _, pod := range n.Pods {
			for _, ref := range pod.Mounts {
				mounted[ref] = mounted[ref] || stays && !pod.Leaving
			}
		}
	}
	return mounted
}

// put writes or deletes an object.
func (s *shared) put(ref kube.Ref, after kube.Object, why string) steps {
	if s.now.Objects[ref].Equal(after) {
		return nil
	}
	return step(s.write(ref, after), why)
}

// place writes a DaemonSet. Where it keeps its pods, or is new, none restarts.
func (s *shared) place(ref kube.Ref, after kube.Object, why string) steps {
	before, live := s.now.Objects[ref], s.World.Daemons[ref]
	paused := live != nil && live.Paused && len(s.written[ref]) == 0
	switch {
	case before.Equal(after) && !paused:
		return nil
	case before == nil || paused || s.keepsPods(before, after):
		return step(tasks.DaemonSet{Object: s.write(ref, after)}, why)
	}
	return s.put(ref, after, why)
}

// keepsPods holds where only the placement changes, or where the nodes' turns will replace an installer's pods.
func (s *shared) keepsPods(before, after kube.Object) bool {
	return layout.Unplaced(before).Equal(layout.Unplaced(after)) || !layout.Ours(before) && s.swaps()
}

// release deletes a DaemonSet and leaves its pods for another to adopt.
func (s *shared) release(ref kube.Ref, why string) steps {
	if s.now.Objects[ref] == nil {
		return nil
	}
	return step(tasks.Release{Object: s.write(ref, nil)}, why)
}

func (s *shared) write(ref kube.Ref, after kube.Object) tasks.Object {
	task := tasks.Object{Ref: ref, Before: s.now.Objects[ref], After: after}
	s.written[ref] = append(s.written[ref], after)
	if s.now.Objects[ref] = after; after == nil {
		delete(s.now.Objects, ref)
	}
	return task
}
