package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/migrations"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Details is what --diff adds for a node.
type Details func(*migrations.NodePlan) (settingsBefore, settingsAfter, rules string)

// Plan prints the steps, with the hosts that have the same ones together. details is nil without --diff.
func (p Printer) Plan(plan *migrations.Plan, details Details) {
	diff := details != nil
	p.stage("Before the nodes", plan.Prepare, diff)
	changing := slices.DeleteFunc(slices.Clone(plan.Nodes), func(n *migrations.NodePlan) bool { return len(n.Steps()) == 0 })
	for _, group := range groups(changing, planKey) {
		first := group[0]
		hosts := make([]string, len(group))
		for i, n := range group {
			hosts[i] = n.Node.Label()
		}
		p.wrapped(bold, "", "  ", names(hosts)+": "+heading(first))
		if len(first.Differences) > 0 {
			p.wrapped(plain, "  changes: ", "    ", strings.Join(first.Differences, "; "))
		}
		if len(first.Leftovers) > 0 {
			p.wrapped(plain, "  to clean on "+hosts[0]+": ", "    ", strings.Join(first.Leftovers, ", "))
		}
		p.steps(first.Steps(), diff)
		if diff {
			before, after, rules := details(first)
			p.diff(before, after)
			p.diff(rules, "")
		}
		p.line(plain, "")
	}
	p.stage("After the nodes", plan.Finish, diff)
	p.Findings(plan.Findings)

	switch changes := migrations.Changes(plan.Steps()); {
	case plan.Refused():
		p.line(red, "Refused. Nothing was changed.")
	case changes == 0:
		p.line(green, "Nothing to change on %s.", count(len(plan.Nodes), "host"))
	default:
		p.line(bold, "Plan: %s, on %d of %s.", count(changes, "change"), len(changing), count(len(plan.Nodes), "host"))
	}
}

func heading(n *migrations.NodePlan) string {
	text := fmt.Sprintf("%s -> %s", n.Node.State, n.To)
	if !n.Swaps {
		text = "stays " + string(n.To)
	}
	if n.Source != "" {
		text += " (" + n.Source + ")"
	}
	return text
}

func planKey(n *migrations.NodePlan) string {
	var key strings.Builder
	fmt.Fprint(&key, heading(n), n.Differences)
	for _, step := range n.Steps() {
		key.WriteString(step.Describe().Action + step.Why)
	}
	return key.String()
}

func (p Printer) stage(title string, steps []tasks.Step, diff bool) {
	if len(steps) > 0 {
		p.line(bold, "%s", title)
		p.steps(steps, diff)
		p.line(plain, "")
	}
}

func (p Printer) steps(steps []tasks.Step, diff bool) {
	for _, step := range steps {
		description := step.Describe()
		mark, s := "  * ", yellow
		if description.ReadOnly {
			mark, s = "  . ", plain
		}
		if action, why := mark+description.Action, "  # "+step.Why; len(action+why) <= width {
			fmt.Fprintln(p.Out, p.paint(s, action)+p.paint(dim, why))
		} else {
			p.wrapped(s, mark, "    ", description.Action)
			p.wrapped(dim, "      # ", "      # ", step.Why)
		}
		if diff && description.Diff != nil {
			p.diff(description.Diff())
		}
	}
}

func (p Printer) diff(before, after string) {
	lines := slices.Collect(strings.Lines(udiff.Unified("", "", before, after)))
	for _, line := range lines[min(2, len(lines)):] { // the first two name files
		p.line(map[byte]style{'+': green, '-': red, '@': dim}[line[0]], "      %s", strings.TrimSuffix(line, "\n"))
	}
}

// Findings prints notes, then warnings, then refusals, so that the worst is nearest the prompt.
func (p Printer) Findings(findings []migrations.Finding) {
	const shown = 20
	for _, level := range []migrations.Level{migrations.Note, migrations.Warning, migrations.Refusal} {
		s := map[migrations.Level]style{migrations.Warning: yellow, migrations.Refusal: red}[level]
		ofLevel := slices.DeleteFunc(slices.Clone(findings), func(f migrations.Finding) bool { return f.Level != level })
		for _, finding := range ofLevel[:min(shown, len(ofLevel))] {
			text := finding.Text
			if len(finding.Hosts) > 0 {
				text = names(finding.Hosts) + ": " + text
			}
			p.wrapped(s, string(level)+": ", "  ", text)
		}
		if len(ofLevel) > shown {
			p.line(s, "%s: %d more like these; -o json lists them all", level, len(ofLevel)-shown)
		}
	}
	if len(findings) > 0 {
		p.line(plain, "")
	}
}
