//go:build linux

package netfilter_test

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

const (
	clusterIP = "10.96.0.80:80"
	nodePort  = "10.0.0.2:30080"
)

// wiredNode is a node between a client and a pod. The pod has no route to the client, so only masqueraded
// connections work, and it refuses those to a ClusterIP that nothing translated.
func wiredNode(t *testing.T) (node, client *host) {
	node, client, pod := newHost(t), newHost(t), newHost(t)
	node.sh(fmt.Sprintf(`echo 1 >/proc/sys/net/ipv4/ip_forward # this namespace's own
		ip link add client type veth peer name node netns %d; ip addr add 172.16.0.1/24 dev client; ip link set client up
		ip link add pod type veth peer name node netns %d; ip addr add 10.244.0.1/24 dev pod; ip link set pod up
		ip route add 10.96.0.0/16 via 10.244.0.2; ip route add 192.0.2.0/24 via 172.16.0.2`, client.pid, pod.pid))
	client.sh(`ip link del eth0; ip addr add 172.16.0.2/24 dev node; ip link set node up; ip route add default via 172.16.0.1`)
	pod.sh(`ip link del eth0; ip addr add 10.244.0.2/24 dev node; ip link set node up
		ip route add 10.0.0.2 via 10.244.0.1; ip route add 192.0.2.0/24 via 10.244.0.1; ip route add local 10.96.0.0/16 dev lo`)
	node.serveEcho()
	pod.serveEcho()
	return node, client
}

func (h *host) serveEcho() {
	var listener net.Listener
	require.NoError(h.t, h.inside(func() (err error) { listener, err = net.Listen("tcp", ":8080"); return err }))
	h.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 1))
				_ = conn.Close()
			}()
		}
	}()
}

func echo(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	if _, err := conn.Write([]byte("?")); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func (h *host) request(address string) error {
	conn, err := h.dial("tcp", address)
	if err != nil {
		return err
	}
	_ = conn.(*net.TCPConn).SetLinger(0) // spares the ports
	defer func() { _ = conn.Close() }()
	return echo(conn)
}

// hammer connects again and again, until the function that it returns is called.
func hammer(node, client *host, pause time.Duration) (stop func() (made, failed int64)) {
	var made, failed atomic.Int64
	var done atomic.Bool
	var loops sync.WaitGroup
	for h, address := range map[*host]string{node: clusterIP, client: nodePort} {
		loops.Go(func() {
			for ; !done.Load(); time.Sleep(pause) {
				made.Add(1)
				if h.request(address) != nil {
					failed.Add(1)
				}
			}
		})
	}
	stop = func() (int64, int64) { done.Store(true); loops.Wait(); return made.Load(), failed.Load() }
	node.t.Cleanup(func() { stop() })
	return stop
}

func (h *host) bridge(from string) bool {
	h.t.Helper()
	changed, err := netfilter.Bridge(h.t.Context(), h, from, netfilter.Scope{})
	require.NoError(h.t, err)
	return changed
}

func TestBridgeLosesNoConnection(t *testing.T) {
	for _, c := range []struct {
		backend, version string
		bridged          bool
	}{{"nft", newProxy, true}, {"legacy", oldProxy, true}, {"nft", newProxy, false}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			node, client := wiredNode(t)
			from := proxy{mode: "iptables", backend: c.backend, version: c.version}
			stop := node.start(from)
			for _, mode := range []string{"nftables", "iptables"} {
				var open []net.Conn
				hold := func() {
					for range 8 {
						conn, err := client.dial("tcp", nodePort)
						require.NoError(t, err)
						t.Cleanup(func() { _ = conn.Close() })
						open = append(open, conn)
					}
				}
				hold()
				count := hammer(node, client, time.Millisecond)
				if c.bridged {
					require.True(t, node.bridge(from.mode))
				}
				stop()
				from.mode = mode
				stop = node.start(from)
				hold()
				node.clean(netfilter.Scope{Keep: mode})
				made, failed := count()
				t.Logf("to %s: %d of %d new connections failed", mode, failed, made)
				if !c.bridged {
					assert.Positive(t, failed, "the control")
					continue
				}
				assert.Zero(t, failed)
				for _, conn := range open {
					assert.NoError(t, echo(conn))
				}
				assert.NotRegexp(t, "KPMIG|kpmigrate", strings.Join(node.state(), "\n"))
			}
		})
	}
}

func TestModelBridges(t *testing.T) {
	for _, c := range [][2]string{{"iptables", "nftables"}, {"nftables", "iptables"}} {
		model := &netfiltertest.Node{}
		model.Start(c[0])
		for _, want := range []bool{true, false} {
			changed, err := netfilter.Bridge(t.Context(), model, c[0], netfilter.Scope{})
			require.NoError(t, err)
			assert.Equal(t, want, changed)
		}
		model.Stop()
		model.Start(c[1])
		assert.True(t, model.Bridged())
		removed, err := netfilter.Clean(t.Context(), model, netfilter.Scope{Keep: c[1]})
		require.NoError(t, err)
		assert.Contains(t, removed.Counts, netfilter.Count{Kind: "mode-change bridges", N: 1})
		assert.False(t, model.Bridged())
		assert.Equal(t, []string{c[1]}, model.Modes())
	}
}

