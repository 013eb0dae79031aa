package migrations

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps that keep the pod network between the nodes, when Felix changes its data plane in either direction.

func (s *switchover) noteTunnels(nodes []string) steps {
	return when(s.checksTunnels(nodes), step(tasks.NoteTunnels{Nodes: nodes, Pods: s.remotePods()}, "to know what works now"))
}

func (s *switchover) mendTunnels(nodes []string, want replacement.Want) steps {
	task := tasks.MendTunnels{Name: s.r.Name, Want: want, Nodes: nodes}
	return when(s.checksTunnels(nodes), step(task, "Felix can lose track of the tunnel that it makes anew"))
}

func (s *switchover) checksTunnels(nodes []string) bool {
	return len(nodes) > 0 && !s.r.Has(replacement.Override) && len(s.podOn) > 0
}

// remotePods gives each node a pod on each of the next three nodes that have one.
func (s *switchover) remotePods() map[string][]tasks.RemotePod {
	const wanted = 3
	hosts := slices.Sorted(maps.Keys(s.podOn))
	byNode := map[string][]tasks.RemotePod{}
	for _, n := range s.World.Nodes {
		start, _ := slices.BinarySearch(hosts, n.Name)
		for i := 0; i < len(hosts) && len(byNode[n.Name]) < wanted; i++ {
			host := hosts[(start+i)%len(hosts)]
			if host != n.Name {
				byNode[n.Name] = append(byNode[n.Name], s.podOn[host])
			}
		}
	}
	return byNode
}

// podOfEachNode picks a TCP endpoint that is not on the host's network. It prefers those of DNS, which a NetworkPolicy
// seldom hides, and which a host without an interpreter may try too.
func podOfEachNode(w *facts.World) map[string]tasks.RemotePod {
	ownAddresses := map[string][]string{}
	for _, n := range w.Nodes {
		ownAddresses[n.Name] = n.Addresses()
	}
	pods := map[string]tasks.RemotePod{}
	for _, service := range w.Ways.Services {
		for _, port := range service.Ports {
			if service.OptedOut || port.Protocol != corev1.ProtocolTCP {
				continue
			}
			protocol := probe.TCP
			if service.IsDNS(port) {
				protocol = probe.Sturdy
			}
			for _, endpoint := range port.Endpoints {
				_, hasOne := pods[endpoint.Node]
				isPod := endpoint.Node != "" && !slices.Contains(ownAddresses[endpoint.Node], endpoint.Address.Addr().String())
				if isPod && (!hasOne || protocol == probe.Sturdy) {
					pods[endpoint.Node] = tasks.RemotePod{Service: service.Name, Try: probe.Try{Protocol: protocol, To: endpoint.Address}}
				}
			}
		}
	}
	return pods
}
