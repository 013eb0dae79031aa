//go:build linux

package netfilter_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

const excludedCIDR = "192.0.2.0/25"

func ipvsProxy() proxy { return proxy{mode: "ipvs", backend: "nft"} }

func ipvsScope() netfilter.Scope {
	return netfilter.Scope{ExcludeCIDRs: []string{excludedCIDR}, NodePorts: []int32{30053, 30054, 30080, 30081}}
}

func hasIPVS(t testing.TB) bool {
	return newHost(t).command(t.Context(), fullPath, "sh", "-c", "ipvsadm -Ln && ip link add name test0 type dummy").Run() == nil
}

// needIPVS skips even in CI: TestIPVSCleanUpOnTheGuest in testenv/e2e runs these tests on a kernel that has IPVS.
func needIPVS(t testing.TB) {
	if !hasIPVS(t) {
		t.Skip("SKIPPED: needs ipvsadm and a kernel with IPVS and dummy interfaces")
	}
}

// plantServers adds what keepalived or kube-vip might have.
func (h *host) plantServers() {
	h.sh(`for a in 192.0.2.10 192.0.2.130; do ip addr replace $a/32 dev eth0; done
		ipvsadm -R <<'END'
-A -t 192.0.2.10:443 -s wlc -p 600
-a -t 192.0.2.10:443 -r 10.244.9.9:443 -m
-A -t 192.0.2.130:443 -s rr
-A -t [fd00::2]:443 -s rr
-A -f 7 -s rr
END`)
}

func dirtyIPVSHost(t testing.TB) (*host, []string) {
	h := newHost(t)
	h.plantForeign("nft")
	h.plantServers()
	before := h.state()
	h.sh("ipvsadm -C")
	h.start(ipvsProxy())()
	h.plantServers() // a running proxy would delete some of them
	return h, before
}

func TestIPVSRemovalLeavesOnlyWhatIsForeign(t *testing.T) {
	needIPVS(t)
	for name, programs := range map[string][]string{
		"perl": {"perl", "xtables-nft-multi"}, "python3": {"python3", "xtables-nft-multi"}, "programs": append(everyTool(), "ipvsadm"),
	} {
		t.Run(name, func(t *testing.T) {
			h, before := dirtyIPVSHost(t)
			h.sendUDP()
			h.only("xtables-nft-multi", "ipset", "conntrack")
			assert.Contains(t, strings.Join(h.survey().Leftovers(ipvsScope()).Missing, "\n"), "install ipvsadm, perl or python3")

			h.only(programs...)
			survey, scope := h.survey(), ipvsScope()
			require.NoError(t, survey.Supports("ipvs", "lc"))
			for _, mode := range []string{"iptables", "nftables"} {
				require.NoError(t, survey.Supports(mode, ""))
			}
			require.ErrorContains(t, survey.Supports("ipvs", "absent"), "(ip_vs_absent)")
			scope.Keep = "ipvs"
			assert.Equal(t, []string{"tcp 192.0.2.130:443", "tcp [fd00::2]:443"}, survey.ForeignVirtualServers(scope))
			scope.Keep = "nftables"
			assert.Equal(t, []string{"fwmark 7", "tcp 192.0.2.10:443", "tcp 192.0.2.130:443", "tcp [fd00::2]:443"}, survey.ForeignVirtualServers(scope))

			// The node's own evidence is enough.
			assert.Contains(t, h.clean(netfilter.Scope{}).Counts, netfilter.Count{Kind: "ipsets", N: 34})
			assert.Equal(t, before, h.state())
			assert.Equal(t, []string{"dst=192.0.2.53"}, h.udpDestinations())
		})
	}
}

