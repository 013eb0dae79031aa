// Package preflight says what stands in the way of a plan, and what the operator should know before it runs. Each
// check is one function that returns findings and changes nothing. Findings print in the order of the lists here.
//
// The checks come after the steps, since some are about what the steps write: a DaemonSet that Flux owns matters only
// if the plan changes it.
package preflight

import (
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// Cluster is what a check of the whole cluster looks at.
type Cluster struct {
	*basis.Basis
	Goal *goal.Goal
	Work plan.Work
}

func clusterChecks() []func(Cluster) finding.List {
	return []func(Cluster) finding.List{
		servicesSuffer,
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
		installersSwitchIsForAllNodes,
		proxyCannotBeTurnedOff,
		daemonSetIsRolling,
		nothingToEnable,
		replacementOnAllNodes,
		switchoverExceedsTheLimit,
		operatorParksTheProxy,
		recordWasMended,
		journalsAreLost,
		rollbackRevivesRemovedProxy,
	}
}

// nodeCheck looks at one node that a run may change, in the situations that it applies to.
type nodeCheck struct {
	applies func(goal.Change) bool
	check   func(goal.Change) finding.List
}

func always(goal.Change) bool  { return true }
func swaps(c goal.Change) bool { return c.Swaps }

func nodeChecks() []nodeCheck {
	starts := goal.Change.Starts
	handsOver := goal.Change.HandsOver
	changesMode := goal.Change.ChangesMode
	removes := goal.Change.Removes
	return []nodeCheck{
		{always, filesWereEdited},
		{always, editIsNotInForce},
		{always, addressIsNotInForce},
		{goal.Change.StaysBroken, staysBroken},
		{always, someOfItIsUnchecked},
		{always, flagSetsAnotherModesField},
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
		{wipesRules, rulesCannotBeCopied},
		{wipesRules, pluginMustFollow},
		{entersIPVS, everyNodeAnswersARP},
		{leavesIPVS, openConnectionsBreak},
		{entersIPVS, ipvsIsDeprecated},
		{always, cleanUpIsIncomplete},
		{goal.Change.LacksFallback, hasNoFallback},
		{handsOver, staticPodCannotBeMade},
		{handsOver, staticPodLosesPullSecrets},
		{removes, writerMustGoWithTheReplacement},
		{removes, nothingReplacesIt},
		{removes, replacementIsNotReady},
		{removes, replacementNeedsTheProxy},
		{removes, proxyCameBack},
		{goal.Change.LosesItsOwnProxy, ipvsGoesStraightToCalico},
		{goal.Change.Selects, nodeBlocksReplacement},
		{starts, replacementFightsTheProxy},
		{goal.Change.LosesItsOwnProxy, pluginFollowsARemoval},
		{removes, removalIsOnlyImplied},
	}
}

// Check returns what it finds against a goal and the steps that lead there. A finding may occur once for each host.
func Check(b *basis.Basis, g *goal.Goal, work plan.Work) finding.List {
	var found finding.List
	for _, check := range clusterChecks() {
		found = append(found, check(Cluster{Basis: b, Goal: g, Work: work})...)
	}
	checks := nodeChecks()
	for _, c := range g.Changes {
		for _, row := range checks {
			if c.Node.Managed() && row.applies(c) {
				found = append(found, row.check(c)...)
			}
		}
	}
	return found
}

// trap refuses something that is known to go wrong, unless the operator accepts it by name. The name is the finding's
// code. It has no fix: to accept the harm does not mend it.
func trap(r request.Request, name, host, format string, args ...any) finding.List {
	text := fmt.Sprintf(format, args...)
	if r.Allows(name) {
		return finding.Warnf(finding.Code(name), host, "%s", text)
	}
	return finding.Refusef(finding.Code(name), host, "%s; or accept that with --allow=%s", text, name)
}
