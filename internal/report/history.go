package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// History is the document of `history -o json`. Nodes, and the details of each attempt, are set when one run was named.
type History struct {
	Runs  []PastRun    `json:"runs"`
	Nodes []StartState `json:"nodes,omitempty"`
}

// PastRun is a run or a rollback in a History.
type PastRun struct {
	ID        string         `json:"id"`
	Number    int            `json:"number"`
	Undoes    string         `json:"undoes,omitempty"`
	Completes string         `json:"completes,omitempty"`
	By        string         `json:"by"`
	Started   time.Time      `json:"started"`
	Ended     time.Time      `json:"ended,omitzero"`
	Summary   string         `json:"summary"`
	Outcome   record.Outcome `json:"outcome"`
	Chunks    []string       `json:"chunks,omitempty"`
	Attempts  []Attempt      `json:"attempts,omitempty"`
}

// Attempt is one command in a PastRun.
type Attempt struct {
	record.Attempt
	Shared   []string             `json:"shared,omitempty"`
	Nodes    []record.NodeOutcome `json:"nodes,omitempty"`
	Coverage *ways.Coverage       `json:"coverage,omitempty"`
}

// StartState is a node as a run found it.
type StartState struct {
	Node    string       `json:"node"`
	From    layout.State `json:"from"`
	Mode    string       `json:"mode"`
	Version string       `json:"version"`
}

// NewHistory describes runs as far as the record itself does.
func NewHistory(runs ...record.Run) History {
	history := History{Runs: []PastRun{}}
	for _, run := range runs {
		past := PastRun{run.ID, run.Number, run.Undoes, run.Completes, run.By, run.Started, run.Ended, run.Summary, run.Outcome, run.Chunks, nil}
		for _, attempt := range run.Attempts {
			past.Attempts = append(past.Attempts, Attempt{Attempt: attempt})
		}
		history.Runs = append(history.Runs, past)
	}
	return history
}

// NewStartStates lists the nodes in a journal, by name.
func NewStartStates(journal *record.Journal) (nodes []StartState) {
	for _, n := range journal.Start.Nodes {
		proxy := journal.Start.Proxy(n)
		nodes = append(nodes, StartState{n.Name, proxy.State, proxy.Mode, proxy.Version})
	}
	slices.SortFunc(nodes, func(a, b StartState) int { return strings.Compare(a.Node, b.Node) })
	return nodes
}

const minute = "2006-01-02 15:04"

// History lists runs, the newest last, each with the commands that worked on it.
func (p Printer) History(history History) {
	if len(history.Runs) == 0 {
		p.line(plain, "No runs are on record.")
		return
	}
	const row = "%-20s  %-16s  %-12s  %s"
	p.line(bold, row, "RUN", "STARTED (UTC)", "OUTCOME", "BY")
	for _, run := range history.Runs {
		p.line(yellow.when(run.Outcome.Unfinished()), row, run.ID, run.Started.UTC().Format(minute), run.Outcome, run.By)
		p.wrapped(plain, "  ", "  ", run.title())
		for i, attempt := range run.Attempts {
			p.wrapped(plain, fmt.Sprintf("  %d. ", i+1), "     ", attempt.title(i == len(run.Attempts)-1))
			p.attempt(attempt)
		}
	}
	for _, start := range history.startStates() {
		p.wrapped(plain, "  ", "    ", start)
	}
}

func (r PastRun) title() string {
	switch {
	case r.Undoes != "":
		return "rollback of " + r.Undoes + ": " + r.Summary
	case r.Completes != "":
		return "completes " + r.Completes + ": " + r.Summary
	}
	return r.Summary
}

// startStates says how the named run found the nodes, where its first attempt does not: one that was killed has no details.
func (h History) startStates() []string {
	for _, run := range h.Runs {
		if len(run.Attempts) > 0 && len(run.Attempts[0].Nodes) > 0 {
			return nil
		}
	}
	alike := groups(h.Nodes, func(n StartState) string { return fmt.Sprint(n.From, n.Mode, n.Version) })
	return lists.Map(alike, func(group []StartState) string {
		hosts := Names(lists.Map(group, func(n StartState) string { return n.Node }))
		return fmt.Sprintf("%s: started as %s %s %s", hosts, group[0].From, group[0].Mode, group[0].Version)
	})
}

func span(started, ended time.Time) string {
	return started.UTC().Format(time.TimeOnly) + " to " + ended.UTC().Format(time.TimeOnly)
}

// title says when, by whom and how it ended. One that never recorded its end, and is not the last, was killed.
func (a Attempt) title(isLast bool) string {
	when := a.Started.UTC().Format(time.DateOnly) + " " + span(a.Started, a.Ended)
	if a.Ended.IsZero() {
		when = a.Started.UTC().Format(time.DateTime)
	}
	outcome := string(a.Outcome)
	if a.Outcome == record.Running && !isLast {
		outcome = "killed"
	}
	by := a.By
	if a.APIUser != "" {
		by += " as " + a.APIUser
	}
	return fmt.Sprintf("%s by %s: %s", when, by, outcome)
}

func (a Attempt) remarks() (remarks []string) {
	for _, remark := range [][2]string{{"reason", a.Reason}, {"error", a.Error}, {"cluster", strings.Join(a.Shared, "; ")}} {
		if remark[1] != "" {
			remarks = append(remarks, remark[0]+": "+remark[1])
		}
	}
	if a.Coverage != nil {
		remarks = append(remarks, "ways in: "+a.Coverage.Summary("proved"))
	}
	return remarks
}

func (p Printer) attempt(a Attempt) {
	p.line(dim, "     $ %s", a.Command)
	for _, remark := range a.remarks() {
		p.wrapped(plain, "     ", "       ", remark)
	}
	alike := func(n record.NodeOutcome) string {
		return fmt.Sprint(n.Outcome, n.Before, n.After, n.Changes, n.Checks, n.Error)
	}
	for _, group := range groups(a.Nodes, alike) {
		first := group[0]
		p.wrapped(bold, "     ", "       ", fmt.Sprintf("%s -> %s: %s", first.Before, first.After, first.Outcome))
		for _, n := range group {
			if n.Started.IsZero() {
				p.line(plain, "       %s", n.Host)
			} else {
				p.line(plain, "       %s  %s", span(n.Started, n.Ended), n.Host)
			}
		}
		for _, text := range slices.Concat(first.Changes, first.Checks) {
			p.wrapped(plain, "       - ", "         ", text)
		}
		if first.Error != "" {
			p.wrapped(red, "       - failed: ", "         ", first.Error)
		}
	}
}
