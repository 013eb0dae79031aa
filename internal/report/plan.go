package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Details is what --diff adds for a node.
type Details func(*plan.NodePlan) (settingsBefore, settingsAfter, rules string)

// shownKinds keeps a fleet of many kinds of node to a screen or two, unless --diff asks for everything.
const shownKinds = 8

// Plan prints first what changes for the operator and what may break, then the steps. details is nil without --diff.
func (p Printer) Plan(planned *plan.Plan, effects []string, details Details) {
	changing := slices.DeleteFunc(slices.Clone(planned.Nodes), func(n *plan.NodePlan) bool { return len(n.Steps()) == 0 })
	// The steps of a refused plan are incomplete, and would only bury the reason.
	if planned.Refused() {
		if details != nil {
			p.allSteps(planned, changing, details)
		}
		p.findings(planned.Findings)
		p.line(red, "Refused. Nothing was changed.")
		return
	}
	p.changes(planned, changing, effects, details != nil)
	p.findings(planned.Findings)
	p.allSteps(planned, changing, details)
	changes := plan.Changes(planned.Steps())
	if changes == 0 {
		p.line(green, "Nothing to change on %s.", count(len(planned.Nodes), "host"))
		return
	}
	p.line(bold, "Plan: up to %s, on %d of %s.", count(changes, "change"), len(changing), count(len(planned.Nodes), "host"))
	end := func(n *plan.NodePlan) string { _, after := planned.Ends(n); return after.String() }
	for _, group := range largest(groups(changing, end), shownKinds) {
		p.wrapped(bold, "  ", "    ", "then "+end(group[0])+": "+Names(labels(group)))
	}
}

func labels(nodes []*plan.NodePlan) []string {
	return each(nodes, func(n *plan.NodePlan) string { return n.Node.DisplayName() })
}

func largest[T any](grouped [][]T, most int) [][]T {
	slices.SortStableFunc(grouped, func(a, b []T) int { return len(b) - len(a) })
	return grouped[:min(most, len(grouped))]
}

func (p Printer) changes(planned *plan.Plan, changing []*plan.NodePlan, effects []string, all bool) {
	swapping := slices.DeleteFunc(slices.Clone(changing), func(n *plan.NodePlan) bool { return !n.Swaps })
	grouped := groups(swapping, func(n *plan.NodePlan) string { return fmt.Sprint(heading(planned, n), planned.Differences(n)) })
	shown := len(grouped)
	if !all {
		shown = min(shown, shownKinds)
	}
	for _, group := range largest(grouped, shown) {
		p.wrapped(bold, "", "  ", Names(labels(group))+": "+heading(planned, group[0]))
		if first := group[0].Node; first.State == layout.Broken {
			p.wrapped(plain, "  ", "    ", "on "+first.DisplayName()+": "+first.Reason)
		}
		for _, difference := range planned.Differences(group[0]) {
			p.wrapped(plain, "  ", "    ", difference)
		}
	}
	if len(grouped) > shown {
		p.line(yellow, "%s left out; --diff and -o json show them all.", count(len(grouped)-shown, "smaller group"))
	}
	if len(swapping) == 0 && len(planned.Steps()) > 0 {
		effects = append(effects, "No proxy stops or starts.")
	}
	for _, effect := range effects {
		p.Say("%s", effect)
	}
	if len(swapping)+len(effects) > 0 {
		p.line(plain, "")
	}
}

// heading says what happens to a node's proxy, and who asked for another form.
func heading(planned *plan.Plan, n *plan.NodePlan) string {
	switch from := n.Node.State; {
	case from == layout.Both && n.To != layout.None:
		return "two proxies run; one is left, as " + string(n.To)
	case from == layout.Broken && n.To != layout.None:
		return "the broken proxy is replaced; then " + string(n.To)
	case from == n.To:
		return fmt.Sprintf("the proxy restarts, and stays %s", n.To)
	case planned.Rollback || n.Source == "":
		return fmt.Sprintf("%s -> %s", from, n.To)
	}
	return fmt.Sprintf("%s -> %s, as %s asks", n.Node.State, n.To, n.Source)
}

