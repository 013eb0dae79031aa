package preflight

import (
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

func strayHosts(c Cluster) finding.List { return findStrays(c.World, c.Rollback) }

// StrayHosts reports the inventory's hosts that are no Node of this cluster.
func StrayHosts(w *facts.World) finding.List { return findStrays(w, false) }

// findStrays lets a rollback pass a host that does not answer, such as one that an autoscaler has replaced. If that is a
// Node after all, it is out of reach like any other, and the shared objects wait for it.
func findStrays(w *facts.World, rollback bool) (found finding.List) {
	for _, stray := range w.Strays {
		level := finding.Note
		switch {
		case stray.Refuses && stray.Unread && rollback:
			level = finding.Warning
		case stray.Refuses:
			level = finding.Refusal
		}
		found = append(found, finding.Newf(level, "host-is-no-node", stray.Host, "%s", stray.Reason)...)
	}
	return found
}

func unmanagedNodes(c Cluster) (found finding.List) {
	for _, n := range c.World.Nodes {
		found = append(found, whyUnmanaged(c, n)...)
	}
	return found
}

func whyUnmanaged(c Cluster, n *facts.Node) finding.List {
	host := n.DisplayName()
	switch {
	case n.Windows:
		return finding.Notef("left-alone", host, "runs Windows, and is left alone")
	case n.Virtual != "":
		return finding.Notef("left-alone", host, "is left alone: %s", n.Virtual)
	case n.PassedOver() && (n.Host != nil || !c.World.Limited):
		return nodeIsNotReady(c, n)
	case n.Host == nil && !c.World.Limited && !c.World.Blind:
		return finding.Warnf("node-not-in-inventory", host, "is a Node that the inventory lacks, so it stays as it is and nothing that it may use is deleted")
	case n.Host == nil:
	case n.Access == facts.Unread && c.Rollback:
		return finding.Warnf("host-unreadable", host, "cannot be read: %s", n.Reason)
	case n.Access == facts.Unread:
		return finding.Refusef("host-unreadable", host, "cannot be read: %s. Repair that, or leave it out with --limit", n.Reason)
	case n.State == layout.External:
		return finding.Notef("left-alone", host, "is left alone: %s", n.Reason)
	}
	return nil
}

// hostsHaveOtherNames makes one note of them all, since a fleet may have thousands.
func hostsHaveOtherNames(c Cluster) finding.List {
	var names []string
	for _, change := range c.Goal.Changes {
		n := change.Node
		short, _, _ := strings.Cut(n.Name, ".")
		if change.Swaps && n.DisplayName() != n.Name && n.DisplayName() != short {
			names = append(names, "host "+n.DisplayName()+" is Node "+n.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return finding.Notef("host-names-differ", finding.Cluster, "%s", display.Phrases(names))
}

func kubeletIsDown(c goal.Change) finding.List {
	if c.Node.KubeletRuns() {
		return nil
	}
	return finding.Refusef("kubelet-down", c.Node.DisplayName(), "its kubelet is not running: start it, or leave the host out with --limit")
}

func syncCannotBeSeen(c goal.Change) finding.List {
	if !c.Node.Seen.Proxies.Unverifiable {
		return nil
	}
	return finding.Refusef("no-http-client", c.Node.DisplayName(), "has nothing that can ask a proxy whether it has synced: install %s", scripting.HTTPClients)
}

func needsSSH(c goal.Change) finding.List {
	if !c.Node.APIOnly() {
		return nil
	}
	isStatic := len(c.Node.Pods) > 0 && c.Node.Pods[0].Mirror
	if !c.To.Daemon || isStatic || c.ChangesMode() {
		return finding.Refusef("needs-shell", c.Node.DisplayName(),
			"only a DaemonSet's version, config and patches can change without a shell on the node: %s", c.Node.WayIn())
	}
	return finding.Notef("api-only", finding.Cluster,
		"without SSH we cannot probe ClusterIPs, arm a watchdog, look for a static proxy or foreign IPVS servers, or clean up rules")
}

func nodeIsFull(c goal.Change) finding.List {
	if c.Node.Room != facts.NoRoom {
		return nil
	}
	return finding.Warnf("node-full", c.Node.DisplayName(), "is full and runs no proxy, so starting one evicts a pod of lower priority")
}

func returnsToTrouble(c goal.Change) finding.List {
	if c.To.State.Runs() {
		return nil
	}
	return finding.Warnf("returns-to-trouble", c.Node.DisplayName(), "was %s when the run started, and goes back to that", c.To.State)
}

func hasNoFallback(c goal.Change) finding.List {
	host := c.Node.DisplayName()
	cause := "its present proxy cannot run as a static pod"
	if c.Node.Seen.Kubelet.ManifestDir == "" {
		cause = "its kubelet has no staticPodPath"
	}
	const risk = "can have no watchdog, since %s. If this run dies or is cut off in its turn, the node stays without a proxy"
	if c.BetweenDaemonSets() {
		return finding.Notef("one-write-swap", host, "has no fallback, since %s, so one write to its label swaps its pods. "+
			"If it is full by then, that needs --allow=%s", cause, request.TrapNoWatchdog)
	}
	return trapOnTheWayOn(c, request.TrapNoWatchdog, risk, cause)
}

// trapOnTheWayOn is a trap that only warns in a recovery, since nothing may bar the way back.
func trapOnTheWayOn(c goal.Change, name, format string, args ...any) finding.List {
	if c.IsRecovery() {
		return finding.Warnf(finding.Code(name), c.Node.DisplayName(), format, args...)
	}
	return trap(c.Request, name, c.Node.DisplayName(), format, args...)
}

func cleanUpIsIncomplete(c goal.Change) (found finding.List) {
	leftovers := c.Leftovers()
	host := c.Node.DisplayName()
	for _, reason := range leftovers.Missing {
		found = append(found, finding.Refusef("cannot-clean", host, "cannot be cleaned: %s", reason)...)
	}
	switch {
	case leftovers.Harmless == "":
	case c.Swaps:
		found = append(found, trapOnTheWayOn(c, request.TrapLeftovers, "%s", leftovers.Harmless)...)
	default:
		found = append(found, finding.Warnf(request.TrapLeftovers, host, "%s", leftovers.Harmless)...)
	}
	for _, reason := range leftovers.Blind {
		found = append(found, finding.Warnf("rules-unseen", host, "%s", reason)...)
	}
	for _, kept := range leftovers.Kept {
		found = append(found, finding.Notef("rules-kept", host, "kept: %s", kept)...)
	}
	return found
}
