package tasks

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// tunnelPatience is how long a node may reach no other node's pod, once every Felix has switched.
const tunnelPatience = 5 * time.Second

// RemotePod is an endpoint of a Service, on another node than the one that tries it.
type RemotePod struct {
	Service string
	Try     probe.Try
}

// NoteTunnels notes which of some other nodes' pods each node reaches, for MendTunnels.
type NoteTunnels struct {
	Nodes []string
	Pods  map[string][]RemotePod // by the node that tries them
}

// Describe implements Task.
func (NoteTunnels) Describe() Description {
	return Description{Action: "on each node, try a few pods of other nodes", ReadOnly: true}
}

// Apply implements Task.
func (t NoteTunnels) Apply(ctx context.Context, env *Env) (bool, error) {
	return false, env.onEach(t.Nodes, func(env *Env) (err error) {
		env.remotePods, err = env.reached(ctx, t.Pods[env.Node])
		return err
	})
}

// MendTunnels restarts the agent of each node that has lost its way to the other nodes' pods.
//
// Felix makes its VXLAN device anew when it changes its data plane. If it hears of the new device before it hears that the
// old one has gone, it takes both for gone, says that it is ready, and leaves the tunnel dead until it is restarted (seen
// beside Calico 3.31.7). The probe cannot be relied on to notice, since endpoints that do not answer excuse a Service.
type MendTunnels struct {
	Name  string
	Want  replacement.Want // of a restarted agent
	Nodes []string
}

// Describe implements Task.
func (MendTunnels) Describe() Description {
	return Description{Action: "make sure that each node still reaches those pods, restarting its agent if need be", Writes: []kube.Kind{kube.Evictions}}
}

// Apply implements Task.
func (t MendTunnels) Apply(ctx context.Context, env *Env) (bool, error) {
	isolated, err := isolatedNodes(ctx, env, t.Nodes)
	if err != nil || len(isolated) == 0 {
		return false, err
	}
	// One dead tunnel can isolate a second node, whose pods are all behind it. Most of a cluster is another fault.
	const fewest = 2
	if len(isolated) > max(fewest, len(t.Nodes)/2) {
		return false, fmt.Errorf("the pods of other nodes no longer answer %s", display.Names(isolated))
	}
	env.Notice(fmt.Sprintf("the pods of other nodes no longer answer %s, so %s is restarted there", display.Names(isolated), t.Name))
	_, err = Agents{Name: t.Name, Want: t.Want, Nodes: isolated, Restart: true, Regardless: true}.Apply(ctx, env)
	if err != nil {
		return true, err
	}
	isolated, err = isolatedNodes(ctx, env, isolated)
	if err == nil && len(isolated) > 0 {
		err = fmt.Errorf("the pods of other nodes no longer answer %s, even after a restart of its agent", display.Names(isolated))
	}
	return true, err
}

// isolatedNodes keeps the order of the nodes, in which control planes come last.
func isolatedNodes(ctx context.Context, env *Env, nodes []string) ([]string, error) {
	var isolated sync.Map
	err := env.onEach(nodes, func(env *Env) error {
		is, err := env.isIsolated(ctx)
		if is {
			isolated.Store(env.Node, true)
		}
		return err
	})
	return slices.DeleteFunc(slices.Clone(nodes), func(node string) bool {
		_, is := isolated.Load(node)
		return !is
	}), err
}

// isIsolated reports whether none of the noted pods answers, although some of them are still ready.
func (e *Env) isIsolated(ctx context.Context) (bool, error) {
	if len(e.remotePods) == 0 {
		return false, nil
	}
	err := wait.Until(ctx, tunnelPatience, time.Second/2, func(ctx context.Context) error {
		reached, err := e.reached(ctx, e.remotePods)
		if err == nil && len(reached) == 0 {
			return wait.Pendingf("no pod answers")
		}
		return err
	})
	if !errors.Is(err, wait.ErrTimeout) {
		return false, err
	}
	var services []string
	for _, pod := range e.remotePods {
		services = append(services, pod.Service)
	}
	slices.Sort(services)
	now, err := ways.ReadNamed(ctx, e.API.Reader, slices.Compact(services))
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(e.remotePods, func(pod RemotePod) bool { return hasEndpoint(now, pod.Try.To) }), nil
}

func hasEndpoint(list ways.List, address netip.AddrPort) bool {
	for _, service := range list.Services {
		for _, port := range service.Ports {
			if slices.ContainsFunc(port.Endpoints, func(endpoint ways.Endpoint) bool { return endpoint.Address == address }) {
				return true
			}
		}
	}
	return false
}

// reached returns those of the pods that take a connection from the node.
func (e *Env) reached(ctx context.Context, pods []RemotePod) ([]RemotePod, error) {
	var tries []probe.Try
	for _, pod := range pods {
		tries = append(tries, pod.Try)
	}
	answers, err := probe.Host{Runner: e.Vantage.Node}.Connect(ctx, tries, probe.Pace{Burst: 1, Every: time.Millisecond})
	var reached []RemotePod
	for i, answer := range answers {
		if answer == probe.Connected {
			reached = append(reached, pods[i])
		}
	}
	return reached, err
}
