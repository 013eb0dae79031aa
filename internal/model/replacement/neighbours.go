package replacement

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Neighbours are the programs beside kube-proxy that depend on its mode.
type Neighbours struct {
	Followers []Follower
	// CachedService is the Service, with its address, that NodeLocal DNSCache answers for on each node.
	CachedService string
	// Announced lists the LoadBalancer Services whose address IPVS mode would put on every node.
	Announced []string
}

// Follower is a network plugin that should write the same kind of rules as kube-proxy.
type Follower struct {
	Name     string
	Evidence string // the setting, with its value
	NFTables bool
	Auto     bool   // it restarts into whichever kind kube-proxy writes
	Allergic bool   // it may crash beside any native nftables rule (calico#8025)
	Remedy   string // how to make it follow
}

// FindNeighbours goes by the DaemonSets of all namespaces.
func FindNeighbours(ctx context.Context, api kube.Reader) (Neighbours, error) {
	var found Neighbours
	var cached []string
	sets, err := kube.List[appsv1.DaemonSet](ctx, api, kube.Query{Kind: kube.DaemonSets})
	if err != nil {
		return found, err
	}
	for _, set := range sets {
		maps := configMapsIn(ctx, api, set.Namespace)
		pod := &set.Spec.Template.Spec
		for i := range pod.Containers {
			a := agent{pod: pod, container: &pod.Containers[i], configMaps: maps}
			switch {
			case a.flag("localip") != "" || strings.Contains(a.container.Image, "dns-node-cache"):
				cached = append(cached, a.cachedAddresses()...)
			case slices.ContainsFunc(a.container.Command, func(word string) bool { return strings.HasSuffix(word, "flanneld") }):
				found.Followers = append(found.Followers, flannelFollower(a)...)
			case calicoPlugin().runsIn(set) && calicoPlugin().agentOf(pod) == a.container:
				c, err := readCalico(ctx, api, set.Namespace)
				if err != nil {
					return found, fmt.Errorf("check Calico: %w", err)
				}
				found.Followers = append(found.Followers, c.follower(a)...)
			}
		}
		if maps.err != nil {
			return found, maps.err
		}
	}
	err = kube.Each(ctx, api, kube.Query{Kind: kube.Services}, func(service *corev1.Service) {
		name := service.Namespace + "/" + service.Name
		for _, address := range slices.Concat(service.Spec.ClusterIPs, []string{service.Spec.ClusterIP}) {
			if address != "" && slices.Contains(cached, address) {
				found.CachedService = name + " (" + address + ")"
			}
		}
		if announced(service) {
			found.Announced = append(found.Announced, name)
		}
	})
	return found, err
}

// announced holds for a balancer that has, or may yet get, an address which the nodes themselves serve.
func announced(service *corev1.Service) bool {
	ingress := service.Status.LoadBalancer.Ingress
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && (len(ingress) == 0 || slices.ContainsFunc(ingress, func(i corev1.LoadBalancerIngress) bool {
		return i.IP != "" && ptr.Deref(i.IPMode, "") != corev1.LoadBalancerIPModeProxy
	}))
}

func (a agent) cachedAddresses() []string {
	return strings.FieldsFunc(a.flag("localip"), func(r rune) bool { return r == ',' })
}

func flannelFollower(a agent) []Follower {
	source, key := a.file(cmp.Or(a.flag("net-config-path"), "/etc/kube-flannel/net-conf.json"))
	var config struct{ EnableNFTables bool }
	if source == nil || json.Unmarshal([]byte(source.Data[key]), &config) != nil {
		return nil
	}
	return []Follower{{
		Name: "flannel", NFTables: config.EnableNFTables,
		Evidence: fmt.Sprintf("EnableNFTables is %t in configmap %s/%s", config.EnableNFTables, source.Namespace, source.Name),
		Remedy:   fmt.Sprintf("set it to %t and restart flannel's pods, as kubespray's next run would", !config.EnableNFTables),
	}}
}

func (c calico) follower(a agent) []Follower {
	if c.interpret(a).off == "" {
		return nil // its eBPF data plane follows nothing
	}
	option := c.option(a, "nftablesMode")
	value, source := option.value, option.source
	switch {
	case value != "":
	case c.operator != nil && c.operator.Spec.CalicoNetwork.LinuxDataplane == "Nftables":
		value, source = "Nftables", "linuxDataplane in Installation default"
	case a.atLeast(3, 32):
		value = "Auto"
	default:
		value = "Disabled"
	}
	return []Follower{{
		Name: "Calico", Evidence: source + " is " + value,
		NFTables: strings.EqualFold(value, "Enabled") || value == "Nftables", Auto: strings.EqualFold(value, "Auto"),
		Allergic: a.atLeast(3, 0) && !a.atLeast(3, 28),
		Remedy:   "set Felix's nftablesMode to Auto, with Calico 3.32 or later (in kubespray, calico_nftable_mode)",
	}}
}
