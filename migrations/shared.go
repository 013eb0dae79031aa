package migrations

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// shared plans the steps on the objects that all nodes share. They are the difference between the present objects and
// the goal's, ordered so that nothing is taken away before the last node has moved. Each method notes what its steps
// leave, so the order of the calls matters.
type shared struct {
	*basis.Basis
	goal    *goal.Goal
	now     layout.Layout // the objects and switches after the steps so far
	written map[kube.Ref][]kube.Object
	// hasDefault is set when a DaemonSet serves unlabelled nodes during the nodes' turns, and opensDefault if that is new.
	hasDefault, opensDefault bool
}

func newShared(b *basis.Basis, g *goal.Goal) *shared {
	now := layout.Layout{Objects: maps.Clone(b.World.Objects), Switches: maps.Clone(b.World.Switches)}
	return &shared{Basis: b, goal: g, now: now, written: map[kube.Ref][]kube.Object{}}
}

// prepare adds what the nodes will need, and takes nothing from any.
func (s *shared) prepare() steps {
	hadDefault := servesUnlabelled(s.now.Objects)
	list := slices.Concat(
		s.addData(),
		s.addPools(),
		s.addScaffolding(),
		s.closePools(),
		s.prepareInstaller())
	s.hasDefault = servesUnlabelled(s.now.Objects)
	s.opensDefault = s.hasDefault && !hadDefault
	return list
}

// finish takes things away, after the last node.
func (s *shared) finish() steps {
	return slices.Concat(
		s.endTransit(),
		s.placeDefaults(),
		// Pools give up joiners before others take them, so that no new node gets two proxies.
		s.deletePoolsOfJoiners(),
		s.placePools(false),
		s.placePools(true),
		s.deleteUnused(),
		s.revokeSpareTokens())
}

func (s *shared) someNodeJoinsDefault() bool {
	return slices.ContainsFunc(s.goal.Changes, func(c goal.Change) bool { return c.Swaps && c.To.OnDefault() })
}

func servesUnlabelled(objects map[kube.Ref]kube.Object) bool {
	return objects[layout.Default()] != nil || slices.ContainsFunc(layout.Active(objects), layout.Daemon.NeedsGate)
}

// refsOf lists the objects of some kinds, in the order of the kinds.
func refsOf(objects map[kube.Ref]kube.Object, kinds ...kube.Kind) []kube.Ref {
	var refs []kube.Ref
	sorted := layout.SortedRefs(objects)
	for _, kind := range kinds {
		for _, ref := range sorted {
			if ref.Kind == kind {
				refs = append(refs, ref)
			}
		}
	}
	return refs
}

// addData writes the accounts, ConfigMaps and Secrets that the goal's proxies use. The ConfigMap of a transit pool is among
// them, and not scaffolding: the pods that the installer adopts go on mounting it.
func (s *shared) addData() (list steps) {
	for _, ref := range refsOf(s.goal.Objects, kube.ServiceAccounts, kube.ClusterRoleBindings, kube.ConfigMaps, kube.Secrets) {
		wanted := s.goal.Objects[ref]
		if s.goal.Transit != "" && !layout.Ours(wanted) {
			continue // the installer's ConfigMap waits for endTransit
		}
		list = append(list, s.put(ref, wanted, "a proxy needs it")...)
	}
	return list
}

// addPools makes the pools that outlast the run. They start no pod until a node gets their label.
func (s *shared) addPools() (list steps) {
	for _, pool := range layout.Daemons(s.goal.Objects) {
		if pool.IsPool() && s.now.Objects[pool.Ref] == nil {
			list = append(list, s.put(pool.Ref, layout.WithoutJoiners(pool.Object), "it serves the nodes that carry its name as their label")...)
		}
	}
	return list
}

// addScaffolding makes what deleteUnused takes away again: the transit pool, a rollback's pools for put-backs, and the
// account of the static pods that the nodes' watchdogs would start.
func (s *shared) addScaffolding() (list steps) {
	for _, ref := range refsOf(s.goal.Scaffolding, layout.ManagedKinds()...) {
		if s.now.Objects[ref] != nil {
			continue
		}
		why := "the nodes try the new proxy in this pool one by one, before the installer's DaemonSet gets it"
		switch {
		case layout.NewAccount()[ref] != nil:
			why = "if the run dies, a node's watchdog starts a static proxy, which needs an account"
		case s.Rollback:
			why = "a node that fails is put back into this pool"
		}
		list = append(list, s.put(ref, s.goal.Scaffolding[ref], why)...)
	}
	return list
}

