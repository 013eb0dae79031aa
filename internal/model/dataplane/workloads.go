package dataplane

import (
	"context"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// NetworkPolicies is the one kind that only this package reads.
const NetworkPolicies kube.Kind = "networking.k8s.io/v1/networkpolicies"

// Workloads is what a cluster's pods rely on, beyond what their Services say. Services are named as namespace/name.
type Workloads struct {
	Meshes []string // by their products' names
	Meshed []string // the Services whose pods are in a mesh
	// LocalRegistries are the Services through whose NodePort on 127.0.0.1 pods pull their images, as under Zarf.
	LocalRegistries []string
	// SelectProxy are the Services that select kube-proxy's pods. They are mostly headless, and serve monitoring.
	SelectProxy []string
	// CachedServices are those whose address NodeLocal DNSCache answers for on each node.
	CachedServices []string

	// admitted has the ranges that NetworkPolicies admit to a Service's pods, unless they admit everyone.
	admitted map[string][]netip.Prefix
}

// Survey collects Workloads. It takes every NetworkPolicy and Service before any pod, and keeps no pod.
type Survey struct {
	list      ways.List
	policies  map[string][]*networkingv1.NetworkPolicy // by namespace
	selectors map[string][]selecting                   // by namespace
	seen      map[string]bool                          // the workloads and registries that have been matched with the Services

	// What has been found so far, as in Workloads.
	meshes, meshed, registries, selectProxy map[string]bool
	admitted                                map[string][]netip.Prefix
}

// selecting is a Service that has a selector.
type selecting struct {
	service  string
	selector labels.Selector
}

// NewSurvey begins with the Services that have a way in.
func NewSurvey(list ways.List) *Survey {
	return &Survey{
		list:        list,
		policies:    map[string][]*networkingv1.NetworkPolicy{},
		selectors:   map[string][]selecting{},
		seen:        map[string]bool{},
		meshes:      map[string]bool{},
		meshed:      map[string]bool{},
		registries:  map[string]bool{},
		selectProxy: map[string]bool{},
		admitted:    map[string][]netip.Prefix{},
	}
}

// ReadPolicies adds the cluster's NetworkPolicies.
func (s *Survey) ReadPolicies(ctx context.Context, api kube.Reader) error {
	return kube.Each(ctx, api, kube.Query{Kind: NetworkPolicies}, s.AddPolicy)
}

// AddPolicy takes one NetworkPolicy.
func (s *Survey) AddPolicy(policy *networkingv1.NetworkPolicy) {
	types := policy.Spec.PolicyTypes
	if len(types) == 0 || slices.Contains(types, networkingv1.PolicyTypeIngress) {
		s.policies[policy.Namespace] = append(s.policies[policy.Namespace], policy)
	}
}

// AddService takes one Service, headless or not. A mesh shows by that of its control plane before it has a single pod.
func (s *Survey) AddService(service *corev1.Service) {
	switch {
	case service.Name == "istiod" || service.Labels["app"] == "istiod": // a revision's has another name, such as istiod-1-27
		s.meshes["Istio"] = true
	case service.Name == "linkerd-proxy-injector":
		s.meshes["Linkerd"] = true
	}
	if len(service.Spec.Selector) > 0 {
		entry := selecting{service.Namespace + "/" + service.Name, labels.SelectorFromSet(service.Spec.Selector)}
		s.selectors[service.Namespace] = append(s.selectors[service.Namespace], entry)
	}
}

// AddPod takes one pod.
func (s *Survey) AddPod(pod *corev1.Pod) {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, container := range containers {
		s.addImage(container.Image)
	}
	mesh := meshOf(pod, containers)
	isProxy := proxy.Runs(&pod.Spec)
	if mesh != "" {
		s.meshes[mesh] = true
	}
	if mesh == "" && !isProxy && len(s.policies[pod.Namespace]) == 0 {
		return
	}
	// The replicas of one workload give the same answer.
	workload := pod.Namespace + " " + mesh + " " + labels.Set(pod.Labels).String()
	if s.seen[workload] {
		return
	}
	s.seen[workload] = true
	admitted := s.admittedTo(pod)
	for _, entry := range s.selectors[pod.Namespace] {
		if !entry.selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if mesh != "" {
			s.meshed[entry.service] = true
		}
		if isProxy {
			s.selectProxy[entry.service] = true
		}
		s.admitted[entry.service] = append(s.admitted[entry.service], admitted...)
	}
}

// sidecars names each mesh by the container that it injects.
var sidecars = map[string]string{"istio-proxy": "Istio", "linkerd-proxy": "Linkerd", "kuma-sidecar": "Kuma", "consul-dataplane": "Consul"}

func meshOf(pod *corev1.Pod, containers []corev1.Container) string {
	if pod.Annotations["ambient.istio.io/redirection"] == "enabled" {
		return "Istio"
	}
	for _, container := range containers {
		if mesh := sidecars[container.Name]; mesh != "" {
			return mesh
		}
	}
	return ""
}

var localRegistry = regexp.MustCompile(`^(?:127\.0\.0\.1|localhost):(\d+)/`)

func (s *Survey) addImage(image string) {
	match := localRegistry.FindStringSubmatch(image)
	if match == nil || s.seen[match[0]] {
		return
	}
	s.seen[match[0]] = true
	hasPort := func(port ways.Port) bool { return strconv.Itoa(int(port.NodePort)) == match[1] }
	for _, service := range s.list.Services {
		if slices.ContainsFunc(service.Ports, hasPort) {
			s.registries[service.Name] = true
		}
	}
}

// admittedTo lists the ranges that may reach a pod. It is empty where no policy selects the pod, or one admits everyone.
func (s *Survey) admittedTo(pod *corev1.Pod) []netip.Prefix {
	var ranges []netip.Prefix
	for _, policy := range s.policies[pod.Namespace] {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil || pod.Spec.HostNetwork || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		for _, rule := range policy.Spec.Ingress {
			// A rule for some ports, such as one that lets anyone read the metrics, leaves the others closed.
			if len(rule.Ports) == 0 && admitsEveryone(rule) {
				return nil
			}
			if !admitsEveryone(rule) {
				ranges = append(ranges, blocksOf(rule)...)
			}
		}
	}
	return ranges
}

func blocksOf(rule networkingv1.NetworkPolicyIngressRule) []netip.Prefix {
	var ranges []netip.Prefix
	for _, peer := range rule.From {
		if peer.IPBlock != nil {
			ranges = append(ranges, ParseRanges(strings.TrimSpace(peer.IPBlock.CIDR))...)
		}
	}
	return ranges
}

func admitsEveryone(rule networkingv1.NetworkPolicyIngressRule) bool {
	return len(rule.From) == 0 || slices.ContainsFunc(blocksOf(rule), func(block netip.Prefix) bool { return block.Bits() == 0 })
}

// Workloads returns what has been found.
func (s *Survey) Workloads() Workloads {
	return Workloads{
		Meshes:          slices.Sorted(maps.Keys(s.meshes)),
		Meshed:          slices.Sorted(maps.Keys(s.meshed)),
		LocalRegistries: slices.Sorted(maps.Keys(s.registries)),
		SelectProxy:     slices.Sorted(maps.Keys(s.selectProxy)),
		admitted:        s.admitted,
	}
}

// admittingOnlyNodes names the Services that outside clients reach only because kube-proxy gives their packets a node's
// address: the Service is exposed with the Cluster policy, and its pods admit a range of nodes but not everyone.
func (w Workloads) admittingOnlyNodes(list ways.List, nodeIPs []netip.Addr) []string {
	return list.Where(func(s *ways.Service) bool {
		exposed := s.HasNodePort() || len(s.LoadBalancerIPs)+len(s.ExternalIPs) > 0
		ranges := w.admitted[s.Name]
		if !exposed || s.ExternalLocal || len(ranges) == 0 {
			return false
		}
		return slices.ContainsFunc(nodeIPs, func(ip netip.Addr) bool { return contains(ranges, ip) })
	}).Names()
}
