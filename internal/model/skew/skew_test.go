package skew

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheck(t *testing.T) {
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
		err := Check(c.proxy, c.kubelet, map[string]string{"cp1": "v1.34.3", "cp2": c.server})
		if c.refusal == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.refusal)
		}
	}
	assert.Error(t, Check("v1.33.0", "v1.33.0", nil))
}

func TestAuto(t *testing.T) {
	servers := map[string]string{"cp1": "v1.34.3", "cp2": "v1.33.10"}
	for kubelet, want := range map[string]string{"v1.34.3": "v1.33.10", "v1.33.9+vendor": "v1.33.9"} {
		got, err := Auto(kubelet, servers)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := Auto("v1.33.0", map[string]string{"cp1": ""})
	assert.ErrorContains(t, err, "cp1")
}
