package replacement

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/apitest"
)

const (
	direct    = `env: [{name: KUBERNETES_SERVICE_HOST, value: api.example}]`
	ciliumPod = `containers: [{name: cilium-agent, ` + direct + `}]`
	calicoPod = `containers: [{name: calico-node, image: "registry:5000/calico/node:v3.31.2@sha256:00",
		envFrom: [{configMapRef: {name: kubernetes-services-endpoint}}]}]`
	routerPod = `containers: [{name: kube-router, args: [--kubeconfig, /var/lib/kube-router/kubeconfig],
		volumeMounts: [{name: v, mountPath: /var/lib/kube-router}]}],
		volumes: [{name: v, configMap: {name: kube-proxy, items: [{key: kubeconfig.conf, path: kubeconfig}]}}]`
	antreaPod = `containers: [{name: antrea-agent, image: "antrea/antrea-agent-ubuntu:v2.5.0",
		volumeMounts: [{name: v, mountPath: /etc/antrea/antrea-agent.conf, subPath: antrea-agent.conf}]}],
		volumes: [{name: v, configMap: {name: antrea-config-5ct9ktdt77}}]`
	// Pods start at noon.
	morning, evening = "2025-01-01T08:00:00Z", "2025-01-01T20:00:00Z"
)

func daemonSet(t *testing.T, name, spec string) *appsv1.DaemonSet {
	set := new(appsv1.DaemonSet)
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, `{metadata: {name: %s, namespace: net, creationTimestamp: %q},
		spec: {selector: {matchLabels: {app: %[1]s}}, template: {spec: {%[3]s}}}}`, name, morning, spec), set))
	return set
}

func pod(node, spec string) string {
	return fmt.Sprintf(`{metadata: {name: agent-%s, namespace: net, labels: {app: agent}, creationTimestamp: "2025-01-01T12:00:00Z"},
		spec: {nodeName: %[1]s, %s}, status: {conditions: [{type: Ready, status: "True"}]}}`, node, spec)
}

func configMap(name, data string) string {
	return fmt.Sprintf(`{metadata: {name: %s, namespace: net}, data: {%s}}`, name, data)
}

func ciliumConfig(data string) apitest.Objects {
	return apitest.Objects{kube.ConfigMaps: {configMap("cilium-config", data)}}
}

func ciliumChanged(field, when string) apitest.Objects {
	return apitest.Objects{kube.ConfigMaps: {fmt.Sprintf(`{data: {kube-proxy-replacement: "true"}, metadata: {name: cilium-config, namespace: net,
		managedFields: [{time: %q, fieldsV1: {"f:data": {"f:%s": {}}}}]}}`, when, field)}}
}

func nodeConfig(name, selector, value string) string {
	return fmt.Sprintf(`{metadata: {name: %s, namespace: net}, spec: {nodeSelector: %s, defaults: {kube-proxy-replacement: %q}}}`, name, selector, value)
}

func felix(configurations ...string) apitest.Objects {
	objects := apitest.Objects{kube.ConfigMaps: {configMap("kubernetes-services-endpoint", "KUBERNETES_SERVICE_HOST: 10.0.0.1")}}
	for _, text := range configurations {
		name, spec, _ := strings.Cut(text, " ")
		objects[felixConfigurations] = append(objects[felixConfigurations], fmt.Sprintf(`{metadata: {name: %s}, spec: {%s}}`, name, spec))
	}
	return objects
}

func routerServer(server string) apitest.Objects {
	kubeconfig := fmt.Sprintf(`{current-context: a, contexts: [{name: a, context: {cluster: b}}], clusters: [{name: b, cluster: {server: %q}}]}`, server)
	return apitest.Objects{kube.ConfigMaps: {configMap("kube-proxy", fmt.Sprintf("kubeconfig.conf: %q", kubeconfig))}}
}

func antreaConfig(text string) apitest.Objects {
	return apitest.Objects{kube.ConfigMaps: {configMap("antrea-config-5ct9ktdt77", fmt.Sprintf("antrea-agent.conf: %q", text))}}
}

func with(objects apitest.Objects, kind kube.Kind, documents ...string) apitest.Objects {
	objects = maps.Clone(objects)
	objects[kind] = documents
	return objects
}

// find looks at a cluster whose node w1 runs the DaemonSet's pod, unless the objects say otherwise.
func find(t *testing.T, spec string, objects apitest.Objects, others ...*appsv1.DaemonSet) *Replacement {
	all := apitest.Objects{
		kube.Pods:     {pod("w1", spec)},
		kube.Services: {`{metadata: {name: kubernetes, namespace: default}, spec: {clusterIP: 10.96.0.1}}`},
	}
	maps.Copy(all, objects)
	api, _ := apitest.Serve(t, Reads(), all)
	r, err := Find(t.Context(), api, append(others, daemonSet(t, "agent", spec)), map[string]map[string]string{"w1": {"pool": "new"}, "w2": nil})
	require.NoError(t, err)
	return r
}

