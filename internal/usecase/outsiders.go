package usecase

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// outsiders lists the machines, other than the nodes in scope, that can try a node's ports: this one, a host of the inventory
// that is no node, such as a bastion, and a node that --limit leaves out.
func (s *Session) outsiders() []probe.Outsider {
	var outsiders []probe.Outsider
	if s.ThisMachine != nil {
		outsiders = append(outsiders, probe.Outsider{Client: s.ThisMachine, Name: "this machine", Role: probe.Stranger})
	}
	inScope := map[string]bool{}
	for _, host := range s.Hosts {
		inScope[host.Name] = true
	}
	add := func(role probe.Role, fits func(inventory.Host) bool) {
		i := slices.IndexFunc(s.AllHosts, fits)
		if i >= 0 {
			outsiders = append(outsiders, s.outsider(s.AllHosts[i], role))
		}
	}
	add(probe.SpareHost, func(host inventory.Host) bool {
		return host.Auxiliary && host.NodeSelector == "" && host.Login.Address != ""
	})
	// Reaching a node through a pod would create one outside the limit.
	add(probe.SpareNode, func(host inventory.Host) bool { return !host.Auxiliary && !host.Login.Pod && !inScope[host.Name] })
	return outsiders
}

func (s *Session) outsider(host inventory.Host, role probe.Role) probe.Outsider {
	runner := remote.RunnerFunc(func(ctx context.Context, script string) (output []byte, err error) {
		s.Visit(host, func(runner remote.Runner) { output, err = runner.Run(ctx, script) })
		return output, err
	})
	return probe.Outsider{Client: probe.Host{Runner: runner}, Name: host.Name, Role: role}
}
