//go:build linux

package netfilter_test

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

const (
	podBackend  = "10.244.0.2:8080"
	nodeBackend = "10.0.0.2:8080"
)

func nodeAddress() netip.Addr { return netip.MustParseAddr("10.0.0.2") }

// paperIPVS is a node with IPVS mode's sets, rules and addresses, whose virtual servers are a file. So it works on any
// kernel, and whatever connects has gone through the diversion.
type paperIPVS struct {
	*host
	client    *host
	diversion *netfilter.Diversion
}

func newPaperIPVS(t *testing.T, outsiders string) *paperIPVS {
	node, client := wiredNode(t)
	node.sh(`ip link add kube-ipvs0 type bridge
		for a in 10.96.0.80 10.96.0.81 203.0.113.9 fd00:96::80; do ip addr add $a dev kube-ipvs0; done
		ipset restore <<'END'
create KUBE-CLUSTER-IP hash:ip,port
add KUBE-CLUSTER-IP 10.96.0.80,tcp:80
add KUBE-CLUSTER-IP 10.96.0.81,tcp:80
create KUBE-6-CLUSTER-IP hash:ip,port family inet6
add KUBE-6-CLUSTER-IP fd00:96::80,tcp:80
create KUBE-NODE-PORT-TCP bitmap:port range 0-65535
add KUBE-NODE-PORT-TCP 30080
add KUBE-NODE-PORT-TCP 30081
create KUBE-NODE-PORT-LOCAL-TCP bitmap:port range 0-65535
add KUBE-NODE-PORT-LOCAL-TCP 30081
create KUBE-LOOP-BACK hash:ip,port,ip
add KUBE-LOOP-BACK 10.244.0.2,tcp:8080,10.244.0.2
create KUBE-LOAD-BALANCER hash:ip,port
add KUBE-LOAD-BALANCER 203.0.113.9,tcp:80
create KUBE-LOAD-BALANCER-FW hash:ip,port
add KUBE-LOAD-BALANCER-FW 203.0.113.9,tcp:80
create KUBE-LOAD-BALANCER-SOURCE-CIDR hash:ip,port,net
add KUBE-LOAD-BALANCER-SOURCE-CIDR 203.0.113.9,tcp:80,192.0.2.0/29
add KUBE-LOAD-BALANCER-SOURCE-CIDR 203.0.113.9,tcp:80,192.0.2.4/30
END
		for c in iptables ip6tables; do
			$c-nft -t nat -N KUBE-SERVICES; $c-nft -t nat -N KUBE-MARK-MASQ; $c-nft -t nat -A KUBE-MARK-MASQ -j MARK --or-mark 0x2000
		done
		iptables-nft -t nat -A KUBE-SERVICES ` + outsiders + ` -m comment --comment "a b" -m set --match-set KUBE-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ`)
	client.sh("ip addr add 192.0.2.7/32 dev node; ip addr add 192.0.2.8/32 dev node")
	n := &paperIPVS{host: node, client: client}
	n.diversion = netfilter.NewDiversion(runnerFunc(func(script string) ([]byte, error) {
		return node.Run(t.Context(), strings.ReplaceAll(script, "/proc/net/ip_vs", "/run/ip_vs"))
	}), netfilter.Scope{}, nodeAddress())
	return n
}

// follow takes the servers as "ADDRESS [persistent] REAL-SERVER...". One in brackets has the weight 0.
func (n *paperIPVS) follow(lease time.Duration, servers ...string) netfilter.Traffic {
	n.t.Helper()
	hex := func(text string) string {
		e := netip.MustParseAddrPort(text)
		if e.Addr().Is6() {
			return fmt.Sprintf("[%s]:%04X", e.Addr().StringExpanded(), e.Port())
		}
		return fmt.Sprintf("%08X:%04X", binary.BigEndian.Uint32(e.Addr().AsSlice()), e.Port())
	}
	var table strings.Builder
	for _, server := range servers {
		words := strings.Fields(strings.Replace(server, " persistent", "", 1))
		fmt.Fprintf(&table, "TCP  %s rr %s\n", hex(words[0]), map[bool]string{true: " persistent 2700000 FFFFFFFF"}[strings.Contains(server, "persistent")])
		for _, backend := range words[1:] {
			fmt.Fprintf(&table, "  -> %s      Masq    %d      2          5\n", hex(strings.Trim(backend, "()")), 1-strings.Count(backend, "("))
		}
	}
	n.sh("cat >/run/ip_vs <<'END'\n" + table.String() + "END")
	traffic, err := n.diversion.Follow(n.t.Context(), lease)
	require.NoError(n.t, err)
	return traffic
}

