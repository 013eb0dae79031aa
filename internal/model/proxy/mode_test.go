package proxy

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// retagged changes the image alone, as an installer's upgrade does.
func retagged(t *testing.T, s Spec, version string) Spec {
	d, err := s.draft()
	require.NoError(t, err)
	p, err := d.process()
	require.NoError(t, err)
	p.container.Image = "registry.k8s.io/kube-proxy:" + version
	out, err := d.seal()
	require.NoError(t, err)
	return out
}

func TestAVersionNeverChangesTheMode(t *testing.T) {
	for _, name := range []string{"daemonset-plain", "daemonset-in-cluster"} {
		old := retagged(t, load(t, name), "v1.39.0")
		require.Equal(t, "iptables", old.Settings().Mode, name)
		upgraded := with(t, old, Overrides{Version: "v1.40.0"})
		assert.Equal(t, "iptables", upgraded.Settings().Mode, name)
		assert.Equal(t, upgraded.ID(), with(t, upgraded, Overrides{Version: "v1.40.0"}).ID(), name)
	}
	young := retagged(t, load(t, "daemonset-plain"), "v1.40.0")
	assert.Equal(t, "nftables", young.Settings().Mode, "an empty mode")
	assert.NotEqual(t, young.ID(), with(t, young, Overrides{Mode: "iptables"}).ID())
	assert.Equal(t, "nftables", with(t, young, Overrides{Version: "v1.39.0"}).Settings().Mode)
	assert.Equal(t, "nftables", with(t, young, config(`{"oomScoreAdj":-5}`)).Settings().Mode)
}

func TestIPVSEnds(t *testing.T) {
	ipvs := with(t, load(t, "daemonset-plain"), Overrides{Mode: "ipvs"})
	gated := with(t, ipvs, config(`{"featureGates":{"KubeProxyIPVS":true}}`))
	assert.NoError(t, retagged(t, ipvs, "v1.39.2").CheckMode())
	assert.NoError(t, retagged(t, ipvs, "latest").CheckMode())
	assert.ErrorContains(t, retagged(t, ipvs, "v1.40.0").CheckMode(), "featureGates.KubeProxyIPVS")
	assert.NoError(t, retagged(t, gated, "v1.42.0").CheckMode())
	assert.ErrorContains(t, retagged(t, gated, "v1.43.0").CheckMode(), "has no IPVS mode")
}

func TestNewerNodePortAddresses(t *testing.T) {
	plain := load(t, "daemonset-plain")
	for _, addresses := range []string{`["all"]`, `["primary","localhost"]`} {
		wish := config(`{"nodePortAddresses":` + addresses + `}`)
		_, err := retagged(t, plain, "v1.36.0").With(wish)
		assert.ErrorContains(t, err, "from v1.37")
		from := with(t, retagged(t, plain, "v1.37.0"), wish)
		to := with(t, from, Overrides{Mode: "nftables"})
		gated := with(t, to, config(`{"featureGates":{"KubeProxyNFTablesLocalhostNodePorts":true}}`))
		assert.True(t, from.Traffic().Localhost)
		assert.False(t, to.Traffic().Localhost)
		assert.Equal(t, addresses != `["all"]`, gated.Traffic().Localhost, "nftables mode wants loopback named: %s", addresses)
	}
}

func TestSettingsThatGoWithAMode(t *testing.T) {
	plain := load(t, "daemonset-plain")
	o := Overrides{
		Mode: "ipvs", Config: json.RawMessage(`{"ipvs":{"scheduler":"sh"}}`),
		ModeConfigs: []json.RawMessage{[]byte(`{"ipvs":{"strictARP":true}}`), nil, []byte(`{"ipvs":{"scheduler":"lc"}}`)},
	}
	changed := with(t, plain, o)
	assert.Equal(t, "sh", changed.Settings().Scheduler)
	assert.True(t, changed.Settings().StrictARP)
	o.Mode, o.Config = "iptables", nil
	assert.Equal(t, plain.ID(), with(t, plain, o).ID(), "they wait for a change of mode")
}
