//go:build e2e && linux

package proxy

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
	"github.com/kpmigrate/kpmigrate/testenv/controlplane"
)

func kubeProxy(t *testing.T, args ...string) *exec.Cmd {
	cluster.Require(t)
	require.NoError(t, cluster.Install(t.Context(), t.Output(), cluster.DefaultVersion))
	return exec.CommandContext(t.Context(), controlplane.Program("kube-proxy"), args...)
}

type apiServer struct{ client rest.Interface }

func startAPIServer(t *testing.T) apiServer {
	cluster.Require(t)
	plane, err := controlplane.Start(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, plane.Close()) })
	return apiServer{discovery.NewDiscoveryClientForConfigOrDie(plane.Config).RESTClient()}
}

func (api apiServer) dryRun(group, resource string, document object) ([]byte, error) {
	body, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	result := api.client.Post().AbsPath(group, "namespaces/kube-system", resource).Param("dryRun", "All").Param("fieldValidation", "Strict").
		SetHeader("Content-Type", "application/json").Body(body).Do(context.Background())
	answer, _ := result.Raw() // Error has the server's own words
	return answer, result.Error()
}

// asMirror submits a manifest as a kubelet would. Admission refuses a mirror pod that refers to API objects.
func (api apiServer) asMirror(t *testing.T, manifest []byte) error {
	pod, err := decodeObject(manifest)
	require.NoError(t, err)
	jsontree.Put(pod, "spec.nodeName", "node-a")
	jsontree.Lookup(pod, "metadata.annotations").(object)["kubernetes.io/config.mirror"] = "hash"
	_, err = api.dryRun("/api/v1", "pods", pod)
	return err
}

// requireAccepted checks both forms of a proxy.
func (api apiServer) requireAccepted(t *testing.T, s Spec) {
	objects, err := s.Objects()
	require.NoError(t, err)
	for ref, data := range objectData(objects) {
		field := map[string]string{kindConfigMap: "binaryData", kindSecret: "data"}[ref.Kind]
		_, err := api.dryRun("/api/v1", strings.ToLower(ref.Kind)+"s", object{"metadata": object{"name": ref.Name}, field: data})
		require.NoError(t, err)
	}
	template, err := decodeObject(objects.Template)
	require.NoError(t, err)
	labels := object{ownPrefix + "spec": s.ID()}
	jsontree.Put(template, "spec.nodeSelector", labels)
	template, err = merged(template, object{"metadata": object{"labels": labels}})
	require.NoError(t, err)
	defaulted, err := api.dryRun("/apis/apps/v1", "daemonsets", object{
		"metadata": object{"name": "proxy"}, "spec": object{"selector": object{"matchLabels": labels}, "template": template},
	})
	require.NoError(t, err)
	back, err := FromDaemonSet(defaulted, objectData(objects))
	require.NoError(t, err)
	require.Empty(t, Diff(s, back))
	require.Equal(t, s.Settings(), back.Settings())

	static, err := back.Static(StaticOptions{APIServer: "https://api.example"})
	require.NoError(t, err)
	require.NoError(t, api.asMirror(t, static.Manifest))
	requireSameSettings(t, static.Manifest, filesOf(static), s)
}

func TestAPIServerAcceptsBothForms(t *testing.T) {
	api := startAPIServer(t)
	for _, name := range fixtureNames() {
		t.Run(name, func(t *testing.T) { api.requireAccepted(t, load(t, name)) })
	}
	t.Run("with overrides", func(t *testing.T) { api.requireAccepted(t, with(t, load(t, "daemonset-plain"), everyOverride())) })
	t.Run("control: a service account is refused", func(t *testing.T) {
		static, err := load(t, "daemonset-plain").Static(StaticOptions{})
		require.NoError(t, err)
		require.ErrorContains(t, api.asMirror(t, append(static.Manifest, "  serviceAccountName: x\n"...)), "mirror pod may not reference")
	})
}

