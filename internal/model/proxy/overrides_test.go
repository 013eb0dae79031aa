package proxy

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const appendVariable = `[{"op":"add","path":"/spec/containers/0/env/-","value":{"name":"EXTRA","value":"1"}}]`

func patches(texts ...string) Overrides {
	var o Overrides
	for _, text := range texts {
		o.Patches = append(o.Patches, json.RawMessage(text))
	}
	return o
}

func config(text string) Overrides { return Overrides{Config: json.RawMessage(text)} }

func everyOverride() Overrides {
	o := patches(`{"spec":{"containers":[{"name":"side","image":"side:1","envFrom":[{"configMapRef":{"name":"extra"}}]}]}}`, appendVariable)
	o.Version, o.Mode, o.Config = "v1.34.3", "nftables", json.RawMessage(`{"conntrack":{"min":5}}`)
	o.Data = sources{{kindConfigMap, "extra"}: {"A": []byte("b")}}
	return o
}

func with(t testing.TB, s Spec, o Overrides) Spec {
	t.Helper()
	out, err := s.With(o)
	require.NoError(t, err)
	return out
}

func TestWithIsIdempotent(t *testing.T) {
	for _, name := range []string{"daemonset-plain", "daemonset-in-cluster", "static-config"} {
		once := with(t, load(t, name), everyOverride())
		require.Equal(t, "5", once.effective()["conntrack.min"])
		for _, trip := range []Spec{once, viaJSON(t, once), viaObjects(t, once)} {
			assert.Empty(t, Diff(once, with(t, trip, everyOverride())), name)
		}
	}
	base := load(t, "daemonset-plain")
	assert.Equal(t, []string{
		"image registry.example:5000/k8s/kube-proxy:v1.33.4 -> registry.example:5000/k8s/kube-proxy:v1.34.3",
		"mode iptables -> nftables", "setting conntrack.min 131072 -> 5", "setting nodePortAddresses unset -> 0.0.0.0/0,::/0",
		"pod containers.kube-proxy.env.EXTRA", "pod containers.side",
	}, Diff(base, with(t, base, everyOverride())))
}

func TestAppendingPatchAppliesOnce(t *testing.T) {
	s := with(t, load(t, "daemonset-plain"), patches(appendVariable))
	s = with(t, viaObjects(t, s), Overrides{Version: "v1.34.0"})
	s = with(t, s, patches(`{"metadata":{"labels":{"a":"b"}}}`, appendVariable))
	assert.Equal(t, 1, strings.Count(s.Text(), "EXTRA"))
}

func TestPatchesHoldAfterAnotherIsAdded(t *testing.T) {
	declared := []string{
		`{"spec":{"containers":[{"name":"kube-proxy","args":["--v=2"]}]}}`,
		`[{"op":"add","path":"/spec/containers/0/args/-","value":"--vmodule=a=1"}]`,
	}
	s := with(t, load(t, "daemonset-plain"), patches(declared...))
	s = with(t, s, patches(append(declared, `{"metadata":{"labels":{"a":"b"}}}`)...))
	assert.Equal(t, []string{"--v=2", "--vmodule=a=1"}, processOf(t, s).container.Args)
}

func TestEditedJSONPatch(t *testing.T) {
	for _, patch := range []string{
		`[{"op":"add","path":"/spec/containers/0/args","value":["--v=LEVEL"]}]`,
		`[{"op":"add","path":"/spec/containers/0/command/-","value":"--v=LEVEL"}]`,
		`[{"op":"add","path":"/spec/containers/0/env/-","value":{"name":"V","value":"LEVEL"}},
		  {"op":"add","path":"/spec/containers/0/command/-","value":"-v"}, {"op":"add","path":"/spec/containers/0/command/-","value":"$(V)"}]`,
	} {
		s := load(t, "daemonset-plain")
		for _, level := range []string{"1", "2", "1"} {
			s = with(t, s, patches(strings.ReplaceAll(patch, "LEVEL", level)))
			assert.Equal(t, level, s.effective()["logging.verbosity"], patch)
			assert.LessOrEqual(t, len(processOf(t, s).container.Env), 2)
		}
	}
}

func TestRemovalByIndexAppliesOnce(t *testing.T) {
	const remove = `[{"op":"remove","path":"/spec/containers/1/env/1"}]`
	s := with(t, load(t, "daemonset-patched"), patches(remove))
	s = with(t, viaObjects(t, s), patches(remove, `{"metadata":{"labels":{"a":"b"}}}`))
	assert.Len(t, processOf(t, s).container.Env, 1)
}

func TestOverridesThatChangeNothing(t *testing.T) {
	for name, o := range map[string]Overrides{
		"daemonset-plain":      {Version: "1.33.4", Mode: "iptables", Config: json.RawMessage(`{"iptables":{"syncPeriod":"0.5m"}}`)},
		"daemonset-patched":    {Version: "v1.31.2", Config: json.RawMessage(`{"fromTheFuture":{"enabled":false},"logging":{"verbosity":3}}`)},
		"daemonset-in-cluster": config(`{"clusterCIDR":"10.8.0.0/14"}`),
		"static-config":        patches(`{"spec":{"dnsPolicy":"ClusterFirst"}}`),
	} {
		s := load(t, name)
		assert.Equal(t, s, with(t, s, o), name)
	}
}

