package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// NodeSweep is what check found on one node.
type NodeSweep struct {
	Node  *facts.Node
	Sweep probe.Sweep
	Dead  []probe.Finding
	Err   error
	// Compared is set if the check of --since has ways through this node.
	Compared bool
}

// Check is the document of check.
type Check struct {
	Cluster  Cluster       `json:"-"`
	Since    time.Time     `json:"since,omitzero"` // when the check of --since was made
	Services int           `json:"services"`
	Dead     int           `json:"dead"`   // ways, added up over the nodes
	Failed   int           `json:"failed"` // nodes that could not be asked
	Coverage ways.Coverage `json:"coverage"`
	Nodes    []CheckedNode `json:"nodes"`
}

// CheckedNode is one node in a Check.
type CheckedNode struct {
	Host     string    `json:"host"`
	Node     string    `json:"node"`
	Proved   int       `json:"proved"`
	Unproved int       `json:"unproved"` // neither proved nor dead
	Dead     []DeadWay `json:"dead"`
	Error    string    `json:"error,omitempty"`
	Skipped  string    `json:"skipped,omitempty"`  // why a Node that is not ready was left out
	Compared bool      `json:"compared,omitempty"` // the check of --since has ways through it
}

// DeadWay is one that fails through the node's fault, or is open although it must be closed.
type DeadWay struct {
	ways.ID
	Problem string `json:"problem"`
}

// Passed also wants some proof, so that a check which could try nothing does not pass.
func (c Check) Passed() bool { return c.Dead == 0 && c.Failed == 0 && c.Coverage.Proved > 0 }

// NewCheck adds the nodes up.
func NewCheck(w *facts.World, sweeps []NodeSweep) Check {
	check := Check{Services: len(w.Ways.Services)}
	var ledger ways.Ledger
	for _, sweep := range sweeps {
		node := newCheckedNode(sweep, &ledger)
		check.Dead += len(node.Dead)
		if node.Error != "" {
			check.Failed++
		}
		check.Nodes = append(check.Nodes, node)
	}
	check.Coverage = ledger.Coverage()
	return check
}

func newCheckedNode(sweep NodeSweep, ledger *ways.Ledger) CheckedNode {
	n := sweep.Node
	node := CheckedNode{Host: n.DisplayName(), Node: n.Name, Dead: []DeadWay{}, Compared: sweep.Compared}
	switch {
	case n.PassedOver() && sweep.Compared:
		// A node that does not come back from an upgrade has lost every way.
		node.Error = "it answered in the earlier check, and now " + n.NotReady
	case n.PassedOver():
		node.Skipped = n.NotReady
	case sweep.Err != nil:
		node.Error = sweep.Err.Error()
	}
	dead := map[ways.ID]bool{}
	for _, finding := range sweep.Dead {
		dead[finding.ID] = true
		node.Dead = append(node.Dead, DeadWay{ID: finding.ID, Problem: finding.Phrase()})
	}
	for finding := range sweep.Sweep.Findings() {
		switch {
		case dead[finding.ID]:
			ledger.Note(finding.Way, "dead", false)
			continue
		case finding.Proved():
			node.Proved++
		default:
			node.Unproved++
		}
		ledger.Note(finding.Way, finding.Reason(), false)
	}
	return node
}

// Check prints the dead ways, a line for each kind of node, and what could not be proved.
func (p Printer) Check(check Check) {
	const mostServices, mostWays = 20, 6
	services := check.deadServices()
	for _, service := range services[:min(len(services), mostServices)] {
		p.line(red, "%s", service.text)
		for _, way := range service.details[:min(len(service.details), mostWays)] {
			p.wrapped(plain, "  ", "    ", way)
		}
		if len(service.details) > mostWays {
			p.line(plain, "  and %d more; -o json has them all", len(service.details)-mostWays)
		}
	}
	if len(services) > mostServices {
		p.line(red, "and %s more; -o json has them all", count(len(services)-mostServices, "Service"))
	}
	if len(services) > 0 {
		p.line(plain, "")
	}
	for _, nodes := range check.nodeEntries() {
		p.wrapped(nodes.style, "", "  ", nodes.text)
	}
	if len(check.Coverage.Gaps) > 0 {
		p.wrapped(dim, "", "", check.Coverage.Unproved())
	}
	p.line(plain, "")
	p.wrapped(cmp.Or(red.when(!check.Passed()), bold), "", "", check.conclusion())
}

