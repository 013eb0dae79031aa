package facts

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Node is a Node object joined with its host.
type Node struct {
	// From the API.
	UID          types.UID
	Object       *corev1.Node // only the fields that we use
	ControlPlane bool
	Windows      bool
	Virtual      string // why it is no machine that could run a proxy of ours, as on Fargate; usually empty
	NotReady     string // what its Ready condition says, if that is not true
	Silent       bool   // its kubelet has stopped reporting
	Pods         []Pod
	Tokens       Tokens
	HasTrialPod  bool
	Room         Room

	// From the inventory and the host.
	Access   Access
	Host     *inventory.Host     // nil outside the inventory or the limit
	Pool     *inventory.Host     // the entry that selects it, if it has no host of its own
	Seen     *hostscript.Facts   // nil if the node is Unread, and empty if it is APIOnly
	Firewall hostscript.Firewall // read only with Needs.Neighbours
	Err      error               // why its host could not be read
	Glance   probe.Glance        // at a few Services, from the host

	// Derived from those, in derive.go.
	layout.Node
	Reason    string // for a state that is not healthy
	SpecErr   error  // why a running proxy has no Spec
	ServedBy  []kube.Ref
	Unpinned  bool                 // Labels has the name of the pool that it joined, which the Node lacks
	SpareSlot string               // Labels lacks this name of a pool that has gone, which the Node has
	Writer    *installer.Installer // the installer that wrote its static pod or its unit
	Embedder  *installer.Installer // the installer whose own process has the proxy in it
	Verdict   health.Verdict
	Unchecked []string // what the verdict had to leave out
	Mode      string   // of the process
	// NotInForce lists edits that the process has not read. Spec is then what it runs, and Declared what a restart would.
	NotInForce []string
	Declared   string
	// OldAPIServer is the address that the process still uses, if its DaemonSet now names another (k0s#7556).
	OldAPIServer string

	// Seen only for derive's sake.
	apiReport   *health.Report
	kubeletSays string // its last warning about a static proxy that has no pod
	staticFiles map[string][]byte
}

// NewNode keeps what we use of a Node object.
func NewNode(object *corev1.Node) *Node {
	_, controlPlane := object.Labels["node-role.kubernetes.io/control-plane"]
	_, master := object.Labels["node-role.kubernetes.io/master"]
	n := &Node{
		Node:         layout.Node{Name: object.Name, Labels: layout.LabelsOf(object.Labels)},
		UID:          object.UID,
		ControlPlane: controlPlane || master,
		Windows:      cmp.Or(object.Labels[corev1.LabelOSStable], object.Status.NodeInfo.OperatingSystem) == "windows",
		Virtual:      virtual(object.Labels),
		Object: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: object.Name, Labels: object.Labels, Annotations: object.Annotations, CreationTimestamp: object.CreationTimestamp},
			Spec:       object.Spec,
			Status:     corev1.NodeStatus{Addresses: object.Status.Addresses, NodeInfo: object.Status.NodeInfo, Allocatable: object.Status.Allocatable},
		},
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			n.NotReady = describeNotReady(condition)
			// The node controller sets Unknown when the kubelet's heartbeats stop. False is the kubelet's own word.
			n.Silent = condition.Status == corev1.ConditionUnknown
		}
	}
	return n
}

// virtual recognises the Nodes on which the provider runs Services its own way. EKS's own kube-proxy DaemonSet avoids
// the first two by the same label.
func virtual(labels map[string]string) string {
	const computeType = "eks.amazonaws.com/compute-type"
	switch {
	case labels[computeType] == "fargate":
		return "it is a Fargate node, which runs no DaemonSet"
	case labels[computeType] == "auto":
		return "it is an EKS Auto Mode node, whose proxy is a part of its operating system"
	case labels["type"] == "virtual-kubelet":
		return "it is a virtual-kubelet node, which has no host"
	}
	return ""
}

func describeNotReady(condition corev1.NodeCondition) string {
	text := "its Node is not ready"
	if !condition.LastTransitionTime.IsZero() {
		text += " since " + condition.LastTransitionTime.UTC().Format("2006-01-02 15:04 MST")
	}
	if condition.Message != "" {
		text += " (" + strings.TrimSuffix(condition.Message, ".") + ")"
	}
	return text
}

// DisplayName is the name under which the operator knows the node.
func (n *Node) DisplayName() string {
	if n.Host != nil {
		return n.Host.Name
	}
	return n.Name
}

// Orphaned reports whether the node's pod is between two DaemonSets.
func (n *Node) Orphaned() bool { return n.Daemon && len(n.ServedBy) == 0 }

// Cordoned reports whether a run of ours has cordoned the node.
func (n *Node) Cordoned() bool { return n.Object.Annotations[layout.CordonAnnotation] != "" }

// Addresses lists the node's IP addresses, internal ones first.
func (n *Node) Addresses() []string {
	var addresses []string
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range n.Object.Status.Addresses {
			if address.Type == kind {
				addresses = append(addresses, address.Address)
			}
		}
	}
	return addresses
}

// KubeletVersion is as the Node reports it.
func (n *Node) KubeletVersion() string { return n.Object.Status.NodeInfo.KubeletVersion }

// inMidTurn holds for a node that a run was working on. If its kubelet has fallen silent, that may be our doing, so its
// host is read all the same.
func (n *Node) inMidTurn() bool { return n.Labels.Slot == layout.SlotOff || n.Cordoned() }
