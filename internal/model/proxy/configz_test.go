package proxy

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/kube-proxy/config/v1alpha1"
)

// The pages in testdata/configz are written from the source of each release, for a proxy in nftables mode. Up to 1.35
// /configz shows the internal type of pkg/proxy/apis/config/types.go, and from 1.36 the public one.
func configz(t *testing.T, release string) []byte {
	page, err := os.ReadFile("testdata/configz/" + release + ".json")
	require.NoError(t, err)
	return page
}

func TestConfigzFixturesAreWhatThePublicTypePrints(t *testing.T) {
	for _, release := range []string{"1.36", "1.37"} {
		var page map[string]*v1alpha1.KubeProxyConfiguration
		require.NoError(t, json.Unmarshal(configz(t, release), &page))
		printed, err := json.Marshal(page)
		require.NoError(t, err)
		assert.JSONEq(t, string(printed), string(configz(t, release)), release)
	}
}

func TestOnlyRealEditsShowInTheConfigzOfCurrentReleases(t *testing.T) {
	for release, addresses := range map[string]string{"1.35": `null`, "1.36": `null`, "1.37": `["primary", "localhost"]`} {
		settings := config(`{"clusterCIDR": "10.244.0.0/16", "nodePortAddresses": ` + addresses + `}`)
		settings.Mode = "nftables"
		started := with(t, retagged(t, load(t, "daemonset-plain"), "v"+release+".0"), settings)
		_, edits := started.AsRunning("nftables", configz(t, release))
		assert.Empty(t, edits, release)

		edited := with(t, started, config(`{"nftables": {"syncPeriod": "1m"}, "conntrack": {"min": 7}}`))
		_, edits = edited.AsRunning("nftables", configz(t, release))
		assert.Equal(t, []string{"conntrack.min is set to 7, and runs as 131072", "nftables.syncPeriod is set to 1m0s, and runs as 30s"}, edits, release)
	}
}