func TestFind(t *testing.T) {
	on, off := ciliumConfig(`kube-proxy-replacement: "true"`), ciliumConfig(`kube-proxy-replacement: "false"`)
	bare := `containers: [{name: cilium-agent}]`
	for name, c := range map[string]struct {
		spec                string
		objects             apitest.Objects
		notReady, via       string
		health, owns, fight bool
	}{
		"cilium":         {spec: ciliumPod, objects: on},
		"cilium strict":  {spec: ciliumPod, objects: ciliumConfig(`kube-proxy-replacement: strict, kube-proxy-replacement-healthz-bind-address: "[::]:10256"`), health: true},
		"cilium partial": {spec: ciliumPod, objects: ciliumConfig(`kube-proxy-replacement: partial`), notReady: "ConfigMap cilium-config"},
		"cilium off":     {spec: ciliumPod, objects: off, notReady: "kubeProxyReplacement"},
		"cilium by flag": {spec: `containers: [{command: [/bin/cilium-agent, --kube-proxy-replacement=true], ` + direct + `}]`, objects: off},
		"cilium on for a pool": {spec: ciliumPod,
			objects: with(off, oldCiliumNodeConfigs, nodeConfig("a", "{matchLabels: {pool: new}}", "true"), nodeConfig("b", "null", "false"))},
		"cilium on for another pool": {spec: ciliumPod, notReady: "cilium-config",
			objects: with(off, ciliumNodeConfigs, nodeConfig("a", "{matchLabels: {pool: old}}", "true"))},
		"cilium's last override wins": {spec: ciliumPod, notReady: "CiliumNodeConfig b",
			objects: with(on, ciliumNodeConfigs, nodeConfig("a", "{}", "true"), nodeConfig("b", "{}", "false"))},
		"cilium restarted":     {spec: ciliumPod, objects: ciliumChanged(ciliumReplaces, morning)},
		"cilium not restarted": {spec: ciliumPod, objects: ciliumChanged(ciliumReplaces, evening), notReady: "delete pod agent-w1"},
		"cilium other change":  {spec: ciliumPod, objects: ciliumChanged("debug", evening)},
		"cilium unready": {spec: ciliumPod, notReady: "describe pod agent-w1",
			objects: with(on, kube.Pods, strings.Replace(pod("w1", ciliumPod), "True", "False", 1))},
		"cilium by default address": {spec: bare, objects: on, via: "k8sServiceHost"},
		"cilium by ClusterIP":       {spec: strings.Replace(ciliumPod, "api.example", "10.96.0.1", 1), objects: on, via: "k8sServiceHost"},
		"cilium's init container":   {spec: ciliumPod + `, initContainers: [{name: config}]`, objects: on, via: "k8sServiceHost"},
		"cilium's old pod":          {spec: ciliumPod, objects: with(on, kube.Pods, pod("w1", bare)), via: "such as that on w1"},
		"cilium by URLs":            {spec: bare, objects: ciliumConfig(`kube-proxy-replacement: "true", k8s-api-server-urls: "https://a:6443 https://b:6443"`)},

		"calico":            {spec: calicoPod, objects: felix("default bpfEnabled: true"), health: true, fight: true},
		"calico 3.30":       {spec: strings.Replace(calicoPod, "3.31", "3.30", 1), objects: felix("default bpfEnabled: true"), fight: true},
		"calico coexisting": {spec: calicoPod, objects: felix("default bpfEnabled: true, bpfKubeProxyHealthzPort: 0, bpfKubeProxyIptablesCleanupEnabled: false")},
		"calico iptables":   {spec: calicoPod, objects: felix(), notReady: "bpfEnabled in FelixConfiguration default", health: true},
		"calico off on w1": {spec: calicoPod, objects: felix("default bpfEnabled: true", "node.w1 bpfEnabled: false"),
			notReady: "FelixConfiguration node.w1", health: true, fight: true},
		"calico off by selector": {spec: calicoPod, objects: felix("default bpfEnabled: true", "gpu bpfEnabled: false, nodeSelector: has(gpu)"),
			notReady: "FelixConfiguration gpu", health: true},
		"calico by variable": {spec: `containers: [{name: calico-node, env: [{name: FELIX_BPFENABLED, value: "true"}]}]`,
			objects: felix("default bpfEnabled: false"), via: "kubernetes-services-endpoint", fight: true},
		"calico operator": {spec: calicoPod, health: true, fight: true, objects: apitest.Objects{
			installations: {`{metadata: {name: default}, spec: {calicoNetwork: {linuxDataplane: BPF, bpfNetworkBootstrap: Enabled}}}`}}},
		"calico operator iptables": {spec: calicoPod, objects: with(felix(), installations, `{metadata: {name: default}}`), notReady: "linuxDataplane", health: true},

		"kube-router":                {spec: routerPod, objects: routerServer("https://10.0.0.1:6443"), owns: true},
		"kube-router by DNS":         {spec: routerPod, objects: routerServer("https://kubernetes.default.svc:443"), via: "--master", owns: true},
		"kube-router without config": {spec: routerPod, via: "--master", owns: true},
		"kube-router routes only":    {spec: `containers: [{name: kube-router, args: [--run-service-proxy=false, "--master=https://a"]}]`, notReady: "--run-service-proxy=true"},

		"antrea":          {spec: antreaPod, objects: antreaConfig("kubeAPIServerOverride: a:6443\nantreaProxy: {proxyAll: true}"), health: true},
		"antrea default":  {spec: antreaPod, objects: antreaConfig("antreaProxy: {disableServiceHealthCheckServer: true}"), notReady: "proxyAll", via: "kubeAPIServerOverride"},
		"antrea disabled": {spec: antreaPod, objects: antreaConfig("kubeAPIServerOverride: a\nantreaProxy: {enable: false, proxyAll: true}"), notReady: "enable: true", health: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := find(t, c.spec, c.objects)
			require.NotNil(t, r)
			for _, pair := range [][2]string{{r.NotReady("w1"), c.notReady}, {r.ViaClusterIP(), c.via}} {
				assert.Contains(t, pair[0], pair[1])
				assert.Equal(t, pair[1] == "", pair[0] == "", pair[0])
			}
			assert.Contains(t, r.NotReady("w2"), "has no pod on w2")
			assert.Equal(t, []bool{c.health, c.owns, c.fight}, []bool{r.AnswersHealthPort, r.OwnsVirtualServers, r.FightsProxy})
			assert.Equal(t, strings.HasPrefix(name, "calico"), r.RefusesIPVS)
		})
	}
}