func TestIPVSFinishesAfterTheEvidenceIsGone(t *testing.T) {
	needIPVS(t)
	h, before := dirtyIPVSHost(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := netfilter.Clean(ctx, runnerFunc(func(script string) ([]byte, error) {
		if netfiltertest.Changes(script) {
			defer cancel()
			script = strings.Replace(script, "\ndelete server <<", "\n: <<", 1) // as if that one step had failed
		}
		return h.Run(ctx, script)
	}), netfilter.Scope{})
	require.ErrorIs(t, err, context.Canceled)
	require.NotContains(t, strings.Join(h.state(), "\n"), "kube-ipvs0")
	removed, err := netfilter.Clean(t.Context(), h, netfilter.Scope{})
	require.NoError(t, err)
	assert.Equal(t, "IPVS virtual servers", removed.Counts[0].Kind)
	assert.Equal(t, before, h.state())
}

func TestIPVSServersThatKubeRouterTookOverStay(t *testing.T) {
	needIPVS(t)
	h, before := dirtyIPVSHost(t)
	servers := slices.DeleteFunc(without(h.state(), before), func(line string) bool { return !strings.HasPrefix(line, "ipvs ") })
	h.clean(netfilter.Scope{KeepVirtualServers: true})
	assert.ElementsMatch(t, slices.Concat(before, servers), h.state())
}

func TestIPVSChangeOfMode(t *testing.T) {
	needIPVS(t)
	for _, c := range [][2]proxy{{nftBackend(), ipvsProxy()}, {ipvsProxy(), nftBackend()}, {ipvsProxy(), nftablesProxy()}} {
		t.Run(c[0].mode+" to "+c[1].mode, func(t *testing.T) { changeMode(t, c[0], c[1]) })
	}
}

func TestIPVSModelAgreesWithARealNode(t *testing.T) {
	needIPVS(t)
	agreeWithModel(t, "ipvs", "iptables")
}

// Each departure has real proxies, and connections from the node and from outside, before and during the diversion.
func TestIPVSIsLeftWithNoFailedConnection(t *testing.T) {
	needIPVS(t)
	node, client := wiredNode(t)
	hold := func() (open []net.Conn) {
		for h, addresses := range map[*host][]string{node: {clusterIP, clusterIP}, client: {clusterIP, clusterIP, nodePort, nodePort}} {
			for _, address := range addresses {
				conn, err := h.dial("tcp", address)
				require.NoError(t, err)
				t.Cleanup(func() { _ = conn.Close() })
				require.NoError(t, echo(conn))
				open = append(open, conn)
			}
		}
		return open
	}
	works := func(open []net.Conn, what string) {
		for _, conn := range open {
			assert.NoError(t, echo(conn), "%s, from %s to %s", what, conn.LocalAddr(), conn.RemoteAddr())
		}
	}
	lossless := func(what string, change func()) {
		count := hammer(node, client, 250*time.Millisecond) // more would starve the proxy on an emulated CPU
		change()
		made, failed := count()
		t.Logf("%s: %d of %d new connections failed", what, failed, made)
		assert.Zero(t, failed, what)
	}
	stop := node.start(ipvsProxy())
	leaveFor := func(next proxy) {
		old := hold()
		diversion := netfilter.NewDiversion(node, ipvsScope(), nodeAddress())
		open := func() int {
			traffic, err := diversion.Follow(t.Context(), time.Hour)
			require.NoError(t, err)
			return traffic.Open
		}
		open()
		diverted := hold()
		assert.Equal(t, len(old), open(), node.sh("cat /proc/net/ip_vs_conn; conntrack -L 2>&1 | grep ESTABLISHED; ss -tn"))
		works(old, "through IPVS")
		for _, conn := range old {
			require.NoError(t, conn.Close())
		}
		assert.Zero(t, open())
		stop()
		stop = node.start(next)
		node.clean(netfilter.Scope{Keep: next.mode})
		works(diverted, "diverted")
		assert.NotRegexp(t, "(?m)^ipvs |^ipset |kube-ipvs0|KUBE-IPVS|kpmigrate", strings.Join(node.state(), "\n"))
	}
	lossless("to nftables", func() { leaveFor(nftablesProxy()) })
	lossless("back to IPVS", func() {
		open := hold()
		node.bridge("nftables")
		stop()
		stop = node.start(ipvsProxy())
		node.clean(netfilter.Scope{Keep: "ipvs"})
		works(open, "through nftables")
		assert.NotRegexp(t, "nft ip6? (kube-proxy|kpmigrate)", strings.Join(node.state(), "\n"))
	})
	lossless("to iptables", func() { leaveFor(nftBackend()) })
}

// plantIPVSMode adds the least of what IPVS mode writes for one Service in each family, far sooner than a proxy would.
func (h *host) plantIPVSMode() {
	h.sh(`ip link add kube-ipvs0 type dummy; ip addr add 10.96.0.80/32 dev kube-ipvs0; ip addr add fd00:96::a/128 dev kube-ipvs0
		ipset create KUBE-CLUSTER-IP hash:ip,port; ipset add KUBE-CLUSTER-IP 10.96.0.80,tcp:80
		ipset create KUBE-6-CLUSTER-IP hash:ip,port family inet6; ipset add KUBE-6-CLUSTER-IP fd00:96::a,udp:53
		ipvsadm -A -t 10.96.0.80:80 -s rr; ipvsadm -a -t 10.96.0.80:80 -r 10.244.0.2:8080 -m
		ipvsadm -A -u [fd00:96::a]:53 -s rr
		printf '*nat\n:KUBE-MARK-MASQ -\n-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000\nCOMMIT\n' | iptables-nft-restore --noflush`)
}

func TestIPVSIsDivertedWithdrawnAndRemovedByEachNetlinkClient(t *testing.T) {
	needIPVS(t)
	for _, interpreter := range []string{"python3", "perl"} {
		t.Run(interpreter, func(t *testing.T) {
			h := newHost(t)
			h.plantServers()
			const everything = "ipvsadm -Sn; ipset list -n; ip -4 route show table local; nft list tables | grep -v nat || :"
			foreign := h.sh(everything)
			h.plantIPVSMode()
			planted := h.sh(everything)
			h.only(interpreter, "nft", "xtables-nft-multi")

			_, err := netfilter.NewDiversion(h, ipvsScope(), nodeAddress()).Follow(t.Context(), time.Minute)
			require.NoError(t, err)
			require.Regexp(t, "(?s)proto 107.*kpmigrate-bridge", h.sh(everything))
			_, err = h.Run(t.Context(), netfilter.WithdrawScript(ipvsScope()))
			require.NoError(t, err)
			assert.Equal(t, planted, h.sh(everything))

			_, err = netfilter.Clean(t.Context(), h, ipvsScope())
			require.NoError(t, err)
			assert.Equal(t, foreign, h.sh(everything))
		})
	}
}

// The manual names this as the one risk of leaving IPVS. When IPVS forgets a closed connection, ip_vs_conn_drop_conntrack
// deletes whichever conntrack entry has its addresses and ports by then.
func TestIPVSResetsADivertedConnectionThatReusesAPort(t *testing.T) {
	needIPVS(t)
	node, client := wiredNode(t)
	node.plantIPVSMode()
	node.sh(`echo 1 >/proc/sys/net/ipv4/vs/conntrack # this namespace's own, and as kube-proxy sets it
		ip route del 10.96.0.0/16
		ipvsadm -a -t 10.96.0.80:80 -r 10.0.0.2:8080 -m -w 0
		iptables-nft -t nat -A POSTROUTING -o pod -j MASQUERADE
		iptables-nft -t nat -N KUBE-SERVICES
		iptables-nft -t nat -A KUBE-SERVICES -m comment --comment "masquerade all" -m set --match-set KUBE-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ`)
	connectFrom := func(port int) (conn net.Conn) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: port}, Timeout: 10 * time.Second}
		require.NoError(t, client.inside(func() (err error) { conn, err = dialer.Dial("tcp", clusterIP); return err }))
		require.NoError(t, conn.(*net.TCPConn).SetLinger(0)) // IPVS then remembers it for 10 s, and not for two minutes
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, echo(conn))
		return conn
	}
	const reusedPort, freshPort = 41001, 41002
	remembered := func() bool {
		return strings.Contains(node.sh("cat /proc/net/ip_vs_conn"), fmt.Sprintf(" %04X ", reusedPort))
	}
	tracked := func(port int) bool { return node.sh(fmt.Sprintf("conntrack -L -p tcp --orig-port-src %d", port)) != "" }

	diversion := netfilter.NewDiversion(node, ipvsScope(), nodeAddress())
	// With several endpoints, chance does this.
	replaceEndpoint := func(old, next string) {
		node.sh(fmt.Sprintf("ipvsadm -e -t %[1]s -r %[2]s -m -w 0; ipvsadm -e -t %[1]s -r %[3]s -m -w 1", clusterIP, old, next))
		_, err := diversion.Follow(t.Context(), time.Hour)
		require.NoError(t, err)
	}

	throughIPVS := connectFrom(reusedPort)
	replaceEndpoint(podBackend, nodeBackend)
	require.NoError(t, throughIPVS.Close())
	reused := connectFrom(reusedPort)
	fresh := connectFrom(freshPort)

	require.Eventually(t, func() bool { return !remembered() }, time.Minute, time.Second, node.sh("cat /proc/net/ip_vs_conn"))
	assert.False(t, tracked(reusedPort), "the entry of the new connection goes with the old one")
	assert.True(t, tracked(freshPort))

	// A packet without an entry is balanced anew, and any other endpoint answers it with a reset.
	replaceEndpoint(nodeBackend, podBackend)
	assert.NoError(t, echo(fresh))
	assert.ErrorIs(t, echo(reused), syscall.ECONNRESET)
}
