package inventory

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// ErrUnsupportedLogin marks a host that Ansible reaches in a way that we do not, such as WinRM or su. Inventory.Host
// returns it together with a Host that is complete but for its Login.
var ErrUnsupportedLogin = errors.New("unsupported login")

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
	Mode           Setting // kube_proxy_mode: iptables, ipvs or nftables
	Version        Setting // kube_proxy_version: auto, or vX.Y.Z with an optional suffix

	Config       json.RawMessage // every kube_proxy_config that applies, deep-merged; nil when unset
	ConfigSource string          // the files that it came from, weakest first
	Patches      []Patch         // kube_proxy_patches

	Kubespray           bool // the variables show that kubespray manages the cluster
	KubespraySkipsProxy bool // kubespray's skip of addon/kube-proxy is in effect
}

// AllOtherNodes is the NodeSelector of the Nodes that no other entry stands for.
const AllOtherNodes = "*"

// Setting is a value with its origin. It is zero when unset.
type Setting struct{ Value, Variable, File string }

// Patch is a strategic merge patch (a JSON object) or a JSON patch (an array).
type Patch struct {
	JSON   json.RawMessage
	Source string // the file that holds it
}

// Host resolves the variables that we use for one host, and evaluates no others.
func (inv *Inventory) Host(name string) (Host, error) {
	h := inv.hosts[name]
	if h == nil {
		return Host{}, fmt.Errorf("the inventory has no host %q%s", name, suggest(name, hostNames(inv.hostOrder)...))
	}
	r := inv.newReader(h)
	result := Host{
		Name:             name,
		NodeName:         r.text("kube_override_hostname", "kube_node_name").Value,
		NodeSelector:     r.nodeSelector(),
		ControlPlaneHint: h.hasRole(controlPlane),
		Auxiliary:        inv.isAuxiliary(h),
		State:            r.state(),
		ImpliedRemoval:   r.impliedRemoval(),
		Mode:             r.choice("kube_proxy_mode", "iptables", "ipvs", "nftables"),
		Version:          r.version(),
		Patches:          r.patches(),
		Kubespray:        r.showsKubespray(),
	}
	result.Config, result.ConfigSource = r.proxyConfig()
	result.KubespraySkipsProxy = r.kubespraySkipsProxy(result.ImpliedRemoval)
	if r.err != nil {
		return Host{}, r.err
	}
	if result.NodeSelector != "" {
		result.Auxiliary, result.ControlPlaneHint = true, false
		return result, nil
	}
	result.Login = r.login()
	if errors.Is(r.err, ErrUnsupportedLogin) {
		result.Login = remote.Target{Name: name}
	} else if r.err != nil {
		return Host{}, r.err
	}
	return result, r.err
}
