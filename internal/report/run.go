package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
)

// Recap prints a line for each host, or in a large fleet for each kind of outcome.
func (p Printer) Recap(planned *plan.Plan, result executor.Result) {
	const listed = 20
	type row struct {
		name, outcome string
		executor.Tally
	}
	rows := []row{{name: clusterName, Tally: result.Cluster}}
	key := func(h *executor.HostResult) string { return h.Plan.Node.DisplayName() }
	if len(result.Hosts) > listed {
		key = func(h *executor.HostResult) string {
			if h.Failed > 0 {
				return h.Plan.Node.DisplayName()
			}
			return fmt.Sprint(h.Tally, outcome(planned, h))
		}
	}
	for _, group := range groups(result.Hosts, key) {
		r := row{group[0].Plan.Node.DisplayName(), outcome(planned, group[0]), group[0].Tally}
		if len(group) > 1 {
			r.name = count(len(group), "host") + ", each"
		}
		rows = append(rows, r)
	}
	longest := len(slices.MaxFunc(rows, func(a, b row) int { return len(a.name) - len(b.name) }).name)
	p.line(bold, "\nRECAP")
	changed, failed := result.Cluster.Changed, result.Cluster.Failed
	for _, r := range rows {
		text := fmt.Sprintf("%-*s : ok=%-3d changed=%-3d failed=%d", longest, r.name, r.OK, r.Changed, r.Failed)
		if r.outcome != "" {
			gap := "  "
			if len(text+gap+r.outcome) > width {
				gap = "\n    "
			}
			text += gap + r.outcome
		}
		p.line(cmp.Or(red.when(r.Failed > 0), yellow.when(r.Changed > 0), green), "%s", text)
	}
	for _, host := range result.Hosts {
		changed += host.Changed
		failed += host.Failed
	}
	if result.Coverage != nil {
		p.wrapped(plain, "Ways into Services: ", "  ", result.Coverage.Summary("proved"))
	}
	p.line(bold, "changed: %d, failed: %d", changed, failed)
}

func outcome(planned *plan.Plan, h *executor.HostResult) string {
	switch {
	case h.Failed > 0:
		return h.Outcome()
	case h.Done && h.Plan.Swaps:
		return planned.Move(h.Plan)
	case h.Done:
		return string(h.Plan.Node.State)
	}
	return string(h.Plan.Node.State) + ", " + h.Outcome()
}

func split(err error) []error {
	if joined, isJoined := err.(interface{ WrappedErrors() []error }); isJoined {
		return joined.WrappedErrors()
	}
	return []error{err}
}

// ErrorText has each of the errors that err joins on a line of its own.
func ErrorText(err error) string { return errors.Join(split(err)...).Error() }

// Error prints the first few of the errors that err joins.
func (p Printer) Error(err error) {
	const shown = 10
	errs := split(err)
	for _, err := range errs[:min(shown, len(errs))] {
		p.wrapped(red, "error: ", "  ", err.Error())
	}
	if len(errs) > shown {
		p.line(red, "error: %d more; -o json and --log-file have them all", len(errs)-shown)
	}
}

// Command prints a command on a line of its own, unfolded, so that it can be pasted.
func (p Printer) Command(purpose, command string) {
	p.Say("%s", purpose)
	p.line(plain, "  %s", command)
}
