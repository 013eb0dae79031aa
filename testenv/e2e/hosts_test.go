//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// Each of the three hosts reads the kernel in another way: with python3, with perl, and with the image's programs.
func TestHostsOfEachKindAreJudgedAlike(t *testing.T) {
	l := ownLab(t, cluster.Options{Hosts: threeHosts(cluster.RHEL, cluster.Debian11, cluster.Flatcar)})
	l.step("every check runs", func(l *lab) {
		for name, node := range l.status() {
			assert.Equal(l.t, daemonSet, node.State, "%s: %s", name, node.Reason)
		}
		assert.NotContains(l.t, l.succeeds("plan", "--to", static).stdout, "not checked: the proxy's")
	})
	l.step("a change of mode is bridged", func(l *lab) {
		l.harmless(func() { l.runsWhereAccepted("--mode", "nftables") })
		l.runsMode(cluster.NFTables, l.Nodes()...)
	})
	l.step("the loss of one rule is named", func(l *lab) {
		const handle = `nft -a list chain ip kube-proxy services | sed -n 's/.*@service-ips.* handle //p'`
		for _, node := range l.Nodes() {
			l.sh(node, `nft delete rule ip kube-proxy services handle "$(`+handle+`)"`)
		}
		for name, node := range l.status() {
			assert.Contains(l.t, node.Reason, "chain services no longer leads to service-ips", name)
		}
	})
}
