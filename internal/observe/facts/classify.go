package facts

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// classify works out each node's form from what should run there and what does. Whether it works is for judge.
func (w *World) classify() {
	w.readStaticSpecs()
	w.overlookSpareSlots()
	w.readServices()
	refused := layout.Refused(w.Objects)
	for _, ref := range layout.SortedRefs(w.Daemons) {
		daemon := w.Daemons[ref]
		selects := daemon.Selects()
		for _, n := range w.Nodes {
			hasPod := slices.ContainsFunc(n.Pods, func(p Pod) bool { return p.Owner == ref.Name && !p.Leaving })
			if n.Windows || !selects(n.Object) || slices.Contains(refused, ref.Name) && !hasPod {
				continue
			}
			n.ServedBy = append(n.ServedBy, ref)
			// Where two run, the one that we put there is the one to keep.
			if n.Spec == "" && n.SpecErr == nil || daemon.Ours() && len(n.WithRole(layout.Running)) == 0 {
				n.Spec, n.SpecErr = daemon.SpecID, daemon.SpecErr
			}
		}
	}
	for _, n := range w.Nodes {
		// A run that was killed while one DaemonSet took over from another leaves pods without an owner.
		orphan := w.Record.Unfinished() != nil && n.Labels.Slot == "" &&
			slices.ContainsFunc(n.Pods, func(p Pod) bool { return !p.Mirror && !p.Leaving && w.ownerless(p) })
		n.Daemon = len(n.ServedBy) > 0 || orphan
		switch {
		case n.Err != nil && !n.Windows:
			n.State, n.Reason = layout.Unknown, strings.TrimPrefix(n.Err.Error(), n.Host.Name+": ")
		case n.Seen == nil:
			n.State, n.Reason = stateFromAPI(n)
		default:
			n.State, n.Reason = stateFromHost(n)
		}
		leftovers, known := w.Leftovers(n)
		// A run that lists no rules leaves none behind, so whatever follows it owes no clean-up.
		n.Clean = known && !n.Seen.RulesUnread && leftovers.Total() == 0
	}
}

func (w *World) ownerless(pod Pod) bool {
	for ref := range w.Daemons {
		if ref.Name == pod.Owner {
			return false
		}
	}
	return true
}

const interrupted = "a run was interrupted in mid-handover"

func inside(i *installer.Installer) string {
	return "kube-proxy runs inside " + i.Name + ", where " + i.Advice
}

func stateFromHost(n *Node) (layout.State, string) {
	proxies := n.Seen.Proxies
	sources := len(n.WithRole(layout.Running))
	if n.Daemon {
		sources += max(1, len(n.ServedBy))
	}
	if n.Unit.HasProxy() {
		sources++
	}
	outside := slices.IndexFunc(proxies.Processes, func(p hostscript.Process) bool { return p.PodUID == "" })
	switch {
	case outside >= 0 && n.Unit.Kind != layout.Runs:
		return layout.External, fmt.Sprintf("kube-proxy (process %d) runs outside Kubernetes, and is no systemd unit's own process", proxies.Processes[outside].PID)
	case n.Unit.Kind == layout.Embeds && (n.Unit.Enabled || n.Labels.Slot != ""):
		// Its port says whether it has a proxy.
	case n.Embedder != nil && (n.Embedder.Fixed || n.Seen.K3s):
		return layout.External, inside(n.Embedder)
	case n.Seen.Disguised != "" && !n.Seen.K3s:
		return layout.External, "kube-proxy runs under another name: " + n.Seen.Disguised
	case n.Seen.Disguised != "", n.Seen.K3s && n.Object.Annotations["k3s.io/node-args"] == "":
		return layout.External, inside(installer.Named("k3s"))
	}
	switch {
	case sources > 1 || len(proxies.Processes) > 1:
		return layout.Both, "more than one proxy is set to run, and they overwrite each other's rules"
	case sources == 0 && n.Labels.Slot == layout.SlotOff:
		return layout.Broken, interrupted
	case sources == 0 && len(proxies.Processes) > 0:
		return layout.Broken, "a proxy runs, but no manifest or DaemonSet asks for it"
	case sources == 0 && slices.Contains([]layout.State{"", layout.None, layout.External}, layout.State(n.Labels.Slot).Public()):
		return layout.None, ""
	case sources == 0:
		return layout.Broken, "its manifest or DaemonSet is gone"
	case n.Unit.HasProxy() && (len(proxies.Processes) == 0 || outside >= 0):
		return n.Unit.State(), ""
	case n.Unit.HasProxy(), len(proxies.Processes) == 1 && proxies.Processes[0].Static() == n.Daemon:
		return layout.Broken, "the kubelet has not yet stopped the previous proxy"
	case n.Daemon:
		return layout.DaemonSet, ""
	}
	return layout.Static, ""
}

// stateFromAPI never says none: a static pod can run without a mirror.
func stateFromAPI(n *Node) (layout.State, string) {
	pods := slices.DeleteFunc(slices.Clone(n.Pods), func(p Pod) bool { return p.Leaving })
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
	}
	if n.Embedder != nil {
		return layout.External, inside(n.Embedder)
	}
	return layout.Unknown, "the API shows no proxy, and the host was not read"
}

func podTrouble(n *Node) (trouble string) {
	for _, pod := range n.Pods {
		trouble = cmp.Or(trouble, pod.Trouble)
	}
	if trouble == "" {
		return ""
	}
	return " (" + trouble + ")"
}
