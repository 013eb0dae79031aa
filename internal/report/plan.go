package report

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// labelWidth is the column in which the text of a ticket's rows starts.
const labelWidth = 10

// Plan prints a ticket. The steps of a refused plan are incomplete and would bury the reason, so they need -v.
func (p Printer) Plan(t Ticket) {
	p.Cluster(t.Cluster)
	if t.Plan.Refused() {
		if t.Verbose {
			p.stages(t)
		}
		p.differences(t.differences())
		p.findings(t.Plan.Findings)
	} else {
		p.rows(t.rows())
		p.findings(t.findings())
		p.stages(t)
		p.differences(t.differences())
	}
	total := t.total()
	p.line(total.style, "%s", total.text)
	for _, end := range total.details {
		p.wrapped(total.style, "  ", "    ", end)
	}
}

// Cluster says which cluster a command has found.
func (p Printer) Cluster(cluster Cluster) {
	p.wrapped(dim, "", "  ", cluster.String())
	p.line(plain, "")
}

func (p Printer) rows(rows []row) {
	margin := strings.Repeat(" ", labelWidth)
	for _, r := range rows {
		start := fmt.Sprintf("%-*s", labelWidth, r.label)
		for _, e := range r.entries {
			if e.isCommand { // it must stay on one line, to be pasted
				p.line(plain, "%s%s", start, e.text)
			} else {
				p.wrapped(e.style, start, margin, e.text)
			}
			for _, detail := range e.details {
				p.wrapped(plain, margin+"  ", margin+"    ", detail)
			}
			start = margin
		}
	}
	if len(rows) > 0 {
		p.line(plain, "")
	}
}

func (p Printer) stages(t Ticket) {
	stages := t.stages()
	if len(stages) == 0 {
		return
	}
	if t.Verbose {
		p.line(bold, "Steps (* changes, . only looks)")
	} else {
		p.line(bold, "Steps (-v lists the inner ones)")
	}
	for i, s := range stages {
		number := fmt.Sprintf("%d. ", i+1)
		if t.Verbose {
			p.line(bold, "%s%s", number, s.title)
			p.steps(s.steps)
		} else {
			p.wrapped(plain, number, "   ", s.summary())
		}
		for _, note := range s.notes {
			p.wrapped(plain, "   ", "     ", note)
		}
	}
	p.line(plain, "")
}

// reasonColumn gives the reasons a column of their own, so that the eye can run down the actions alone.
const reasonColumn = 43

func (p Printer) steps(steps []listedStep) {
	lastReason := ""
	for _, step := range steps {
		var reason []string
		if step.why != "" && step.why != lastReason {
			reason = fold("# ", "# ", step.why, width-reasonColumn)
		}
		lastReason = step.why
		p.step(step, reason)
	}
}

func (p Printer) step(step listedStep, reason []string) {
	mark, s := "  * ", yellow
	if step.readOnly {
		mark, s = "  . ", plain
	}
	action := fold(mark, "    ", step.action, reasonColumn-1)
	fitsBeside := len(reason) > 0 && len(action) <= 2
	for _, line := range action {
		fitsBeside = fitsBeside && utf8.RuneCountInString(line) < reasonColumn
	}
	if !fitsBeside {
		p.wrapped(s, mark, "    ", step.action)
		action = nil
	}
	for row := range max(len(action), len(reason)) {
		var left, right string
		if row < len(action) {
			left = action[row]
		}
		if row < len(reason) {
			right = strings.Repeat(" ", reasonColumn-utf8.RuneCountInString(left)) + p.paint(dim, reason[row])
		}
		fmt.Fprintln(p.Out, p.paint(s, left)+right)
	}
}

func (p Printer) differences(differences []difference) {
	styles := map[byte]style{'+': green, '-': red, '@': dim}
	for _, d := range differences {
		p.wrapped(bold, "~ ", "  ", d.title)
		for _, line := range d.lines {
			p.line(styles[line[0]], "  %s", line)
		}
	}
	if len(differences) > 0 {
		p.line(plain, "")
	}
}
