package preflight

import (
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// staysBroken keeps a run from ending well while Services fail for a cause that it leaves as it is.
func staysBroken(c goal.Change) finding.List {
	host := c.Node.DisplayName()
	fault := c.Node.Verdict.Fault
	hasNone := c.To.State == layout.None
	switch {
	case c.MayMendWithoutRestart(), c.Node.Verdict.AcceptedBy(c.Request.Losses()), hasNone && c.Goal.Record.Ahead.Unreplaced:
		return finding.Warnf(request.TrapBrokenServices, host, "%s", fault)
	case hasNone:
		return trap(c.Request, request.TrapBrokenServices, host,
			"has no proxy, and %s. Repair the replacement, or bring kube-proxy back with --restore-proxy", fault)
	}
	return trap(c.Request, request.TrapBrokenServices, host, "a restart would not mend this: %s", fault)
}

// CodeEditNotInForce marks a proxy whose ConfigMap was edited after it started.
const CodeEditNotInForce = "edit-not-in-force"

// addressIsNotInForce needs no word in a run that restarts the proxy, since the new one gets the new address.
func addressIsNotInForce(c goal.Change) finding.List {
	if c.Node.OldAPIServer == "" || c.Swaps {
		return nil
	}
	return finding.Warnf(CodeEditNotInForce, c.Node.DisplayName(), "its proxy's kubeconfig was edited after it started, so the edit is not in force "+
		"(the API is set to %s, and runs as %s). Restart its pod before the old address goes", c.Old().APIServer, c.Node.OldAPIServer)
}

func editIsNotInForce(c goal.Change) finding.List {
	if len(c.Node.NotInForce) == 0 || c.Removes() || c.To.Spec == c.Node.Declared {
		return nil
	}
	edits := strings.Join(c.Node.NotInForce, "; ")
	if c.Swaps {
		return finding.Warnf(CodeEditNotInForce, c.Node.DisplayName(),
			"its proxy's configuration was edited after it started (%s). The new proxy is made from what runs, so the edit is left behind", edits)
	}
	return finding.Warnf(CodeEditNotInForce, c.Node.DisplayName(),
		"its proxy's configuration was edited after it started, so the edit is not in force (%s). Any restart will apply it; "+
			"to do that node by node, say the same in kube_proxy_mode or kube_proxy_config", edits)
}

func someOfItIsUnchecked(c goal.Change) finding.List {
	if len(c.Node.Unchecked) == 0 {
		return nil
	}
	return finding.Notef("not-checked", c.Node.DisplayName(), "not checked: %s", display.Phrases(c.Node.Unchecked))
}
