package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Markdown writes documents for a ticket or a pull request, in GitHub's dialect. Whatever it is given stays text.
type Markdown struct{ Out io.Writer }

var (
	// markup is what could start emphasis, a link, HTML, a table cell, a mention or a formula anywhere in a line.
	markup = regexp.MustCompile("[\\\\`*_\\[\\]<&|~#$@]")
	// blockStart is what could start a list or a quote at the beginning of one.
	blockStart = regexp.MustCompile(`^(\d*)([-+>=.)])`)
	backticks  = regexp.MustCompile("`+")
)

func escape(text string) string {
	text = markup.ReplaceAllString(display.OneLine(display.Safe(text)), `\$0`)
	return blockStart.ReplaceAllString(text, `$1\$2`)
}

func (m Markdown) heading(level int, text string) {
	fmt.Fprintf(m.Out, "%s %s\n\n", strings.Repeat("#", level), escape(text))
}

func (m Markdown) paragraph(text string) { fmt.Fprintf(m.Out, "%s\n\n", escape(text)) }

// item writes one item of a list, such as "- " or "1. ", and its details as a list within it.
func (m Markdown) item(marker, text string, details []string) {
	fmt.Fprintf(m.Out, "%s%s\n", marker, escape(text))
	for _, detail := range details {
		fmt.Fprintf(m.Out, "%s- %s\n", strings.Repeat(" ", len(marker)), escape(detail))
	}
}

func (m Markdown) endList() { fmt.Fprintln(m.Out) }

// code fences the text with more backticks than it holds in a row.
func (m Markdown) code(language, text string) {
	fence := "```"
	for _, run := range backticks.FindAllString(text, -1) {
		fence = max(fence, run+"`")
	}
	fmt.Fprintf(m.Out, "%s%s\n%s\n%s\n\n", fence, language, display.Safe(text), fence)
}

func (m Markdown) table(header []string, rows [][]string) {
	writeRow := func(cells []string) { fmt.Fprintf(m.Out, "| %s |\n", strings.Join(lists.Map(cells, escape), " | ")) }
	writeRow(header)
	fmt.Fprintln(m.Out, strings.Repeat("|---", len(header))+"|")
	for _, cells := range rows {
		writeRow(cells)
	}
	fmt.Fprintln(m.Out)
}

func (m Markdown) findings(findings finding.List) {
	if len(findings) == 0 {
		return
	}
	m.heading(2, "Findings")
	for _, f := range byCause(findings) {
		m.paragraph(string(f.Level) + ": " + withHosts(f))
		for _, fix := range f.Fix {
			m.code("sh", fix.Command)
		}
	}
}

// Plan writes a ticket.
func (m Markdown) Plan(t Ticket) {
	m.heading(1, "Plan for kube-proxy")
	m.paragraph(t.Cluster.String())
	m.paragraph(t.total().text)
	if t.Plan.Refused() {
		m.findings(t.Plan.Findings)
		return
	}
	for _, r := range t.rows() {
		m.row(r)
	}
	m.findings(t.findings())
	m.stages(t)
	differences := t.differences()
	if len(differences) > 0 {
		m.heading(2, "Differences")
	}
	for _, d := range differences {
		m.paragraph(d.title)
		if len(d.lines) > 0 {
			m.code("diff", strings.Join(d.lines, "\n"))
		}
	}
}

func (m Markdown) row(r row) {
	m.heading(2, r.label)
	if r.entries[0].isCommand {
		m.code("sh", r.entries[0].text)
		return
	}
	for _, e := range r.entries {
		m.item("- ", e.text, e.details)
	}
	m.endList()
}

func (m Markdown) stages(t Ticket) {
	stages := t.stages()
	if len(stages) == 0 {
		return
	}
	m.heading(2, "Steps")
	for i, s := range stages {
		number := fmt.Sprintf("%d. ", i+1)
		if t.Verbose {
			actions := lists.Map(s.steps, func(step listedStep) string { return step.action })
			m.item(number, s.title, append(actions, s.notes...))
		} else {
			m.item(number, s.summary(), s.notes)
		}
	}
	m.endList()
}

// History writes the runs, each with its attempts and what is known of their nodes.
func (m Markdown) History(history History) {
	m.heading(1, "History of kube-proxy")
	if len(history.Runs) == 0 {
		m.paragraph("No runs are on record.")
	}
	for _, run := range history.Runs {
		m.heading(2, fmt.Sprintf("Run %s: %s", run.ID, run.Outcome))
		m.paragraph(fmt.Sprintf("%s. Started %s UTC by %s.", run.title(), run.Started.UTC().Format(minute), run.By))
		for i, attempt := range run.Attempts {
			m.heading(3, fmt.Sprintf("Attempt %d, %s", i+1, attempt.title(i == len(run.Attempts)-1)))
			m.attempt(attempt)
		}
	}
	if starts := history.startStates(); len(starts) > 0 {
		for _, start := range starts {
			m.item("- ", start, nil)
		}
		m.endList()
	}
}

func (m Markdown) attempt(a Attempt) {
	m.code("sh", a.Command)
	for _, remark := range a.remarks() {
		m.paragraph(remark)
	}
	if len(a.Nodes) == 0 {
		return
	}
	header := []string{"Host", "Before", "After", "Outcome", "Time (UTC)", "Changes", "Checks", "Error"}
	m.table(header, lists.Map(a.Nodes, func(n record.NodeOutcome) []string {
		var times string
		if !n.Started.IsZero() {
			times = span(n.Started, n.Ended)
		}
		return []string{n.Host, n.Before.String(), n.After.String(), n.Outcome, times, strings.Join(n.Changes, "; "), strings.Join(n.Checks, "; "), n.Error}
	}))
}
