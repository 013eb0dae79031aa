package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

func TestAPlanSaysThatAFlagSetsAnotherModesField(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		for flags, want := range map[string]string{
			"--mode nftables --set iptables.syncPeriod=7s":            "no effect in nftables mode: set nftables.syncPeriod",
			"--mode nftables --set iptables.localhostNodePorts=false": "no effect in nftables mode",
			"--set ipvs.minSyncPeriod=2s":                             "no effect in iptables mode: set iptables.minSyncPeriod",
		} {
			assert.Contains(l.t, l.try("plan "+flags).String(), want)
		}
		for _, flags := range []string{"--mode nftables --set nftables.syncPeriod=7s", "--mode ipvs --set iptables.masqueradeAll=true", "--set configSyncPeriod=9m"} {
			assert.NotContains(l.t, l.try("plan "+flags).String(), "no effect", flags)
		}
	})
}
