package inventory

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// role is what installers mean by the name of a group.
type role int

const (
	unknownRole role = iota
	controlPlane
	worker
	notANode
)

func roleOf(g *group) role {
	switch strings.ReplaceAll(strings.ToLower(g.name), "-", "_") {
	case "kube_control_plane", "kube_master", "kube_masters", "control_plane", "control_planes", "controlplane",
		"controlplanes", "master", "masters", "k8s_master", "k8s_masters", "k8s_control_plane", "k3s_master",
		"k3s_server", "rke2_servers", "server", "controllers", "new_master", "new_masters":
		return controlPlane
	case "kube_node", "kube_nodes", "kube_worker", "node", "nodes", "worker", "workers", "k8s_node", "k8s_nodes",
		"k8s_worker", "k8s_workers", "k3s_worker", "rke2_agents", "agent", "new_worker", "new_nodes":
		return worker
	case "etcd", "new_etcd", "bastion", "calico_rr", "gfs_cluster", "lb", "ex_lb", "harbor":
		return notANode
	}
	return unknownRole
}

func (h *host) hasRole(wanted role) bool {
	return slices.ContainsFunc(h.groups, func(g *group) bool { return roleOf(g) == wanted })
}

func (h *host) isIn(name string) bool {
	return slices.ContainsFunc(h.playGroups, func(g *group) bool { return g.name == name })
}

const bastionName = "bastion"

func (inv *Inventory) isAuxiliary(h *host) bool {
	if h.hasRole(controlPlane) || h.hasRole(worker) || !h.hasRole(notANode) && h.name != bastionName {
		return false
	}
	// kubespray's two groups hold every Node. Elsewhere, a group with a name of its own might hold some.
	return inv.hasKubesprayGroups() || !slices.ContainsFunc(h.direct, func(g *group) bool {
		return g != inv.all && g != inv.ungrouped && roleOf(g) == unknownRole
	})
}

func (inv *Inventory) hasKubesprayGroups() bool {
	return len(inv.playGroups["kube_control_plane"]) > 0
}

// addPlayGroups puts hosts in the groups that kubespray's playbooks make before anything else, so that the
// group_vars of those groups apply.
func (g *graph) addPlayGroups() {
	g.playGroups = map[string][]*host{}
	for _, h := range g.hostOrder {
		h.playGroups = h.groups
	}
	hosts := hostsUnder(g.all)
	for _, rule := range [][]string{ // a group, and those whose hosts join it
		{"kube_control_plane", "kube-master"},
		{"kube_node", "kube-node"},
		{"calico_rr", "calico-rr"},
		{"no_floating", "no-floating"},
		{"k8s_cluster", "k8s-cluster", "kube_control_plane", "kube_node", "calico_rr"},
	} {
		target := g.groups[rule[0]]
		if target == nil {
			target = newGroup(rule[0])
			target.depth = 1
		}
		for _, h := range hosts {
			if slices.ContainsFunc(rule, h.isIn) {
				h.playGroups = g.ranked(append(slices.Clone(h.playGroups), target))
				g.playGroups[target.name] = append(g.playGroups[target.name], h)
			}
		}
	}
}

var namesJumpHost = regexp.MustCompile(`(?i:^(-o)?\s*Proxy(Jump|Command)\b)|^-J`)

// jumpsThroughBastion reports whether kubespray would reach the host through its bastion, if it has one.
func (inv *Inventory) jumpsThroughBastion(r *reader, target remote.Target) bool {
	return r.host.name != bastionName && !r.host.isIn(bastionName) &&
		(inv.hasKubesprayGroups() || r.showsKubespray()) &&
		!slices.ContainsFunc(target.SSHArgs, namesJumpHost.MatchString)
}

// findBastion returns the login of the host named bastion, else of the first in that group, else nil.
func (inv *Inventory) findBastion() (*remote.Target, error) {
	bastion := inv.hosts[bastionName]
	if g := inv.groups[bastionName]; bastion == nil && g != nil {
		if hosts := hostsUnder(g); len(hosts) > 0 {
			bastion = hosts[0]
		}
	}
	if bastion == nil {
		return nil, nil
	}
	r := inv.newReader(bastion)
	target := r.connection()
	if r.err != nil || target.Local {
		return nil, r.err
	}
	return &target, nil
}

// showsKubespray looks for names that only kubespray gives to variables. Other installers share its group names, and
// names such as kube_version and kube_proxy_mode.
func (r *reader) showsKubespray() bool {
	return slices.ContainsFunc([]string{
		"kube_network_plugin", "kube_proxy_remove", "kube_service_addresses", "kube_pods_subnet",
		"kube_override_hostname", "kubeadm_init_phases_skip", "kubeadm_init_phases_skip_default",
		"kube_proxy_strict_arp", "etcd_deployment_type", "etcd_member_name", "loadbalancer_apiserver_localhost",
		"calico_bpf_enabled", "kube_router_run_service_proxy",
	}, func(name string) bool {
		v, _ := r.layers.strongest(name)
		return v != nil
	})
}

func (r *reader) impliedRemoval() Setting {
	const none = "none"
	if v := r.get("kube_proxy_remove"); r.asBool(v) {
		return v.setting(none)
	}
	for _, cni := range []struct{ plugin, variable string }{
		{"calico", "calico_bpf_enabled"},
		{"cilium", "cilium_kube_proxy_replacement"},
		{"kube-router", "kube_router_run_service_proxy"},
	} {
		if defined, _ := r.layers.strongest(cni.variable); defined == nil || r.networkPlugin() != cni.plugin {
			continue
		}
		switch v := r.get(cni.variable); strings.ToLower(r.asWord(v)) {
		case "partial", "probe", "disabled": // older Cilium, with kube-proxy still needed
		case "strict":
			return v.setting(none)
		default:
			if r.asBool(v) {
				return v.setting(none)
			}
		}
	}
	return Setting{}
}

func (r *reader) networkPlugin() string {
	if plugin := r.text("kube_network_plugin").Value; plugin != "" {
		return plugin
	}
	return "calico" // kubespray's default
}

// kubespraySkipsProxy follows kubespray: the switches add to the default list, and a list of the user's own
// replaces the result.
func (r *reader) kubespraySkipsProxy(implied Setting) bool {
	skips := func(v *variable) bool {
		phases, _ := r.structured(v).([]data.Value)
		return slices.Contains(phases, "addon/kube-proxy")
	}
	if v := r.get("kubeadm_init_phases_skip"); v != nil {
		return skips(v)
	}
	if implied.Value != "" {
		return true
	}
	v := r.get("kubeadm_init_phases_skip_default")
	return v != nil && skips(v)
}
