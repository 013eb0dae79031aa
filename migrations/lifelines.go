package migrations

import (
	"net/netip"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps that let a node come back by itself if Felix's switch to eBPF cuts it off.

func (s *switchover) startLifelines(nodes []string) steps {
	task := tasks.StartLifelines{Nodes: nodes, Landmarks: landmarks(s.World)}
	return when(len(nodes) > 0, step(task, "nothing could switch eBPF off on a node without a network"))
}

func endLifelines(nodes []string, unlessFired bool) steps {
	return when(len(nodes) > 0, step(tasks.EndLifelines{Nodes: nodes, UnlessFired: unlessFired}, "the nodes have their network"))
}

// landmarks gives each node the kubelets of the next two, and then an API server. A lifeline stops at the first that
// answers, so a large cluster's nodes do not all turn to one machine. The API server is there in case a firewall keeps
// the nodes from each other's kubelets.
func landmarks(w *facts.World) map[string][]probe.Try {
	const kubeletPort, neighbours = 10250, 2
	var servers []ways.Endpoint
	api := w.Ways.Find(ways.APIService)
	if api != nil && len(api.Ports) > 0 {
		servers = api.Ports[0].Endpoints
	}
	alive := slices.DeleteFunc(slices.Clone(w.Nodes), func(n *facts.Node) bool { return n.NotReady != "" || len(n.IPs()) == 0 })

	byNode := map[string][]probe.Try{}
	for i, n := range alive {
		var tries []probe.Try
		for ahead := 1; ahead <= neighbours && ahead < len(alive); ahead++ {
			neighbour := alive[(i+ahead)%len(alive)]
			tries = append(tries, probe.Try{Protocol: probe.TCP, To: netip.AddrPortFrom(neighbour.IPs()[0], kubeletPort)})
		}
		elsewhere := slices.IndexFunc(servers, func(server ways.Endpoint) bool { return !slices.Contains(n.IPs(), server.Address.Addr()) })
		if elsewhere >= 0 {
			tries = append(tries, probe.Try{Protocol: probe.Sturdy, To: servers[elsewhere].Address})
		}
		byNode[n.Name] = tries
	}
	return byNode
}
