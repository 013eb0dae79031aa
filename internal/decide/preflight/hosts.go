package preflight

import (
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

func strayHosts(g *goal.Goal) (all findings) {
	for _, stray := range g.World.Strays {
		level := plan.Note
		if stray.Refuses {
			level = plan.Refusal
		}
		all = append(all, found(level, stray.Host, "%s", stray.Reason)...)
	}
	return all
}

func unmanagedNodes(g *goal.Goal) (all findings) {
	for _, n := range g.World.Nodes {
		all = append(all, whyUnmanaged(g, n)...)
	}
	return all
}

func whyUnmanaged(g *goal.Goal, n *facts.Node) findings {
	switch {
	case n.Windows:
		return note(n.DisplayName(), "runs Windows, and is left alone")
	case n.Host == nil && !g.World.Limited && !g.World.Blind:
		return warn(n.Name, "is a Node that the inventory lacks, so it stays as it is and nothing that it may use is deleted")
	case n.Host == nil:
	case n.Seen == nil && g.Plan.Rollback:
		return warn(n.DisplayName(), "cannot be read: %s", n.Reason)
	case n.Seen == nil:
		return refuse(n.DisplayName(), "cannot be read: %s. Repair that, or leave it out with --limit", n.Reason)
	case n.State == layout.External:
		return note(n.DisplayName(), "is left alone: %s", n.Reason)
	}
	return nil
}

func kubeletIsDown(c goal.Change) findings {
	if c.Node.Seen.Kubelet.Running {
		return nil
	}
	return refuse(c.Node.DisplayName(), "its kubelet is not running: start it, or leave the host out with --limit")
}

func syncCannotBeSeen(c goal.Change) findings {
	if !c.Node.Seen.Proxies.Unverifiable {
		return nil
	}
	return refuse(c.Node.DisplayName(), "has none of curl, wget and bash, so we could not see a proxy sync: install one")
}

func needsSSH(c goal.Change) findings {
	switch isStatic := len(c.Node.Pods) > 0 && c.Node.Pods[0].Mirror; {
	case !c.Node.APIOnly():
		return nil
	case !c.To.Daemon || isStatic || c.ChangesMode():
		return refuse(c.Node.DisplayName(), "only a DaemonSet's version, config and patches can change without a shell on the node: %s", c.Node.WayIn())
	}
	return note(cluster, "without SSH we cannot probe ClusterIPs, arm a watchdog, look for a static proxy or foreign IPVS servers, or clean up rules")
}

func nodeIsFull(c goal.Change) findings {
	if !c.Node.Full {
		return nil
	}
	return warn(c.Node.DisplayName(), "is full and runs no proxy, so starting one evicts a pod of lower priority")
}

func returnsToTrouble(c goal.Change) findings {
	if c.To.State.Runs() {
		return nil
	}
	return warn(c.Node.DisplayName(), "was %s when the run started, and goes back to that", c.To.State)
}

func hasNoFallback(c goal.Change) findings {
	if hasOne := len(c.Fallback) > 0 || c.To.State.InUnit() || c.FallsBackOnUnit(); hasOne || !c.Safe.State.Runs() {
		return nil
	}
	return note(c.Node.DisplayName(), "cannot run its present proxy as a static pod, so it has no fallback if this run is killed in mid-handover")
}

func cleanUpIsIncomplete(c goal.Change) (all findings) {
	leftovers, host := c.Leftovers(), c.Node.DisplayName()
	for _, reason := range leftovers.Missing {
		all = append(all, refuse(host, "cannot be cleaned: %s", reason)...)
	}
	for _, reason := range leftovers.Blind {
		all = append(all, warn(host, "%s", reason)...)
	}
	for _, kept := range leftovers.Kept {
		all = append(all, note(host, "kept: %s", kept)...)
	}
	return all
}
