package executor

import (
	"context"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// proof is what the probes of one run share.
type proof struct {
	ledger ways.Ledger

	once     sync.Once
	shares   ways.Shares
	turns    map[*plan.NodePlan]int // each node's place in the schedule
	canaries map[*plan.NodePlan]bool
	places   map[*HostResult]int // each host's place in the result
}

// equipProbe says which Services the host's probes try, and from where.
func (r *run) equipProbe(env *tasks.Env, host *HostResult) {
	r.proof.once.Do(r.dealServices)
	n := host.Plan.Node
	env.Proof = tasks.Proof{Services: r.world.Ways, Canary: r.proof.canaries[host.Plan], Ledger: &r.proof.ledger}
	if !env.Proof.Canary {
		env.Proof.Services = r.proof.shares.For(n.Name, r.proof.turns[host.Plan])
	}
	env.Vantage = r.world.Vantage(n, env.Vantage.Node)
	env.Vantage.Outsiders = append(r.peersOf(host), r.Outsiders...)
}

// coverage is nil if no node was verified.
func (r *run) coverage() *ways.Coverage {
	coverage := r.proof.ledger.Coverage()
	if coverage.Total() == 0 {
		return nil
	}
	return &coverage
}

// dealServices takes the first node for the canary of a run that has none, such as one that only switches a replacement on.
func (r *run) dealServices() {
	p := &r.proof
	p.turns = map[*plan.NodePlan]int{}
	p.canaries = map[*plan.NodePlan]bool{}
	p.places = map[*HostResult]int{}
	for i, turn := range r.Schedule.Turns {
		p.turns[turn.Node] = i
		p.canaries[turn.Node] = turn.Canary || i == 0
	}
	for i, host := range r.result.Hosts {
		p.places[host] = i
		_, scheduled := p.turns[host.Plan]
		if !scheduled && host.Plan.Node.Managed() {
			p.canaries[host.Plan] = len(p.turns) == 0
			p.turns[host.Plan] = len(p.turns)
		}
	}
	p.shares = r.world.Ways.Shares(len(p.turns))
}

// peersOf picks the node that tries the host's ports from outside, and another in case that one is lost.
func (r *run) peersOf(host *HostResult) []probe.Outsider {
	const wanted = 2
	hosts := r.result.Hosts
	start := peerOf(r.proof.places[host], len(hosts), r.Forks)
	var peers []probe.Outsider
	for i := 0; i < len(hosts) && len(peers) < wanted; i++ {
		peer := hosts[(start+i)%len(hosts)]
		n := peer.Plan.Node
		if peer == host || !n.Managed() || n.APIOnly() {
			continue
		}
		runner := remote.RunnerFunc(func(ctx context.Context, script string) (output []byte, err error) {
			r.Visit(*n.Host, func(runner remote.Runner) { output, err = runner.Run(ctx, script) })
			return output, err
		})
		peers = append(peers, probe.Outsider{Client: probe.Host{Runner: runner}, Name: n.DisplayName(), Role: probe.Peer})
	}
	return peers
}

// peerOf is the place of a host's peer, which may lie past the end of the list. The peer is in the other half of the list, so
// it is not in the window with the host. A large fleet's half shares as many peers as it has nodes at work, taken from the
// middle of the other half, so that their connections stay open.
//
// With 1,000 hosts and 50 forks, hosts 0 to 499 share the peers 725 to 774. Hosts 500 to 999 share 1,225 to 1,274, which
// the caller wraps round to 225 to 274.
func peerOf(host, hosts, forks int) int {
	half := max(1, hosts/2)
	shared := max(1, forks)
	otherHalf := (host/half + 1) * half
	firstShared := otherHalf + max(0, half-shared)/2
	return firstShared + host%half%shared
}
