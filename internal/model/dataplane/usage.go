package dataplane

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// Usage is what a cluster relies on. It is worked out once, and serves the predictions for all nodes.
type Usage struct {
	// users has the names of the Services that rely on each feature, sorted.
	users     map[Feature][]string
	workloads Workloads

	nodePortsV4, nodePortsV6 []string
	healthChecked            ways.List
	serviceIPs               map[netip.Addr]bool
}

// NewUsage takes the cluster's Services, what was read of its workloads, and the addresses of all its Nodes.
func NewUsage(list ways.List, workloads Workloads, nodeIPs []netip.Addr) Usage {
	isNode := map[netip.Addr]bool{}
	for _, ip := range nodeIPs {
		isNode[ip] = true
	}
	nodePorts := list.Where((*ways.Service).HasNodePort)
	balanced := list.Where(func(s *ways.Service) bool { return len(s.LoadBalancerIPs) > 0 })
	healthChecked := list.Where(func(s *ways.Service) bool { return s.HealthCheckNodePort != 0 })
	spread := nodePorts.Where(func(s *ways.Service) bool { return !s.ExternalLocal })

	u := Usage{
		workloads:     workloads,
		nodePortsV4:   nodePorts.Where(inFamily(netip.Addr.Is4)).Names(),
		nodePortsV6:   nodePorts.Where(inFamily(netip.Addr.Is6)).Names(),
		healthChecked: healthChecked,
		serviceIPs:    map[netip.Addr]bool{},
		users: map[Feature][]string{
			NodePorts:            nodePorts.Names(),
			LoadBalancerIPs:      balanced.Names(),
			SourceRanges:         balanced.Where(shutsSomeoneOut).Names(),
			HealthPort:           list.Where((*ways.Service).NeedsHealthPort).Names(),
			HealthCheckNodePorts: healthChecked.Names(),
			SCTP:                 list.Where(func(s *ways.Service) bool { return s.Uses(corev1.ProtocolSCTP) }).Names(),
			InternalLocalPorts:   spread.Where(func(s *ways.Service) bool { return s.InternalLocal }).Names(),
			OutsideEndpoints:     spread.Where(func(s *ways.Service) bool { return leavesCluster(s, isNode) }).Names(),
			NodeAsSource:         workloads.admittingOnlyNodes(list, nodeIPs),
			DNSCache:             workloads.CachedServices,
			ProxyPods:            workloads.SelectProxy,
		},
	}
	for _, service := range list.Services {
		for _, ip := range slices.Concat(service.ClusterIPs, service.LoadBalancerIPs) {
			u.serviceIPs[ip] = true
		}
	}
	return u
}

func inFamily(is func(netip.Addr) bool) func(*ways.Service) bool {
	return func(s *ways.Service) bool { return slices.ContainsFunc(s.ClusterIPs, is) }
}

func shutsSomeoneOut(s *ways.Service) bool {
	return slices.ContainsFunc(s.SourceRanges, func(admitted netip.Prefix) bool { return admitted.Bits() > 0 })
}

// leavesCluster holds for a Service with an endpoint that is neither a pod nor a node.
func leavesCluster(s *ways.Service, isNode map[netip.Addr]bool) bool {
	for _, port := range s.Ports {
		for _, endpoint := range port.Endpoints {
			if len(s.Selector) == 0 && endpoint.Node == "" && !isNode[endpoint.Address.Addr()] {
				return true
			}
		}
	}
	return false
}

// nodePortsOn names the Services that have a NodePort in the IP family of any of the addresses.
func (u Usage) nodePortsOn(addresses []Address) []string {
	v4 := slices.ContainsFunc(addresses, func(a Address) bool { return a.IP.Is4() })
	v6 := slices.ContainsFunc(addresses, func(a Address) bool { return a.IP.Is6() })
	switch {
	case v4 && v6:
		return u.users[NodePorts]
	case v4:
		return u.nodePortsV4
	case v6:
		return u.nodePortsV6
	}
	return nil
}
