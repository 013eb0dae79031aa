package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Details reads what --diff shows of a node: its proxy's settings, and the rules that a clean-up would remove.
type Details func(*plan.NodePlan) (settingsBefore, settingsAfter, rules string)

// difference is one thing that a plan leaves other than it found it.
type difference struct {
	title string
	lines []string // of a unified diff; none where the title says it all
}

// differences holds the net result of the plan. What a run makes and takes away again, such as the DaemonSet by way of
// which the nodes go, is no part of that.
func (t Ticket) differences() []difference {
	if t.Details == nil {
		return nil
	}
	var found []difference
	kind := func(n *plan.NodePlan) string { return fmt.Sprint(n.Node.State, n.To, n.Swaps, n.Differences) }
	for _, group := range groups(t.changing(), kind) {
		hosts := Names(labels(group))
		before, after, rules := t.Details(group[0])
		found = append(found, compare("the proxy on "+hosts, before, after)...)
		found = append(found, t.stepDifferences(group[0].Steps(), " on "+hosts)...)
		// Where a proxy runs on, it writes rules that do the same, so thousands of deleted ones are no news.
		if t.Verbose || !group[0].To.Runs() {
			found = append(found, compare("the rules on "+group[0].Node.DisplayName(), rules, "")...)
		}
	}
	return append(found, t.stepDifferences(slices.Concat(t.Plan.Prepare, t.Plan.Finish), "")...)
}

func (t Ticket) stepDifferences(steps []tasks.Step, where string) []difference {
	var found []difference
	for _, task := range netTasks(steps) {
		description := task.Describe()
		if description.Diff == nil {
			continue
		}
		before, after := description.Diff()
		write, isObject := task.(tasks.Object)
		deletes := isObject && after == "" && before != ""
		// A pool's ConfigMap is some 80 lines, of which those that are news are in the difference of the proxy.
		copiesConfig := isObject && before == "" && after != "" && write.Ref.Kind == kube.ConfigMaps &&
			strings.HasPrefix(write.Ref.Name, layout.PoolName(""))
		if deletes || copiesConfig && !t.Verbose {
			found = append(found, difference{title: description.Action})
		} else {
			found = append(found, compare(description.Action+where, before, after)...)
		}
	}
	return found
}

// netTasks makes one write of all the writes to each object.
func netTasks(steps []tasks.Step) []tasks.Task {
	var net []tasks.Task
	positions := map[kube.Ref]int{}
	for _, step := range steps {
		write, isWrite := writeOf(step.Task)
		position, written := positions[write.Ref]
		switch {
		case !isWrite:
			net = append(net, step.Task)
		case written:
			write.Before = net[position].(tasks.Object).Before
			net[position] = write
		default:
			positions[write.Ref] = len(net)
			net = append(net, write)
		}
	}
	return net
}

func writeOf(task tasks.Task) (tasks.Object, bool) {
	switch task := task.(type) {
	case tasks.Object:
		return task, true
	case tasks.DaemonSet:
		return task.Object, true
	case tasks.Release:
		return task.Object, true
	}
	return tasks.Object{}, false
}

func compare(title, before, after string) []difference {
	if before == after {
		return nil
	}
	const fileNames = 2 // the first lines of a unified diff
	lines := strings.Split(strings.TrimSuffix(udiff.Unified("", "", before, after), "\n"), "\n")
	return []difference{{title, lines[fileNames:]}}
}
