package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// Status is the document of `status -o json`.
type Status struct {
	Nodes    []NodeStatus `json:"nodes"`
	Findings finding.List `json:"findings"`
	Drift    bool         `json:"drift"`
}

// NodeStatus is one node in a Status.
type NodeStatus struct {
	Host              string       `json:"host"`
	Node              string       `json:"node"`
	State             layout.State `json:"state"`
	RunBy             string       `json:"runBy,omitempty"`
	Mode              string       `json:"mode"`
	Version           string       `json:"version"`
	Leftovers         *int         `json:"leftovers"`
	Reason            string       `json:"reason,omitempty"`
	OS                string       `json:"os"`
	CredentialExpires time.Time    `json:"credentialExpires,omitzero"`
	Healthy           *bool        `json:"healthy"`
	Drift             bool         `json:"drift"`
	Ways              *ways.Tally  `json:"ways,omitempty"`
	LeftAlone         bool         `json:"-"`
}

// NewStatus describes every node in scope, and how it differs from the plan of a plain run.
func NewStatus(w *facts.World, plainRun *plan.Plan, findings finding.List) Status {
	status := Status{Nodes: NodeStatuses(w), Findings: append(finding.List{}, findings...), Drift: plainRun.Pending()}
	differs := map[string]bool{}
	for _, n := range plainRun.Nodes {
		differs[n.Node.Name] = plan.Changes(n.Steps()) > 0
	}
	for i, n := range status.Nodes {
		status.Nodes[i].Drift = differs[n.Node] && !n.unhealthy()
	}
	return status
}

// NodeStatuses says what runs on every node in scope.
func NodeStatuses(w *facts.World) []NodeStatus {
	statuses := []NodeStatus{}
	for _, n := range w.Nodes {
		if !w.Limited || n.Host != nil {
			statuses = append(statuses, newNodeStatus(w, n))
		}
	}
	return statuses
}

// newNodeStatus takes mode and version from the process itself, where its host was read.
func newNodeStatus(w *facts.World, n *facts.Node) NodeStatus {
	status := NodeStatus{
		Node: n.Name, State: n.State.Public(), RunBy: n.RunBy(), Reason: n.Reason, OS: "linux",
		Ways: n.Glance.Tally(), LeftAlone: n.LeftAlone(),
	}
	if n.Host != nil {
		status.Host = n.Host.Name
	}
	if n.Windows {
		status.OS = "windows"
	}
	if n.State != layout.Unknown && !n.LeftAlone() {
		status.Healthy = new(!n.Unsound() && n.Verdict.Healthy())
	}
	if spec, known := w.Specs[n.Spec]; known && n.State != layout.Unknown {
		status.Mode = spec.Settings().Mode
		status.Version = spec.Settings().Version
	}
	if seen := n.Seen; seen != nil {
		status.Mode = cmp.Or(seen.Proxies.Mode, status.Mode)
		status.Version = cmp.Or(seen.Proxies.Version, status.Version)
		if seen.Certificate != nil && len(n.OwnSpecs()) > 0 {
			status.CredentialExpires = seen.Certificate.NotAfter.UTC()
		}
	}
	staying := slices.ContainsFunc(n.Pods, func(pod facts.Pod) bool { return !pod.Leaving })
	if n.State == layout.DaemonSet && len(n.Pods) > 0 && !staying {
		status.Reason = "its pod is being deleted, so the proxy restarts as soon as the kubelet acts"
	}
	if leftovers, known := w.Leftovers(n); known && (leftovers.Total() > 0 || len(leftovers.Blind) == 0) {
		status.Leftovers = new(leftovers.Total())
	}
	return status
}

func (n NodeStatus) unhealthy() bool { return n.Healthy != nil && !*n.Healthy }

func (n NodeStatus) label() string { return cmp.Or(n.Host, n.Node) }

func (n NodeStatus) leftovers() int { return ptr.Deref(n.Leftovers, 0) }

// odd reports whether the node deserves a look. A Windows node, which is left alone by design, does not.
func (n NodeStatus) odd() bool {
	settled := n.State.Runs() || n.State == layout.None || n.State == layout.External || n.LeftAlone
	return !settled || n.unhealthy() || n.leftovers() > 0
}

