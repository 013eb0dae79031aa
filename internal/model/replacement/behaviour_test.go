package replacement

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/testenv/apitest"
)

const (
	switchableCilium = `containers: [{name: cilium-agent, image: "cilium:v1.18.2", ` + direct + `}], initContainers: [{name: config, ` + direct + `}]`
	antreaOn         = "antreaProxy:\n  proxyAll: true\n  "
)

func TestWhatEachPluginsSettingsMean(t *testing.T) {
	caches := []DNSCache{{Service: "kube-system/kube-dns", address: "10.96.0.10"}}
	oldCalico := strings.Replace(calicoPod, "3.31", "3.26", 1)
	for name, c := range map[string]struct {
		spec    string
		objects apitest.Objects
		feature dataplane.Feature
		want    dataplane.Support
	}{
		"Felix balances in connect":     {calicoPod, felix("default bpfEnabled: true"), dataplane.Mesh, dataplane.No},
		"Felix does not":                {calicoPod, felix("default bpfConnectTimeLoadBalancing: Disabled"), dataplane.Mesh, dataplane.Yes},
		"an old Felix does not":         {oldCalico, felix("default bpfConnectTimeLoadBalancingEnabled: false"), dataplane.Mesh, dataplane.Yes},
		"an old Felix's health port":    {oldCalico, felix("default bpfEnabled: true"), dataplane.HealthPort, dataplane.No},
		"Cilium's health checks":        {ciliumPod, ciliumConfig(""), dataplane.HealthCheckNodePorts, dataplane.Yes},
		"Cilium's health checks, off":   {ciliumPod, ciliumConfig(`enable-health-check-nodeport: "false"`), dataplane.HealthCheckNodePorts, dataplane.No},
		"Cilium's source ranges, off":   {ciliumPod, ciliumConfig(`enable-svc-source-range-check: "false"`), dataplane.SourceRanges, dataplane.No},
		"Antrea's source ranges":        {antreaPod, antreaConfig(antreaOn), dataplane.SourceRanges, dataplane.No},
		"Antrea without balancers":      {antreaPod, antreaConfig(antreaOn + "proxyLoadBalancerIPs: false"), dataplane.LoadBalancerIPs, dataplane.No},
		"Antrea takes the cache's":      {antreaPod, antreaConfig(antreaOn), dataplane.DNSCache, dataplane.No},
		"Antrea skips it":               {antreaPod, antreaConfig(antreaOn + "skipServices: [kube-system/kube-dns]"), dataplane.DNSCache, dataplane.Yes},
		"Antrea's ranges and localhost": {antreaPod, antreaConfig(antreaOn + "nodePortAddresses: [10.0.0.0/8]"), dataplane.LocalhostNodePorts, dataplane.No},
		"kube-router's addresses":       {routerPod, nil, dataplane.SecondaryNodePorts, dataplane.No},
		"kube-router on all of them":    {`containers: [{name: kube-router, args: [--nodeport-bindon-all-ip]}]`, nil, dataplane.SecondaryNodePorts, dataplane.Yes},
	} {
		assert.Equal(t, c.want, find(t, c.spec, c.objects).Plane("w1", nil, caches).Support(c.feature), name)
	}
}

func TestWhichOptionsKeepAFeature(t *testing.T) {
	on := func(name string, ethernet bool) dataplane.Effect {
		return dataplane.Effect{Feature: dataplane.Interfaces, Addresses: []dataplane.Address{{IP: netip.MustParseAddr("10.0.0.1"), Interface: name, Ethernet: ethernet}}}
	}
	mesh, floating := dataplane.Effect{Feature: dataplane.Mesh}, dataplane.Effect{Feature: dataplane.SecondaryNodePorts}
	for name, c := range map[string]struct {
		spec    string
		objects apitest.Objects
		loss    dataplane.Effect
		want    Options
	}{
		"a NIC under Felix's default": {calicoPod, felix("default bpfEnabled: true"), on("lan0.7", true),
			Options{felixInterfaces: `^((en|wl|ww|sl|ib)[Popsx].*|(eth|wlan|wwan|bond).*)|^lan0\.7$`}},
		"a NIC under a pattern": {calicoPod, felix(`default bpfDataIfacePattern: '^eth\d$'`), on("lan0", true), Options{felixInterfaces: `^eth\d$|^lan0$`}},
		"a VPN":                 {calicoPod, felix("default bpfEnabled: true"), on("wg0", false), Options{}},
		"a node's own pattern":  {calicoPod, felix("default bpfEnabled: true", "node.w1 bpfDataIfacePattern: eth0"), on("lan0", true), Options{}},
		"a mesh, and the host": {calicoPod, felix("default bpfHostNetworkedNATWithoutCTLB: Disabled"), mesh,
			Options{felixConnectTime: "Disabled", felixHostNAT: "Enabled"}},
		"Felix's health port":       {calicoPod, felix("default bpfKubeProxyHealthzPort: 0"), dataplane.Effect{Feature: dataplane.HealthPort}, Options{felixHealthPort: "10256"}},
		"Cilium's devices":          {switchableCilium, ciliumConfig(`devices: "eth+"`), on("lan0", true), Options{ciliumDevices: "eth+ lan0"}},
		"a floating address":        {switchableCilium, ciliumConfig(""), floating, Options{ciliumNodePortAddresses: "0.0.0.0/0,::/0"}},
		"ranges that someone chose": {switchableCilium, ciliumConfig(`nodeport-addresses: 10.0.0.0/24`), floating, Options{}},
		"an argument outranks us":   {strings.Replace(switchableCilium, "image:", "args: [--bpf-lb-sock-hostns-only=false], image:", 1), ciliumConfig(""), mesh, Options{}},
	} {
		written := Options{}
		find(t, c.spec, c.objects).Keep("w1", c.loss, written)
		assert.Equal(t, c.want, written, name)
	}
}

func TestWhichServerTheAgentsGet(t *testing.T) {
	const published, loopback, balancer = "https://10.0.0.1:6443", "https://127.0.0.1:6443", "https://api.example"
	r := find(t, calicoPod, apitest.Objects{felixConfigurations: {`{metadata: {name: default}}`}})
	for want, lists := range map[string][][]string{
		loopback:  {{loopback, loopback}},
		balancer:  {{balancer, balancer}, {loopback, loopback, loopback, balancer}},
		published: {nil, {""}, {"https://10.96.0.1:443"}, {loopback, ""}},
	} {
		for _, servers := range lists {
			assert.Equal(t, want, r.ChooseServer(servers, published), servers)
		}
	}

	values := Values{}
	require.ErrorContains(t, r.SetAddress(values, loopback, Neighbours{addressReader: "net/controllers"}), "pod net/controllers")
	require.NoError(t, r.SetAddress(values, loopback, Neighbours{}))
	assert.JSONEq(t, `{"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "6443"}`, string(values[r.Controls(Address)[0].Key()]))
}
