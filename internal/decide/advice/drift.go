package advice

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Drift is what a plain run would mend. It is told in the operator's terms, and not as the steps that mend it.

func (s Situation) nodeDrift() finding.List {
	toldElsewhere := map[string]bool{}
	for _, host := range s.Plan.Findings.HostsOf(preflight.CodeRemovalImplied) {
		toldElsewhere[host] = true
	}
	run := s.unlessRefused(finding.Fix{Command: s.Onward()})
	var found finding.List
	for i, n := range s.Plan.Nodes {
		host := n.Node.DisplayName()
		if plan.Changes(n.Steps()) == 0 || n.Node.Unsound() || toldElsewhere[host] {
			continue
		}
		reasons := s.Goal.Changes[i].Reasons()
		if len(reasons) == 0 {
			found = append(found, advise("node-differs", []string{host}, "is not yet as the inventory and the earlier runs want it", run...)...)
		}
		for _, reason := range reasons {
			found = append(found, advise(finding.Code(reason), []string{host}, s.explain(reason, n), run...)...)
		}
	}
	return found
}

func (s Situation) explain(reason goal.Reason, n *plan.NodePlan) string {
	switch reason {
	case goal.FormDiffers:
		return fmt.Sprintf("is %s, but %s asks for %s", n.Node.State, n.Source, n.To)
	case goal.SettingsDiffer:
		if _, behind := s.world().Record.Wanted.Behind[n.Node.Name]; behind {
			return "was not ready when the others changed: " + strings.Join(n.Differences, "; ")
		}
		return "needs a restart: " + strings.Join(s.Plan.Differences(n), "; ")
	case goal.NeedsRestart:
		return "needs a restart of its proxy"
	case goal.WrongLabel:
		if s.Goal.Owner.InstallerKeeps() {
			return "still has the label " + layout.SlotLabel + ", which a run takes off"
		}
		return "its label " + layout.SlotLabel + " does not say what it runs, so an upgrade could start a second proxy there"
	case goal.WrongManifests:
		return "its kubelet's manifest directory could start a proxy that is not wanted, or has a file that is no longer needed"
	case goal.StaleRules:
		return "has rules of a proxy or mode that has gone"
	case goal.LeftCordoned:
		return "has a cordon or a trial pod that an earlier run made"
	case goal.SpareFiles:
		return "has files of an earlier run that no proxy needs"
	case goal.SpareToken:
		return "has a token that no proxy uses"
	case goal.UnitHalfTurned:
		return "its systemd unit is not yet switched as the proxy's form needs"
	case goal.AgentIsOff:
		return "its agent of the replacement is not yet switched on"
	}
	return string(reason)
}

// sharedDrift is silent while nodes are still to move, since the shared objects are then a part of that.
func (s Situation) sharedDrift() finding.List {
	hasSteps := plan.Changes(slices.Concat(s.Plan.Prepare, s.Plan.Finish)) > 0
	if !hasSteps || s.Goal.Swaps() || s.world().Record.Unfinished() != nil || s.Plan.Refused() {
		return nil
	}
	code, text := s.sharedReason()
	return advise(code, nil, text, finding.Fix{Command: s.Onward()})
}

const (
	codeInstallerReturned = "installer-returned"
	codeObjectsMissing    = "objects-missing"
	codeObjectsOutdated   = "objects-outdated"
	codeObjectsUnused     = "objects-unused"
	codeSwitchDiffers     = "switch-differs"
)

// sharedReason names the weightiest difference between the shared objects and the goal's.
func (s Situation) sharedReason() (finding.Code, string) {
	w := s.world()
	owner := s.Goal.Owner
	for _, daemon := range layout.ForeignDaemonSets(w.Objects) {
		switch {
		case daemon.Parked():
		case owner.From == ownership.Retired:
			return codeInstallerReturned, fmt.Sprintf("the installer has put %s back", daemon.Ref)
		case owner.To == ownership.Retired:
			return preflight.CodeInstallerCanReturn, "an upgrade could start the installer's proxy on every node, " +
				"until a run without --limit has taken the proxy from the installer"
		}
	}
	var missing, spare, changed []string
	for _, ref := range layout.SortedRefs(s.Plan.Journal.Objects) {
		wanted := s.Goal.Objects[ref]
		switch {
		case wanted == nil:
			spare = append(spare, ref.String())
		case ref == layout.Policy() || ref == layout.PolicyBinding():
			return preflight.CodeInstallerCanReturn, "nothing stops an upgrade from starting the installer's proxy again"
		case w.Objects[ref] == nil && ref.Kind == kube.DaemonSets && layout.Park(wanted).Equal(wanted):
			return codeObjectsMissing, "the installer's playbooks fail without its DaemonSet, which can be put back so that it starts no pod"
		case w.Objects[ref] == nil:
			missing = append(missing, ref.String())
		default:
			changed = append(changed, ref.String())
		}
	}
	switch {
	case len(missing) > 0:
		return codeObjectsMissing, "missing from the cluster: " + strings.Join(missing, ", ")
	case len(changed) > 0:
		return codeObjectsOutdated, "out of date: " + strings.Join(changed, ", ")
	case len(w.SpareTokens) > 0:
		return finding.Code(goal.SpareToken), "Nodes that were deleted still have valid tokens"
	case len(spare) > 0:
		return codeObjectsUnused, "no longer used: " + strings.Join(spare, ", ")
	}
	return codeSwitchDiffers, "the installer's own setting for kube-proxy does not match what the nodes run"
}
