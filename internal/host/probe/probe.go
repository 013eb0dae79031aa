// Package probe sends real traffic to Services, to compare a node before and after it loses its proxy.
package probe

import (
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

//go:embed probe.sh
var code string

// fromHost is the script's name for the host that it runs on. A pod is "pod-PID".
const fromHost = "host"

// Vantage says where connections start.
type Vantage struct {
	Node        remote.Runner
	NodeAddress string        // where the peer tries the NodePorts of that IP family
	Peer        remote.Runner // another node, or nil
	PeerName    string
}

// Run opens a new connection to each target from the node and from a few of its pods, and to the node's NodePorts
// from the peer. A connection that fails is a result; a host that cannot try is an error.
func Run(ctx context.Context, v Vantage, targets []Target) (Result, error) {
	clusterIPs, nodePorts := map[netip.AddrPort]string{}, map[netip.AddrPort]string{}
	nodeAddress, err := netip.ParseAddr(v.NodeAddress)
	if err != nil && v.Peer != nil && v.NodeAddress != "" {
		return Result{}, fmt.Errorf("probe NodePorts: the node's address: %w", err)
	}
	for _, t := range targets {
		clusterIPs[t.Address] = t.Service
		if v.Peer != nil && t.NodePort != 0 && nodeAddress.BitLen() == t.Address.Addr().BitLen() {
			nodePorts[netip.AddrPortFrom(nodeAddress, uint16(t.NodePort))] = t.Service
		}
	}

	var node, peer report
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if node, err = connect(ctx, v.Node, clusterIPs, "yes"); err != nil {
			return fmt.Errorf("probe Services: %w", err)
		}
		return nil
	})
	group.Go(func() (err error) {
		if peer, err = connect(ctx, v.Peer, nodePorts, ""); err != nil {
			return fmt.Errorf("probe NodePorts from %s: %w", v.PeerName, err)
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return Result{}, err
	}

	result := Result{paths: map[path]outcome{}}
	for _, a := range node.attempts {
		from := "the node"
		if pid, isPod := strings.CutPrefix(a.from, "pod-"); isPod {
			from = "the pod of process " + pid
		}
		result.paths[path{clusterIPs[a.to], a.to, from}] = judge(a.connected, node.local[a.to] && node.listensOn(a.to), false)
	}
	for _, a := range peer.attempts {
		// The peer's own socket-level balancer may send the connection straight to a backend.
		diverted := a.reached.IsValid() && a.reached.Port() != a.to.Port()
		result.paths[path{nodePorts[a.to], a.to, v.PeerName}] = judge(a.connected, node.listensOn(a.to), diverted)
	}
	return result, nil
}

type attempt struct {
	from        string
	to, reached netip.AddrPort // reached is the kernel's view of the far end, where the tool can show it
	connected   bool
}

// report is what one host's script printed.
type report struct {
	attempts  []attempt
	listeners []netip.AddrPort
	local     map[netip.AddrPort]bool // targets whose address is the host's own, as on kube-ipvs0
	shutOut   bool                    // there is a pod, and no way into its network
}

func (r report) listensOn(target netip.AddrPort) bool {
	return slices.ContainsFunc(r.listeners, func(l netip.AddrPort) bool {
		// The IPv6 wildcard takes both families.
		return l == target || l.Port() == target.Port() && l.Addr().IsUnspecified() && (l.Addr().Is6() || target.Addr().Is4())
	})
}

func connect(ctx context.Context, host remote.Runner, targets map[netip.AddrPort]string, pods string) (report, error) {
	if len(targets) == 0 {
		return report{}, nil
	}
	var words []string
	for target := range targets {
		words = append(words, target.String())
	}
	slices.Sort(words)
	output, err := host.Run(ctx, "# kpmigrate: probe\npods="+remote.Quote(pods)+"\ntargets="+remote.Quote(strings.Join(words, " "))+"\n\n"+code)
	if err != nil {
		return report{}, err
	}
	r := parse(string(output))
	if r.shutOut {
		return report{}, errors.New("cannot enter a pod's network: that needs root and nsenter, from util-linux")
	}
	for target := range targets {
		if !slices.ContainsFunc(r.attempts, func(a attempt) bool { return a.from == fromHost && a.to == target }) {
			return report{}, fmt.Errorf("the host did not say whether %s answers", target)
		}
	}
	return r, nil
}

func parse(output string) report {
	r := report{local: map[netip.AddrPort]bool{}}
	for line := range strings.Lines(output) {
		words := append(strings.Fields(line), "", "", "", "")
		switch words[0] {
		case "ok", "fail":
			if to, err := netip.ParseAddrPort(words[2]); err == nil {
				r.attempts = append(r.attempts, attempt{words[1], to, kernelSocket(words[3]), words[0] == "ok"})
			}
		case "shut-out":
			r.shutOut = true
		case "listens":
			r.listeners = append(r.listeners, kernelSocket(words[1]))
		case "local":
			if target, err := netip.ParseAddrPort(words[1]); err == nil {
				r.local[target] = true
			}
		}
	}
	return r
}

// kernelSocket reads an address of /proc/net/tcp, which is hexadecimal in little-endian words. On a big-endian host
// the port and the wildcard still come out right.
func kernelSocket(text string) netip.AddrPort {
	addressText, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(addressText)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	address, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
