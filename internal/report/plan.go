package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Details is what --diff adds for a node.
type Details func(*plan.NodePlan) (settingsBefore, settingsAfter, rules string)

// Plan prints the steps, with the hosts that have the same ones together, and ends with what the operator must weigh.
// details is nil without --diff.
func (p Printer) Plan(planned *plan.Plan, details Details) {
	changing := slices.DeleteFunc(slices.Clone(planned.Nodes), func(n *plan.NodePlan) bool { return len(n.Steps()) == 0 })
	diff := details != nil
	// The steps of a refused plan are incomplete, and would only bury the reason.
	if !planned.Refused() || diff {
		before, after := "Before the nodes", "After the nodes"
		if len(changing) == 0 {
			before = "On the cluster"
		}
		if len(changing)+len(planned.Prepare) == 0 {
			after = before
		}
		p.stage(before, planned.Prepare, diff)
		p.nodeGroups(groups(changing, planKey), details)
		p.stage(after, planned.Finish, diff)
	}
	advice := make([]Advice, len(planned.Findings))
	for i, finding := range planned.Findings {
		advice[i].Finding = finding
	}
	p.findings(advice)

	switch changes := plan.Changes(planned.Steps()); {
	case planned.Refused():
		p.line(red, "Refused. Nothing was changed.")
	case changes == 0:
		p.line(green, "Nothing to change on %s.", count(len(planned.Nodes), "host"))
	default:
		p.line(bold, "Plan: up to %s (*), on %d of %s.", count(changes, "change"), len(changing), count(len(planned.Nodes), "host"))
		for _, group := range groups(changing, move) {
			p.wrapped(bold, "  ", "    ", move(group[0])+": "+names(labels(group)))
		}
	}
}

func labels(nodes []*plan.NodePlan) []string {
	hosts := make([]string, len(nodes))
	for i, n := range nodes {
		hosts[i] = n.Node.Label()
	}
	return hosts
}

// nodeGroups keeps a fleet of many kinds of node to a screen or two, unless --diff asks for everything.
func (p Printer) nodeGroups(grouped [][]*plan.NodePlan, details Details) {
	const withSteps, withHeading = 3, 10
	slices.SortStableFunc(grouped, func(a, b []*plan.NodePlan) int { return len(b) - len(a) })
	brief := details == nil && len(grouped) > withSteps+1
	for i, group := range grouped {
		if brief && i == withHeading {
			break
		}
		first := group[0]
		p.wrapped(bold, "", "  ", names(labels(group))+": "+heading(first))
		if len(first.Differences) > 0 {
			p.wrapped(plain, "  changes: ", "    ", strings.Join(first.Differences, "; "))
		}
		if brief && i >= withSteps {
			continue
		}
		if len(first.Leftovers) > 0 {
			p.wrapped(plain, "  to clean on "+first.Node.Label()+": ", "    ", strings.Join(first.Leftovers, ", "))
		}
		if p.steps(first.Steps(), details != nil); details != nil {
			before, after, rules := details(first)
			p.diff(before, after)
			p.diff(rules, "")
		}
		p.line(plain, "")
	}
	if brief {
		p.line(yellow, "The steps of %d smaller groups are left out; --diff and -o json show them all.\n", len(grouped)-withSteps)
	}
}

func move(n *plan.NodePlan) string {
	switch {
	case !n.Swaps:
		return "stays " + string(n.To)
	case n.Node.State == n.To:
		return fmt.Sprintf("%s, restarted", n.To)
	}
	return fmt.Sprintf("%s -> %s", n.Node.State, n.To)
}

func heading(n *plan.NodePlan) string {
	if n.Source == "" {
		return move(n)
	}
	return move(n) + " (" + n.Source + ")"
}

func planKey(n *plan.NodePlan) string {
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

// steps puts the reasons in a column of their own, so that the eye can run down the actions alone.
func (p Printer) steps(steps []tasks.Step, diff bool) {
	const reasonColumn = 43
	for i, step := range steps {
		description := step.Describe()
		mark, s := "  * ", yellow
		if description.ReadOnly {
			mark, s = "  . ", plain
		}
		var reason []string
		if step.Why != "" && (i == 0 || steps[i-1].Why != step.Why) {
			reason = fold("# ", "# ", step.Why, width-reasonColumn)
		}
		action := fold(mark, "    ", description.Action, reasonColumn-1)
		tooLong := func(line string) bool { return utf8.RuneCountInString(line) >= reasonColumn }
		if reason == nil || len(action) > 2 || slices.ContainsFunc(action, tooLong) {
			p.wrapped(s, mark, "    ", description.Action)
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
