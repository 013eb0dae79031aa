package netfilter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// maxRounds bounds how often Clean decides afresh because the rules changed between its read and its write.
const maxRounds = 3

// Clean removes the leftovers, reads the node back, and returns what it removed. It changes nothing if a tool is
// missing, or if a proxy runs and scope.Keep is empty. After an interruption at any point, calling it again finishes
// the job.
func Clean(ctx context.Context, runner remote.Runner, scope Scope) (Leftovers, error) {
	n := &node{runner: runner, scope: scope}
	if err := n.readWithImageIf(ctx, everyName, n.cleanUpWantsImage); err != nil {
		return Leftovers{}, err
	}
	if err := n.refusal(); err != nil {
		return Leftovers{}, err
	}
	removed := n.plan.leftovers()
	if err := n.remove(ctx); err != nil {
		return Leftovers{}, err
	}
	for _, note := range n.plan.kept {
		if !slices.Contains(removed.Kept, note) {
			removed.Kept = append(removed.Kept, note)
		}
	}
	removed.Blind = n.survey.blind()
	if n.survey.savedFormat == "" {
		return removed, nil
	}
	stale := n.plan.staleFlows(n.survey.flows, scope)
	for _, f := range stale {
		removed.add("UDP conntrack entries", f.entries)
	}
	if _, err := runner.Run(ctx, finalSteps(stale).script(n.plan, n.image)); err != nil {
		return Leftovers{}, fmt.Errorf("finishing the clean-up: %w", err)
	}
	return removed, nil
}

// node is a host, with what was last seen and decided there.
type node struct {
	runner remote.Runner
	scope  Scope
	image  string // mounted by every script, if set
	survey Survey
	plan   *plan
}

func (n *node) read(ctx context.Context, level detail) error {
	if n.scope.Keep != "" && parseMode(n.scope.Keep) == 0 {
		return unknownMode(n.scope.Keep)
	}
	reply, err := scripting.Call(ctx, n.runner, surveyScript(level, n.image))
	if err != nil {
		return fmt.Errorf("reading the netfilter rules: %w", err)
	}
	n.survey, err = ParseSurvey(reply["nf"])
	if err != nil {
		return err
	}
	if n.survey.kernel == "" && len(n.survey.failures) == 0 {
		return errors.New("reading the netfilter rules: the host printed nothing")
	}
	n.plan = n.survey.plan(n.scope)
	return nil
}

// readWithImageIf reads the node, and reads it again with the image mounted if that adds programs and wanted says so.
// Every later script then mounts the image too.
func (n *node) readWithImageIf(ctx context.Context, level detail, wanted func() bool) error {
	err := n.read(ctx, level)
	if err != nil || n.image != "" || !n.survey.mountAdds(n.scope) || !wanted() {
		return err
	}
	n.image = containerdName(n.scope.Image)
	err = n.read(ctx, level)
	if n.survey.failures["image"] != "" {
		n.image = "" // the host's own tools may yet be enough
	}
	return err
}

// cleanUpWantsImage reports whether the image's programs could show or remove more than the host's.
func (n *node) cleanUpWantsImage() bool {
	s := n.survey
	if n.scope.Keep == "" && s.proxy != "" {
		return false // the removal is refused anyway
	}
	needs, unseen := s.needs(n.plan), lists.Map(s.unseen, toolFor)
	lacks := func(tool string) bool { return !s.usable(tool) && (needs[tool] != "" || slices.Contains(unseen, tool)) }
	return slices.ContainsFunc(officialTools(), lacks) || !n.plan.empty() && s.misreadRules() != nil
}

// ErrProxyRuns refuses a removal while the process is there, which it can be for a moment after it was killed.
var ErrProxyRuns = errors.New("kube-proxy still runs")

// ErrUnsynced refuses a clean-up while the new proxy has yet to rewrite a chain that it shares with the old mode.
var ErrUnsynced = errors.New("still holds the old mode's rules")

// refusal says why nothing may be changed as things stand.
func (n *node) refusal() error {
	if n.scope.Keep == "" && n.survey.proxy != "" {
		return fmt.Errorf("%w (process %s) and would write its rules again: stop it first", ErrProxyRuns, n.survey.proxy)
	}
	if missing := n.survey.missing(n.plan, n.survey.usable); len(missing) > 0 {
		if problem := n.survey.failures["image"]; problem != "" {
			missing = append(missing, "its image could not be mounted: "+problem)
		}
		return fmt.Errorf("cannot clean up after kube-proxy: %s", strings.Join(missing, "; "))
	}
	if n.plan.unsynced != "" {
		return fmt.Errorf("%s %w: wait until kube-proxy has synced in %s mode", n.plan.unsynced, ErrUnsynced, n.scope.Keep)
	}
	return nil
}

// remove believes only the read-back: a script that failed may have done enough, and one that succeeded too little.
func (n *node) remove(ctx context.Context) error {
	var failure error
	for round := 0; !n.plan.empty(); round++ {
		if round == maxRounds {
			left := lists.Map(n.plan.leftovers().Counts, func(c Count) string { return fmt.Sprintf("%s: %d", c.Kind, c.N) })
			if failure == nil {
				failure = errors.New("something puts them back")
			}
			return fmt.Errorf("after %d tries, objects of kube-proxy's remain (%s): %w", maxRounds, strings.Join(left, ", "), failure)
		}
		_, failure = n.runner.Run(ctx, n.plan.removalSteps().script(n.plan, n.image))
		if _, ran := errors.AsType[*remote.ExitError](failure); failure != nil && !ran {
			return fmt.Errorf("removing kube-proxy's rules: %w", failure)
		}
		if err := n.read(ctx, everyName); err != nil {
			return err
		}
		if err := n.refusal(); err != nil {
			return err
		}
	}
	return nil
}
