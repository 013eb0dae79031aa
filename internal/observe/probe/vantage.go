package probe

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Vantage is a node, and the places from which the ways through it can be tried.
type Vantage struct {
	Name       string
	Node       remote.Runner // nil where there is no shell
	Addresses  []netip.Addr  // the node's first in each IP family
	Secondary  []netip.Addr  // its others
	HealthPort uint16
	// LocalhostInUse is set if kube-proxy has counted a connection to a NodePort on localhost. That count is the only
	// sign that anybody needs them, so no try of ours may be the first.
	LocalhostInUse bool

	Pods      []Pod      // the best first
	Outsiders []Outsider // tried in the order of their roles
}

// Pod is one on the node that has a network of its own.
type Pod struct {
	UID       string
	Addresses []netip.Addr
}

// Outsider is a machine other than the node.
type Outsider struct {
	Client
	Name string
	Role Role
}

// Role says what an Outsider can be trusted with.
type Role int

const (
	// Peer is another node. It is near and seldom behind a firewall, but its own data plane takes every connection to a
	// load balancer's address.
	Peer Role = iota
	// Stranger is no part of the cluster as far as we know, such as the operator's machine.
	Stranger
	// HealthOnly is the API server.
	HealthOnly
	// SpareHost is a host of the inventory that is no node, such as a bastion. The command has no other business with it,
	// and so logs in only as a last resort.
	SpareHost
	// SpareNode is the same for a node that --limit leaves out.
	SpareNode
)

// IsNode reports whether the Outsider has a data plane of its own.
func (o Outsider) IsNode() bool { return o.Role == Peer || o.Role == SpareNode }

// WithPods returns the Vantage with the places that the node's pods offer: a few pods to start connections in, and one on
// the host's network through which the API server can ask for health.
func (v Vantage) WithPods(api kube.Reader, pods []*corev1.Pod, services ways.List) Vantage {
	const mostCandidates = 3
	var candidates []*corev1.Pod
	var server *APIServer
	for _, pod := range pods {
		addresses := podAddresses(pod)
		ended := pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		switch {
		case ended || len(addresses) == 0:
		case !pod.Spec.HostNetwork:
			candidates = append(candidates, pod)
		case pod.Namespace == kube.System:
			server = &APIServer{API: api, Pod: kube.Pods.In(pod.Namespace, pod.Name), Address: addresses[0]}
		}
	}
	alone := services.SoleEndpoints()
	rank := func(pod *corev1.Pod) int {
		switch {
		case hasSidecar(pod):
			return 2
		case slices.ContainsFunc(podAddresses(pod), func(address netip.Addr) bool { return alone[address] }):
			return 0 // it can also prove the way back to itself
		}
		return 1
	}
	slices.SortFunc(candidates, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	v.Pods = nil
	for _, pod := range candidates[:min(len(candidates), mostCandidates)] {
		// A static pod's cgroup has the UID that the kubelet gave it, and not its mirror's.
		uid := cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))
		v.Pods = append(v.Pods, Pod{UID: uid, Addresses: podAddresses(pod)})
	}
	if server != nil {
		v.Outsiders = append(slices.Clip(v.Outsiders), Outsider{Client: server, Name: "the API server", Role: HealthOnly})
	}
	return v
}

// Preferring returns the Vantage with this pod first, if it still has it.
func (v Vantage) Preferring(podUID string) Vantage {
	i := slices.IndexFunc(v.Pods, func(pod Pod) bool { return pod.UID == podUID })
	if i > 0 {
		v.Pods = slices.Concat(v.Pods[i:], v.Pods[:i])
	}
	return v
}

func podAddresses(pod *corev1.Pod) []netip.Addr {
	texts := []string{pod.Status.PodIP}
	for _, ip := range pod.Status.PodIPs {
		texts = append(texts, ip.IP)
	}
	var addresses []netip.Addr
	for _, text := range slices.Compact(texts) {
		address, err := netip.ParseAddr(text)
		if err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func hasSidecar(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return c.Name == "istio-proxy" || c.Name == "linkerd-proxy"
	})
}

// Site is the node as the list of ways needs it.
func (v Vantage) Site() ways.Site {
	site := ways.Site{Node: v.Name, Primary: v.Addresses, Secondary: v.Secondary, HealthPort: v.HealthPort, SparesLocalhost: !v.LocalhostInUse}
	if len(v.Pods) > 0 {
		site.Pod = v.Pods[0].Addresses
	}
	return site
}
