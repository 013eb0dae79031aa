// Package layout describes how kube-proxy is arranged on a cluster. The same type holds what is there now, what a
// run aims at and where a run started, so a rollback is just a plan towards a stored Layout.
package layout

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// State is the form in which kube-proxy runs on a node. Only the first three can be asked for.
type State string

// The states, as status prints them.
const (
	DaemonSet State = "daemonset"
	Static    State = "static"
	None      State = "none"
	Both      State = "both"
	Broken    State = "broken"
	External  State = "external"
	Unknown   State = "unknown"

	// These two are printed as External.
	Systemd  State = "systemd"  // a unit of its own runs it
	Embedded State = "embedded" // it is a part of the installer's process
)

// Runs reports whether the state is that of a node with exactly one working proxy that we can manage.
func (s State) Runs() bool { return s == DaemonSet || s == Static || s.InUnit() }

const (
	// SlotLabel is the Node label that decides which DaemonSet runs there. A node without it belongs to the default
	// DaemonSet: the installer's, or DefaultName. Its value is a pool's name, a State or SlotOff.
	SlotLabel = "kpmigrate.io/proxy"
	// SlotOff is the slot of a node in mid-handover.
	SlotOff = "off"
	// ReadyLabel is the opt-in gate of kube-up's DaemonSet.
	ReadyLabel = "node.kubernetes.io/kube-proxy-ds-ready"
	// CordonAnnotation marks a node that we cordoned, and so may uncordon.
	CordonAnnotation = "kpmigrate.io/cordoned"
	// ShadowAnnotation marks a manifest with the role Shadow.
	ShadowAnnotation = "kpmigrate.io/shadow"
)

// Layout is the arrangement of a whole cluster.
type Layout struct {
	Nodes    map[types.UID]Node       `json:"nodes"`
	Specs    map[string]proxy.Spec    `json:"specs"`    // by ID
	Objects  map[kube.Ref]kube.Object `json:"objects"`  // what all nodes share, as declared
	Switches map[SwitchName]string    `json:"switches"` // the installers' own settings that are within reach
}

// SwitchName is the key of an installer.Switch, the setting that keeps an installer from re-creating kube-proxy.
type SwitchName string

// Node is the arrangement of one node.
type Node struct {
	Name      string     `json:"name"`
	State     State      `json:"state"`
	Labels    Labels     `json:"labels"`
	Daemon    bool       `json:"daemon,omitempty"` // a DaemonSet places a proxy here
	Manifests []Manifest `json:"manifests,omitempty"`
	Unit      Unit       `json:"service,omitzero"`
	Spec      string     `json:"spec,omitempty"`  // empty when there is no proxy, or it is not understood
	Clean     bool       `json:"clean,omitempty"` // the kernel is known to hold nothing of a proxy or mode that has gone
}

// Labels are the values of SlotLabel and ReadyLabel. Empty means absent.
type Labels struct {
	Slot  string `json:"slot,omitempty"`
	Ready string `json:"ready,omitempty"`
}

// LabelsOf picks the two labels from a Node's.
func LabelsOf(labels map[string]string) Labels {
	return Labels{Slot: labels[SlotLabel], Ready: labels[ReadyLabel]}
}

// Manifest is a kube-proxy manifest on a host.
type Manifest struct {
	hostscript.File
	Role Role   `json:"role"`
	Spec string `json:"spec,omitempty"` // set when it needs our files for that spec
}

// Role says what the kubelet makes of a manifest.
type Role string

const (
	// Running is a manifest whose pod the kubelet starts.
	Running Role = "running"
	// Dormant is one that it does not: unreadable, or hidden by a later file with the same pod name.
	Dormant Role = "dormant"
	// Addon is the file from which the addon manager re-creates the DaemonSet.
	Addon Role = "addon"
	// Shadow is our pod that never starts, and hides the manifest that an installer writes again at each boot.
	Shadow Role = "shadow"
)

// WithRole returns the node's manifests that have the role.
func (n Node) WithRole(role Role) []Manifest {
	return slices.DeleteFunc(slices.Clone(n.Manifests), func(m Manifest) bool { return m.Role != role })
}

// OwnSpecs lists the specs whose files the node's manifests need.
func (n Node) OwnSpecs() []string {
	var ids []string
	for _, m := range n.Manifests {
		if m.Spec != "" && !slices.Contains(ids, m.Spec) {
			ids = append(ids, m.Spec)
		}
	}
	return ids
}

// OnDefault reports whether the default DaemonSet serves the node.
func (n Node) OnDefault() bool { return n.Daemon && n.Labels.Slot == "" }

// Exposed reports whether a default DaemonSet would start a proxy that the node is not meant to have.
func (n Node) Exposed() bool { return !n.Daemon && n.Labels.Slot == "" }

// Intruded reports whether the installer's pod runs on the node although its slot says otherwise, as happens when an
// upgrade overwrites the gate.
func (n Node) Intruded(objects map[kube.Ref]kube.Object) bool {
	return n.Daemon && n.Labels.Slot != "" && objects[Pool(n.Labels.Slot)] == nil
}

// AnyLabelled reports whether some node has a slot.
func AnyLabelled(nodes map[types.UID]Node) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(nodes)), func(n Node) bool { return n.Labels.Slot != "" })
}

// Mended is a broken node as it would be if its one proxy worked.
func (n Node) Mended() Node {
	static := len(n.WithRole(Running))
	switch {
	case n.State != Broken || n.Labels.Slot == SlotOff:
	case n.Unit.HasProxy():
		if !n.Daemon && static == 0 {
			n.State = n.Unit.State()
		}
	case n.Daemon && static == 0:
		n.State = DaemonSet
	case !n.Daemon && static == 1:
		n.State = Static
	}
	return n
}

// SameProxy reports whether getting from n to other leaves the process alone.
func (n Node) SameProxy(other Node) bool {
	return n.Unit.HasProxy() == other.Unit.HasProxy() && n.Daemon == other.Daemon && (!n.Daemon || n.Labels == other.Labels) &&
		slices.EqualFunc(n.WithRole(Running), other.WithRole(Running), Manifest.Same)
}

// Foreign reports whether someone else wrote it, so that it is worth a backup.
func (m Manifest) Foreign() bool { return m.Spec == "" && m.Role != Shadow }

// Same compares path and content.
func (m Manifest) Same(other Manifest) bool {
	return m.Path == other.Path && slices.Equal(m.Data, other.Data)
}
