package migrations

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps that pass each Service's healthCheckNodePort between kube-proxy and its replacement. Only one of the two can
// hold a port, and the other does not notice by itself when it is free.

// healthCheckPorts names the Service of each such port.
func healthCheckPorts(list ways.List) map[uint16]string {
	ports := map[uint16]string{}
	for _, service := range list.Services {
		if service.HealthCheckNodePort != 0 {
			ports[service.HealthCheckNodePort] = service.Name
		}
	}
	return ports
}

// passHealthPorts comes once the proxy has gone and the replacement serves.
func (m move) passHealthPorts() steps {
	ports := m.switchover.healthPorts
	if len(ports) == 0 || !m.Removes() {
		return nil
	}
	plane := m.Planes().To
	support := plane.Support(dataplane.HealthCheckNodePorts)
	if plane.Name == "" || support == dataplane.No {
		return nil
	}
	// A replacement that we do not know may answer without a socket of its own, so there only the probe can judge.
	task := tasks.HealthPorts{Services: ports, Required: support == dataplane.Yes && !m.acceptsSilentHealthPorts()}
	if r := m.Recognised(); r != nil && r.TriesHealthChecksOnce() {
		task.Restart = &tasks.Agents{Name: r.Name, Want: replacement.Serving, Restart: true, Regardless: true}
	}
	return step(task, "a load balancer drops a node that is silent there")
}

func (m move) acceptsSilentHealthPorts() bool {
	losses := m.Request.Losses()
	for _, service := range m.switchover.healthPorts {
		if losses.Accepts(service, ways.HealthCheckNodePort) {
			return true
		}
	}
	return false
}

// returnHealthPorts ends a put-back in which the agent has let go of them.
func (m move) returnHealthPorts() steps {
	ports := m.switchover.healthPorts
	return when(len(ports) > 0 && m.putsBack(), step(tasks.HealthPorts{Services: ports}, "the proxy may have found them taken"))
}

// returnHealthPorts is for the nodes that keep or regain a proxy, after the replacement has let go of the ports.
func (s *switchover) returnHealthPorts(nodes []string) steps {
	ports := maps.Clone(s.healthPorts)
	balanced := s.World.Ways.Where((*ways.Service).NeedsHealthPort).Names()
	if len(balanced) > 0 && s.proxiesAnswerBalancers(nodes) {
		ports[tasks.ProxyHealthPort] = balanced[0]
	}
	task := tasks.HealthPorts{Services: ports, Nodes: nodes}
	return when(len(ports) > 0 && len(nodes) > 0, step(task, "the proxies found them taken when they started"))
}

// proxiesAnswerBalancers reports whether each of the nodes ends with a proxy that is set to answer on port 10256.
func (s *switchover) proxiesAnswerBalancers(nodes []string) bool {
	answers := map[string]bool{}
	for _, n := range s.World.Nodes {
		spec := s.goal.Nodes[n.UID].Spec
		if spec == "" {
			spec = n.Spec // a switch that fails leaves the proxy that was to go
		}
		answers[n.Name] = dataplane.AnswersBalancers(s.Specs[spec].Traffic().HealthzAddress)
	}
	return !slices.ContainsFunc(nodes, func(node string) bool { return !answers[node] })
}

// restoredNodes lists those that get a proxy back after a removal.
func (s *switchover) restoredNodes() []string {
	var nodes []string
	for _, c := range s.goal.Changes {
		if isRestored(c) {
			nodes = append(nodes, c.Node.Name)
		}
	}
	return nodes
}

func isRestored(c goal.Change) bool { return c.Starts() && c.From.State == layout.None }
