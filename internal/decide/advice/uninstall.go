package advice

import (
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Dependants lists what stands in the way of uninstall, and ends with the command that clears it.
func Dependants(w *facts.World, commands Commands) finding.List {
	const code = "still-needed"
	doubts := preflight.StrayHosts(w).Refusals()
	var dependants finding.List
	for _, n := range w.Nodes {
		switch {
		case n.LeftAlone():
		case n.Access == facts.Unread:
			doubts = append(doubts, finding.Refusef("host-unreadable", n.DisplayName(),
				"was not read, and may hold files of ours: every Node must be in the inventory, within the limit and in reach")...)
		case howItDepends(n) != "":
			dependants = append(dependants, finding.Refusef(code, n.DisplayName(), "%s", howItDepends(n))...)
		}
	}
	var objects []string
	for _, ref := range layout.SortedRefs(w.Objects) {
		object := w.Objects[ref]
		gated := ref.Kind == kube.DaemonSets && !object.Equal(layout.Ungate(object))
		if layout.Ours(object) || gated {
			objects = append(objects, ref.String())
		}
	}
	if len(objects) > 0 {
		dependants = append(dependants, finding.Refusef(code, finding.Cluster,
			"the proxies depend on objects that we made or changed: %s", strings.Join(objects, ", "))...)
	}
	if open := w.Record.Unfinished(); open != nil {
		dependants = append(dependants, finding.Refusef("run-unfinished", finding.Cluster, "%s is not finished", open.Title())...)
	}
	if len(dependants) > 0 {
		dependants = append(dependants, at(finding.Refusal, advise(code, nil, "nothing can be removed while that is so", wayOut(w, commands)))...)
	}
	return slices.Concat(doubts, dependants).Merged()
}

func howItDepends(n *facts.Node) string {
	switch {
	case n.Labels.Slot == string(layout.None):
		return "stays without a proxy only through our label and record"
	case len(n.OwnSpecs()) > 0:
		return "runs a static proxy from our files and credential"
	case len(n.WithRole(layout.Shadow)) > 0:
		return "has our manifest that hides the installer's static proxy"
	case n.Labels.Slot != "" || n.Cordoned():
		return "has our label or cordon, which decides what runs there"
	}
	return ""
}

func wayOut(w *facts.World, commands Commands) finding.Fix {
	// An installer that writes static pods has no DaemonSet to hand back to.
	first := slices.IndexFunc(w.Record.Runs, record.Run.InEffect)
	if w.Record.Wanted.Writer != "" && first >= 0 {
		return finding.Fix{Purpose: "undo every run", Command: commands.Spell("rollback", w.Record.Runs[first].ID)}
	}
	args := []string{"--to", "daemonset", "--hand-back"}
	if slices.ContainsFunc(w.Nodes, func(n *facts.Node) bool { return n.Labels.Slot == string(layout.None) }) {
		args = append(args, "--restore-proxy")
	}
	return finding.Fix{Purpose: "give the proxy back to the installer", Command: commands.Spell("run", args...)}
}
