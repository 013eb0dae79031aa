// Package preflight says what stands in the way of a plan, and what the operator should know before it runs. Each
// check is one function that returns findings and changes nothing. Findings print in the order of the lists here.
package preflight

import (
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
)

type findings = []plan.Finding

// nodeCheck looks at one node, in the situations that it applies to.
type nodeCheck struct {
	applies func(goal.Change) bool
	check   func(goal.Change) findings
}

func nodeChecks() []nodeCheck {
	always := func(goal.Change) bool { return true }
	swaps := func(c goal.Change) bool { return c.Swaps }
	starts, handsOver, changesMode, removes := goal.Change.Starts, goal.Change.HandsOver, goal.Change.ChangesMode, goal.Change.Removes
	return []nodeCheck{
		{always, filesWereEdited},
		{always, editIsNotInForce},
		{goal.Change.StaysBroken, staysBroken},
		{always, someOfItIsUnchecked},
		{swaps, someServicesCannotBeProbed},
		{always, versionIsSkewed},
		{swaps, kubeletIsDown},
		{swaps, syncCannotBeSeen},
		{swaps, needsSSH},
		{starts, isADowngrade},
		{goal.Change.RestartsUnit, restartNeedsConsent},
		{goal.Change.RestartsUnit, agentCannotBePutBack},
		{starts, nodeIsFull},
		{starts, returnsToTrouble},
		{starts, servesNoMetrics},
		{starts, wipesForeignIPVS},
		{changesMode, modeChangeIsUnasked},
		{goal.Change.Reconfigures, versionLacksMode},
		{goal.Change.Reconfigures, kernelLacksMode},
		{changesMode, localhostNodePortsAreInUse},
		{goal.Change.WipesRules, pluginMustFollow},
		{goal.Change.EntersIPVS, dnsCacheLosesItsAddress},
		{goal.Change.EntersIPVS, everyNodeAnswersARP},
		{goal.Change.LeavesIPVS, openConnectionsBreak},
		{changesMode, modeBehavesDifferently},
		{always, cleanUpIsIncomplete},
		{handsOver, hasNoFallback},
		{handsOver, staticPodCannotBeMade},
		{handsOver, staticPodLosesPullSecrets},
		{removes, writerMustGoWithTheReplacement},
		{removes, nothingReplacesIt},
		{removes, replacementIsNotReady},
		{removes, replacementNeedsTheProxy},
		{removes, proxyCameBack},
		{losesItsOwnProxy, ipvsGoesStraightToCalico},
		{losesItsOwnProxy, healthPortFallsSilent},
		{goal.Change.Selects, nodeCannotSwitch},
		{starts, replacementFightsTheProxy},
		{losesItsOwnProxy, pluginFollowsARemoval},
	}
}

func clusterChecks() []func(*goal.Goal) findings {
	return []func(*goal.Goal) findings{
		strayHosts,
		unmanagedNodes,
		hostsHaveOtherNames,
		takesOver,
		editReachesNoProxy,
		gateWillBeOverwritten,
		installerCanReturn,
		gateStopsProxyOutsideTheRun,
		daemonSetHasAnotherOwner,
		ownerStillServesJoiners,
		daemonSetIsElsewhere,
		daemonSetIsParked,
		switchIsForAllNodes,
		proxyCannotBeTurnedOff,
		daemonSetIsRolling,
		nothingToEnable,
		allNodesSwitch,
	}
}

// Check returns what it finds against a goal whose plan has its steps. A host or a text may occur more than once.
func Check(g *goal.Goal, changes []goal.Change) (all []plan.Finding) {
	for _, check := range clusterChecks() {
		all = append(all, check(g)...)
	}
	checks := nodeChecks()
	for _, c := range changes {
		for _, row := range checks {
			if c.Node.Managed() && row.applies(c) {
				all = append(all, row.check(c)...)
			}
		}
	}
	return all
}

// cluster stands for the host in a finding that is about none.
const cluster = ""

func found(level plan.Level, host, format string, args ...any) findings {
	return findings{{Level: level, Hosts: []string{host}, Text: fmt.Sprintf(format, args...)}}
}

func refuse(host, format string, args ...any) findings {
	return found(plan.Refusal, host, format, args...)
}
func warn(host, format string, args ...any) findings {
	return found(plan.Warning, host, format, args...)
}
func note(host, format string, args ...any) findings { return found(plan.Note, host, format, args...) }

// trap refuses something that is known to go wrong, unless the operator accepts it by name.
func trap(c goal.Change, name, host, format string, args ...any) findings {
	if slices.Contains(c.Options.Allow, name) {
		return warn(host, format, args...)
	}
	return refuse(host, "%s; or accept that with --allow=%s", fmt.Sprintf(format, args...), name)
}
