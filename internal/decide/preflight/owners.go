package preflight

import (
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func daemonSetHasAnotherOwner(g *goal.Goal) (all findings) {
	daemons, _ := written(g)
	for _, d := range daemons {
		const managed = "%s is managed by %s, which would undo our change. "
		switch owner, wanted := d.Reconciler, g.Objects[d.Ref]; {
		case owner == nil || d.OptIn():
		case owner.AllAtOnce:
			all = append(all, refuse(cluster, managed+"Its only switch deletes every proxy at once, so there is no way node by node. "+
				"Once a replacement serves every node, %s; then `kpmigrate run --to none` cleans up", d.Ref, owner.Name, owner.Advice)...)
		case owner.Source != "" && wanted != nil:
			all = append(all, refuse(cluster, managed+"Commit this to %s, wait for the rollout and run again:\n%s", d.Ref, owner.Name, owner.Source,
				udiff.Unified("now", "wanted", proxy.MaskManifest(d.Object), proxy.MaskManifest(wanted)))...)
		default:
			all = append(all, refuse(cluster, managed+"First %s", d.Ref, owner.Name, owner.Advice)...)
		}
	}
	return all
}

// ownerStillServesJoiners says how to finish where we may not delete the DaemonSet ourselves.
func ownerStillServesJoiners(g *goal.Goal) (all findings) {
	for _, d := range g.Committed() {
		if g.Installer == goal.HeldBack && g.Objects[d.Ref].Equal(d.Object) {
			all = append(all, note(cluster, "%s keeps %s, which serves the nodes that have not moved and those that join. Once all have moved, "+
				"delete the DaemonSet from %s, keep its ServiceAccount and binding, and run again", d.Reconciler.Name, d.Ref, d.Reconciler.Source)...)
		}
	}
	return all
}

// daemonSetIsElsewhere refuses what the policy, our pools and the waits for pods would not cover.
func daemonSetIsElsewhere(g *goal.Goal) (all findings) {
	daemons, _ := written(g)
	for _, n := range g.Plan.Nodes {
		for _, ref := range n.Node.ServedBy {
			if n.Swaps && !slices.Contains(daemons, g.World.Daemons[ref]) {
				daemons = append(daemons, g.World.Daemons[ref])
			}
		}
	}
	for _, d := range daemons {
		if d.Namespace != kube.System {
			all = append(all, refuse(cluster, "daemonset %s is in the namespace %s, and we can gate, await and retire a proxy only in %s: move it there first",
				d.Name, d.Namespace, kube.System)...)
		}
	}
	return all
}

// daemonSetIsParked recognises how other tools switch the proxy off: by a selector that no node meets.
func daemonSetIsParked(g *goal.Goal) (all findings) {
	restores := slices.ContainsFunc(g.Plan.Nodes, func(n *plan.NodePlan) bool { return n.Swaps && n.Node.State == layout.None && n.To.Runs() })
	for _, d := range layout.ForeignDaemonSets(g.World.Objects) {
		const parked = "%s runs on no node, since something else has parked it with the selector %s"
		switch selector := goal.ParkingSelector(d, g.World.Nodes); {
		case selector == "":
		case restores && !g.Options.RestoreProxy && !g.Plan.Rollback:
			all = append(all, refuse(cluster, parked+". Undo that, or pass --restore-proxy to give every node a proxy of ours", d.Ref, selector)...)
		default:
			all = append(all, note(cluster, parked, d.Ref, selector)...)
		}
	}
	return all
}

// staticPodLosesPullSecrets finds those that admission copies from the ServiceAccount, which the template does not show.
func staticPodLosesPullSecrets(c goal.Change) findings {
	for _, pod := range c.Node.Pods {
		if len(pod.PullSecrets) > 0 && len(c.To.OwnSpecs()) > 0 && !c.Plan.Rollback {
			return refuse(c.Node.DisplayName(), "its proxy pulls with the Secret %s, which a static pod cannot use: give the container runtime those credentials, "+
				"take the Secret off the ServiceAccount and restart the pods; or keep the DaemonSet", pod.PullSecrets[0].Name)
		}
	}
	return nil
}

func writerMustGoWithTheReplacement(c goal.Change) findings {
	if writer := c.Writer(); writer != nil && writer.BeforeRemoval != "" && c.World.Replacement == nil {
		return note(cluster, "%s", writer.BeforeRemoval)
	}
	return nil
}