// writtenConfig is the configuration that the real kube-proxy makes of its arguments. It exits before it touches the node.
func writtenConfig(t *testing.T, args ...string) values {
	file := filepath.Join(t.TempDir(), "written.yaml")
	output, err := kubeProxy(t, append(args, "--write-config-to="+file)...).CombinedOutput()
	require.NoError(t, err, string(output))
	raw, err := os.ReadFile(file)
	require.NoError(t, err)
	config, err := parseConfig(raw)
	require.NoError(t, err)
	v := values{}
	v.flatten(configType(), config, "")
	return v
}

func TestFlagsMeanWhatKubeProxySays(t *testing.T) {
	every := `--bind-address=192.0.2.1 --bind-address-hard-fail --cluster-cidr 10.0.0.0/8 --config-sync-period=90s
		--conntrack-max-per-core=7 --conntrack-min=8 --conntrack-tcp-be-liberal --conntrack-tcp-timeout-close-wait=9s
		--conntrack-tcp-timeout-established=10s --conntrack-udp-timeout=11s --conntrack-udp-timeout-stream=12s
		--detect-local-mode=NodeCIDR --feature-gates=AllAlpha=false --feature-gates=AllBeta=true --healthz-bind-address=127.0.0.2:24
		--iptables-localhost-nodeports=false --iptables-masquerade-bit=13 --iptables-min-sync-period=14s --iptables-sync-period=15s
		--ipvs-exclude-cidrs=10.1.0.0/16,10.2.0.0/16 --ipvs-exclude-cidrs=10.3.0.0/16 --ipvs-min-sync-period=16s --ipvs-scheduler=lc
		--ipvs-strict-arp --ipvs-sync-period=17s --ipvs-tcp-timeout=18s --ipvs-tcpfin-timeout=19s --ipvs-udp-timeout=20s
		--kube-api-burst=21 --kube-api-content-type=application/json --kube-api-qps=2.5 --kubeconfig=/k --masquerade-all
		--metrics-bind-address=0.0.0.0:22 --nodeport-addresses=10.4.0.0/16 --oom_score_adj -23 --pod-bridge-interface=br
		--pod-interface-name-prefix=veth --profiling`
	cases := map[string]string{
		"none":  "",
		"every": every,
		"IPv6":  "--bind-address=::",
		"zeros": `--conntrack-max-per-core=0 --conntrack-min=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0
			--iptables-masquerade-bit=0 --iptables-min-sync-period=0 --ipvs-min-sync-period=0`,
	}
	for name, flags := range cases {
		for mode := range modeSince {
			t.Run(name+"/"+mode, func(t *testing.T) {
				args := append(strings.Fields(flags), "--proxy-mode="+mode)
				config, err := lineOf(t, append([]string{"kube-proxy"}, args...)...).flagsAsConfig()
				require.NoError(t, err)
				raw, err := json.Marshal(config)
				require.NoError(t, err)
				file := filepath.Join(t.TempDir(), "config.json")
				require.NoError(t, os.WriteFile(file, raw, 0o600))

				want, got := writtenConfig(t, args...), writtenConfig(t, "--config="+file)
				ours := meaning(config)
				for field, value := range got {
					if value != "primary" {
						assert.Equal(t, value, ours[field], "our default for %s", field)
					}
					if value == "1ns" { // our spelling of zero
						delete(got, field)
					}
				}
				assert.Equal(t, want, got)
			})
		}
	}
}

func TestEveryFlagOfKubeProxyIsKnown(t *testing.T) {
	help, err := kubeProxy(t, "--help").Output()
	require.NoError(t, err)
	count := 0
	for line := range strings.Lines(string(help)) {
		if rest, ok := strings.CutPrefix(line, "      --"); ok {
			name := strings.Fields(rest)[0]
			assert.True(t, flagFields[name] != "" || staysAFlag(name) || name == "write-config-to", name)
			count++
		}
	}
	require.Greater(t, count, 40)
}
