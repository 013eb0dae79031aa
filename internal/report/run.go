package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/executor"
)

// clusterName stands in the host column for steps on shared objects.
const clusterName = "(cluster)"

// Progress prints a line for each step that ends.
func (p Printer) Progress(event executor.Event) {
	s, shown := map[executor.EventKind]style{executor.OK: dim, executor.Changed: yellow, executor.Failed: red, executor.Notice: plain}[event.Kind]
	if !shown {
		return
	}
	text := event.Text
	if event.Undoing {
		text = "undo: " + text
	}
	if event.Took >= time.Second {
		text += fmt.Sprintf(" (%.1fs)", event.Took.Seconds())
	}
	p.line(s, "%s %-7s %s: %s", time.Now().Format(time.TimeOnly), event.Kind, cmp.Or(event.Host, clusterName), text)
}

// Recap prints a line for each host, or in a large fleet for each kind of outcome.
func (p Printer) Recap(result executor.Result) {
	const listed = 20
	type row struct {
		name, outcome string
		executor.Tally
	}
	rows := []row{{name: clusterName, Tally: result.Cluster}}
	key := func(h *executor.HostResult) string { return h.Plan.Node.Label() }
	if len(result.Hosts) > listed {
		key = func(h *executor.HostResult) string {
			if h.Failed > 0 {
				return h.Plan.Node.Label()
			}
			return fmt.Sprint(h.Tally, outcome(h))
		}
	}
	for _, group := range groups(result.Hosts, key) {
		r := row{group[0].Plan.Node.Label(), outcome(group[0]), group[0].Tally}
		if len(group) > 1 {
			r.name = count(len(group), "host") + ", each"
		}
		rows = append(rows, r)
	}
	longest := len(slices.MaxFunc(rows, func(a, b row) int { return len(a.name) - len(b.name) }).name)
	p.line(bold, "\nRECAP")
	changed, failed := result.Cluster.Changed, result.Cluster.Failed
	for _, r := range rows {
		s := green
		if r.Failed > 0 {
			s = red
		} else if r.Changed > 0 {
			s = yellow
		}
		p.line(s, "%s", strings.TrimSpace(fmt.Sprintf("%-*s : ok=%-3d changed=%-3d failed=%d  %s", longest, r.name, r.OK, r.Changed, r.Failed, r.outcome)))
	}
	for _, host := range result.Hosts {
		changed, failed = changed+host.Changed, failed+host.Failed
	}
	p.line(bold, "changed: %d, failed: %d", changed, failed)
}

func outcome(h *executor.HostResult) string {
	from := h.Plan.Node.State
	switch {
	case h.Done && h.Plan.Swaps:
		return fmt.Sprintf("%s -> %s", from, h.Plan.To)
	case h.Done:
		return string(from)
	case h.PutBack:
		return "put back"
	case h.Failed > 0:
		return "needs attention"
	}
	return string(from) + ", not reached"
}

// Error prints each of the errors that err joins.
func (p Printer) Error(err error) {
	errs := []error{err}
	if joined, isJoined := err.(interface{ WrappedErrors() []error }); isJoined {
		errs = joined.WrappedErrors()
	}
	for _, err := range errs {
		p.wrapped(red, "error: ", "  ", err.Error())
	}
}

// Command prints a command on a line of its own, unfolded, so that it can be pasted.
func (p Printer) Command(purpose, command string) {
	p.line(plain, "%s\n  %s", purpose, command)
}