func TestFindChooses(t *testing.T) {
	assert.Nil(t, find(t, `containers: [{name: cilium-envoy}]`, nil))
	assert.Nil(t, find(t, antreaPod+`, nodeSelector: {kubernetes.io/os: windows}`, nil))
	assert.Equal(t, "kube-router", find(t, routerPod, nil, daemonSet(t, "cilium", ciliumPod)).Name, "the one that serves")
}

func TestForbiddenIsNotAbsent(t *testing.T) {
	for _, kind := range []kube.Kind{kube.ConfigMaps, ciliumNodeConfigs} {
		api, _ := apitest.Serve(t, []kube.Kind{kube.Pods}, apitest.Objects{kube.Pods: nil, kind: nil})
		_, err := Find(t.Context(), api, []*appsv1.DaemonSet{daemonSet(t, "agent", ciliumPod)}, nil)
		assert.ErrorContains(t, err, "check Cilium")
	}
}

func TestAgainFollowsCiliumsNodeByNodeRecipe(t *testing.T) {
	objects := with(ciliumConfig(""), ciliumNodeConfigs, nodeConfig("a", "{matchLabels: {moved: w1}}", "true"))
	r := find(t, ciliumPod, objects)
	require.NotEmpty(t, r.NotReady("w1"))
	require.True(t, r.On)
	recheck := func(labels, pod string) string {
		api, _ := apitest.Serve(t, append(Reads(), kube.DaemonSets), with(with(objects, kube.Pods, pod), kube.Nodes, `{metadata: {name: w1, labels: {`+labels+`}}}`))
		fresh, _, err := r.Again(t.Context(), api, []string{"w1"})
		require.NoError(t, err)
		return fresh.NotReady("w1")
	}
	old := pod("w1", ciliumPod)
	assert.Contains(t, recheck("", old), "does not serve")
	assert.Contains(t, recheck("moved: w1", old), "delete pod agent-w1")
	assert.Empty(t, recheck("moved: w1", strings.Replace(old, "T12", "T13", 1)))
}

func TestFindReadsNothingPerNode(t *testing.T) {
	objects, nodes := felix("default bpfEnabled: true"), map[string]map[string]string{}
	for i := range 1200 {
		name := fmt.Sprint("w", i)
		nodes[name], objects[kube.Pods] = nil, append(objects[kube.Pods], pod(name, calicoPod))
	}
	api, requests := apitest.Serve(t, Reads(), objects)
	r, err := Find(t.Context(), api, []*appsv1.DaemonSet{daemonSet(t, "agent", calicoPod)}, nodes)
	require.NoError(t, err)
	assert.Equal(t, len(nodes), r.serving())
	assert.EqualValues(t, 7, requests.Load(), "three pages of pods and four other reads")
}
