package facts

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

// The questions that several stages of planning ask of the facts.

// Accounted reports whether we know what every node runs: we have read its host, or labelled it in an earlier run.
// Nothing that nodes share is deleted otherwise.
func (w *World) Accounted() bool {
	for _, n := range w.Nodes {
		outside := n.Host == nil || n.PassedOver()
		labelled := n.Labels.Slot != "" && n.Labels.Slot != layout.SlotOff
		if n.Access == Unread && !n.LeftAlone() && (!outside || !labelled) {
			return false
		}
	}
	return true
}

// ServerVersions gives the version of each API server, or of the one that answered if the others were not asked.
func (w *World) ServerVersions() map[string]string {
	if len(w.APIServers) > 0 {
		return w.APIServers
	}
	return map[string]string{"(the one that answered)": w.Version}
}

// ClusterVersion is that of the oldest API server, which is what kubeadm gives the proxy. It is empty if that cannot
// be parsed, and then no proxy counts as lagging.
func (w *World) ClusterVersion() string {
	version, _ := skew.Auto(w.Version, w.ServerVersions())
	return version
}

// HasInstaller reports whether one of the cluster's installers passes the test.
func (w *World) HasInstaller(test func(installer.Installer) bool) bool {
	return slices.ContainsFunc(w.Installers, test)
}

// RunsMode reports whether some node's proxy is in the mode.
func (w *World) RunsMode(mode string) bool {
	for id, spec := range w.Specs {
		if spec.Settings().Mode == mode && slices.ContainsFunc(w.Nodes, func(n *Node) bool { return n.Spec == id }) {
			return true
		}
	}
	return false
}

// Committed lists the DaemonSets that a tool such as Flux keeps as a repository says. It would put back one that we
// deleted.
func (w *World) Committed() []*Daemon {
	var daemons []*Daemon
	for _, ref := range layout.SortedRefs(w.Daemons) {
		d := w.Daemons[ref]
		if d.Reconciler != nil && d.Reconciler.Source != "" && !d.OptIn() {
			daemons = append(daemons, d)
		}
	}
	return daemons
}

// ParkingSelector is the selector by which another tool keeps a DaemonSet off every node, such as "non-calico=true".
// It is empty if the DaemonSet runs somewhere, or if only our gate or kube-up's holds it back.
func (w *World) ParkingSelector(d layout.Daemon) string {
	open := layout.DaemonOf(d.Ref, layout.Ungate(d.Object))
	pod := open.Spec.Template.Spec
	if d.OptIn() || pod.NodeSelector[corev1.LabelOSStable] == "windows" {
		return ""
	}
	selects := open.Selects()
	if slices.ContainsFunc(w.Nodes, func(n *Node) bool { return selects(n.Object) }) {
		return ""
	}
	selector := k8slabels.Set(maps.Clone(pod.NodeSelector))
	delete(selector, corev1.LabelOSStable)
	affinity := open.Object.Field("spec", "template", "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
	return strings.TrimSpace(selector.String() + " " + string(affinity))
}

// WouldBeServedBy returns the first of the DaemonSets that would put a pod on the node if no label of ours or of
// kube-up's held it back, or nil.
func (n *Node) WouldBeServedBy(daemons []layout.Daemon) *layout.Daemon {
	for i, daemon := range daemons {
		open := &corev1.Node{ObjectMeta: n.Object.ObjectMeta, Spec: n.Object.Spec}
		open.Labels = map[string]string{}
		maps.Copy(open.Labels, n.Object.Labels)
		delete(open.Labels, layout.SlotLabel)
		if daemon.OptIn() {
			open.Labels[layout.ReadyLabel] = daemon.Spec.Template.Spec.NodeSelector[layout.ReadyLabel]
		}
		if daemon.Selects()(open) {
			return &daemons[i]
		}
	}
	return nil
}

// Unsound holds for a node whose proxy does not work, or that has two.
func (n *Node) Unsound() bool { return n.State == layout.Broken || n.State == layout.Both }

// UnsoundHosts names those nodes, as far as they are in scope.
func (w *World) UnsoundHosts() []string {
	var hosts []string
	for _, n := range w.Nodes {
		if n.Unsound() && (n.Host != nil || w.Blind) {
			hosts = append(hosts, n.DisplayName())
		}
	}
	return hosts
}

// Without returns the world as if the hosts were outside the limit.
func (w *World) Without(hosts map[string]bool) *World {
	limited := *w
	limited.Limited = true
	limited.Nodes = slices.Clone(w.Nodes)
	for i, n := range limited.Nodes {
		if hosts[n.DisplayName()] {
			limited.Nodes[i] = n.AsUnread()
			limited.Nodes[i].Host, limited.Nodes[i].Pool = nil, nil
		}
	}
	return &limited
}
