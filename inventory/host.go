// Package inventory turns an Ansible inventory into typed hosts: how to log in, and what is wanted of kube-proxy there.
package inventory

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// Inventory is a loaded inventory. It is safe for concurrent use.
type Inventory struct {
	*ansible.Inventory
	hasKubesprayGroups bool
	bastion            func() (remote.Target, error)
	bindings           map[string]binding
}

// Load reads an inventory. Variables are evaluated later, by Host.
func Load(ctx context.Context, o ansible.Options) (*Inventory, error) {
	loaded, err := ansible.Load(ctx, o, ansible.Play{Groups: kubesprayGroups, Variables: []string{
		"kube_proxy_state", "kube_proxy_mode", "kube_proxy_version", "kube_proxy_config", "kube_proxy_patches",
		"kube_node_name", "kube_node_selector", removeVariable,
	}})
	if err != nil {
		return nil, err
	}
	inv := &Inventory{Inventory: loaded, hasKubesprayGroups: len(loaded.Members("kube_control_plane")) > 0}
	inv.bastion = sync.OnceValues(inv.findBastion)
	return inv, nil
}

// Host is one host, with the variables that we use resolved.
type Host struct {
	Name     string
	Login    remote.Target // kubespray's bastion is Login.Jump
	NodeName string        // kube_node_name, else kube_override_hostname, else empty
	// NodeSelector is kube_node_selector: a Node label as KEY=VALUE, or AllOtherNodes. When it is set, the entry is no
	// machine to log in to, and stands for the Nodes that it selects.
	NodeSelector string

	// ControlPlaneHint says that the host is in a group that installers use for control planes. It only tells where
	// to look first for an admin kubeconfig: a host's role comes from its Node.
	ControlPlaneHint bool
	// Auxiliary says that the host is no Node itself: it has a NodeSelector, or is only in groups such as etcd or bastion.
	Auxiliary bool

	State          Setting // kube_proxy_state: daemonset, static or none
	ImpliedRemoval Setting // none, when kube_proxy_remove or a CNI's switch implies it
	ImpliedProxy   Setting // kube_proxy_remove, when it is false and nothing else implies a removal
	Context        Setting // kube_context: the kubeconfig's context for the host's cluster
	Mode           Setting // kube_proxy_mode: iptables, ipvs or nftables
	Version        Setting // kube_proxy_version: auto, or vX.Y.Z with an optional suffix and digest

	ModeConfig   json.RawMessage // what kubespray's variables set for Mode; nil when none does
	Config       json.RawMessage // every kube_proxy_config that applies, deep-merged; nil when unset
	ConfigSource string          // the files that it came from, weakest first
	Patches      []Patch         // kube_proxy_patches
	Flagged      Flagged         // which of these come from the command line; WithFlags sets it

	Kubespray           bool // the variables show that kubespray manages the cluster
	KubespraySkipsProxy bool // kubespray's skip of addon/kube-proxy is in effect
}

// AllOtherNodes is the NodeSelector of the Nodes that no other entry stands for.
const AllOtherNodes = "*"

// Setting is a value with its origin. It is zero when unset.
type Setting struct{ Value, Variable, File string }

// Origin says where the value was set, such as "kube_proxy_mode in group_vars/all.yml".
func (s Setting) Origin() string {
	if s.File == "" {
		return s.Variable
	}
	return s.Variable + " in " + s.File
}

// Patch is a strategic merge patch (a JSON object) or a JSON patch (an array).
type Patch struct {
	JSON   json.RawMessage
	Source string // the file that holds it
}

// Host resolves the variables that we use for one host, and evaluates no others. With ansible.ErrUnsupportedLogin, it
// returns a Host that is complete but for its Login.
func (inv *Inventory) Host(name string) (Host, error) {
	variables, err := inv.Reader(name)
	if err != nil {
		return Host{}, err
	}
	r := reader{variables}
	direct, groups := r.Groups()
	result := Host{
		Name:             name,
		NodeName:         r.word("kube_override_hostname", "kube_node_name").Value,
		NodeSelector:     r.nodeSelector(),
		ControlPlaneHint: hasRole(groups, controlPlane),
		Auxiliary:        inv.isAuxiliary(name, direct, groups),
		Context:          r.word("kube_context"),
		State:            r.state(),
		ImpliedRemoval:   r.impliedRemoval(),
		Mode:             r.choice("kube_proxy_mode", "iptables", "ipvs", "nftables"),
		Version:          r.version(),
		Patches:          r.patches(),
		Kubespray:        r.showsKubespray(),
	}
	result.ModeConfig = r.modeConfig(result.Mode.Value)
	result.Config, result.ConfigSource = r.proxyConfig()
	if v := r.Get(removeVariable); v != nil && result.ImpliedRemoval.Value == "" {
		result.ImpliedProxy = setting(v, "false")
	}
	result.KubespraySkipsProxy = r.kubespraySkipsProxy(result.ImpliedRemoval)
	if r.Err != nil {
		return Host{}, r.Err
	}
	if result.NodeSelector != "" {
		result.Auxiliary, result.ControlPlaneHint = true, false
		return result, nil
	}
	if inv.Added(name) {
		return result, nil
	}
	result.Login = inv.login(r, groups)
	if errors.Is(r.Err, ansible.ErrUnsupportedLogin) {
		result.Login = remote.Target{Name: name}
	} else if r.Err != nil {
		return Host{}, r.Err
	}
	return result, r.Err
}