// inTheGap leaves the node as a starting proxy does: with none of the old mode's rules, and none of its own.
func (h *host) inTheGap(p proxy) {
	_ = h.proxyCleanup(p).Run()
	require.NotRegexp(h.t, "KUBE-SVC|nft ip kube-proxy ", strings.Join(h.state(), "\n"))
}

func TestBridgeFollowsTheRulesAndIsALeftover(t *testing.T) {
	for _, p := range []proxy{nftBackend(), legacyBackend(), nftablesProxy()} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			h, before := dirtyHost(t, proxy{mode: p.mode, backend: p.backend, services: 1})
			const copied = `{ iptables-nft-save; iptables-legacy-save; } | grep KPMIG || nft list table ip kpmigrate-bridge`
			require.True(t, h.bridge(p.mode))
			assert.Contains(t, h.sh(copied), "10.245.0.1")

			h.start(p)
			require.True(t, h.bridge(p.mode), "a Service has gone")
			assert.NotRegexp(t, `-d 10\.97\.0\.1/|10\.97\.0\.1 \. tcp`, h.sh(copied))
			changed, err := netfilter.Bridge(t.Context(), h.readOnly(), p.mode, netfilter.Scope{})
			require.NoError(t, err)
			assert.False(t, changed)

			scope := netfilter.Scope{Keep: p.mode}
			text, err := netfilter.Describe(t.Context(), h.readOnly(), scope)
			require.NoError(t, err)
			assert.NotRegexp(t, "(-A|-N) KUBE-|table ip6? kube-proxy", text)
			live := slices.DeleteFunc(h.state(), regexp.MustCompile("KPMIG|kpmigrate").MatchString)
			assert.Equal(t, []netfilter.Count{{Kind: "mode-change bridges", N: 1}}, h.clean(scope).Counts)
			assert.Equal(t, live, h.state())
			assert.Empty(t, without(before, live))
		})
	}
}

func TestBridgeAloneServesAndIsRemoved(t *testing.T) {
	for _, p := range []proxy{nftBackend(), nftablesProxy()} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			node, client := wiredNode(t)
			node.plantForeign(p.backend)
			node.sh("iptables-nft -P FORWARD ACCEPT")
			client.sh("ip addr add 192.0.2.7/32 dev node")
			before := node.state()
			stop := node.start(p)
			node.only(everyTool()[0], "perl") // nft is the proxy's
			require.True(t, node.bridge(p.mode))
			stop()
			node.inTheGap(p)

			if p.mode == "iptables" { // the only mode that makes up for it
				node.sh("iptables-nft -P FORWARD DROP")
			}
			for range 16 {
				require.NoError(t, client.request(nodePort))
			}
			node.sh("iptables-nft -P FORWARD ACCEPT")
			node.sendUDP() // in both families
			const loadBalancer = "203.0.113.9:80"
			reached := func() string { return node.sh("conntrack -L -p tcp --reply-port-src 8080 --orig-dst 203.0.113.9") }
			require.Error(t, client.request(loadBalancer))
			assert.Empty(t, reached(), "loadBalancerSourceRanges")
			client.sh("ip route replace default via 172.16.0.1 src 192.0.2.7")
			assert.NoError(t, client.request(loadBalancer))
			assert.NotEmpty(t, reached())

			node.only(append(everyTool(), "perl")...)
			_, err := netfilter.Bridge(t.Context(), node.readOnly(), p.mode, netfilter.Scope{})
			assert.ErrorIs(t, err, netfilter.ErrNothingToBridge, "the bridge stays")
			assert.Contains(t, node.clean(netfilter.Scope{}).Counts, netfilter.Count{Kind: conntrackKind, N: 3})
			assert.Equal(t, before, node.state())
		})
	}
}

func TestBridgeReplacesOneOfTheOtherMode(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, nftBackend())
	require.True(t, h.bridge("iptables"))
	h.start(nftablesProxy())()
	require.True(t, h.bridge("nftables"))
	assert.NotContains(t, strings.Join(h.state(), "\n"), "KPMIG")
	h.start(nftBackend())()
	require.True(t, h.bridge("iptables"))
	assert.NotContains(t, h.sh("nft list tables"), "kpmigrate")
}

func TestNoBridge(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, nftablesProxy())
	h.only("perl")
	for from, reason := range map[string]string{"ipvs": "IPVS", "nftables": "offers nft", "iptables": "offers iptables-nft"} {
		changed, err := netfilter.Bridge(t.Context(), h.readOnly(), from, netfilter.Scope{})
		assert.False(t, changed)
		assert.ErrorIs(t, err, netfilter.ErrNoBridge)
		assert.ErrorContains(t, err, reason)
	}
}

func TestCountString(t *testing.T) {
	for want, c := range map[string]netfilter.Count{
		"1 nfacct counter":       {Kind: "nfacct counters", N: 1},
		"2 nfacct counters":      {Kind: "nfacct counters", N: 2},
		"1 UDP conntrack entry":  {Kind: conntrackKind, N: 1},
		"1 kube-ipvs0 interface": {Kind: "kube-ipvs0 interface", N: 1},
	} {
		assert.Equal(t, want, c.String())
	}
}
