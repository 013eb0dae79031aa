package inventory

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// role is what installers mean by the name of a group.
type role int

const (
	unknownRole role = iota
	noRole
	controlPlane
	worker
	notANode
)

func roleOf(group string) role {
	switch strings.ReplaceAll(strings.ToLower(group), "-", "_") {
	case "kube_control_plane", "kube_master", "kube_masters", "control_plane", "control_planes", "controlplane",
		"controlplanes", "master", "masters", "k8s_master", "k8s_masters", "k8s_control_plane", "k3s_master",
		"k3s_server", "rke2_servers", "server", "controllers", "new_master", "new_masters":
		return controlPlane
	case "kube_node", "kube_nodes", "kube_worker", "node", "nodes", "worker", "workers", "k8s_node", "k8s_nodes",
		"k8s_worker", "k8s_workers", "k3s_worker", "rke2_agents", "agent", "new_worker", "new_nodes":
		return worker
	case "all", "ungrouped":
		return noRole
	case "etcd", "new_etcd", "bastion", "calico_rr", "gfs_cluster", "lb", "ex_lb", "harbor":
		return notANode
	}
	return unknownRole
}

func hasRole(groups []string, wanted role) bool {
	return slices.ContainsFunc(groups, func(group string) bool { return roleOf(group) == wanted })
}

const bastionName, removeVariable = "bastion", "kube_proxy_remove"

func (inv *Inventory) isAuxiliary(name string, direct, groups []string) bool {
	if hasRole(groups, controlPlane) || hasRole(groups, worker) || !hasRole(groups, notANode) && name != bastionName {
		return false
	}
	// kubespray's two groups hold every Node. Elsewhere, a group with a name of its own might hold some.
	return inv.hasKubesprayGroups || !hasRole(direct, unknownRole)
}

// kubesprayGroups are those that its playbooks make before anything else.
var kubesprayGroups = [][]string{
	{"kube_control_plane", "kube-master"},
	{"kube_node", "kube-node"},
	{"calico_rr", "calico-rr"},
	{"no_floating", "no-floating"},
	{"k8s_cluster", "k8s-cluster", "kube_control_plane", "kube_node", "calico_rr"},
}

var namesJumpHost = regexp.MustCompile(`(?i:^(-o)?\s*Proxy(Jump|Command)\b)|^-J`)

// login adds kubespray's bastion, unless the host is one or names a jump host of its own.
func (inv *Inventory) login(r reader, groups []string) remote.Target {
	target := r.Connection()
	target.Become = r.Become()
	direct := target.Local || target.Name == bastionName || slices.Contains(groups, bastionName) ||
		slices.ContainsFunc(target.SSHArgs, namesJumpHost.MatchString)
	if r.Err == nil && !direct && (inv.hasKubesprayGroups || r.showsKubespray()) {
		var jump remote.Target
		jump, r.Err = inv.bastion()
		if jump.Address != "" && !jump.Local {
			jump.KeyFile = cmp.Or(jump.KeyFile, target.KeyFile) // kubespray offers the host's key to the bastion
			target.Jump = &jump
		}
	}
	return target
}

// findBastion returns the login of the host named bastion, else of the first in that group.
func (inv *Inventory) findBastion() (remote.Target, error) {
	for _, name := range append([]string{bastionName}, inv.Members(bastionName)...) {
		if r, missing := inv.Reader(name); missing == nil {
			target := r.Connection()
			return target, r.Err
		}
	}
	return remote.Target{}, nil
}

// showsKubespray looks for names that only kubespray gives to variables. Other installers share its group names, and
// names such as kube_version and kube_proxy_mode.
func (r reader) showsKubespray() bool {
	return slices.ContainsFunc([]string{
		"kube_network_plugin", removeVariable, "kube_service_addresses", "kube_pods_subnet",
		"kube_override_hostname", "kubeadm_init_phases_skip", "kubeadm_init_phases_skip_default",
		"kube_proxy_strict_arp", "etcd_deployment_type", "etcd_member_name", "loadbalancer_apiserver_localhost",
		"calico_bpf_enabled", "kube_router_run_service_proxy",
	}, func(name string) bool { return r.Written(name) != nil })
}

func (r reader) impliedRemoval() Setting {
	const none = "none"
	if v := r.Get(removeVariable); r.AsBool(v) {
		return setting(v, none)
	}
	for _, cni := range []struct{ plugin, variable string }{
		{"calico", "calico_bpf_enabled"},
		{"cilium", "cilium_kube_proxy_replacement"},
		{"kube-router", "kube_router_run_service_proxy"},
	} {
		// calico is kubespray's default.
		if r.Written(cni.variable) == nil || cmp.Or(r.word("kube_network_plugin").Value, "calico") != cni.plugin {
			continue
		}
		switch v := r.Get(cni.variable); strings.ToLower(r.AsWord(v)) {
		case "partial", "probe", "disabled": // older Cilium, with kube-proxy still needed
		case "strict":
			return setting(v, none)
		default:
			if r.AsBool(v) {
				return setting(v, none)
			}
		}
	}
	return Setting{}
}

// kubespraySkipsProxy follows kubespray: the switches add to the default list, and a list of the user's own
// replaces the result.
func (r reader) kubespraySkipsProxy(implied Setting) bool {
	skips := func(v *ansible.Variable) bool {
		phases, _ := r.Structured(v).([]data.Value)
		return slices.Contains(phases, "addon/kube-proxy")
	}
	if v := r.Get("kubeadm_init_phases_skip"); v != nil {
		return skips(v)
	}
	if implied.Value != "" {
		return true
	}
	v := r.Get("kubeadm_init_phases_skip_default")
	return v != nil && skips(v)
}
