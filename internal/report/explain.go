package report

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// Explain says what was seen on each node of a status, and why it is judged as it is.
func (p Printer) Explain(w *facts.World, status Status) {
	nodes := map[string]*facts.Node{}
	for _, n := range w.Nodes {
		nodes[n.Name] = n
	}
	for _, n := range status.Nodes {
		p.explainNode(nodes[n.Node], n)
	}
}

func (p Printer) explainNode(n *facts.Node, status NodeStatus) {
	p.line(bold, "%s", n.DisplayName())
	p.rows(withoutEmpty([]row{
		{"Node", sentences(describeNode(n)...)},
		{"Pods", sentences(lists.Map(n.Pods, describePod)...)},
		{"Files", sentences(lists.Map(n.Manifests, describeManifest)...)},
		{"Host", sentences(describeHost(n)...)},
		{"Services", sentences(describeWays(status)...)},
		{"Verdict", describeVerdict(n, status)},
	}))
}

func describeNode(n *facts.Node) []string {
	info := n.Object.Status.NodeInfo
	label := "no label " + layout.SlotLabel
	if slot := n.Object.Labels[layout.SlotLabel]; slot != "" {
		label = layout.SlotLabel + "=" + slot
	}
	lines := []string{fmt.Sprintf("%s, kubelet %s, kernel %s; %s", n.Name, info.KubeletVersion, info.KernelVersion, label)}
	if n.NotReady != "" {
		lines = append(lines, n.NotReady)
	}
	return lines
}

func describePod(pod facts.Pod) string {
	parts := []string{pod.Image}
	switch {
	case pod.Mirror:
		parts = append(parts, "static")
	case pod.Owner == "":
		parts = append(parts, "of no DaemonSet")
	default:
		parts = append(parts, "of daemonset "+pod.Owner)
	}
	switch {
	case pod.Leaving:
		parts = append(parts, "being deleted")
	case pod.Ready:
		parts = append(parts, "ready")
	default:
		parts = append(parts, cmp.Or(pod.Looping, pod.Trouble, "not ready"))
	}
	return pod.Ref.Name + ": " + strings.Join(parts, ", ")
}

func describeManifest(manifest layout.Manifest) string {
	meanings := map[layout.Role]string{
		layout.Running: "the kubelet runs it",
		layout.Dormant: "it starts nothing, being unreadable or hidden by a later file",
		layout.Addon:   "the addon manager makes the DaemonSet from it",
		layout.Shadow:  "ours, which hides the installer's manifest",
	}
	return manifest.Path + ": " + meanings[manifest.Role]
}

func describeHost(n *facts.Node) []string {
	switch {
	case n.Err != nil:
		return []string{"not read: " + n.Err.Error()}
	case n.Access != facts.Shell:
		return []string{"not read, so all of this comes from the API"}
	}
	proxies := n.Seen.Proxies
	var lines []string
	for _, process := range proxies.Processes {
		lines = append(lines, fmt.Sprintf("kube-proxy runs as process %d", process.PID))
	}
	switch {
	case len(proxies.Processes) == 0:
		lines = append(lines, "no kube-proxy process runs")
	case proxies.Synced:
		lines = append(lines, fmt.Sprintf("it reports a sync, in %s mode", proxies.Mode))
	default:
		lines = append(lines, "it reports no sync")
	}
	if login := n.Seen.Exam.Login; login.Status != 0 {
		lines = append(lines, fmt.Sprintf("%s answers its credential with %d", login.Server, login.Status))
	}
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		links := n.Seen.Exam.Links.Families[family]
		if links.Present > 0 && len(links.Lost) == 0 {
			lines = append(lines, fmt.Sprintf("its %s rules are in the kernel", family))
		}
	}
	for _, edit := range n.NotInForce {
		lines = append(lines, "not in force: "+edit)
	}
	return lines
}

func describeWays(status NodeStatus) []string {
	if status.Ways == nil {
		return nil
	}
	return []string{fmt.Sprintf("of the ways in that were tried from the node, %d answered and %d are dead", status.Ways.Open, status.Ways.Dead)}
}

func describeVerdict(n *facts.Node, status NodeStatus) []entry {
	verdict := entry{text: string(status.State) + ": " + cmp.Or(status.Reason, "every check passed"), style: red.when(status.unhealthy())}
	for _, gap := range n.Unchecked {
		verdict.details = append(verdict.details, "not checked: "+gap)
	}
	if status.Drift {
		verdict.details = append(verdict.details, "it differs from what is wanted; the findings below say how")
	}
	return []entry{verdict}
}
