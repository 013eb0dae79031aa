// Package facts reads the cluster and its hosts into one World. It is given nothing that can write to the API, and
// runs only scripts that look.
//
// Load first reads, and then derives the rest in one pass (derive.go), which alters nothing that was seen. What is too
// dear to read for every plan is asked for with a Needs.
package facts

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// World is everything that planning knows.
type World struct {
	Now     time.Time
	ID      string // tells this cluster from any other, by whichever address it is reached
	Version string // of whichever API server answered
	Address string // of the API, as nodes reach it; may be empty
	CA      []byte
	Record  record.Record
	// RecordWasMended is set when the stored record is older than the cluster, or gone.
	RecordWasMended bool

	Nodes     []*Node // those with a host first, in the inventory's order
	Strays    []Stray
	Selectors []*inventory.Host // the entries that select Nodes by a label
	Blind     bool              // there is no inventory
	Limited   bool              // some of the inventory's hosts were left out

	Objects     map[kube.Ref]kube.Object
	Specs       map[string]proxy.Spec
	Switches    map[layout.SwitchName]string
	SwitchPlace map[layout.SwitchName]installer.Switch
	Daemons     map[kube.Ref]*Daemon
	Borrowed    map[kube.Ref]string   // ConfigMaps and Secrets that another DaemonSet mounts, and which one
	HasPolicies bool                  // the API serves admission policies
	Installers  []installer.Installer // those that manage the whole cluster

	Images      []string // sorted; those of kube-system, and of the installers' manifests
	SpareTokens []string // the Secrets of Nodes that have gone

	Replacement *replacement.Replacement
	Ways        ways.List
	fewWays     ways.List // those that every look at a node tries
	nodePorts   []int32
	usage       dataplane.Usage // of the Services alone

	rulesOn        map[string]bool // the hosts whose rules are listed in full
	index          nodeIndex
	mirroredServer string // the API address in a worker's mirror pod, for when no worker's host is read

	forgottenRuns []record.Run // those with a journal in the cluster that the stored record does not list

	// The rest is read only as Needs asks. Loaded says what was, which tells "not read" from "there is none".
	Loaded     Needs
	Journals   map[string]*record.Journal // by run
	Lost       map[string]error           // the runs whose journal is empty because it cannot be read
	Neighbours replacement.Neighbours
	APIServers map[string]string // the version of each
	// APIServersErr names those that could not be asked.
	APIServersErr error
	// Echoes has the updates that the API would turn into what it has already, as where a webhook rewrites images.
	Echoes     map[kube.Ref]kube.Object
	Referenced map[proxy.Reference]map[string][]byte
}

// Daemon is a kube-proxy DaemonSet, with what its declaration does not say.
type Daemon struct {
	layout.Daemon
	Created    time.Time
	Paused     bool // a run was killed while it had the strategy at OnDelete
	Rolling    bool // an update is under way
	Reconciler *installer.Installer
	SpecID     string
	SpecErr    error
}

// Stray is an inventory host that is no Node of this cluster.
type Stray struct {
	Host    string
	Reason  string
	Refuses bool // it casts doubt on the inventory, so nothing may be changed
	Unread  bool // it gave no answer, so the doubt is only whether it is one of the Nodes without a host
}

// Pod is a kube-proxy pod as the API shows it.
type Pod struct {
	Ref         kube.Ref
	Container   string
	Looping     string // how it restarts in a loop, if it does
	Owner       string // a DaemonSet's name; empty for a mirror or an orphan
	Mirror      bool
	Ready       bool
	Leaving     bool
	Image       string
	Mounts      []kube.Ref
	PullSecrets []corev1.LocalObjectReference
	Trouble     string
	Exited      string // the container that Trouble is about, if it has exited
}

// Minor returns a version's minor number, or 0.
func Minor(text string) int {
	parsed, err := version.ParseGeneric(text)
	if err != nil {
		return 0
	}
	return int(parsed.Minor())
}

// Scope says what counts as a leftover on a node where mode runs, or with no mode, where nothing does.
func (w *World) Scope(n *Node, mode string) netfilter.Scope {
	scope := netfilter.Scope{Keep: mode, KubeletMinor: Minor(n.KubeletVersion())}
	if spec, known := w.Specs[n.Spec]; known {
		settings := spec.Settings()
		scope.ExcludeCIDRs, scope.Image = settings.ExcludeCIDRs, settings.Image
	}
	scope.NodePorts = w.nodePorts
	scope.KeepVirtualServers = w.Replacement != nil && w.Replacement.OwnsVirtualServers && w.Replacement.NotReady(n.Name) == ""
	return scope
}

// Leftovers is what the kernel holds of a proxy or mode that has gone. It is unknown while a proxy may be in
// trouble, because its rules may be all that keeps traffic flowing.
func (w *World) Leftovers(n *Node) (leftovers netfilter.Leftovers, known bool) {
	if n.Access != Shell {
		return leftovers, false
	}
	mode := n.Seen.Proxies.Mode
	if n.State != layout.None && (!n.State.Runs() || mode == "") {
		return leftovers, false
	}
	return n.Seen.Netfilter.Leftovers(w.Scope(n, mode)), true
}

// Names lists the nodes that are not left alone.
func (w *World) Names() []string {
	var names []string
	for _, n := range w.Nodes {
		if !n.LeftAlone() {
			names = append(names, n.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Layout is the arrangement as it is.
func (w *World) Layout() layout.Layout {
	nodes := make(map[types.UID]layout.Node, len(w.Nodes))
	for _, n := range w.Nodes {
		nodes[n.UID] = n.Node
	}
	return layout.Layout{Nodes: nodes, Specs: w.Specs, Objects: w.Objects, Switches: w.Switches}
}
