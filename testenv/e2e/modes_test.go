//go:build e2e

package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestRemovalInEachMode(t *testing.T) {
	for name, setUp := range map[string]func(*lab){
		"iptables-nft": func(*lab) {},
		"iptables-legacy": func(l *lab) {
			l.t.Cleanup(func() { l.setBackend("w1", cluster.NFT) })
			l.setBackend("w1", cluster.Legacy)
			require.Contains(l.t, l.sh("w1", "iptables-legacy-save"), "KUBE-SVC-")
		},
		"nftables": func(l *lab) {
			l.t.Cleanup(func() { l.must(l.SetMode(l.ctx, cluster.IPTables)) })
			l.must(l.SetMode(l.ctx, cluster.NFTables))
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := sharedLab(t)
			setUp(l)
			start, foreignRulesStay := l.contents(), l.plant("w1")
			require.NotEmpty(t, l.proxyRules("w1"))
			l.connectable(func() {
				l.startReplacement()
				l.addingRules("w1", func() { l.succeeds("run", removal()...) })
			})
			l.isClean(l.Nodes()...)
			foreignRulesStay()
			l.isSettled(removal()...)
			l.connectable(func() { l.rollsBackTo(start) })
			assert.NotEmpty(t, l.proxyRules("w1"))
		})
	}
}

func (l *lab) setBackend(node string, backend cluster.Backend) {
	l.t.Helper()
	l.must(l.SetBackend(l.ctx, node, backend))
	l.must(l.AwaitProxies(l.ctx, node))
	// The reboot also ended the node's pods of web, and the API takes a moment to tell.
	l.kubectl("delete", "pods", "-l", "app=web", "--field-selector", "spec.nodeName="+node)
	l.kubectl("rollout", "status", "deployment/web", "--timeout", patience.String())
}

// addingRules keeps adding rules to a chain that kube-proxy also uses while act runs, and checks that none is lost.
func (l *lab) addingRules(node string, act func()) {
	l.t.Helper()
	var added strings.Builder
	adder := l.NodeCommand(l.ctx, node, "sh", "-c", `while [ ! -e /run/enough ]; do
		! iptables -w -t nat -A OUTPUT -d 192.0.2.3 -m comment --comment racer || echo; sleep 0.05; done`)
	adder.Stdout = &added
	l.must(adder.Start())
	func() {
		defer func() {
			l.sh(node, "touch /run/enough")
			l.must(adder.Wait())
		}()
		act()
	}()
	assert.Equal(l.t, strconv.Itoa(added.Len())+"\n", l.sh(node, "iptables-save -t nat | grep -c racer"))
	l.sh(node, "rm /run/enough; while iptables -w -t nat -D OUTPUT -d 192.0.2.3 -m comment --comment racer 2>/dev/null; do :; done")
}

// changeMode checks that the nodes run in the new mode, with nothing of another left.
func (l *lab) changeMode(mode cluster.Mode, nodes ...string) {
	l.t.Helper()
	args := []string{"-e", "kube_proxy_mode=" + string(mode), "--change-mode", "--wait-timeout", "5m", "--limit", strings.Join(nodes, ",")}
	l.succeeds("run", args...)
	l.runsMode(mode, nodes...)
	l.succeeds("run", args...).says("changed: 0")
}

func (l *lab) runsMode(mode cluster.Mode, nodes ...string) {
	l.t.Helper()
	for _, node := range nodes {
		assert.Equal(l.t, string(mode), l.sh(node, `curl -fsSm10 "$1"`, l.MetricsURL("/proxyMode")))
		rules := l.proxyRules(node)
		has := func(text string) bool {
			return slices.ContainsFunc(rules, func(rule string) bool { return strings.Contains(rule, text) })
		}
		assert.Equal(l.t, mode == cluster.NFTables, has("table ip"), "nftables tables on %s", node)
		assert.Equal(l.t, mode != cluster.NFTables, has("KUBE-"), "iptables chains on %s", node)
		assert.Equal(l.t, mode == cluster.IPTables, has("KUBE-SVC-"), "the iptables mode's chains on %s", node)
		assert.Equal(l.t, mode == cluster.IPVS, has("KUBE-IPVS-"), "the IPVS mode's chains on %s", node)
		assert.NotRegexp(l.t, "KPMIG|kpmigrate", strings.Join(l.rules(node), "\n"), "a bridge on %s", node)
	}
}

func TestModeChange(t *testing.T) {
	l := sharedLab(t)
	l.storesNothing(func() { l.succeeds("run", "-e", "kube_proxy_mode=nftables").says("--change-mode") })
	for _, mode := range []cluster.Mode{cluster.NFTables, cluster.IPTables} {
		l.harmless(func() { l.changeMode(mode, l.Nodes()...) })
	}
}

func TestStaleRulesAndHalfAChangeAreDrift(t *testing.T) {
	l := sharedLab(t)
	drifts := func(args ...string) result {
		return l.start("plan", append(args, "--detailed-exitcode")...).wait().exits(2)
	}
	l.step("rules in the other back end, and a bridge", func(l *lab) {
		l.sh("w1", "iptables-nft-save -t nat | iptables-legacy-restore")
		l.sh("w2", "nft add table ip kpmigrate-bridge")
		require.Contains(l.t, l.sh("w1", "iptables-legacy-save"), "KUBE-SVC-")
		drifts()
		l.harmless(func() { l.succeeds("run") })
		assert.NotContains(l.t, l.sh("w1", "iptables-legacy-save"), "KUBE-S")
		assert.Contains(l.t, l.sh("w1", "iptables-nft-save"), "KUBE-SVC-")
		assert.NotContains(l.t, l.sh("w2", "nft list tables"), "kpmigrate")
		l.succeeds("plan", "--detailed-exitcode")
		l.sh("w1", "iptables-legacy -t nat -F; iptables-legacy -t nat -X")
	})
	l.step("a mode on one node", func(l *lab) {
		l.changeMode(cluster.NFTables, "w1")
		drifts("-e", "kube_proxy_mode=nftables").says("--change-mode to finish the change")
	})
}

func TestNodePortsOnLocalhostAreNotLostUnasked(t *testing.T) {
	l := sharedLab(t)
	args := []string{"-e", "kube_proxy_mode=nftables", "--change-mode", "--limit", "w2"}
	l.succeeds("plan", args...)
	// The counter lasts until a reboot, or until it is deleted with the rules.
	l.sh("w2", "for i in 1 2 3; do curl -fsSm10 http://127.0.0.1:$1; done", strconv.Itoa(cluster.WebNodePort))
	l.storesNothing(func() { l.fails("run", args...).says("counted 3 connections", "--allow=localhost-nodeports") })
	l.succeeds("run", append(args, "--allow", "localhost-nodeports")...)
}
