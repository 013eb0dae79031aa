package advice

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// LeftUnfinished tells the reader of a plan for all hosts of each canary's change that the plan does not finish.
// Otherwise "Nothing to change" would read as if the change were done.
func (s Situation) LeftUnfinished() finding.List {
	if s.Plan.Rollback || s.Plan.Refused() || s.world().Limited {
		return nil
	}
	var found finding.List
	for _, begun := range s.Basis.ToFinish() {
		if begun.StaysIn(s.Goal.Layout) {
			found = append(found, s.canary(begun)...)
		}
	}
	return found
}

// everywhere drops the present command's limit, since the rest of a change is on other hosts than the canary's.
func (s Situation) everywhere() Situation {
	s.Commands.Limit = ""
	return s
}

// canary says how far a change is that a run under --limit has begun, and how to finish it.
func (s Situation) canary(begun basis.Begun, otherWays ...finding.Fix) finding.List {
	w := s.world()
	first := w.Record.ChangeOf(begun.Run)
	var left []string
	for _, n := range begun.Left {
		left = append(left, n.DisplayName())
	}
	text := fmt.Sprintf("still without the change of %s: %d of %d done", first.Title(), len(begun.Done), len(begun.Done)+len(begun.Left))
	asked := w.Journals[begun.Run.ID].Asked
	removed := func(n *facts.Node) bool { return s.Basis.Recorded[n.Name] == layout.None }
	clashesWithRemovals := asksAllForAState(asked) && !slices.ContainsFunc(begun.Done, removed)
	var leftOut []string // which would have the run refused
	for _, n := range w.Nodes {
		unreadable := n.Err != nil && !n.PassedOver() && !n.LeftAlone()
		if unreadable || clashesWithRemovals && removed(n) {
			leftOut = append(leftOut, n.DisplayName())
		}
	}
	finish := finding.Fix{Purpose: "finish it", Command: s.everywhere().Commands.Scoped("run", finishingArgs(asked), leftOut...)}
	return advise("change-begun", left, text, append([]finding.Fix{finish}, otherWays...)...)
}

// asksAllForAState reports whether a command names one state for every host in its limit, with no leave to restore a
// removed proxy.
func asksAllForAState(asked *record.Asked) bool {
	if asked == nil {
		return false
	}
	flags := asked.AllFlags()
	setsState := func(assignment string) bool { return strings.Contains(assignment, "kube_proxy_state") }
	namesState := len(flags["to"]) > 0 || slices.ContainsFunc(asked.Variables, setsState)
	return namesState && len(flags["restore-proxy"]) == 0
}

// finishingArgs repeat what a canary was asked. Its deadline is over, and to accept every loss of Services is a choice
// for each command.
func finishingArgs(asked *record.Asked) []string {
	if asked == nil {
		return nil
	}
	flags, _ := asked.AllFlags().WithoutBlanketConsent()
	delete(flags, "deadline")
	// The variables come from the cluster, so they pass the same filter as on their way there.
	kept, _ := variables.Stored(asked.Variables)
	shown, _ := variables.Printed(kept, true)
	return slices.Concat(flags.Args(), variables.Args(shown), variables.Args(variables.BlanksFor(asked.Unstored)))
}
