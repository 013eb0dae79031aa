package facts

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// derive works out all that follows from what was seen. It reads nothing, runs once, and sets each derived field of a
// Node in one place.
func (w *World) derive(hosts []inventory.Host) {
	w.deriveStaticSpecs()
	w.deriveUnits()
	w.deriveDaemonSets()
	entries := newEntries(hosts, w.Limited)
	w.Selectors = entries.selectors
	judge := w.newJudge()
	for _, n := range w.Nodes {
		n.Labels, n.Unpinned, n.SpareSlot = w.labelsOf(n)
		n.Daemon = len(n.ServedBy) > 0 || w.hasOrphan(n)
		entries.admit(n)

		form, reason := formOf(n)
		judge.examine(n, form)
		n.State, n.Reason = stateOf(n, form, reason)

		leftovers, known := w.Leftovers(n)
		// A run that lists no rules leaves none behind, so whatever follows it owes no clean-up.
		n.Clean = known && !n.Seen.RulesUnread && leftovers.Total() == 0
	}
	w.Record, w.RecordWasMended = w.mendedRecord()
}

// deriveDaemonSets finds the DaemonSets that put a proxy on each node, and gives the node its spec.
func (w *World) deriveDaemonSets() {
	refused := layout.Refused(w.Objects)
	for _, ref := range layout.SortedRefs(w.Daemons) {
		daemon := w.Daemons[ref]
		selects := daemon.Selects()
		ownsLivePod := func(p Pod) bool { return p.Owner == ref.Name && !p.Leaving }
		for _, n := range w.Nodes {
			if n.LeftAlone() || !selects(n.Object) {
				continue
			}
			if slices.Contains(refused, ref.Name) && !slices.ContainsFunc(n.Pods, ownsLivePod) {
				continue // our policy lets it start none
			}
			n.ServedBy = append(n.ServedBy, ref)
			// Where two DaemonSets run a proxy, ours is the one to keep. A static pod's spec comes before either.
			hasSpec := n.Spec != "" || n.SpecErr != nil
			if !hasSpec || daemon.Ours() && len(n.WithRole(layout.Running)) == 0 {
				n.Spec, n.SpecErr = daemon.SpecID, daemon.SpecErr
			}
		}
	}
}

// labelsOf returns the labels that say where a node belongs. They are the Node's own, with two exceptions, which spare
// the planner two more kinds of node. A run then makes the Node's labels match.
func (w *World) labelsOf(n *Node) (labels layout.Labels, unpinned bool, spareSlot string) {
	labels = layout.LabelsOf(n.Object.Labels)
	// A run was killed after a pool gave its pods up for adoption, and before its nodes lost the pool's label.
	poolIsGone := strings.HasPrefix(labels.Slot, layout.PoolName("")) && w.Daemons[layout.Pool(labels.Slot)] == nil
	if poolIsGone && w.Record.Unfinished() != nil && slices.ContainsFunc(n.Pods, Pod.liveAndScheduled) {
		spareSlot = labels.Slot
		labels.Slot = ""
	}
	// A new node fell into a pool by a label of its own, which a kube_node_selector names.
	for _, ref := range n.ServedBy {
		if labels.Slot == "" && w.Daemons[ref].TakesJoiners() {
			labels.Slot = ref.Name
			unpinned = true
		}
	}
	return labels, unpinned, spareSlot
}

// liveAndScheduled holds for a pod that is no static pod's mirror, and is not being deleted.
func (p Pod) liveAndScheduled() bool { return !p.Mirror && !p.Leaving }

// hasOrphan recognises the pod that a run leaves if it is killed while one DaemonSet takes over from another.
func (w *World) hasOrphan(n *Node) bool {
	if w.Record.Unfinished() == nil || n.Labels.Slot != "" || n.LeftAlone() {
		return false
	}
	return slices.ContainsFunc(n.Pods, func(p Pod) bool { return p.liveAndScheduled() && w.ownerOf(p) == nil })
}

func (w *World) ownerOf(pod Pod) *Daemon {
	return w.Daemons[kube.DaemonSets.In(pod.Ref.Namespace, pod.Owner)]
}

// stateOf makes a node broken whose one proxy is not healthy. One without a proxy stays none, whatever its Services do.
func stateOf(n *Node, form layout.State, reason string) (layout.State, string) {
	state := form
	if !n.Verdict.Healthy() {
		reason = n.Verdict.Fault + podTrouble(n)
		if form != layout.None {
			state = layout.Broken
		}
	}
	if state == layout.Broken && n.kubeletSays != "" {
		reason += "; the kubelet says " + n.kubeletSays
	}
	return state, reason
}

