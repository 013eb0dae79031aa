// Package probe sends real traffic to Services, to see what works on a node and what a change has cost it.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	// A path works if at most one of this many tries fails. One that fails half the time passes once in 3,800 looks.
	tries = 16

	// fromHost is the script's name for the host that it runs on. A pod is "pod" and its UID.
	fromHost = "host"
)

// Vantage says where connections start.
type Vantage struct {
	Node      remote.Runner     // nil where there is no shell
	Addresses []netip.Addr      // the node's, one for each IP family, where its NodePorts are tried
	Pods      map[string]string // the names of the node's pods, by UID; nil to try from none
	Peer      remote.Runner     // another node, or nil
	PeerName  string
	// Outside stands in for a peer: it connects once to a TCP port of the node's first address. It may be nil.
	Outside func(ctx context.Context, port uint16) (connected bool, err error)

	gently bool // with pauses, since a burst can overflow the backlog of a slow back end
}

// socket is where a connection goes.
type socket struct {
	netip.AddrPort
	udp bool
}

func (s socket) String() string {
	if s.udp {
		return "udp/" + s.AddrPort.String()
	}
	return "tcp/" + s.AddrPort.String()
}

// Run tries each target's ClusterIP and NodePort from the node and from a few of its pods, and the NodePort from
// outside. A connection that fails is a result; a node that cannot be asked is an error.
func Run(ctx context.Context, v Vantage, targets []Target) (Result, error) {
	all, nodePorts := map[socket]Target{}, map[socket]Target{}
	for _, t := range targets {
		all[socket{t.Address, t.UDP}] = t
		for _, address := range v.Addresses {
			if t.NodePort != 0 && address.BitLen() == t.Address.Addr().BitLen() {
				nodePorts[socket{netip.AddrPortFrom(address, uint16(t.NodePort)), t.UDP}] = t
			}
		}
	}
	maps.Copy(all, nodePorts)

	var outside report
	var outsideErr error
	var both sync.WaitGroup
	both.Go(func() { outside, outsideErr = v.fromOutside(ctx, slices.Collect(maps.Keys(nodePorts))) })
	node, err := connect(ctx, v.Node, request{sockets: slices.Collect(maps.Keys(all)), tries: tries, pods: v.Pods != nil, gently: v.gently})
	if both.Wait(); err != nil {
		return Result{}, fmt.Errorf("probe Services: %w", err)
	}

	result := Result{paths: map[path]outcome{}, gaps: v.gaps(node, targets)}
	for _, a := range node.attempts {
		_, isNodePort := nodePorts[a.to]
		held := (isNodePort || node.local[a.to]) && node.listensOn(a.to.AddrPort)
		result.paths[path{all[a.to], a.to, v.nameOf(a.from)}] = judge(a, held, false)
	}
	for _, a := range outside.attempts {
		// The peer's own socket-level balancer may send the connection straight to a backend.
		diverted := a.reached.IsValid() && a.reached.Port() != a.to.Port()
		result.paths[path{all[a.to], a.to, cmp.Or(v.PeerName, "the API server")}] = judge(a, node.listensOn(a.to.AddrPort), diverted)
	}
	if len(nodePorts) > 0 && len(outside.attempts) == 0 {
		result.gaps = append(result.gaps, fmt.Sprintf("NodePorts from outside the node (%v)", cmp.Or(outsideErr, errNoPeer)))
	}
	return result, nil
}

func (v Vantage) nameOf(from string) string {
	uid, isPod := strings.CutPrefix(from, "pod")
	if !isPod {
		return "the node"
	}
	return "pod " + cmp.Or(v.Pods[strings.ReplaceAll(uid, "_", "-")], uid) // systemd's cgroups have underscores
}

func (v Vantage) gaps(node report, targets []Target) (gaps []string) {
	switch {
	case v.Node == nil:
		return []string{"ClusterIPs and DNS (there is no SSH)"}
	case len(targets) == 0:
		return []string{"any Service (none has a ready endpoint)"}
	case !node.tcp:
		return []string{"any Service from the node (it has none of bash, perl, curl, nc and socat)"}
	case node.shutOut:
		gaps = append(gaps, "Services from a pod (the node lacks nsenter)")
	case !slices.ContainsFunc(node.attempts, func(a attempt) bool { return a.from != fromHost }):
		gaps = append(gaps, "Services from a pod (none there has a network of its own)")
	}
	if !node.udp && slices.ContainsFunc(targets, func(t Target) bool { return t.UDP }) {
		gaps = append(gaps, "DNS over UDP (the node has neither bash nor perl)")
	}
	return gaps
}

var errNoPeer = errors.New("the run has no other host")

func (v Vantage) fromOutside(ctx context.Context, sockets []socket) (r report, err error) {
	if v.Peer != nil || v.Outside == nil {
		return connect(ctx, v.Peer, request{sockets: sockets, tries: tries, show: true, gently: v.gently})
	}
	for _, to := range sockets {
		if to.udp || to.Addr() != v.Addresses[0] {
			continue
		}
		a := attempt{to: to}
		for a.good+a.bad < tries && a.bad < 2 {
			connected, err := v.Outside(ctx, to.Port())
			if err != nil {
				return report{}, err
			}
			if connected {
				a.good++
			} else {
				a.bad++
			}
		}
		r.attempts = append(r.attempts, a)
	}
	return r, nil
}
