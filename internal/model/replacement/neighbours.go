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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Neighbours are the programs beside kube-proxy that depend on what carries Services.
type Neighbours struct {
	Followers []Follower
	Caches    []DNSCache
	Workloads dataplane.Workloads
	// Announced lists the LoadBalancer Services whose address IPVS mode would put on every node.
	Announced []string

	// addressReader is a pod, if any, that takes the API's address from Calico's ConfigMap and has a network of its own.
	addressReader string
}

// DNSCache is a Service for whose address NodeLocal DNSCache answers on each node.
type DNSCache struct {
	Service     string // namespace/name
	address     string
	annotations map[string]string
}

// Follower is a network plugin that should write the same kind of rules as kube-proxy.
type Follower struct {
	Name              string
	Evidence          string // the setting, with its value
	NFTables          bool
	Auto              bool   // it restarts into whichever kind kube-proxy writes
	CrashesOnNFTables bool   // it may crash beside any native nftables rule (calico#8025)
	Remedy            string // how to make it follow
}

// FindNeighbours reads every DaemonSet, Service and pod, a page at a time. That is dear in a large cluster, so it is only
// for plans that change what carries Services.
func FindNeighbours(ctx context.Context, api kube.Reader, list ways.List) (Neighbours, error) {
	search := neighbourSearch{survey: dataplane.NewSurvey(list)}
	if err := search.readDaemonSets(ctx, api); err != nil {
		return Neighbours{}, err
	}
	// Only Calico changes whom a NetworkPolicy sees, so only its clusters need the right to list them.
	if search.hasCalico {
		if err := search.survey.ReadPolicies(ctx, api); err != nil && !apierrors.IsNotFound(err) {
			return Neighbours{}, err
		}
	}
	if err := kube.Each(ctx, api, kube.Query{Kind: kube.Services}, search.addService); err != nil {
		return Neighbours{}, err
	}
	if err := kube.Each(ctx, api, kube.Query{Kind: kube.Pods}, search.addPod); err != nil {
		return Neighbours{}, err
	}
	search.Workloads = search.survey.Workloads()
	for _, cache := range search.Caches {
		search.Workloads.CachedServices = append(search.Workloads.CachedServices, cache.Service)
	}
	return search.Neighbours, nil
}

// neighbourSearch is Neighbours in the making.
type neighbourSearch struct {
	Neighbours
	survey          *dataplane.Survey
	cachedAddresses []string
	hasCalico       bool
}

func (s *neighbourSearch) readDaemonSets(ctx context.Context, api kube.Reader) error {
	sets, err := kube.List[appsv1.DaemonSet](ctx, api, kube.Query{Kind: kube.DaemonSets})
	if err != nil {
		return err
	}
	for _, set := range sets {
		configMaps := configMapsIn(ctx, api, set.Namespace)
		pod := &set.Spec.Template.Spec
		for i := range pod.Containers {
			a := agent{pod: pod, container: &pod.Containers[i], configMaps: configMaps}
			s.cachedAddresses = append(s.cachedAddresses, cachedAddresses(a)...)
			s.Followers = append(s.Followers, flannelFollower(a)...)
		}
		if calicoPlugin().runsIn(set) {
			c, err := readCalico(ctx, api, set.Namespace)
			if err != nil {
				return fmt.Errorf("check Calico: %w", err)
			}
			s.hasCalico = true
			s.Followers = append(s.Followers, c.follower(agent{pod: pod, container: calicoPlugin().agentOf(pod), configMaps: configMaps})...)
		}
		if configMaps.err != nil {
			return configMaps.err
		}
	}
	return nil
}

func (s *neighbourSearch) addService(service *corev1.Service) {
	s.survey.AddService(service)
	name := service.Namespace + "/" + service.Name
	addresses := append(slices.Clip(service.Spec.ClusterIPs), service.Spec.ClusterIP)
	cached := slices.IndexFunc(addresses, func(address string) bool { return slices.Contains(s.cachedAddresses, address) })
	if cached >= 0 {
		s.Caches = append(s.Caches, DNSCache{Service: name, address: addresses[cached], annotations: service.Annotations})
	}
	if announced(service) {
		s.Announced = append(s.Announced, name)
	}
}

func (s *neighbourSearch) addPod(pod *corev1.Pod) {
	s.survey.AddPod(pod)
	if !pod.Spec.HostNetwork && slices.ContainsFunc(pod.Spec.Containers, readsCalicoEndpoint) {
		s.addressReader = pod.Namespace + "/" + pod.Name
	}
}

// announced holds for a balancer that has, or may yet get, an address which the nodes themselves serve.
func announced(service *corev1.Service) bool {
	servedByNodes := func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IP != "" && ptr.Deref(ingress.IPMode, "") != corev1.LoadBalancerIPModeProxy
	}
	ingresses := service.Status.LoadBalancer.Ingress
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && (len(ingresses) == 0 || slices.ContainsFunc(ingresses, servedByNodes))
}

// cachedAddresses are those that NodeLocal DNSCache puts on the host. Behind a redirect policy of Cilium's it is told to
// put none there (Documentation/network/kubernetes/local-redirect-policy.rst).
func cachedAddresses(a agent) []string {
	if a.flag("setupinterface") == "false" {
		return nil
	}
	return listed(a.flag("localip"))
}

func flannelFollower(a agent) []Follower {
	if !slices.ContainsFunc(a.container.Command, func(word string) bool { return strings.HasSuffix(word, "flanneld") }) {
		return nil
	}
	source, key := a.file(cmp.Or(a.flag("net-config-path"), "/etc/kube-flannel/net-conf.json"))
	var config struct{ EnableNFTables bool }
	if source == nil || json.Unmarshal([]byte(source.Data[key]), &config) != nil {
		return nil
	}
	return []Follower{{
		Name:     "flannel",
		NFTables: config.EnableNFTables,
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
	case c.network().LinuxDataplane == "Nftables":
		value, source = "Nftables", "linuxDataplane in Installation default"
	case a.atLeast(3, 32):
		value = "Auto"
	default:
		value = "Disabled"
	}
	follower := Follower{
		Name:              "Calico",
		Evidence:          source + " is " + value,
		NFTables:          strings.EqualFold(value, "Enabled") || value == "Nftables",
		Auto:              strings.EqualFold(value, "Auto"),
		CrashesOnNFTables: a.atLeast(3, 0) && !a.atLeast(3, 28),
		Remedy:            "set Felix's nftablesMode to Auto, with Calico 3.32 or later (in kubespray, calico_nftable_mode)",
	}
	// Tigera's operator overwrites nftablesMode from the Installation (pkg/controller/installation/core_controller.go).
	switch {
	case c.operator != nil && follower.NFTables:
		follower.Remedy = "set calicoNetwork.linuxDataplane: Iptables in Installation default"
	case c.operator != nil:
		follower.Remedy = "set calicoNetwork.linuxDataplane: Nftables in Installation default"
	}
	return []Follower{follower}
}
