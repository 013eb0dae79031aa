package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

func nothingToEnable(g *goal.Goal) findings {
	r := g.World.Replacement
	switch {
	case !g.Options.EnableReplacement || g.Switchover.Enables:
		return nil
	case r == nil:
		return refuse(cluster, "--enable-replacement found neither Calico nor Cilium")
	case !r.Has(replacement.Switch):
		return refuse(cluster, "--enable-replacement can switch Cilium, and Calico with a FelixConfiguration named default, but not this %s: switch it on yourself", r.Name)
	case g.Earlier == nil:
		return refuse(cluster, "--enable-replacement belongs to a removal: pass --to none")
	}
	return nil
}

// allNodesSwitch covers a plugin that is switched as a whole, and so also on nodes that the run leaves alone.
func allNodesSwitch(g *goal.Goal) (all findings) {
	r := g.World.Replacement
	if !g.Switchover.Enables || r.Has(replacement.Override) {
		return nil
	}
	for _, n := range g.World.Nodes {
		switch {
		case r.Pod(n.Name).Name == "" && !g.LacksProxy(n):
		case g.NeedsDetour(n) && !n.Managed():
			all = append(all, refuse(n.DisplayName(), "runs in IPVS mode, and must change to iptables before %s is switched on everywhere: include it in the run", r.Name)...)
		case n.Seen == nil && !r.On:
			all = append(all, warn(n.DisplayName(), "switches to %s with all the others, but keeps its proxy, and its agent cannot be asked", r.Name)...)
			fallthrough
		default:
			all = append(all, cannotSwitch(g, n)...)
		}
	}
	return all
}

func nodeCannotSwitch(c goal.Change) findings { return cannotSwitch(c.Goal, c.Node) }

func cannotSwitch(g *goal.Goal, n *facts.Node) findings {
	r := g.World.Replacement
	unready := r.Lacks(n.Name, replacement.Ready)
	// An agent that an unfinished run has just restarted is waited for.
	expected := g.Earlier != nil || unready.Passing || n.Seen == nil
	switch {
	case r.Obstacle(n.Name) != "":
		return refuse(n.DisplayName(), "%s cannot be switched on: %s", r.Name, r.Obstacle(n.Name))
	case r.ForcesCleanUp(n.Name) != "":
		return cleanUpIsForced(r, n)
	case unready.Reason != "" && !expected:
		return refuse(n.DisplayName(), "%s", replacement.Anonymous(unready.Reason, n.Name))
	}
	return nil
}

func cleanUpIsForced(r *replacement.Replacement, n *facts.Node) findings {
	return refuse(n.DisplayName(), "%s would delete kube-proxy's rules: set %s to false", r.Name, r.ForcesCleanUp(n.Name))
}

func replacementFightsTheProxy(c goal.Change) findings {
	r := c.World.Replacement
	switch {
	case r == nil || r.NotReady(c.Node.Name) != "":
	case r.ForcesCleanUp(c.Node.Name) != "":
		return cleanUpIsForced(r, c.Node)
	case r.RefusesIPVS && c.New().Mode == "ipvs":
		return warn(c.Node.DisplayName(), "its proxy starts in IPVS mode beside %s, which can disturb Services there until one of the two is off (calico#8530)", r.Name)
	}
	return nil
}

// Costs says what a plan does to connections, and what the operator has to do afterwards. It is of no use where the
// plan is refused, or only serves to describe the cluster.
func Costs(g *goal.Goal, changes []goal.Change) (all []plan.Finding) {
	r, s := g.World.Replacement, g.Switchover
	removes := slices.ContainsFunc(changes, losesItsOwnProxy)
	if g.Options.Replacement == request.ReplacementOther && removes {
		return note(cluster, "connections that are open through kube-proxy's rules may break when the replacement takes over")
	}
	if r == nil || g.Options.Replacement != "" {
		return nil
	}
	wasOn, willBeOn := r.IsSet(r.Values(), replacement.Switch), r.IsSet(s.To, replacement.Switch)
	switch {
	case slices.ContainsFunc(changes, goal.Change.SwitchesOn) || s.Enables && willBeOn != wasOn:
		all = slices.Concat(warn(cluster, "%s", r.SwitchOn), note(cluster, "so that an upgrade of %s does not switch it off again, set %s", r.Name, r.Lasting))
	case removes && r.Removal != "":
		all = warn(cluster, "%s", r.Removal)
	}
	if s.Disables && (wasOn || slices.ContainsFunc(changes, goal.Change.Starts)) {
		all = append(all, warn(cluster, "%s", r.SwitchOff)...)
	}
	return all
}