// paths connects many times, and returns where conntrack sent that, as "SERVER from CLIENT".
func (n *paperIPVS) paths(from *host, address string) []string {
	n.t.Helper()
	n.sh("conntrack -F 2>/dev/null")
	for range 24 {
		require.NoError(n.t, from.request(address))
	}
	return strings.Split(strings.TrimSpace(n.sh(`conntrack -L -p tcp 2>/dev/null | sed -E 's/.*src=([^ ]*) dst=([^ ]*).*/\1 from \2/' | sort -u`)), "\n")
}

func TestDiversionDoesWhatTheVirtualServersDo(t *testing.T) {
	t.Parallel()
	for name, programs := range map[string][]string{
		"perl": {"perl", "nft", "xtables-nft-multi"}, "python3": {"python3", "nft", "xtables-nft-multi"}, "programs": everyTool(),
	} {
		t.Run(name, func(t *testing.T) {
			n := newPaperIPVS(t, "! -s 10.244.0.0/16")
			n.only(programs...)
			traffic := n.follow(time.Hour,
				clusterIP+" "+podBackend+" "+nodeBackend+" (10.244.0.3:8080)", "10.96.0.81:80 persistent "+podBackend+" "+nodeBackend,
				nodePort+" "+podBackend, "10.0.0.2:30081 "+podBackend, "203.0.113.9:80 "+podBackend, "[fd00:96::80]:80 [fd00::2]:8080",
				"10.0.0.2:443 "+podBackend)
			assert.Equal(t, netfilter.Traffic{Servers: 6, Open: 18, Foreign: []string{"tcp 10.0.0.2:443"}}, traffic)

			const masqueraded = "10.244.0.2 from 10.244.0.1"
			assert.Equal(t, []string{"10.0.0.2 from 172.16.0.2", masqueraded}, n.paths(n.client, clusterIP))
			assert.Len(t, n.paths(n.client, "10.96.0.81:80"), 1, "session affinity")
			assert.Equal(t, []string{masqueraded}, n.paths(n.client, nodePort))
			assert.NoError(t, n.request("[fd00:96::80]:80"))
			assert.Error(t, n.client.request("10.0.0.2:443"), "a foreign server is left to IPVS")

			n.client.sh("ip route replace default via 172.16.0.1 src 192.0.2.7")
			assert.Equal(t, []string{"10.244.0.2 from 192.0.2.7"}, n.paths(n.client, "10.0.0.2:30081"), "externalTrafficPolicy: Local")
			assert.Equal(t, []string{masqueraded}, n.paths(n.client, "203.0.113.9:80"))
			n.client.sh("ip route replace default via 172.16.0.1 src 192.0.2.8")
			assert.Error(t, n.client.request("203.0.113.9:80"), "loadBalancerSourceRanges")
		})
	}
}

func TestDiversionMasqueradesAsTheProxyDoes(t *testing.T) {
	t.Parallel()
	for outsiders, from := range map[string]string{"": "10.244.0.1", "! -s 192.0.2.0/24": "192.0.2.7", "! -i cli+": "192.0.2.7", "! -i pod": "10.244.0.1"} {
		n := newPaperIPVS(t, outsiders)
		n.client.sh("ip route replace default via 172.16.0.1 src 192.0.2.7")
		n.follow(time.Hour, clusterIP+" "+podBackend)
		assert.Equal(t, []string{"10.244.0.2 from " + from}, n.paths(n.client, clusterIP), outsiders)
	}
}

