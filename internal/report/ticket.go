package report

import (
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// Cluster says which cluster a command has found.
type Cluster struct {
	Address, Version string
	Context          string // the kubeconfig's, if one was used
}

func (c Cluster) String() string {
	if c.Context == "" {
		return fmt.Sprintf("Cluster %s, Kubernetes %s", c.Address, c.Version)
	}
	return fmt.Sprintf("Cluster %s (context %s), Kubernetes %s", c.Address, c.Context, c.Version)
}

// Ticket is a plan with all that a change ticket says about it.
type Ticket struct {
	Cluster  Cluster
	Plan     *plan.Plan
	Undoes   []string // for a rollback, the titles of the runs
	Schedule rollout.Schedule
	Measured bool   // the plan's estimate comes from this cluster's earlier runs
	WayBack  string // the command that undoes it; empty for a rollback

	Verbose bool    // list every step
	Details Details // nil without --diff
}

// shownKinds keeps a fleet of many kinds of node to a screen or two, unless -v asks for everything.
const shownKinds = 8

// row is one labelled part of a ticket. Text and Markdown show the same rows.
type row struct {
	label   string
	entries []entry
}

// entry is a sentence or a command, with details below it.
type entry struct {
	text      string
	details   []string
	style     style
	isCommand bool
}

func sentences(texts ...string) []entry {
	return lists.Map(texts, func(text string) entry { return entry{text: text} })
}

// rows leads with what happens to Services, which is what an operator fears. It leaves out what is empty.
func (t Ticket) rows() []row {
	if len(t.Plan.Steps()) == 0 {
		return nil
	}
	rows := []row{
		{"Services", t.services()},
		{"Changes", t.changes()},
		{"Order", sentences(order(t.Schedule)...)},
		{"Time", sentences(t.duration()...)},
	}
	if t.WayBack != "" {
		rows = append(rows, row{"Undo", []entry{{text: t.WayBack, isCommand: true}}})
	}
	return withoutEmpty(rows)
}

func withoutEmpty(rows []row) []row {
	return slices.DeleteFunc(rows, func(r row) bool { return len(r.entries) == 0 })
}

func (t Ticket) services() []entry {
	var entries []entry
	for _, f := range t.Plan.Findings {
		if t.isEffect(f) {
			entries = append(entries, entry{text: string(f.Level) + ": " + withHosts(f), style: yellow})
		}
	}
	for _, effect := range t.Plan.Effects {
		if effect.Outcome == dataplane.Kept {
			entries = append(entries, entry{text: effect.String()})
		}
	}
	handsOver := func(n *plan.NodePlan) bool { return n.Swaps && n.Node.State.Runs() && n.To.Runs() }
	if slices.ContainsFunc(t.Plan.Nodes, handsOver) {
		entries = append(entries, entry{text: "Each node in turn has no proxy for a few seconds, while its rules keep serving."})
	}
	if t.Plan.Coverage != nil && t.Plan.Coverage.Total() > 0 {
		entries = append(entries, entry{text: "Ways into Services: " + t.Plan.Coverage.Summary("to be proved")})
	}
	return entries
}

// isEffect recognises the finding for something that the plan does to Services. Its code is the feature's name.
func (t Ticket) isEffect(f finding.Finding) bool {
	return slices.ContainsFunc(t.Plan.Effects, func(effect dataplane.Effect) bool { return string(effect.Feature) == string(f.Code) })
}

// findings are those that no row has told.
func (t Ticket) findings() finding.List {
	return slices.DeleteFunc(slices.Clone(t.Plan.Findings), t.isEffect)
}

func (t Ticket) changes() []entry {
	planned := t.Plan
	var entries []entry
	swapping := slices.DeleteFunc(t.changing(), func(n *plan.NodePlan) bool { return !n.Swaps })
	alike := groups(swapping, func(n *plan.NodePlan) string { return fmt.Sprint(heading(planned, n), planned.Differences(n)) })
	shown := largest(alike, t.mostKinds(len(alike)))
	for _, group := range shown {
		first := group[0]
		change := entry{text: Names(labels(group)) + ": " + heading(planned, first), style: bold}
		if first.Node.State == layout.Broken {
			change.details = []string{"on " + first.Node.DisplayName() + ": " + first.Node.Reason}
		}
		change.details = append(change.details, planned.Differences(first)...)
		entries = append(entries, change)
	}
	if leftOut := len(alike) - len(shown); leftOut > 0 {
		entries = append(entries, entry{text: count(leftOut, "smaller group") + " left out; -v and -o json show them all.", style: yellow})
	}
	if len(swapping) == 0 {
		entries = append(entries, entry{text: "No proxy stops or starts."})
	}
	for _, title := range t.Undoes {
		entries = append(entries, entry{text: "This undoes " + title + "."})
	}
	if planned.OwnerEffect != "" {
		entries = append(entries, entry{text: planned.OwnerEffect})
	}
	return entries
}

// heading says what happens to a node's proxy, and who asked for another form.
func heading(planned *plan.Plan, n *plan.NodePlan) string {
	from := n.Node.State
	switch {
	case from == layout.Both && n.To != layout.None:
		return "two proxies run; one is left, as " + string(n.To)
	case from == layout.Broken && n.To != layout.None:
		return "the broken proxy is replaced; then " + string(n.To)
	case from == n.To:
		return fmt.Sprintf("the proxy restarts, and stays %s", n.To)
	case planned.Rollback || n.Source == "":
		return fmt.Sprintf("%s -> %s", from, n.To)
	}
	return fmt.Sprintf("%s -> %s, as %s asks", from, n.To, n.Source)
}

// total is the plan's closing line, with how each kind of node ends.
func (t Ticket) total() entry {
	planned := t.Plan
	hosts := count(len(planned.Nodes), "host")
	changes := plan.Changes(planned.Steps())
	switch {
	case planned.Refused():
		return entry{text: "Refused. Nothing was changed.", style: red}
	case changes == 0:
		passedOver := func(n *plan.NodePlan) bool { return n.Node.PassedOver() }
		looked := slices.DeleteFunc(slices.Clone(planned.Nodes), passedOver)
		return entry{text: "Nothing to change on " + count(len(looked), "host") + ".", style: green}
	}
	changing := t.changing()
	total := entry{text: fmt.Sprintf("Plan: up to %s, on %d of %s.", count(changes, "change"), len(changing), hosts), style: bold}
	end := func(n *plan.NodePlan) string {
		_, after := planned.Ends(n)
		return after.String()
	}
	for _, group := range largest(groups(changing, end), shownKinds) {
		total.details = append(total.details, "then "+end(group[0])+": "+Names(labels(group)))
	}
	return total
}

// changing lists the nodes that have steps.
func (t Ticket) changing() []*plan.NodePlan {
	return slices.DeleteFunc(slices.Clone(t.Plan.Nodes), func(n *plan.NodePlan) bool { return len(n.Steps()) == 0 })
}

func (t Ticket) mostKinds(all int) int {
	if t.Verbose {
		return all
	}
	return shownKinds
}

func labels(nodes []*plan.NodePlan) []string {
	return lists.Map(nodes, func(n *plan.NodePlan) string { return n.Node.DisplayName() })
}

// largest returns the largest groups, the largest first.
func largest[T any](grouped [][]T, most int) [][]T {
	sorted := slices.Clone(grouped)
	slices.SortStableFunc(sorted, func(a, b []T) int { return len(b) - len(a) })
	return sorted[:min(most, len(sorted))]
}
