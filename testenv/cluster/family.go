package cluster

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// Family says which IP versions a cluster's nodes, pods and Services have.
type Family string

// A dual-stack cluster has IPv4 first, so its API and SSH are reached as in an IPv4 one.
const (
	IPv4      Family = "ipv4"
	DualStack Family = "dual"
	IPv6      Family = "ipv6"
)

func (f Family) check() error {
	if len(f.stacks()) == 0 {
		return fmt.Errorf("unknown IP family %q: use ipv4, dual or ipv6", f)
	}
	return nil
}

// stacks has the primary one first.
func (f Family) stacks() []Stack {
	switch f {
	case IPv4:
		return []Stack{ipv4Stack()}
	case DualStack:
		return []Stack{ipv4Stack(), ipv6Stack()}
	case IPv6:
		return []Stack{ipv6Stack()}
	}
	return nil
}

// Stack is the lab's addresses in one IP version. assets/lab.sh routes them.
type Stack struct {
	Version  corev1.IPFamily
	Loopback string
	Gateway  string // the operator's side, where etcd listens

	Pods     string // the range of all pods
	Services string // the range of all ClusterIPs

	DNSClusterIP   string
	WebClusterIP   string
	ProbeClusterIP string

	everywhere    string // the range of a default route
	nodeFormat    string // of a node's octet
	podsFormat    string // of a node's octet
	backendFormat string // of two numbers up to 250
}

func ipv4Stack() Stack {
	return Stack{
		Version:        corev1.IPv4Protocol,
		Loopback:       "127.0.0.1",
		Gateway:        "10.77.0.1",
		Pods:           "10.244.0.0/16",
		Services:       "10.96.0.0/12",
		DNSClusterIP:   DNSClusterIP,
		WebClusterIP:   WebClusterIP,
		ProbeClusterIP: ProbeClusterIP,
		everywhere:     "0.0.0.0/0",
		nodeFormat:     "10.77.0.%d",
		podsFormat:     "10.244.%d.0/24",
		backendFormat:  "10.78.%d.%d",
	}
}

func ipv6Stack() Stack {
	return Stack{
		Version:        corev1.IPv6Protocol,
		Loopback:       "::1",
		Gateway:        "fd00:77::1",
		Pods:           "fd00:244::/48",
		Services:       "fd00:96::/112",
		DNSClusterIP:   "fd00:96::a", // the tenth, which is where kubeadm points the kubelets
		WebClusterIP:   "fd00:96::80",
		ProbeClusterIP: "fd00:96::81",
		everywhere:     "::/0",
		nodeFormat:     "fd00:77::%d",
		podsFormat:     "fd00:244:0:%d::/64",
		backendFormat:  "fd00:78::%d:%d",
	}
}

// Stacks returns the cluster's addresses in each of its IP versions, the primary one first.
func (c *Cluster) Stacks() []Stack { return c.Options().Family.stacks() }

// Address returns a node's primary IP address.
func (c *Cluster) Address(node string) string { return c.Stacks()[0].Address(node) }

// Address returns a node's IP address in this version.
func (s Stack) Address(node string) string { return fmt.Sprintf(s.nodeFormat, octet(node)) }

// MetricsURL is where a node's own programs find a page of its kube-proxy, such as /configz, on the default port.
func (c *Cluster) MetricsURL(page string) string {
	return "http://" + hostPort(c.Stacks()[0].Loopback, 10249) + page
}

func hostPort(address string, port int) string { return net.JoinHostPort(address, strconv.Itoa(port)) }

// versionOf is IPv4 for all that is no IPv6 address.
func versionOf(address string) corev1.IPFamily {
	parsed, err := netip.ParseAddr(address)
	if err == nil && parsed.Is6() {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}
