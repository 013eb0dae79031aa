//go:build e2e || calico

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func switchover(more ...string) []string {
	return append([]string{"--to", none, "--enable-replacement", "--yes"}, more...)
}

// allowProbe is for a switch to Calico under the traffic probe. Its back ends are outside the cluster, so its NodePort
// stops for outside clients. The probe itself connects from the nodes, and still counts every failure.
const allowProbe = "--allow=broken-services=default/" + cluster.ProbeService

func (l *lab) patchFelix(spec string) {
	l.t.Helper()
	l.kubectl("patch", "felixconfiguration/default", "--type=merge", "-p", `{"spec": `+spec+`}`)
}

// labWith returns the shared cluster with a stand-in for the plugin.
func labWith(t *testing.T, plugin cluster.StandIn) *lab {
	t.Helper()
	l := sharedLab(t)
	uninstall, err := l.InstallStandIn(l.ctx, plugin)
	l.must(err)
	t.Cleanup(func() {
		l.must(uninstall(l.ctx))
		l.kubectl("label", "nodes", "--all", "kpmigrate.io/replacement-")
	})
	return l
}

// standInServes goes by the node's rules, not by what kpmigrate says.
func (l *lab) standInServes(node string) bool {
	l.t.Helper()
	return strings.Contains(l.sh(node, `nft list table ip "$1"`, cluster.ReplacementTable), cluster.WebClusterIP)
}

// switchesAndReturns moves to a stand-in and back, and fails no new connection on either way.
func (l *lab) switchesAndReturns(args []string, between func()) {
	l.t.Helper()
	start := l.contents()
	l.connectable(func() {
		l.succeeds("run", args...)
		l.runs(l.all(none))
		for _, node := range l.Nodes() {
			assert.True(l.t, l.standInServes(node), node)
			l.sh(node, `curl -fsSm3 --retry 3 --retry-connrefused "http://$1:10256/healthz"`, l.Address(node))
		}
		l.isSettled(args...)
		between()
		l.rollsBackTo(start)
	})
	l.runs(l.all(daemonSet))
	for _, node := range l.Nodes() {
		assert.False(l.t, l.standInServes(node), node)
	}
}
