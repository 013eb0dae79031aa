package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

func TestAChangeOfModeWithoutNftIsRefusedButNotItsRollback(t *testing.T) {
	within(t, sim.Options{Workers: 2}, func(l *lab) {
		l.must("run --mode nftables")
		l.changeRules(func(n *netfiltertest.Node) { n.RemoveProgram("nft") }, "w1")
		l.refused("run --mode iptables", "w1", "new connections would fail between the two modes", "offers nft")

		l.must("rollback")
		l.runsMode("iptables")
	})
}

// misprint is what iptables 1.8.7 makes of a NodePort's rule.
func misprint(n *netfiltertest.Node) {
	n.Add("rule iptables-nft nat -A KUBE-NODEPORTS -p tcp -j KUBE-EXT-NPX46M4PTMTKRN6Y")
}

func TestMisprintedRulesAreRefusedInThePlan(t *testing.T) {
	within(t, sim.Options{Workers: 2}, func(l *lab) {
		l.changeRules(misprint, "w2")
		l.refused("run --mode nftables", "w2", "without --dport", "Upgrade the host's iptables")
		assert.NotContains(l.t, l.rules("w2"), "KPMIG")
	})
}

func TestARollbackLeavesIPVSWithoutADiversion(t *testing.T) {
	within(t, sim.Options{Mode: "nftables", Workers: 1}, func(l *lab) {
		l.must("run --mode ipvs")
		l.changeRules(func(n *netfiltertest.Node) { n.RemoveProgram("nft") }, "w1")
		l.refused("run --mode nftables", "w1", "new connections would fail between the two modes")

		assert.Contains(l.t, l.must("rollback").String(), "w1: new connections will fail between the two modes")
		l.runsMode("nftables")
	})
}
