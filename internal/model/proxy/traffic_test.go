package proxy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAChangeOfModeKeepsBehaviour(t *testing.T) {
	const tuned = `{"iptables":{"masqueradeAll":true,"masqueradeBit":12,"syncPeriod":"1m","minSyncPeriod":"5s"}}`
	plain := load(t, "daemonset-plain")
	for name, c := range map[string]struct {
		from, mode, declared string
		want                 values
	}{
		"every address": {from: `{}`, mode: "nftables", want: values{"nodePortAddresses": "0.0.0.0/0,::/0", "nftables.masqueradeAll": ""}},
		"a list stays":  {from: `{"nodePortAddresses":["10.0.0.0/8"]}`, mode: "nftables", want: values{"nodePortAddresses": "10.0.0.0/8"}},
		"primary stays": {from: `{"nodePortAddresses":["primary"]}`, mode: "nftables", want: values{"nodePortAddresses": ""}},
		"to nftables": {from: tuned, mode: "nftables", want: values{
			"nftables.masqueradeAll": "true", "nftables.masqueradeBit": "12", "nftables.syncPeriod": "1m0s", "nftables.minSyncPeriod": "5s"}},
		"to IPVS": {from: tuned, mode: "ipvs", want: values{"nodePortAddresses": "", "ipvs.syncPeriod": "1m0s", "ipvs.minSyncPeriod": "5s"}},
		"what runs outranks a section that lay unused": {from: `{"iptables":{"minSyncPeriod":"20s"},"nftables":{"syncPeriod":"10s","masqueradeAll":true}}`,
			mode: "nftables", want: values{"nftables.syncPeriod": "30s", "nftables.minSyncPeriod": "20s", "nftables.masqueradeAll": ""}},
		"the inventory wins": {from: tuned, mode: "nftables", declared: `{"nodePortAddresses":["primary"],"nftables":{"masqueradeAll":false}}`,
			want: values{"nodePortAddresses": "", "nftables.masqueradeAll": "", "nftables.minSyncPeriod": "5s"}},
	} {
		t.Run(name, func(t *testing.T) {
			wish := config(c.declared)
			wish.Mode = c.mode
			changed := with(t, with(t, plain, config(c.from)), wish)
			for field, value := range c.want {
				assert.Equal(t, value, changed.effective()[field], field)
			}
			assert.Equal(t, changed.ID(), with(t, changed, wish).ID(), "a second run changes nothing")
		})
	}
}

func TestThereAndBackIsTheSameProxy(t *testing.T) {
	plain := load(t, "daemonset-plain")
	there := with(t, plain, Overrides{Mode: "nftables"})
	assert.Equal(t, plain.ID(), with(t, there, Overrides{Mode: "iptables"}).ID())
}

func TestFlagsKeepBehaviourWithoutAFile(t *testing.T) {
	ipvs := with(t, load(t, "daemonset-in-cluster"), Overrides{Mode: "ipvs"})
	p := processOf(t, ipvs)
	p.set("ipvs-min-sync-period", "7s")
	ipvs, err := p.draft.seal()
	assert.NoError(t, err)

	changed := with(t, ipvs, Overrides{Mode: "nftables"})
	_, key, _ := changed.ConfigFile()
	assert.Empty(t, key)
	assert.Equal(t, []string{"0.0.0.0/0", "::/0"}, changed.Traffic().NodePortAddresses)
	assert.Equal(t, 7*time.Second, changed.Traffic().MinSyncPeriod)
	assert.True(t, changed.Traffic().MasqueradeAll)
}

func TestWhoServesLocalhost(t *testing.T) {
	const gate = "featureGates.KubeProxyNFTablesLocalhostNodePorts"
	for list, want := range map[string]struct{ iptables, gatedNFTables bool }{
		"":                  {true, false},
		"all":               {true, false},
		"0.0.0.0/0":         {true, false},
		"fd00::/8":          {true, false},
		"primary":           {false, false},
		"10.0.0.0/8":        {false, false},
		"localhost":         {true, true},
		"primary,localhost": {true, true},
		"127.0.0.0/8":       {true, true},
	} {
		serves := func(mode, switchField string) bool {
			return values{"mode": mode, nodePortsField: list, switchField: "true"}.servesLocalhost()
		}
		assert.Equal(t, want.iptables, serves("iptables", "iptables.localhostNodePorts"), list)
		assert.Equal(t, want.gatedNFTables, serves("nftables", gate), list)
		assert.False(t, serves("iptables", gate), list)
		assert.False(t, serves("nftables", "iptables.localhostNodePorts"), list)
		assert.False(t, serves("ipvs", gate), list)
	}
}