func (p Printer) allSteps(planned *plan.Plan, changing []*plan.NodePlan, details Details) {
	before, after := "Before the nodes", "After the nodes"
	if len(changing) == 0 {
		before = "On the cluster"
	}
	if len(changing)+len(planned.Prepare) == 0 {
		after = before
	}
	p.stage(before, planned.Prepare, details != nil)
	kind := func(n *plan.NodePlan) string { return fmt.Sprint(n.Node.State, n.To, n.Swaps) }
	if details != nil {
		kind = func(n *plan.NodePlan) string { return fmt.Sprint(n.Node.State, n.To, n.Swaps, n.Differences) }
	}
	for _, group := range groups(changing, kind) {
		p.stage("On "+Names(labels(group)), merged(group, details != nil), details != nil)
		first := group[0]
		if len(first.Leftovers) > 0 {
			p.wrapped(plain, "  to clean on "+first.Node.DisplayName()+": ", "    ", strings.Join(first.Leftovers, ", "))
		}
		if details != nil {
			before, after, rules := details(first)
			p.diff(before, after)
			p.diff(rules, "")
		}
	}
	p.stage(after, planned.Finish, details != nil)
	if len(planned.Steps()) > 0 {
		p.line(plain, "")
	}
}

// remarked is a step that only some nodes of a group take.
type remarked struct {
	tasks.Task
	remark string
}

func (r remarked) Describe() tasks.Description {
	d := r.Task.Describe()
	d.Action += r.remark
	return d
}

// merged lists the steps of nodes that go the same way once, and marks those that not all of them take.
func merged(nodes []*plan.NodePlan, all bool) []tasks.Step {
	type entry struct {
		tasks.Step
		action string
		hosts  []string
	}
	variants := groups(nodes, func(n *plan.NodePlan) string {
		return strings.Join(each(n.Steps(), func(step tasks.Step) string { return step.Describe().Action }), "\n")
	})
	shown := len(variants)
	if !all {
		shown = min(shown, shownKinds)
	}
	var list []*entry
	for _, variant := range largest(variants, shown) {
		next := 0
		for _, step := range variant[0].Steps() {
			action := step.Describe().Action
			if i := slices.IndexFunc(list[next:], func(e *entry) bool { return e.action == action }); i >= 0 {
				next += i
			} else {
				list = slices.Insert(list, next, &entry{Step: step, action: action})
			}
			list[next].hosts = append(list[next].hosts, labels(variant)...)
			next++
		}
	}
	listed := len(slices.Concat(variants[:shown]...))
	steps := each(list, func(e *entry) tasks.Step {
		if len(e.hosts) < listed {
			e.Task = remarked{e.Task, " (only " + Names(e.hosts) + ")"}
		}
		return e.Step
	})
	if last := len(steps) - 1; shown < len(variants) {
		steps[last].Task = remarked{steps[last].Task, fmt.Sprintf(". The steps of %s differ; --diff and -o json show them all", count(len(nodes)-listed, "more host"))}
	}
	return steps
}

// stage prints steps as one paragraph, or for --diff one to a line, with its reason and its difference.
func (p Printer) stage(title string, steps []tasks.Step, diff bool) {
	switch {
	case len(steps) == 0:
	case diff:
		p.line(bold, "%s (* changes, . only looks)", title)
		p.steps(steps)
	default:
		p.wrapped(dim, "", "  ", title+": "+strings.Join(each(steps, func(step tasks.Step) string { return step.Describe().Action }), "; ")+".")
	}
}

// steps puts the reasons in a column of their own, so that the eye can run down the actions alone.
func (p Printer) steps(steps []tasks.Step) {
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
		if description.Diff != nil {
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
