package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/facts"
	"github.com/kpmigrate/kpmigrate/internal/layout"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/migrations"
)

// Status is the document of `status -o json`.
type Status struct {
	Nodes    []NodeStatus         `json:"nodes"`
	Findings []migrations.Finding `json:"findings"`
}

// NodeStatus is one node in a Status.
type NodeStatus struct {
	Host              string       `json:"host"`
	Node              string       `json:"node"`
	State             layout.State `json:"state"`
	Mode              string       `json:"mode"`
	Version           string       `json:"version"`
	Leftovers         *int         `json:"leftovers"`
	Reason            string       `json:"reason,omitempty"`
	OS                string       `json:"os"`
	CredentialExpires time.Time    `json:"credentialExpires,omitzero"`
}

// NewStatus describes every node in scope. Mode and version are the process's own where its host was read.
func NewStatus(w *facts.World, findings []migrations.Finding) Status {
	status := Status{Nodes: []NodeStatus{}, Findings: append([]migrations.Finding{}, findings...)}
	for _, n := range w.Nodes {
		if w.Limited && n.Host == nil {
			continue
		}
		row := NodeStatus{Node: n.Name, State: n.State, Reason: n.Reason, OS: "linux"}
		if n.Host != nil {
			row.Host = n.Host.Name
		}
		if n.Windows {
			row.OS = "windows"
		}
		if spec, known := w.Specs[n.Spec]; known && n.State != layout.Unknown {
			settings := spec.Settings()
			row.Mode, row.Version = settings.Mode, settings.Version
		}
		if seen := n.Seen; seen != nil {
			row.Mode, row.Version = cmp.Or(seen.Proxies.Mode, row.Mode), cmp.Or(seen.Proxies.Version, row.Version)
			if seen.Certificate != nil && len(n.OwnSpecs()) > 0 {
				row.CredentialExpires = seen.Certificate.NotAfter.UTC()
			}
		}
		if leftovers, known := w.Leftovers(n); known && (leftovers.Total() > 0 || len(leftovers.Blind) == 0) {
			row.Leftovers = new(leftovers.Total())
		}
		status.Nodes = append(status.Nodes, row)
	}
	return status
}

// Status prints the nodes grouped by state, mode and version, the odd ones first.
func (p Printer) Status(status Status) {
	odd := func(n NodeStatus) bool {
		return !n.State.Healthy() && n.State != layout.None || n.Leftovers != nil && *n.Leftovers > 0
	}
	grouped := groups(status.Nodes, func(n NodeStatus) string { return fmt.Sprint(n.State, n.Mode, n.Version, n.OS, n.Reason, odd(n)) })
	slices.SortStableFunc(grouped, func(a, b []NodeStatus) int {
		rank := map[bool]int{true: 0, false: 1}
		return cmp.Or(rank[odd(a[0])]-rank[odd(b[0])], len(a)-len(b))
	})
	const row = "%-10s %-9s %-10s %5v  "
	p.line(bold, row+"HOSTS", "STATE", "MODE", "VERSION", "NODES")
	for _, group := range grouped {
		first, leftovers := group[0], 0
		var hosts []string
		var expires time.Time
		for _, n := range group {
			hosts = append(hosts, cmp.Or(n.Host, n.Node))
			if n.Leftovers != nil {
				leftovers += *n.Leftovers
			}
			if expires.IsZero() || !n.CredentialExpires.IsZero() && n.CredentialExpires.Before(expires) {
				expires = n.CredentialExpires
			}
		}
		start := fmt.Sprintf(row, first.State, cmp.Or(first.Mode, "-"), cmp.Or(first.Version, "-"), len(group))
		p.wrapped(map[bool]style{true: red, false: green}[odd(first)], start, strings.Repeat(" ", len(start)), names(hosts))
		if first.Reason != "" {
			p.wrapped(plain, "  ", "  ", first.Reason)
		}
		if leftovers > 0 {
			p.line(plain, "  %s of a proxy or mode that has gone", count(leftovers, "leftover"))
		}
		if !expires.IsZero() {
			p.line(plain, "  the first credential expires on %s", expires.Format(time.DateOnly))
		}
	}
	p.line(plain, "")
	p.Findings(status.Findings)
}

// History lists runs, the newest last.
func (p Printer) History(runs []record.Run) {
	if len(runs) == 0 {
		p.line(plain, "No runs are on record.")
		return
	}
	const row = "%-20s  %-16s  %-12s  %s"
	p.line(bold, row, "RUN", "STARTED (UTC)", "OUTCOME", "BY")
	for _, run := range runs {
		p.line(map[bool]style{true: yellow}[run.Outcome.Unfinished()], row, run.ID, run.Started.UTC().Format("2006-01-02 15:04"), run.Outcome, run.By)
		if run.Undoes != "" {
			run.Summary = "rollback of " + run.Undoes + ": " + run.Summary
		}
		p.wrapped(dim, "  ", "  ", run.Summary)
	}
}

// StartStates prints the nodes that a run touched, by the state that it found them in.
func (p Printer) StartStates(nodes []StartState) {
	for _, group := range groups(nodes, func(n StartState) string { return fmt.Sprint(n.From, n.Mode, n.Version) }) {
		var hosts []string
		for _, n := range group {
			hosts = append(hosts, n.Node)
		}
		p.wrapped(plain, "  ", "    ", fmt.Sprintf("%s: was %s %s %s", names(hosts), group[0].From, group[0].Mode, group[0].Version))
	}
}
