package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReplacementTable is the nftables table, of family ip or ip6, in which the stand-in replacement keeps its rules.
const ReplacementTable = "standin"

// nftFamily is nft's word for an IP version, both as a table's family and as a header's name.
func nftFamily(version corev1.IPFamily) string {
	if version == corev1.IPv6Protocol {
		return "ip6"
	}
	return "ip"
}

// dropReplacement declares the table first, which makes deleting it safe, all in one transaction.
func dropReplacement(version corev1.IPFamily) string {
	return fmt.Sprintf("table %[1]s %[2]s\ndelete table %[1]s %[2]s\n", nftFamily(version), ReplacementTable)
}

// Replacement stands in for the likes of Cilium. From this process it keeps an nftables table on each node that
// translates every ClusterIP and NodePort, ahead of kube-proxy's rules and without needing them.
type Replacement struct {
	cluster *Cluster
	stop    func() error

	mu      sync.Mutex
	broken  map[string]bool
	omitted Traffic
	written map[string]writtenRules
}

// writtenRules are gone once the node has rebooted, which a new init shows.
type writtenRules struct {
	init  int
	rules string
}

// StartReplacement starts the stand-in on every node, including those that join or reboot later. ctx bounds only the start.
func (c *Cluster) StartReplacement(ctx context.Context) (*Replacement, error) {
	r := &Replacement{cluster: c, broken: map[string]bool{}, written: map[string]writtenRules{}}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	r.stop = sync.OnceValue(func() error {
		cancel()
		running.Wait()
		var errs []error
		for _, node := range c.Nodes() {
			for _, stack := range c.Stacks() {
				errs = append(errs, r.write(context.WithoutCancel(ctx), node, dropReplacement(stack.Version)))
			}
		}
		return errors.Join(errs...)
	})
	if err := r.sync(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the replacement: %w", err), r.Stop())
	}
	running.Go(func() {
		for sleep(life, 250*time.Millisecond) {
			_ = r.sync(life) // a node that is booting, or an API that is down, is tried again at the next turn
		}
	})
	return r, nil
}

// Break makes the replacement serve nothing on one node, until Repair. A kube-proxy there still works.
func (r *Replacement) Break(ctx context.Context, node string) error {
	return r.setBroken(ctx, node, true)
}

// Repair undoes Break.
func (r *Replacement) Repair(ctx context.Context, node string) error {
	return r.setBroken(ctx, node, false)
}

// Traffic is a part of what a replacement should carry.
type Traffic int

// The parts that Omit can leave out.
const (
	UDP Traffic = iota + 1
	FromPods
)

// Omit makes the replacement carry all but one part of the traffic, on every node. A kube-proxy still carries that.
func (r *Replacement) Omit(ctx context.Context, traffic Traffic) error {
	r.mu.Lock()
	r.omitted = traffic
	r.mu.Unlock()
	return r.sync(ctx)
}

// Stop ends the replacement and removes its tables. It may be repeated.
func (r *Replacement) Stop() error { return r.stop() }

func (r *Replacement) setBroken(ctx context.Context, node string, broken bool) error {
	if err := r.cluster.checkNode(node); err != nil {
		return err
	}
	r.mu.Lock()
	r.broken[node] = broken
	r.mu.Unlock()
	return r.sync(ctx)
}

func (r *Replacement) sync(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	services, servicesErr := r.cluster.Client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	endpoints, slicesErr := r.cluster.Client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
	if err := errors.Join(servicesErr, slicesErr); err != nil {
		return err
	}
	for i := range services.Items {
		spec := &services.Items[i].Spec
		spec.Ports = slices.DeleteFunc(spec.Ports, func(port corev1.ServicePort) bool { return r.omitted == UDP && port.Protocol == corev1.ProtocolUDP })
	}
	var errs []error
	for _, node := range r.cluster.Nodes() {
		served := services.Items
		if r.broken[node] {
			served = nil
		}
		var rules strings.Builder
		for _, stack := range r.cluster.Stacks() {
			rules.WriteString(replacementRules(stack.Address(node), served, endpoints.Items))
			if r.omitted == FromPods {
				fmt.Fprintf(&rules, "insert rule %[1]s %[2]s prerouting %[1]s saddr %[3]s return\n", nftFamily(stack.Version), ReplacementTable, stack.Pods)
			}
		}
		errs = append(errs, r.write(ctx, node, rules.String()))
	}
	return errors.Join(errs...)
}

func (r *Replacement) write(ctx context.Context, node, rules string) error {
	init, err := r.cluster.initPID(node)
	wanted := writtenRules{init, rules}
	if off := err != nil && node != guestNode; off || r.written[node] == wanted {
		return nil
	}
	cmd := r.cluster.NodeCommand(ctx, node, "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(rules)
	if err := run(cmd); err != nil {
		return err
	}
	r.written[node] = wanted
	return nil
}

// replacementRules serves the IP version of nodeAddress. It masquerades all that it translates, and finds that again by a conntrack mark.
func replacementRules(nodeAddress string, services []corev1.Service, endpoints []discoveryv1.EndpointSlice) string {
	const mark = "0x100000"
	version := versionOf(nodeAddress)
	family := nftFamily(version)
	var fronts []string
	for _, service := range services {
		clusterIP := clusterIPOf(service, version)
		if clusterIP == "" {
			continue
		}
		for _, port := range service.Spec.Ports {
			protocol, targets := strings.ToLower(string(port.Protocol)), readyTargets(service, version, port.Name, endpoints)
			for address, number := range map[string]int32{clusterIP: port.Port, nodeAddress: port.NodePort} {
				if number == 0 {
					continue
				}
				var rules strings.Builder
				for i, target := range targets {
					fmt.Fprintf(&rules, "    %s daddr %s %s dport %d numgen random mod %d == 0 ct mark set ct mark or %s dnat to %s\n",
						family, address, protocol, number, len(targets)-i, mark, target)
				}
				fronts = append(fronts, rules.String())
			}
		}
	}
	slices.Sort(fronts)
	return dropReplacement(version) + fmt.Sprintf(`table %s %s {
  chain services {
%s  }
  chain prerouting { type nat hook prerouting priority -110; jump services; }
  chain output { type nat hook output priority -110; jump services; }
  chain postrouting { type nat hook postrouting priority 90; ct mark and %s != 0 masquerade fully-random; }
}
`, family, ReplacementTable, strings.Join(fronts, ""), mark)
}

// clusterIPOf is empty for a Service that has no address in this IP version.
func clusterIPOf(service corev1.Service, version corev1.IPFamily) string {
	for _, address := range service.Spec.ClusterIPs {
		if address != corev1.ClusterIPNone && versionOf(address) == version {
			return address
		}
	}
	return ""
}

func readyTargets(service corev1.Service, version corev1.IPFamily, portName string, endpoints []discoveryv1.EndpointSlice) []string {
	var targets []string
	for _, slice := range endpoints {
		if slice.Namespace != service.Namespace || slice.Labels[discoveryv1.LabelServiceName] != service.Name || slice.AddressType != discoveryv1.AddressType(version) {
			continue
		}
		for _, port := range slice.Ports {
			if port.Port == nil || *cmp.Or(port.Name, new("")) != portName {
				continue
			}
			for _, endpoint := range slice.Endpoints {
				if *cmp.Or(endpoint.Conditions.Ready, new(true)) {
					targets = append(targets, hostPort(endpoint.Addresses[0], int(*port.Port)))
				}
			}
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}
