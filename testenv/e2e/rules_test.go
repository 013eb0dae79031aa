package e2e

import (
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
)

// rules lists a node's iptables rules in both back ends and families, without counters, and its nftables tables.
func (l *lab) rules(node string) []string {
	l.t.Helper()
	out := l.sh(node, `for save in iptables-nft-save ip6tables-nft-save iptables-legacy-save ip6tables-legacy-save; do
			$save 2>/dev/null | sed -E "/^#/d; s/ \[[0-9]+:[0-9]+\]$//; s/^/$save /"
		done
		nft list tables`)
	return strings.Split(strings.TrimSpace(out), "\n")
}

// proxyRules is what kube-proxy made, by a rule of its own: whatever names a KUBE- chain that is not known to be
// someone else's.
func (l *lab) proxyRules(node string) []string {
	l.t.Helper()
	others := regexp.MustCompile(`KUBE-(FIREWALL|KUBELET-CANARY|IPTABLES-HINT|PLANTED)\b`)
	return slices.DeleteFunc(l.rules(node), func(line string) bool {
		line = others.ReplaceAllString(line, "")
		return !strings.Contains(line, "KUBE-") && !strings.HasSuffix(line, " kube-proxy")
	})
}

// plant adds rules that a careless clean-up would take, and returns a check that they and the kubelet's are unchanged.
func (l *lab) plant(node string) (check func()) {
	l.t.Helper()
	const rules = `-t nat -%s KUBE-PLANTED
		-t nat -%s KUBE-PLANTED -d 192.0.2.1 -j RETURN
		-t nat -%s PREROUTING -j KUBE-PLANTED
		-t filter -%s INPUT -s 192.0.2.2 -m comment --comment planted-for-KUBE -j ACCEPT`
	apply := func(chain, rule string, reverse bool) {
		lines := strings.Split(strings.ReplaceAll(strings.Replace(rules, "%s", chain, 1), "%s", rule), "\n")
		if reverse {
			slices.Reverse(lines)
		}
		for _, line := range lines {
			l.sh(node, "iptables -w "+line)
		}
	}
	apply("N", "A", false)
	l.sh(node, "nft add table ip planted-kube-proxy")
	l.t.Cleanup(func() {
		apply("X", "D", true)
		l.sh(node, "nft delete table ip planted-kube-proxy")
	})
	foreign := func() []string {
		kept := regexp.MustCompile(`(?i)planted|KUBE-(KUBELET-CANARY|IPTABLES-HINT)|(-j|-A) KUBE-FIREWALL`)
		return slices.DeleteFunc(l.rules(node), func(line string) bool { return !kept.MatchString(line) })
	}
	before := foreign()
	return func() {
		l.t.Helper()
		assert.Equal(l.t, before, foreign(), "the foreign rules of %s", node)
	}
}

// isClean checks that nothing of kube-proxy's is left on the nodes.
func (l *lab) isClean(nodes ...string) {
	l.t.Helper()
	status := l.status()
	for _, node := range nodes {
		assert.Equal(l.t, none, l.formOf(node), node)
		assert.Empty(l.t, l.proxyRules(node), node)
		assert.Equal(l.t, none, status[node].State, node)
		assert.Equal(l.t, new(0), status[node].Leftovers, node)
	}
}
