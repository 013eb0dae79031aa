package proxy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRetag(t *testing.T) {
	oldPin, newPin := "@sha256:"+strings.Repeat("a", 64), "@sha256:"+strings.Repeat("b", 64)
	for _, c := range []struct{ image, wanted, want, refusal string }{
		{"r:5000/p:v1.33.4", "1.34.3", "r:5000/p:v1.34.3", ""},
		{"r:5000/p", "v1.34.3", "r:5000/p:v1.34.3", ""},
		{"p:1.33.4", "v1.34.3", "p:1.34.3", ""},
		{"p:v1.34.0-rc.1", "v1.34.0", "p:v1.34.0", ""},
		{"p:v1.33.4-build.2", "v1.33.4", "p:v1.33.4-build.2", ""},
		{"p:v1.33.4-build.2", "v1.34.3-build.1", "p:v1.34.3-build.1", ""},
		{"p:v1.33.4-build.2", "v1.34.3", "", "give the whole tag"},
		{"p:v1.33.4" + oldPin, "v1.33.4", "p:v1.33.4" + oldPin, ""},
		{"p:v1.33.4" + oldPin, "v1.34.3" + newPin, "p:v1.34.3" + newPin, ""},
		{"p" + oldPin, "v1.34.3", "", "pinned by digest"},
		{"p:v1.33.4", "1.34", "", "not a version"},
	} {
		got, err := retag(c.image, c.wanted)
		assert.Equal(t, c.want, got, c)
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal)
		}
	}
}

func TestCheckSkew(t *testing.T) {
	for _, c := range []struct{ proxy, kubelet, server, refusal string }{
		{"v1.33.9", "v1.30.0+k3s1", "v1.33.1-vendor", ""},
		{"v1.31.0", "v1.34.0", "v1.34.0", ""},
		{"v1.34.0", "v1.34.0", "v1.33.4", "newer than API server cp2 (v1.33.4)"},
		{"v1.30.0", "v1.30.0", "v1.33.4", "3 minor versions older than API server cp1"},
		{"v1.34.0", "v1.30.0", "v1.34.0", "3 minor versions newer than the kubelet"},
		{"v1.24.0", "v1.27.0", "v1.25.0", "2 minor versions older than the kubelet"},
		{"v1.33.0", "v1.33.0", "", "API server cp2 is not known"},
		{"", "v1.33.0", "v1.33.0", "kube-proxy is not known"},
	} {
		err := CheckSkew(c.proxy, c.kubelet, map[string]string{"cp1": "v1.34.3", "cp2": c.server})
		if c.refusal == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.refusal)
		}
	}
	assert.Error(t, CheckSkew("v1.33.0", "v1.33.0", nil))
}

func TestAutoVersion(t *testing.T) {
	servers := map[string]string{"cp1": "v1.34.3", "cp2": "v1.33.10"}
	for kubelet, want := range map[string]string{"v1.34.3": "v1.33.10", "v1.33.9+vendor": "v1.33.9"} {
		got, err := AutoVersion(kubelet, servers)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := AutoVersion("v1.33.0", map[string]string{"cp1": ""})
	assert.ErrorContains(t, err, "cp1")
}

func TestModeWarnings(t *testing.T) {
	warnings := func(from Spec, mode string) string {
		return strings.Join(ModeWarnings(from, with(t, from, Overrides{Mode: mode})), "\n")
	}
	plain := load(t, "daemonset-plain")
	assert.Empty(t, warnings(plain, "iptables"))
	assert.Contains(t, warnings(plain, "nftables"), "localhost")
	assert.Contains(t, warnings(plain, "nftables"), "secondary addresses")
	assert.Contains(t, warnings(load(t, "daemonset-patched"), "iptables"), `scheduler "lc"`)

	tuned := warnings(with(t, plain, config(`{"nodePortAddresses":["10.0.0.0/8"],"iptables":{"masqueradeAll":true}}`)), "nftables")
	assert.NotContains(t, tuned, "NodePorts stop")
	assert.Contains(t, tuned, "set nftables.masqueradeAll")
	assert.NotContains(t, warnings(load(t, "daemonset-in-cluster"), "nftables"), "masqueradeAll", "the flag holds in every mode")
}
