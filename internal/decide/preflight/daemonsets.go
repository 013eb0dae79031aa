package preflight

import (
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// writtenDaemonSets lists those that exist and that the plan changes. awaited are the ones among them whose pods must
// be at rest for that.
func (c Cluster) writtenDaemonSets() (all, awaited []*facts.Daemon) {
	for _, step := range slices.Concat(c.Work.Prepare, c.Work.Finish) {
		switch task := step.Task.(type) {
		case tasks.Object:
			all = append(all, c.World.Daemons[task.Ref])
		case tasks.DaemonSet:
			awaited = append(awaited, c.World.Daemons[task.Ref])
		case tasks.Release:
			awaited = append(awaited, c.World.Daemons[task.Ref])
		}
	}
	absent := func(d *facts.Daemon) bool { return d == nil }
	return slices.DeleteFunc(slices.Concat(all, awaited), absent), slices.DeleteFunc(awaited, absent)
}

func daemonSetIsRolling(c Cluster) (found finding.List) {
	_, daemons := c.writtenDaemonSets()
	for _, d := range daemons {
		if d.Rolling {
			found = append(found, finding.Warnf("daemonset-rolling", finding.Cluster, "%s is in the middle of a rolling update, which the run will wait for", d.Ref)...)
		}
	}
	return found
}

func daemonSetHasAnotherOwner(c Cluster) (found finding.List) {
	const code = "daemonset-managed"
	daemons, _ := c.writtenDaemonSets()
	for _, d := range daemons {
		switch {
		case d.Reconciler == nil || d.OptIn():
		case c.Rollback: // nothing bars the way back
			found = append(found, finding.Warnf(code, finding.Cluster, "%s is now managed by %s, which may undo what is restored", d.Ref, d.Reconciler.Name)...)
		default:
			found = append(found, finding.Refusef(code, finding.Cluster,
				"%s is managed by %s, which would undo our change. %s", d.Ref, d.Reconciler.Name, wayPastOwner(d, c.Goal.Objects[d.Ref]))...)
		}
	}
	return found
}

func wayPastOwner(d *facts.Daemon, wanted kube.Object) string {
	owner := d.Reconciler
	switch {
	case owner.AllAtOnce:
		return "Its only switch deletes every proxy at once, so there is no way node by node. " +
			"Once a replacement serves every node, " + owner.Advice + "; then `kpmigrate run --to none` cleans up"
	case owner.Source != "" && wanted != nil:
		diff := udiff.Unified("now", "wanted", proxy.MaskManifest(d.Object), proxy.MaskManifest(wanted))
		return "Commit this to " + owner.Source + ", wait for the rollout and run again:\n" + diff
	}
	return "First " + owner.Advice
}

// ownerStillServesJoiners says how to finish where we may not delete the DaemonSet ourselves.
func ownerStillServesJoiners(c Cluster) (found finding.List) {
	for _, d := range c.World.Committed() {
		if c.Goal.Owner.Move == ownership.Gate && c.Goal.Objects[d.Ref].Equal(d.Object) {
			found = append(found, finding.Notef("daemonset-stays", finding.Cluster,
				"%s keeps %s, which serves the nodes that have not moved and those that join. Once all have moved, "+
					"delete the DaemonSet from %s, keep its ServiceAccount and binding, and run again", d.Reconciler.Name, d.Ref, d.Reconciler.Source)...)
		}
	}
	return found
}

// daemonSetIsElsewhere refuses what the policy, our pools and the waits for pods would not cover.
func daemonSetIsElsewhere(c Cluster) (found finding.List) {
	involved := map[kube.Ref]bool{}
	written, _ := c.writtenDaemonSets()
	for _, d := range written {
		involved[d.Ref] = true
	}
	for _, change := range c.Goal.Changes {
		for _, ref := range change.Node.ServedBy {
			involved[ref] = involved[ref] || change.Swaps
		}
	}
	for _, ref := range layout.SortedRefs(involved) {
		if involved[ref] && ref.Namespace != kube.System {
			found = append(found, finding.Refusef("daemonset-elsewhere", finding.Cluster,
				"daemonset %s is in the namespace %s, and we can gate, await and retire a proxy only in %s: move it there first",
				ref.Name, ref.Namespace, kube.System)...)
		}
	}
	return found
}

// daemonSetIsParked recognises how other tools switch the proxy off: by a selector that no node meets.
func daemonSetIsParked(c Cluster) (found finding.List) {
	const parked = "%s runs on no node, since something else has parked it with the selector %s"
	restores := func(change goal.Change) bool {
		return change.Swaps && change.From.State == layout.None && change.To.State.Runs()
	}
	unasked := slices.ContainsFunc(c.Goal.Changes, restores) && !c.Request.RestoreProxy && !c.Rollback
	for _, d := range layout.ForeignDaemonSets(c.World.Objects) {
		selector := c.World.ParkingSelector(d)
		switch {
		case selector == "":
		case unasked:
			found = append(found, finding.Refusef("daemonset-parked", finding.Cluster,
				parked+". Undo that, or pass --restore-proxy to give every node a proxy of ours", d.Ref, selector)...)
		default:
			found = append(found, finding.Notef("daemonset-parked", finding.Cluster, parked, d.Ref, selector)...)
		}
	}
	return found
}