// Check writes the same as Printer.Check, with nothing left out.
func (m Markdown) Check(check Check) {
	m.heading(1, "Check of the ways into Services")
	m.paragraph(check.Cluster.String())
	m.paragraph(check.conclusion())
	if check.Dead > 0 {
		m.row(row{label: "Dead ways", entries: check.deadServices()})
	}
	m.row(row{label: "Nodes", entries: check.nodeEntries()})
	if len(check.Coverage.Gaps) > 0 {
		m.paragraph(check.Coverage.Unproved())
	}
}

func (c Check) conclusion() string {
	tried := slices.DeleteFunc(slices.Clone(c.Nodes), func(n CheckedNode) bool { return n.Skipped != "" })
	var text string
	switch {
	case c.Dead > 0:
		text = fmt.Sprintf("Dead: %s.", count(c.Dead, "way"))
	case c.Failed > 0:
		text = fmt.Sprintf("No way is known to be dead, but %s could not be checked.", count(c.Failed, "node"))
	case len(tried) == 0:
		text = "No way could be proved, since no Node in scope is ready."
	case c.Coverage.Proved == 0:
		text = "No way could be proved. Give a shell on the nodes, with -i hosts.yaml or --via-pods."
	default:
		text = fmt.Sprintf("No dead way into %s, through %s.", count(c.Services, "Service"), count(len(tried), "node"))
	}
	if c.Since.IsZero() {
		return text
	}
	text += fmt.Sprintf(" Compared with the check of %s UTC", c.Since.UTC().Format(time.DateTime))
	unknownThen := slices.DeleteFunc(tried, func(n CheckedNode) bool { return n.Compared })
	if len(unknownThen) > 0 {
		text += ", which has nothing on " + Names(lists.Map(unknownThen, func(n CheckedNode) string { return n.Host }))
	}
	return text + "."
}

// nodeEntries has one entry for the nodes that fared alike.
func (c Check) nodeEntries() []entry {
	var entries []entry
	alike := func(n CheckedNode) string { return fmt.Sprint(n.Proved, n.Unproved, len(n.Dead), n.Error, n.Skipped) }
	for _, group := range groups(c.Nodes, alike) {
		n := group[0]
		hosts := Names(lists.Map(group, func(n CheckedNode) string { return n.Host }))
		switch {
		case n.Error != "":
			entries = append(entries, entry{text: hosts + ": could not be checked: " + n.Error, style: red})
		case n.Skipped != "":
			entries = append(entries, entry{text: hosts + ": left out: " + n.Skipped, style: yellow})
		default:
			text := fmt.Sprintf("%s: %d proved, %d dead, %d not proved", hosts, n.Proved, len(n.Dead), n.Unproved)
			entries = append(entries, entry{text: text, style: cmp.Or(red.when(len(n.Dead) > 0), green)})
		}
	}
	return entries
}

// deadServices names each Service once, and in its details each way with the nodes on which it is dead.
func (c Check) deadServices() []entry {
	type occurrence struct {
		DeadWay
		host string
	}
	var all []occurrence
	for _, node := range c.Nodes {
		for _, way := range node.Dead {
			all = append(all, occurrence{way, node.Host})
		}
	}
	slices.SortStableFunc(all, func(a, b occurrence) int { return cmp.Compare(a.Service, b.Service) })
	var entries []entry
	for _, service := range groups(all, func(o occurrence) string { return o.Service }) {
		e := entry{text: service[0].Service}
		for _, way := range groups(service, func(o occurrence) string { return fmt.Sprint(o.ID, o.Problem) }) {
			hosts := Names(lists.Map(way, func(o occurrence) string { return o.host }))
			e.details = append(e.details, fmt.Sprintf("%s: %s from %s %s", hosts, way[0].Address(), way[0].From.Phrase(), way[0].Problem))
		}
		entries = append(entries, e)
	}
	return entries
}