// Status prints the nodes, and what to do about them.
func (p Printer) Status(status Status) {
	var broken []string
	nodes := slices.Clone(status.Nodes)
	for i, n := range nodes {
		if n.unhealthy() {
			broken = append(broken, n.label())
		}
		// Why a host cannot be read is long, and a finding says it.
		if n.State == layout.Unknown && n.Host != "" && len(status.Findings) > 0 {
			nodes[i].Reason = ""
		}
	}
	if len(broken) > 0 {
		p.wrapped(red, "", "  ", fmt.Sprintf("Not healthy: %s (%d of %s)", Names(broken), len(broken), count(len(nodes), "node")))
		p.line(plain, "")
	}
	p.Fleet(nodes)
	// The first command is the one to run, so what is merely offered comes last.
	p.findingsBy(status.Findings, finding.Warning, finding.Refusal, finding.Note)
	toDo := func(f finding.Finding) bool { return f.Level != finding.Note }
	if !slices.ContainsFunc(status.Findings, toDo) && !slices.ContainsFunc(status.Nodes, NodeStatus.odd) {
		p.line(green, "Nothing to do on %s.", count(len(status.Nodes), "node"))
	}
}

// Fleet prints the nodes grouped by state, mode and version: those in trouble first, then the rarest.
func (p Printer) Fleet(nodes []NodeStatus) {
	const barWidth = 10
	grouped := groups(nodes, func(n NodeStatus) string { return fmt.Sprintln(n.State, n.Mode, n.Version, n.OS, n.odd()) })
	slices.SortStableFunc(grouped, func(a, b []NodeStatus) int {
		switch {
		case a[0].odd() == b[0].odd():
			return len(a) - len(b)
		case a[0].odd():
			return -1
		}
		return 1
	})
	versionWidth := len("VERSION")
	for _, group := range grouped {
		versionWidth = max(versionWidth, min(len(group[0].Version), 20))
	}
	const row = "%-9s  %-8s  %-*s  %5v %-*s  "
	p.line(bold, row+"HOSTS", "STATE", "MODE", versionWidth, "VERSION", "NODES", barWidth, "")
	for _, group := range grouped {
		first := group[0]
		hosts := lists.Map(group, NodeStatus.label)
		share := (barWidth*len(group) + len(nodes)/2) / len(nodes) // rounded to the nearest column
		bar := strings.Repeat("#", max(1, share))
		mode := display.OneLine(cmp.Or(first.Mode, "-"))
		version := display.OneLine(cmp.Or(first.Version, "-"))
		start := fmt.Sprintf(row, first.State, mode, versionWidth, version, len(group), barWidth, bar)
		p.wrapped(cmp.Or(red.when(first.odd()), green), start, strings.Repeat(" ", len(start)), namesWithin(hosts, width-len(start)))
		p.remarks(group)
	}
	p.line(plain, "")
}

func (p Printer) remarks(group []NodeStatus) {
	const shown = 3
	if group[0].OS == "windows" {
		p.line(plain, "  Windows, which is left alone")
		return
	}
	explained := slices.DeleteFunc(slices.Clone(group), func(n NodeStatus) bool { return n.Reason == "" })
	reasons := groups(explained, func(n NodeStatus) string { return n.Reason })
	for _, same := range reasons[:min(shown, len(reasons))] {
		who := same[0].label()
		if len(same) > 1 {
			who += fmt.Sprintf(" and %d more", len(same)-1)
		}
		p.wrapped(plain, "  ", "    ", who+": "+same[0].Reason)
	}
	if len(reasons) > shown {
		p.line(plain, "  and %s; -o json lists them all", count(len(reasons)-shown, "more reason"))
	}
	var leftovers int
	var expires time.Time
	for _, n := range group {
		leftovers += n.leftovers()
		if expires.IsZero() || !n.CredentialExpires.IsZero() && n.CredentialExpires.Before(expires) {
			expires = n.CredentialExpires
		}
	}
	if leftovers > 0 {
		p.line(plain, "  %s of a proxy or mode that has gone", count(leftovers, "leftover"))
	}
	if !expires.IsZero() {
		p.line(plain, "  the first credential expires on %s", expires.Format(time.DateOnly))
	}
}