func TestConfig(t *testing.T) {
	s := load(t, "daemonset-patched")
	changed := with(t, s, config(`{"ipvs":{"scheduler":null},"logging":{"verbosity":5}}`))
	assert.Equal(t, []string{"setting ipvs.scheduler lc -> unset", "setting logging.verbosity 3 -> 5"}, Diff(s, changed))
	assert.Equal(t, "5", changed.effective()["logging.verbosity"], "the flag must not win")

	s = load(t, "static-runner")
	_, err := s.With(config(`{"conntrack":{"min":5}}`))
	require.ErrorContains(t, err, "metricsBindAddress: set that field too")
	changed = with(t, s, config(`{"metricsBindAddress":"0.0.0.0:9249"}`))
	assert.Equal(t, []string{"bindAddress", "metricsBindAddress"}, changedKeys(s.effective(), changed.effective()))
	assert.Equal(t, "https://api.example", changed.Settings().APIServer)

	_, err = load(t, "static-shell", "--cluster-cidr", "--resource-container").With(config(`{"conntrack":{"min":5}}`))
	require.ErrorContains(t, err, `"--resource-container" has no known field`)
}

func TestNullResetsADuration(t *testing.T) {
	changed, err := load(t, "daemonset-plain").With(config(`{"configSyncPeriod":"9m"}`))
	require.NoError(t, err)
	reset, err := changed.With(config(`{"configSyncPeriod":null}`))
	require.NoError(t, err)
	assert.Equal(t, Fields{"configSyncPeriod": []byte(`"9m"`)}, ChangedFields(changed, reset))
}

func TestBadOverrides(t *testing.T) {
	s := load(t, "daemonset-plain")
	for reason, o := range map[string]Overrides{
		`"ipvs.strictArp"; did you mean "ipvs.strictARP"?`:    config(`{"ipvs":{"strictArp":true}}`),
		`"scheduler"; did you mean "ipvs.scheduler"?`:         config(`{"scheduler":"lc"}`),
		`"configSyncPeriod" must be a duration`:               config(`{"configSyncPeriod":30}`),
		`"featureGates" must be a mapping`:                    config(`{"featureGates":{"A":"yes"}}`),
		`"10.0.0.1" is not a CIDR`:                            config(`{"nodePortAddresses":["10.0.0.1"]}`),
		`"-5" is not from 0 to`:                               config(`{"conntrack":{"maxPerCore":-5}}`),
		`"conntrack.min" must be a whole number of 32 bits`:   config(`{"conntrack":{"min":99999999999}}`),
		`"40" is not from 0 to 31`:                            config(`{"iptables":{"masqueradeBit":40}}`),
		`"-1s" is not a time of zero or more`:                 config(`{"conntrack":{"udpTimeout":"-1s"}}`),
		`"nodecidr" is not one of ClusterCIDR, NodeCIDR`:      config(`{"detectLocalMode":"nodecidr"}`),
		"needs detectLocal.bridgeInterface":                   config(`{"detectLocalMode":"BridgeInterface"}`),
		`"0.0.0.0:99999" is not an IP address and port`:       config(`{"metricsBindAddress":"0.0.0.0:99999"}`),
		"must not be longer than iptables.syncPeriod (500ms)": config(`{"iptables":{"syncPeriod":"500ms"}}`),
		`either "primary" or CIDRs`:                           config(`{"nodePortAddresses":["primary","10.0.0.0/8"]}`),
		`"mode" cannot be changed here`:                       config(`{"mode":"ipvs"}`),
		"not a mapping":                                       config(`[]`),
		"unknown mode":                                        {Mode: "userspace"},
		"needs kube-proxy v1.31":                              {Mode: "nftables", Version: "v1.30.1"},
		`did you mean "spec.containers[0].resources"?`:        patches(`{"spec":{"containers":[{"name":"kube-proxy","resource":{}}]}}`),
		`lacks its "name"`:                                    patches(`{"spec":{"containers":[{"image":"x"}]}}`),
		`"kubeproxy" has no image`:                            patches(`{"spec":{"containers":[{"name":"kubeproxy"}]}}`),
		"not to a DaemonSet":                                  patches(`{"spec":{"template":{}}}`),
		"places the pod":                                      patches(`{"spec":{"nodeSelector":{"a":"b"}}}`),
		"patch 2: operation 1 (remove":                        patches(`{}`, `[{"op":"remove","path":"/spec/absent"}]`),
		"needs an op":                                         patches(`[7]`),
		"must be a mapping (a strategic":                      patches(`"text"`),
		"Secret s, which was not found":                       patches(`{"spec":{"volumes":[{"name":"v","secret":{"secretName":"s"}}]}}`),
		"change the mode from iptables to ipvs":               patches(`[{"op":"replace","path":"/spec/containers/0/command/1","value":"--proxy-mode=ipvs"}]`),
	} {
		_, err := s.With(o)
		assert.ErrorContains(t, err, reason)
	}
}

func TestAVersionReachesAnInitContainerWithTheProxysImage(t *testing.T) {
	base := load(t, "daemonset-plain")
	withInit := with(t, base, patches(`{"spec":{"initContainers":[
		{"name":"init","image":"`+base.Settings().Image+`","command":["kube-proxy","--init-only"]},
		{"name":"wait","image":"busybox:1"}]}}`))
	d, err := with(t, withInit, Overrides{Version: "v1.34.3"}).draft()
	require.NoError(t, err)
	images := map[string]string{}
	for _, container := range containers(&d.pod.Spec) {
		images[container.Name] = container.Image
	}
	const upgraded = "registry.example:5000/k8s/kube-proxy:v1.34.3"
	assert.Equal(t, map[string]string{"kube-proxy": upgraded, "init": upgraded, "wait": "busybox:1"}, images)
}
