package proxy

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIDSurvivesEveryTrip(t *testing.T) {
	for _, name := range fixtureNames() {
		s := load(t, name)
		assert.Regexp(t, `^[0-9a-f]{10}$`, s.ID())
		assert.Equal(t, s, viaJSON(t, s), name)
		assert.Equal(t, s.ID(), viaObjects(t, s).ID(), name)
		assert.Equal(t, s.Text(), viaObjects(t, s).Text(), name)
	}
}

// IDs name objects and directories in running clusters: a change here restarts every proxy.
func TestIDIsStable(t *testing.T) {
	assert.Equal(t, "d1b378a49a", load(t, "daemonset-plain").ID())
}

func TestID(t *testing.T) {
	base := load(t, "daemonset-plain")
	for _, edit := range [][]string{
		{"proxy-settings", "renamed"},
		{"kubernetes.io/os: linux", "pool: edge"},
		{"metadata: {labels: {", "metadata: {annotations: {kpmigrate.io/a: b}, labels: {kpmigrate.io/c: d, "},
		{"hostNetwork: true", "hostNetwork: true\n      dnsPolicy: ClusterFirst\n      securityContext: {}"},
		{`mode: ""`, "mode: iptables # by default\n    configSyncPeriod: 900s"},
		{"\n    kind: KubeProxyConfiguration", "", `mode: ""`, "kind: KubeProxyConfiguration"},
	} {
		assert.Equal(t, base.ID(), load(t, "daemonset-plain", edit...).ID(), edit)
	}
	for phrase, edit := range map[string][]string{
		"mode iptables -> ipvs":                                {`mode: ""`, "mode: ipvs"},
		"setting conntrack.maxPerCore 32768 -> 0":              {"maxPerCore: null", "maxPerCore: 0"},
		"setting newer unset -> false":                         {`mode: ""`, "newer: false"},
		"setting logging.verbosity unset -> 4":                 {"$(NODE_NAME)]", "$(NODE_NAME), --v=4]"},
		"flag --hostname-override":                             {"$(NODE_NAME)]", "x]"},
		"file settings/kubeconfig.conf":                        {"tokenFile: /var", "tokenFile: /other"},
		"pod containers.kube-proxy.securityContext.privileged": {"privileged: true", "privileged: false"},
		"API server https://api.example:6443 -> https://b":     {"api.example:6443", "b"},
	} {
		assert.Equal(t, []string{phrase}, Diff(base, load(t, "daemonset-plain", edit...)))
	}
}

func TestSettings(t *testing.T) {
	assert.Equal(t, Settings{
		Image: "vendor.example/kube-proxy:v1.31.2-build.7", Version: "v1.31.2", Mode: "ipvs", APIServer: "https://192.0.2.1",
		MetricsAddress: "[::1]:10249", HealthzAddress: "[::]:20256", ExcludeCIDRs: []string{"192.0.2.0/24"}, Scheduler: "lc",
		KilledWithin: 40 * time.Second,
	}, load(t, "daemonset-patched").Settings())
	assert.Equal(t, Settings{
		Image: "registry.example/kube-proxy:v1.33.4", Version: "v1.33.4", Mode: "ipvs", APIServer: "https://api.example",
		MetricsAddress: HostIP + ":9249", HealthzAddress: "0.0.0.0:10256", ExcludeCIDRs: []string{"198.51.100.0/24", "203.0.113.0/24"},
		KilledWithin: 40 * time.Second,
	}, load(t, "static-runner").Settings())
	assert.Equal(t, "https://192.0.2.1:443", load(t, "daemonset-in-cluster").Settings().APIServer)
	assert.Empty(t, load(t, "daemonset-in-cluster", "--masquerade-all", "--metrics-bind-address=").Settings().MetricsAddress)
}

func TestUnknownPodFieldsSurvive(t *testing.T) {
	s := load(t, "daemonset-plain", "securityContext: {", "newOnContainer: 1\n        securityContext: {newInContext: 2, ")
	s = viaJSON(t, viaObjects(t, with(t, s, everyOverride())))
	static, err := s.Static(StaticOptions{})
	require.NoError(t, err)
	assert.Contains(t, string(static.Manifest), "newOnContainer: 1")
	assert.Contains(t, string(static.Manifest), "newInContext: 2")
}

func TestStoredForm(t *testing.T) {
	var s Spec
	require.ErrorContains(t, json.Unmarshal([]byte(`{"version":2,"sources":7}`), &s), "use a newer kpmigrate")
	require.ErrorContains(t, json.Unmarshal([]byte(`{}`), &s), "no format version")
	assert.Equal(t, Spec{}, viaJSON(t, Spec{}))
}

func TestUnreadableProxiesAreRefused(t *testing.T) {
	for reason, edit := range map[string][]string{
		"ConfigMap gone, which was not found": {"daemonset-plain", "configMap: {name: proxy-settings}", "configMap: {name: gone}"},
		"not a key of a mounted ConfigMap":    {"daemonset-plain", "configMap: {name: proxy-settings}", "emptyDir: {}"},
		"not a KubeProxyConfiguration":        {"daemonset-plain", "kind: KubeProxy", "kind: Kubelet"},
		"Windows":                             {"daemonset-plain", "os: linux", "os: windows"},
		"do so 2 times":                       {"daemonset-in-cluster", "2>&1", "|| kube-proxy"},
		"worked out by a shell":               {"static-shell", "${PODS}", "$(cat /cidr)"},
		`"--cluster-cidr" is worked out`:      {"static-shell", "echo starting", "PODS=other; echo"},
		"not a flag":                          {"static-shell", "--cluster-cidr=${PODS}", "$MORE"},
		"not an address of the Node":          {"static-runner", "--bind-address=192.0.2.11", "--bind-address=192.0.2.99"},
		"is not https":                        {"static-runner", "https://api.example", "http://api.example:8080"},
		"not mounted from the host":           {"static-runner", "/secrets/kubeconfig", "/elsewhere"},
		"uses the installer's files":          {"static-runner", "--v=2", "--machine-id-file=/pki/id"},
		"not on the host network":             {"static-runner", "hostNetwork: true", ""},
		"not a Pod":                           {"static-runner", "kind: Pod", "kind: Job"},
	} {
		_, err := tryLoad(t, edit[0], edit[1:]...)
		assert.ErrorContains(t, err, reason)
	}
}

func TestNothingShowsSecrets(t *testing.T) {
	s := load(t, "daemonset-patched", "nftables,", `nftables, --api-token, hunter2, "--master=https://u:hunter2@h", --password=hunter2,`)
	static, err := s.Static(StaticOptions{})
	require.NoError(t, err)
	require.Contains(t, string(static.Manifest), "hunter2")
	inConfigMap := load(t, "daemonset-plain", "tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token", "token: hunter2")
	for _, text := range []string{
		s.Text(), inConfigMap.Text(), MaskManifest(static.Manifest), fmt.Sprint(s, Diff(s, inConfigMap)),
		MaskManifest([]byte("hunter2")),
		MaskManifest([]byte(`{"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"hunter2"}}}`)),
		maskText("ops:hunter2@gateway:3128"), maskText("http://ops:p@hunter2@gateway"), maskText("Authorization: Bearer hunter2"),
	} {
		assert.NotContains(t, text, "hunter2")
	}
	assert.Contains(t, s.Text(), "http://***@gateway.example:3128")
	assert.Contains(t, s.Text(), "ipvs.scheduler: lc")
}
