//go:build linux

package netfilter_test

import (
	"net"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

// serveSSH greets each connection to the node's port 22, and returns a check that a client still hears that.
func serveSSH(node, client *host) (reachable func() bool) {
	var listener net.Listener
	require.NoError(node.t, node.inside(func() (err error) { listener, err = net.Listen("tcp", ":22"); return err }))
	node.t.Cleanup(func() { _ = listener.Close() })
	greeted := make(chan struct{}, 64)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			greeted <- struct{}{}
			_ = conn.Close()
		}
	}()
	return func() bool {
		conn, err := client.dial("tcp", "10.0.0.2:22")
		if err != nil {
			return false
		}
		defer func() { _ = conn.Close() }()
		_ = echo(conn) // it ends when the listener has closed the connection, or a pod has answered
		select {
		case <-greeted:
			return true
		default:
			return false
		}
	}
}

func ourRules(h *host) []string {
	return slices.DeleteFunc(h.state(), func(line string) bool { return !regexp.MustCompile("KPMIG|kpmigrate").MatchString(line) })
}

func TestAnOldIPTablesOnTheHostPlaysNoPartInABridge(t *testing.T) {
	t.Parallel()
	node, client := wiredNode(t)
	sshWorks := serveSSH(node, client)
	stop := node.start(nftBackend())
	node.withDebian11("perl")
	misprinted, err := node.Run(t.Context(), "xtables-nft-multi iptables -V; xtables-nft-multi iptables -t nat -S KUBE-NODEPORTS")
	require.NoError(t, err)
	require.Contains(t, string(misprinted), "v1.8.7")
	require.NotContains(t, string(misprinted), "--dport", "the control")

	require.NoError(t, node.survey().Bridgeable(netfilter.Scope{Keep: "iptables"}))
	require.True(t, node.bridge("iptables"))
	assert.True(t, sshWorks())
	stop()
	node.inTheGap(nftBackend())
	assert.True(t, sshWorks())
	assert.NoError(t, client.request(nodePort))
	assert.NotContains(t, node.sh("iptables-nft -S KPMIG-FORWARD"), `rules" -j ACCEPT`, "all forwarding would be accepted")

	node.start(nftablesProxy())
	node.clean(netfilter.Scope{Keep: "nftables"})
	assert.Empty(t, ourRules(node))
	require.True(t, node.bridge("nftables"), "nor does its old nft")
	assert.True(t, sshWorks())
}

func TestRulesThatOnlyAnOldIPTablesCanReadAreNotCopied(t *testing.T) {
	t.Parallel()
	h, before := dirtyHost(t, nftBackend())
	h.sendUDP()
	h.withDebian11("perl")
	scope := netfilter.Scope{Keep: "iptables"}
	assert.ErrorContains(t, h.survey().Bridgeable(scope), "Upgrade the host's iptables")
	changed, err := netfilter.Bridge(t.Context(), h.readOnly(), "iptables", scope)
	assert.False(t, changed)
	assert.ErrorIs(t, err, netfilter.ErrNoBridge)

	// A removal is exact all the same.
	h.clean(netfilter.Scope{NodePorts: []int32{30053}})
	assert.Equal(t, before, h.state())
	assert.Equal(t, []string{"dst=192.0.2.53"}, h.udpDestinations())
}

func TestWithoutAProxyTheImagesIPTablesReadsTheRules(t *testing.T) {
	t.Parallel()
	scope := netfilter.Scope{Keep: "iptables", Image: "example.test/kube-proxy:v1"}
	h, _ := dirtyHost(t, nftBackend())
	h.importImage(scope.Image)
	h.withDebian11("perl", "ctr")
	require.NoError(t, h.survey().Bridgeable(scope))
	_, err := netfilter.Bridge(t.Context(), h, "iptables", scope)
	require.NoError(t, err)
	assert.Contains(t, h.sh("iptables-nft -t nat -S KPMIG-NODEPORTS"), "--dport 30080")

	h.only("ctr", "python3") // as on RHEL
	_, err = h.Run(t.Context(), netfilter.WithdrawScript(scope))
	require.NoError(t, err)
	assert.Empty(t, ourRules(h))
}