func (s *shared) revokeSpareTokens() steps {
	return when(len(s.World.SpareTokens) > 0, step(tasks.Revoke{Secrets: s.World.SpareTokens}, "their Nodes have gone"))
}

// closePools stops a pool from taking unlabelled nodes by their kube_node_selector, before some node gives up its label.
func (s *shared) closePools() (list steps) {
	for _, pool := range layout.Daemons(s.now.Objects) {
		if pool.TakesJoiners() && !pool.Object.Equal(s.goal.Objects[pool.Ref]) && s.someNodeJoinsDefault() {
			list = append(list, s.place(pool.Ref, layout.WithoutJoiners(pool.Object), "it must not follow the nodes that give up their label")...)
		}
	}
	return list
}

func (s *shared) deletePoolsOfJoiners() (list steps) {
	for _, pool := range layout.Daemons(s.now.Objects) {
		if pool.TakesJoiners() && s.goal.Objects[pool.Ref] == nil {
			list = append(list, s.put(pool.Ref, nil, "no node uses it")...)
		}
	}
	return list
}

func (s *shared) placePools(takingJoiners bool) (list steps) {
	for _, pool := range layout.Daemons(s.goal.Objects) {
		if pool.IsPool() && pool.TakesJoiners() == takingJoiners {
			list = append(list, s.place(pool.Ref, pool.Object, "new nodes fall into the pool of their label")...)
		}
	}
	return list
}

// deleteUnused deletes what the goal lacks, the scaffolding included, unless a pod that stays still mounts it.
func (s *shared) deleteUnused() (list steps) {
	mounted := s.mounted()
	kinds := layout.ManagedKinds()
	slices.Reverse(kinds) // a DaemonSet goes before the data that it mounts
	for _, ref := range refsOf(s.now.Objects, kinds...) {
		if s.goal.Objects[ref] != nil || mounted[ref] {
			continue
		}
		why := "no node uses it"
		if ref.Name == layout.InstallerName {
			why = "kubeadm would re-create the proxy from it"
		}
		list = append(list, s.put(ref, nil, why)...)
	}
	return list
}

// mounted is the data of the pods that outlast the run. An intruder goes with the installer's DaemonSet.
func (s *shared) mounted() map[kube.Ref]bool {
	swaps := map[*facts.Node]bool{}
	for _, c := range s.goal.Changes {
		swaps[c.Node] = c.Swaps
	}
	mounted := map[kube.Ref]bool{}
	for _, n := range s.World.Nodes {
		if !n.Daemon || swaps[n] || n.Intruded(s.now.Objects) {
			continue
		}
		for _, pod := range n.Pods {
			for _, ref := range pod.Mounts {
				mounted[ref] = mounted[ref] || !pod.Leaving
			}
		}
	}
	return mounted
}

// isEcho recognises an update that the API would turn into what it has already, as where a webhook moves images to a
// mirror. Every run would otherwise make it again.
func (s *shared) isEcho(step tasks.Step) bool {
	update, isObject := step.Task.(tasks.Object)
	echo, known := s.World.Echoes[update.Ref]
	return isObject && known && echo.Equal(update.After)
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
	before := s.now.Objects[ref]
	live := s.World.Daemons[ref]
	leftPaused := live != nil && live.Paused && len(s.written[ref]) == 0 // by a killed run
	switch {
	case before.Equal(after) && !leftPaused:
		return nil
	case before == nil || leftPaused || s.keepsPods(before, after):
		return step(tasks.DaemonSet{Object: s.write(ref, after)}, why)
	}
	return s.put(ref, after, why)
}

// keepsPods holds where only the placement changes, or where the nodes' turns will replace an installer's pods.
func (s *shared) keepsPods(before, after kube.Object) bool {
	return layout.Unplaced(before).Equal(layout.Unplaced(after)) || !layout.Ours(before) && s.goal.Swaps()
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
	if after == nil {
		delete(s.now.Objects, ref)
	} else {
		s.now.Objects[ref] = after
	}
	return task
}
