package preflight

import (
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
)

// staysBroken keeps a run from ending well while Services fail for a cause that it leaves as it is.
func staysBroken(c goal.Change) findings {
	host, fault := c.Node.DisplayName(), c.Node.Verdict.Fault
	switch {
	case c.MayMendWithoutRestart(), c.To.State == layout.None && c.Plan.Wanted.Unreplaced:
		return warn(host, "%s", fault)
	case c.To.State == layout.None:
		return trap(c, request.TrapBrokenServices, host, "has no proxy, and %s. Repair the replacement, or bring kube-proxy back with --restore-proxy", fault)
	}
	return trap(c, request.TrapBrokenServices, host, "a restart would not mend this: %s", fault)
}

func editIsNotInForce(c goal.Change) findings {
	edits := c.Node.NotInForce
	switch {
	case len(edits) == 0 || c.Removes() || c.To.Spec == c.Node.Declared:
		return nil
	case c.Swaps:
		return warn(c.Node.DisplayName(), "its proxy's configuration was edited after it started (%s). The new proxy is made from what runs, so the edit is left behind", strings.Join(edits, "; "))
	}
	return warn(c.Node.DisplayName(), "its proxy's configuration was edited after it started, so the edit is not in force (%s). Any restart will apply it; "+
		"to do that node by node, say the same in kube_proxy_mode or kube_proxy_config", strings.Join(edits, "; "))
}

func someOfItIsUnchecked(c goal.Change) findings {
	if len(c.Node.Unchecked) == 0 {
		return nil
	}
	return note(c.Node.DisplayName(), "not checked: %s", health.Some(c.Node.Unchecked))
}

func someServicesCannotBeProbed(c goal.Change) findings {
	if len(c.World.Services.Unprobed) == 0 {
		return nil
	}
	return note(cluster, "no probe can try %s: check those yourself", strings.Join(c.World.Services.Unprobed, ", or "))
}

// hostsHaveOtherNames makes one note of them all, since a fleet may have thousands.
func hostsHaveOtherNames(g *goal.Goal) findings {
	var names []string
	for _, n := range g.Plan.Nodes {
		short, _, _ := strings.Cut(n.Node.Name, ".")
		if n.Swaps && !slices.Contains([]string{n.Node.Name, short}, n.Node.DisplayName()) {
			names = append(names, "host "+n.Node.DisplayName()+" is Node "+n.Node.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return note(cluster, "%s", health.Some(names))
}