func TestDiversionLetsAPodReachItself(t *testing.T) {
	t.Parallel()
	n := newPaperIPVS(t, "! -s 172.16.0.0/24")
	n.client.serveEcho()
	n.sh("ipset add KUBE-LOOP-BACK 172.16.0.2,tcp:8080,172.16.0.2")
	n.follow(time.Hour, clusterIP+" 172.16.0.2:8080")
	assert.Equal(t, []string{"172.16.0.2 from 172.16.0.1"}, n.paths(n.client, clusterIP))
}

func TestDiversionFollowsAndThenStepsAside(t *testing.T) {
	t.Parallel()
	n := newPaperIPVS(t, "")
	n.follow(time.Hour, clusterIP+" "+podBackend, "203.0.113.9:80 "+podBackend)
	n.follow(time.Hour, clusterIP+" "+nodeBackend, nodePort+" "+podBackend)
	assert.Equal(t, []string{"10.0.0.2 from 172.16.0.2"}, n.paths(n.client, clusterIP))
	assert.NoError(t, n.client.request(nodePort))
	assert.NotContains(t, n.sh("nft list table ip kpmigrate-bridge"), "203.0.113.9")

	n.sh("nft delete table ip kpmigrate-bridge")
	n.follow(time.Hour, clusterIP+" "+nodeBackend)
	assert.NoError(t, n.client.request(clusterIP), "it is written again")

	n.follow(time.Second, clusterIP+" "+podBackend)
	require.Eventually(t, func() bool { return n.client.request(clusterIP) != nil }, time.Minute, 100*time.Millisecond, "the lease runs out")
	n.sh("ip link delete kube-ipvs0")
	assert.NoError(t, n.client.request(clusterIP), "it still serves what IPVS cannot")
	assert.Zero(t, n.follow(time.Hour).Servers)
	assert.NoError(t, n.client.request(clusterIP), "with no server to copy, it stays")
}

func TestDivertedConnectionsOutlastTheInterface(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*host){"iproute2": func(*host) {}, "busybox": func(h *host) { h.only(everyTool()...) }} {
		t.Run(name, func(t *testing.T) {
			n := newPaperIPVS(t, "! -s 10.244.0.0/16")
			setUp(n.host)
			routes := n.sh("ip -4 route show table local")
			n.follow(time.Hour, clusterIP+" "+podBackend)
			assert.Equal(t, []netfilter.Count{{Kind: "mode-change bridges", N: 1}}, n.clean(netfilter.Scope{Keep: "ipvs"}).Counts)
			assert.Equal(t, routes, n.sh("ip -4 route show table local"))

			n.follow(time.Hour, clusterIP+" "+podBackend)
			var open []net.Conn
			for _, from := range []*host{n.host, n.client} {
				conn, err := from.dial("tcp", clusterIP)
				require.NoError(t, err)
				t.Cleanup(func() { _ = conn.Close() })
				open = append(open, conn)
			}
			n.start(nftablesProxy())
			n.clean(netfilter.Scope{Keep: "nftables"})
			assert.NotRegexp(t, "kube-ipvs0|KUBE-|kpmigrate", strings.Join(n.state(), "\n"))
			for _, conn := range open {
				assert.NoError(t, echo(conn))
			}
		})
	}
}

func TestModelDiverts(t *testing.T) {
	model := &netfiltertest.Node{}
	model.Start("ipvs")
	model.SetOpenConnections(3)
	traffic, err := netfilter.NewDiversion(model, netfilter.Scope{}, nodeAddress()).Follow(t.Context(), time.Minute)
	require.NoError(t, err)
	assert.Equal(t, netfilter.Traffic{Servers: 1, Open: 3, Foreign: []string{}}, traffic)
	model.Start("nftables")
	assert.True(t, model.Bridged())
	_, err = netfilter.Clean(t.Context(), model, netfilter.Scope{Keep: "nftables"})
	require.NoError(t, err)
	assert.False(t, model.Bridged())
	assert.Equal(t, []string{"nftables"}, model.Modes())
}