// formOf works out a node's form from what should run there and what does. Whether that works is for the verdict.
func formOf(n *Node) (form layout.State, reason string) {
	switch {
	case n.Virtual != "":
		return layout.External, n.Virtual
	case n.PassedOver():
		return layout.Unknown, n.NotReady
	case n.Err != nil && !n.Windows:
		return layout.Unknown, strings.TrimPrefix(n.Err.Error(), n.Host.Name+": ")
	case n.Access == Shell:
		return formFromHost(n)
	}
	return formFromAPI(n)
}

const inMidHandover = "a run has stopped its old proxy, and no new one runs yet"

func inside(i *installer.Installer) string {
	return "kube-proxy runs inside " + i.Name + ", where " + i.Advice
}

func outsideAnyPod(p hostscript.Process) bool { return p.PodUID == "" }

// notOursToManage says why a node's proxy is one that we cannot stop or start, or is empty.
func notOursToManage(n *Node) string {
	seen := n.Seen
	outside := slices.IndexFunc(seen.Proxies.Processes, outsideAnyPod)
	switch {
	case outside >= 0 && n.Unit.Kind != layout.Runs:
		return fmt.Sprintf("kube-proxy (process %d) runs outside Kubernetes, and is no systemd unit's own process", seen.Proxies.Processes[outside].PID)
	case n.Unit.Kind == layout.Embeds && (n.Unit.Enabled || n.Labels.Slot != ""):
		return "" // k3s, whose switch we can set
	case n.Embedder != nil && (n.Embedder.Fixed || seen.K3s):
		return inside(n.Embedder)
	case seen.Disguised != "" && !seen.K3s:
		return "kube-proxy runs under another name: " + seen.Disguised
	case seen.Disguised != "", seen.K3s && n.Object.Annotations["k3s.io/node-args"] == "":
		return inside(installer.Named("k3s"))
	}
	return ""
}

func formFromHost(n *Node) (layout.State, string) {
	if reason := notOursToManage(n); reason != "" {
		return layout.External, reason
	}
	// What is set to run: manifests, DaemonSets and a unit.
	sources := len(n.WithRole(layout.Running))
	if n.Daemon {
		sources += max(1, len(n.ServedBy))
	}
	if n.Unit.HasProxy() {
		sources++
	}
	processes := n.Seen.Proxies.Processes
	if sources > 1 || len(processes) > 1 {
		return layout.Both, "more than one proxy is set to run, and they overwrite each other's rules"
	}
	if sources == 0 {
		return formWithoutSource(n)
	}
	const lingers = "the kubelet has not yet stopped the previous proxy"
	inPod := len(processes) == 1 && !outsideAnyPod(processes[0])
	switch {
	case n.Unit.HasProxy() && inPod:
		return layout.Broken, lingers
	case n.Unit.HasProxy():
		return n.Unit.State(), ""
	case len(processes) == 1 && processes[0].Static() == n.Daemon: // a pod of the other form
		return layout.Broken, lingers
	case n.Daemon:
		return layout.DaemonSet, ""
	}
	return layout.Static, ""
}

func formWithoutSource(n *Node) (layout.State, string) {
	labelled := layout.State(n.Labels.Slot).Public()
	switch {
	case n.Labels.Slot == layout.SlotOff:
		return layout.Broken, inMidHandover
	case len(n.Seen.Proxies.Processes) > 0:
		return layout.Broken, "a proxy runs, but no manifest or DaemonSet asks for it"
	case labelled == "" || labelled == layout.None || labelled == layout.External:
		return layout.None, ""
	}
	return layout.Broken, "its manifest or DaemonSet is gone"
}

// formFromAPI never says none: a static pod can run without a mirror.
func formFromAPI(n *Node) (layout.State, string) {
	pods := n.livePods()
	switch {
	case len(pods) > 1:
		return layout.Both, "the API shows more than one proxy pod"
	case len(pods) == 1 && !pods[0].Ready:
		return layout.Broken, "its pod is not ready" + podTrouble(n)
	case len(pods) == 1 && pods[0].Mirror:
		return layout.Static, ""
	case len(pods) == 1:
		return layout.DaemonSet, ""
	case n.Daemon:
		return layout.Broken, "its DaemonSet has no pod there"
	case n.Embedder != nil:
		return layout.External, inside(n.Embedder)
	case n.Access == APIOnly: // without a DaemonSet, it has that access only because of the label "off"
		return layout.Broken, inMidHandover
	}
	return layout.Unknown, "the API shows no proxy, and the host was not read"
}

func (n *Node) livePods() []Pod {
	return slices.DeleteFunc(slices.Clone(n.Pods), func(p Pod) bool { return p.Leaving })
}

func podTrouble(n *Node) string {
	for _, pod := range n.Pods {
		if pod.Trouble != "" {
			return " (" + pod.Trouble + ")"
		}
	}
	return ""
}
