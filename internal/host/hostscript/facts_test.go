package hostscript

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const answer = `machine-id 0123
kubelet 7
manifest L2V0Yy9rdWJlLXByb3h5 644 0:0 cHJveHk=
proxy 41 0f1e2d3c4b5a69788796a5b4c3d2e1f0 w1
proxy 97 0f1e2d3c4b5a69788796a5b4c3d2e1f0 w1
mode ipvs
metric kubernetes_build_info{git_version="v1.33.4",major="1"} 1
metric kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 1.7e+09
end
`

func TestFacts(t *testing.T) {
	facts, err := parseFacts(scripting.Parse([]byte(answer)))
	require.NoError(t, err)
	assert.Equal(t, []File{{Path: "/etc/kube-proxy", Mode: "644", Owner: "0:0", Data: []byte("proxy")}}, facts.Manifests)
	assert.Equal(t, Proxies{
		Processes: []Process{{PID: 41, PodUID: "0f1e2d3c4b5a69788796a5b4c3d2e1f0", NodeName: "w1"}}, // 97 is its child
		Synced:    true, Families: []corev1.IPFamily{corev1.IPv4Protocol}, Mode: "ipvs", Version: "v1.33.4",
	}, facts.Proxies)
	both := []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
	assert.True(t, facts.Proxies.SyncedFor(both[:1]))
	assert.False(t, facts.Proxies.SyncedFor(both))

	facts, err = parseFacts(scripting.Parse([]byte(strings.Replace(answer, `{ip_family="IPv4"}`, "", 1))))
	require.NoError(t, err)
	assert.True(t, facts.Proxies.SyncedFor(both), "up to 1.32 one gauge stands for both")

	facts, err = parseFacts(scripting.Parse([]byte(strings.Replace(answer, "1.7e+09", "0", 1))))
	require.NoError(t, err)
	assert.False(t, facts.Proxies.Synced, "up to 1.32 the gauge is there before the first sync")

	half, _, _ := strings.Cut(answer, "proxy 41")
	_, err = parseFacts(scripting.Parse([]byte(half)))
	assert.ErrorIs(t, err, remote.ErrInterrupted, "half an answer must not read as a node without a proxy")
}

func TestStaticPodsAreToldByTheirUID(t *testing.T) {
	for uid, static := range map[string]bool{
		"0f1e2d3c4b5a69788796a5b4c3d2e1f0": true, "": false,
		"0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0": false, "0f1e2d3c_4b5a_6978_8796_a5b4c3d2e1f0": false, // cgroupfs and systemd
	} {
		assert.Equal(t, static, Process{PodUID: uid}.Static(), uid)
	}
}

func FuzzFacts(f *testing.F) {
	f.Add(answer)
	f.Fuzz(func(t *testing.T, text string) {
		facts, err := parseFacts(scripting.Parse([]byte(text)))
		if err == nil && strings.Contains(text, "\nproxy ") {
			assert.NotEmpty(t, facts.Proxies.Processes, "a garbled line still counts as a process")
		}
	})
}

func TestSetting(t *testing.T) {
	for content, want := range map[string]string{
		"path: /a\n":                               "/a",
		"kind: x\r\n  path : '/a'\r\n":             "/a",
		"path: /a # or /b\n# path: /c":             "/a",
		"path: /a\npath: /b":                       "/b",
		"path: /a\npath: \"\"\n":                   "",
		"path: /path:1\n":                          "/path:1",
		`path: "[::1]:10249"`:                      "[::1]:10249",
		`path: /a\b`:                               `/a\b`,
		"subpath: /a\npaths: /b\npathpath: /c\n":   "",
		"other: path\nnote: see path: /a\n":        "",
		`{"paths":"/b","path":"/a","subpath":"c"}`: "/a",
		`{"path": "", "other": "/b"}`:              "",
		"x509: {path: /a}":                         "/a",
	} {
		file := filepath.Join(t.TempDir(), "config")
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		for _, shell := range []string{"sh", "bash"} {
			got, err := exec.Command(shell, "-c", code()["proxies.sh"]+`setting path "$0" "$0.absent"; printf %s "$value"`, file).CombinedOutput()
			require.NoError(t, err, "%s", got)
			assert.Equal(t, want, string(got), "%s: %q", shell, content)
		}
	}
}
