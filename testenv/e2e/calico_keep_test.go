//go:build calico && linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRealCalicoKeepsEveryHealthPort(t *testing.T) {
	l := calicoLab(t)
	l.keepsHealthChecks(func() {
		for _, node := range l.Nodes() {
			l.sh(node, `curl -fsSm3 "http://$1:10256/healthz"`, l.Address(node))
		}
	})
}

func TestRealCalicosLossesAreForeseen(t *testing.T) {
	l := calicoLab(t)
	l.foreseesCalicosLosses()
	l.fails("run", append(switchover(), "--limit", "w1")...).says("all nodes at once")
}

func TestRealCalicoServesANICOfAnyName(t *testing.T) {
	l := calicoLab(t)
	rename := func(from, to string) {
		// The routes of a link go when it is taken down.
		l.sh("w1", `routes=$(ip route show dev "$1" | grep via); ip link set "$1" down && ip link set "$1" name "$2" up &&
			echo "$routes" | while read -r route; do ip route replace $route dev "$2"; done`, from, to)
		l.must(l.AwaitServices(l.ctx))
	}
	rename("eth0", "lan0")
	defer rename("lan0", "eth0")
	start := l.felixSpec()
	l.succeeds("run", switchover()...)
	assert.Contains(t, l.felixSpec(), `|^lan0$`)
	l.servicesWork()
	l.succeeds("rollback")
	assert.Equal(t, start, l.felixSpec())
}