func TestEachMisprintStopsTheCopy(t *testing.T) {
	const nat, filter = "rule iptables-nft nat -A ", "rule iptables-nft filter -A "
	listing := func(rule string) []string {
		return []string{"listing table ip kube-proxy {", "listing \tchain services {", "listing \t\t" + rule, "listing \t}"}
	}
	for _, c := range []struct {
		mode  string
		lines []string
	}{
		{"iptables", []string{nat + `KUBE-NODEPORTS -p tcp -m comment --comment "a --dport b" -j KUBE-EXT-NPX46M4PTMTKRN6Y`}},
		{"iptables", []string{nat + "KUBE-SERVICES -d 10.96.0.2/32 -p tcp -j KUBE-SVC-NPX46M4PTMTKRN6Y"}},
		{"iptables", []string{nat + "KUBE-SERVICES -p tcp --dport 22 -j KUBE-FW-NPX46M4PTMTKRN6Y"}},
		{"iptables", []string{nat + "KUBE-SERVICES -j KUBE-NODEPORTS"}},
		{"iptables", []string{nat + "KUBE-POSTROUTING -j RETURN"}},
		{"iptables", []string{filter + "KUBE-FORWARD -j ACCEPT"}},
		{"iptables", []string{filter + "KUBE-FORWARD -j DROP"}},
		{"nftables", listing("ip daddr @nodeport-ips meta l4proto vmap @service-nodeports")},
		{"nftables", listing("goto service-ULMVA6XW-default/web/tcp/")},
		{"nftables", listing("ip daddr . 0x6 [invalid type] . th dport vmap @service-ips")},
	} {
		model := &netfiltertest.Node{}
		model.Start(c.mode)
		model.Add(c.lines...)
		_, err := netfilter.Bridge(t.Context(), model, c.mode, netfilter.Scope{})
		assert.ErrorContains(t, err, "catch too much", c.lines)
		assert.False(t, model.Bridged(), c.lines)
	}
}

func TestANodeWithdrawsABridgeThatSwallowsItsSSHPort(t *testing.T) {
	const swallow = "-t nat -I KPMIG-SERVICES -p tcp --dport 22 -j DNAT --to-destination 10.244.0.2:8080"
	for name, c := range map[string]struct {
		proxy   proxy
		plant   string
		stopped bool
		equip   func(*host)
	}{
		"Debian 11":        {nftBackend(), "iptables-nft " + swallow, true, func(h *host) { h.withDebian11("perl") }},
		"BusyBox":          {nftBackend(), "iptables-nft " + swallow, false, func(h *host) { h.only() }},
		"legacy":           {legacyBackend(), "iptables-legacy " + swallow, true, func(h *host) { h.only(everyTool()...) }},
		"nftables, Python": {nftablesProxy(), "nft insert rule ip kpmigrate-bridge services tcp dport 22 dnat to 10.244.0.2:8080", false, func(h *host) { h.only("python3") }},
		"nftables, nft":    {nftablesProxy(), "nft insert rule ip kpmigrate-bridge services tcp dport 22 drop", true, func(h *host) { h.only(everyTool()...) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, client := wiredNode(t)
			sshWorks := serveSSH(node, client)
			stop := node.start(c.proxy)
			before := node.state()
			require.True(t, node.bridge(c.proxy.mode))
			node.sh(c.plant)
			require.False(t, sshWorks())
			if c.stopped {
				stop()
			}
			c.equip(node)
			for range 2 {
				_, err := node.Run(t.Context(), netfilter.WithdrawScript(netfilter.Scope{}))
				require.NoError(t, err)
			}
			assert.True(t, sshWorks())
			assert.NoError(t, client.request(nodePort))
			assert.Equal(t, before, node.state())
		})
	}
}

func TestAWithdrawalThatCannotLookFails(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.only("python3")
	_, err := h.Run(t.Context(), netfilter.WithdrawScript(netfilter.Scope{}))
	require.Error(t, err)
	assert.ErrorContains(t, err, "the host has no iptables-nft")
}
