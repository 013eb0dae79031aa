package preflight

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func nothingToEnable(c Cluster) finding.List {
	const code = "nothing-to-enable"
	r := c.World.Replacement
	switch {
	case !c.Request.EnableReplacement || c.Goal.Switchover.Enables:
		return nil
	case r == nil:
		return finding.Refusef(code, finding.Cluster, "--enable-replacement found neither Calico nor Cilium")
	case !r.Has(replacement.Serve):
		return finding.Refusef(code, finding.Cluster,
			"--enable-replacement can switch Cilium, and Calico with a FelixConfiguration named default, but not this %s: switch it on yourself", r.Name)
	case c.Earlier == nil:
		return finding.Refusef(code, finding.Cluster, "--enable-replacement belongs to a removal: pass --to none")
	}
	return nil
}

// replacementOnAllNodes covers a plugin that is switched as a whole, and so also on nodes that the run leaves alone.
func replacementOnAllNodes(c Cluster) (found finding.List) {
	r := c.World.Replacement
	if !c.Goal.Switchover.Enables || r.Has(replacement.Override) {
		return nil
	}
	for _, n := range c.World.Nodes {
		if r.Pod(n.Name).Name == "" && !c.Goal.LacksProxy(n) {
			continue
		}
		if c.Goal.NeedsDetour(n) && !n.Managed() {
			found = append(found, finding.Refusef("detour-outside-run", n.DisplayName(),
				"runs in IPVS mode, and must change to iptables before %s is switched on everywhere: include it in the run", r.Name)...)
			continue
		}
		if n.Access == facts.Unread && !r.On && !c.World.Limited {
			found = append(found, finding.Warnf("switches-outside-run", n.DisplayName(),
				"switches to %s with all the others, but keeps its proxy, and its agent cannot be asked", r.Name)...)
		}
		found = append(found, blocksReplacement(c.Basis, n)...)
	}
	return found
}

// switchoverExceedsTheLimit keeps the promise of --limit, for a plugin whose settings hold for all nodes or for none.
func switchoverExceedsTheLimit(c Cluster) finding.List {
	const code = "switch-exceeds-limit"
	r := c.World.Replacement
	switchover := c.Goal.Switchover
	if !c.World.Limited || !switchover.Drives() || r.Has(replacement.Override) {
		return nil
	}
	writes := !maps.EqualFunc(r.Values(), switchover.To, kube.Object.Equal)
	var outside []string
	for _, n := range c.World.Nodes {
		restarts := writes || switchover.Enables && r.Lacks(n.Name, replacement.Direct).Restart
		if n.Host == nil && r.Pod(n.Name).Name != "" && restarts {
			outside = append(outside, n.Name)
		}
	}
	text := fmt.Sprintf("%s can only be switched on all nodes at once, and --limit leaves out %s", r.Name, display.Names(outside))
	switch {
	case len(outside) == 0:
		return nil
	case c.Rollback: // nothing bars the way back
		return finding.Warnf(code, finding.Cluster, "%s. They are switched too, and not probed", text)
	case switchover.Disables:
		return finding.Refusef(code, finding.Cluster, "%s. Run without --limit: their proxies stay as they are", text)
	}
	return finding.Refusef(code, finding.Cluster,
		"%s. Run without --limit. To remove only one proxy at first, add --pause, or give that host kube_proxy_state: none in place of --to", text)
}

// operatorParksTheProxy: with its DaemonSet parked, a node that fails could not get its proxy back.
func operatorParksTheProxy(c Cluster) finding.List {
	r := c.World.Replacement
	if r == nil || r.ParksProxy == "" {
		return nil
	}
	needsProxy := func(change goal.Change) bool { return change.LosesItsOwnProxy() || change.Starts() && r.On }
	if !c.Goal.Switchover.Enables && !slices.ContainsFunc(c.Goal.Changes, needsProxy) {
		return nil
	}
	level := finding.Refusal
	if c.Rollback {
		level = finding.Warning
	}
	return finding.Newf(level, "operator-parks-proxy", finding.Cluster,
		"Tigera's operator stops kube-proxy on every node as soon as eBPF is on, so no proxy could be started or put back: first set %s to Disabled", r.ParksProxy)
}

func nodeBlocksReplacement(c goal.Change) finding.List { return blocksReplacement(c.Basis, c.Node) }

func blocksReplacement(b *basis.Basis, n *facts.Node) finding.List {
	r := b.World.Replacement
	unready := r.Lacks(n.Name, replacement.Ready)
	// An agent that an unfinished run has just restarted is waited for.
	expected := b.Earlier != nil || unready.Passing || n.Access == facts.Unread
	switch {
	case r.Obstacle(n.Name) != "":
		return finding.Refusef("cannot-switch", n.DisplayName(), "%s cannot be switched on: %s", r.Name, r.Obstacle(n.Name))
	case r.ForcesCleanUp(n.Name) != "":
		return cleanUpIsForced(r, n)
	case unready.Reason != "" && !expected:
		return finding.Refusef("replacement-not-ready", n.DisplayName(), "%s", replacement.Anonymous(unready.Reason, n.Name))
	}
	return nil
}

func cleanUpIsForced(r *replacement.Replacement, n *facts.Node) finding.List {
	return finding.Refusef("replacement-deletes-rules", n.DisplayName(), "%s would delete kube-proxy's rules: set %s to false", r.Name, r.ForcesCleanUp(n.Name))
}

func replacementFightsTheProxy(c goal.Change) finding.List {
	r := c.World.Replacement
	switch {
	case r == nil || r.NotReady(c.Node.Name) != "":
	case r.ForcesCleanUp(c.Node.Name) != "":
		return cleanUpIsForced(r, c.Node)
	case r.RefusesIPVS && c.New().Mode == "ipvs":
		return finding.Warnf("ipvs-beside-calico", c.Node.DisplayName(),
			"its proxy starts in IPVS mode beside %s, which can disturb Services there until one of the two is off (calico#8530)", r.Name)
	}
	return nil
}

// Consequences says what a plan does to connections, and what the operator has to do afterwards. It is of no use where the
// plan is refused, or only serves to describe the cluster.
func Consequences(b *basis.Basis, g *goal.Goal) (found finding.List) {
	const code = "connections-break"
	r := b.World.Replacement
	removes := slices.ContainsFunc(g.Changes, goal.Change.LosesItsOwnProxy)
	if b.Request.Replacement == request.ReplacementOther && removes {
		return finding.Notef(code, finding.Cluster, "connections that are open through kube-proxy's rules may break when the replacement takes over")
	}
	if r == nil || b.Request.Replacement != "" {
		return nil
	}
	wasOn := r.IsSet(r.Values(), replacement.Serve)
	willBeOn := r.IsSet(g.Switchover.To, replacement.Serve)
	switch {
	case slices.ContainsFunc(g.Changes, goal.Change.EnablesAgent) || g.Switchover.Enables && willBeOn != wasOn:
		found = slices.Concat(
			finding.Warnf(code, finding.Cluster, "%s", r.Enabling),
			finding.Notef("make-switch-last", finding.Cluster, "so that an upgrade of %s does not switch it off again, set %s", r.Name, r.UpgradeSettings(g.Switchover.Options)))
	case removes && r.Removal != "":
		found = finding.Warnf(code, finding.Cluster, "%s", r.Removal)
	}
	if g.Switchover.Disables && (wasOn || slices.ContainsFunc(g.Changes, goal.Change.Starts)) {
		found = append(found, finding.Warnf(code, finding.Cluster, "%s", r.Disabling)...)
	}
	return found
}
