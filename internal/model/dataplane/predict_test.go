package dataplane

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// cluster is drawn by hand, in namespace shop.
type cluster struct {
	services map[string]string // each one's spec, by name
	outside  string            // a Service whose endpoint is no pod
	policy   string            // a NetworkPolicy's spec
	pod      string            // the spec of a pod with the label app=cart
}

func parse[T any](t *testing.T, format string, args ...any) *T {
	value := new(T)
	require.NoError(t, yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), value))
	return value
}

func (c cluster) usage(t *testing.T) Usage {
	var services []corev1.Service
	for name, spec := range c.services {
		services = append(services, *parse[corev1.Service](t, `{metadata: {name: %s, namespace: shop}, spec: {clusterIP: 10.96.0.9, %s},
			status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}}`, name, spec))
	}
	slice := parse[discoveryv1.EndpointSlice](t, `{metadata: {namespace: shop, labels: {kubernetes.io/service-name: %q}},
		endpoints: [{addresses: [198.51.100.5]}], ports: [{port: 5432}]}`, c.outside)
	list := ways.New(services, []discoveryv1.EndpointSlice{*slice})
	survey := NewSurvey(list)
	if c.policy != "" {
		survey.AddPolicy(parse[networkingv1.NetworkPolicy](t, `{metadata: {namespace: shop}, spec: {%s}}`, c.policy))
	}
	for i := range services {
		survey.AddService(&services[i])
	}
	if c.pod != "" {
		survey.AddPod(parse[corev1.Pod](t, `{metadata: {namespace: shop, labels: {app: cart, tier: front}}, spec: {%s}}`, c.pod))
	}
	return NewUsage(list, survey.Workloads(), []netip.Addr{netip.MustParseAddr("10.0.0.11")})
}

const (
	plainService = `selector: {app: other}, ports: [{port: 80}]`
	nodePort     = `type: NodePort, selector: {app: cart}, ports: [{port: 80, nodePort: 31999}]`
	balanced     = `type: LoadBalancer, ports: [{port: 80}]`
	localBalance = balanced + `, externalTrafficPolicy: Local, healthCheckNodePort: 32000`
)

func cart(spec string) map[string]string {
	return map[string]string{"cart": spec, "plain": plainService}
}

// host has the Node's address on eth0, and more as "interface=address".
func host(more ...string) Host {
	h := Host{Kernel: "6.8.0-45-generic", CountsLocalhost: true}
	for i, text := range append([]string{"eth0=10.0.0.11"}, more...) {
		name, ip, _ := strings.Cut(text, "=")
		h.Addresses = append(h.Addresses, Address{IP: netip.MustParseAddr(ip), Interface: name, Ethernet: true, Primary: i == 0, Published: i == 0})
	}
	return h
}

func hostWith(edit func(*Host)) Host {
	h := host()
	edit(&h)
	return h
}

func kubeProxy(mode string, nodePortAddresses ...string) Plane {
	return OfProxy(proxy.Traffic{
		Mode: mode, NodePortAddresses: nodePortAddresses, HealthzAddress: "0.0.0.0:10256", MinSyncPeriod: time.Second,
		Localhost: mode == "iptables" && len(nodePortAddresses) == 0,
	})
}

func tuned(mode string, edit func(*proxy.Traffic)) Plane {
	traffic := proxy.Traffic{Mode: mode, HealthzAddress: "0.0.0.0:10256"}
	edit(&traffic)
	return OfProxy(traffic)
}

func summary(effects []Effect) string {
	var lines []string
	for _, e := range effects {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", e.Outcome, e.Feature, strings.Join(e.Services, ","))))
	}
	return strings.Join(lines, "; ")
}

func TestPredictions(t *testing.T) {
	iptables, ipvs, nftables := kubeProxy("iptables"), kubeProxy("ipvs"), kubeProxy("nftables")
	calico := Plane{Name: Calico, Attaches: regexp.MustCompile(`^eth`)}
	cilium := Plane{Name: Cilium, NodePorts: &Selection{OnePerInterface: true}}
	masquerading := tuned("iptables", func(t *proxy.Traffic) { t.MasqueradeAll = true })
	exposed := cluster{services: cart(nodePort)}
	admitting := func(from string) cluster {
		return cluster{services: cart(nodePort), pod: `containers: [{name: a}]`, policy: `podSelector: {matchLabels: {tier: front}}, ingress: [` + from + `]`}
	}
	const nodesAndPods = `{from: [{ipBlock: {cidr: 10.0.0.0/24}}, {ipBlock: {cidr: 10.244.0.0/16}}]}`

	for name, c := range map[string]struct {
		cluster         cluster
		host            Host
		from, to, plain Plane
		want            string
	}{
		"a floating address, to nftables": {exposed, host("eth0=10.0.0.99"), iptables, nftables, Plane{}, "lost secondary-node-ports shop/cart"},
		"the same, with every address kept": {exposed, host("eth0=10.0.0.99"), iptables, kubeProxy("nftables", "0.0.0.0/0"), nftables,
			"kept secondary-node-ports shop/cart"},
		"the keyword all":                  {exposed, host("eth0=10.0.0.99"), iptables, kubeProxy("nftables", "all"), Plane{}, ""},
		"the keyword localhost is alone":   {exposed, host(), ipvs, kubeProxy("ipvs", "localhost"), Plane{}, "lost node-ports shop/cart"},
		"primary beside localhost":         {exposed, host("eth1=10.1.0.11"), ipvs, kubeProxy("ipvs", "primary", "localhost"), Plane{}, "lost secondary-node-ports shop/cart"},
		"a range of the other family":      {exposed, host("eth1=10.1.0.11"), ipvs, kubeProxy("ipvs", "fd00::/8"), Plane{}, ""},
		"a second address, no NodePort":    {cluster{services: cart(plainService)}, host("eth0=10.0.0.99"), iptables, nftables, Plane{}, ""},
		"a second address of IPv6":         {exposed, host("eth0=2001:db8::5"), iptables, nftables, Plane{}, ""},
		"addresses that no client expects": {exposed, host("cni0=10.244.1.1", "docker0=172.17.0.1", "x=10.244.1.9", "lo=127.0.0.1"), iptables, nftables, Plane{}, ""},
		"a balancer's address on the NIC":  {cluster{services: map[string]string{"cart": nodePort, "lb": balanced}}, host("eth0=192.0.2.7"), iptables, nftables, Plane{}, ""},
		"the pod range, for Local NodePorts": {cluster{services: cart(nodePort + ", externalTrafficPolicy: Local")}, host("veth1=10.244.1.1"),
			iptables, kubeProxy("iptables", "10.244.0.0/16"), Plane{}, "lost node-ports shop/cart"},
		"a floating address under Cilium":  {exposed, host("eth0=10.0.0.99"), iptables, cilium, Plane{}, "lost secondary-node-ports shop/cart"},
		"a second NIC under Cilium":        {exposed, host("eth1=10.1.0.11"), iptables, cilium, Plane{}, ""},
		"a second NIC under kube-router":   {exposed, host("eth1=10.1.0.11"), ipvs, Plane{Name: KubeRouter}, Plane{}, "lost secondary-node-ports shop/cart"},
		"a second NIC under Calico":        {exposed, host("eth1=10.1.0.11"), iptables, calico, Plane{}, "lost peer-addresses shop/cart"},
		"a NIC outside Felix's pattern":    {exposed, hostWith(func(h *Host) { h.Addresses[0].Interface = "lan0" }), iptables, calico, Plane{}, "lost interfaces shop/cart"},
		"the same NIC, without a NodePort": {cluster{}, hostWith(func(h *Host) { h.Addresses[0].Interface = "lan0" }), iptables, calico, Plane{}, "lost interfaces"},

		"localhost in use":    {exposed, hostWith(func(h *Host) { h.LocalhostConnections = 3 }), iptables, calico, Plane{}, "lost localhost-node-ports shop/cart"},
		"the same, to Cilium": {exposed, hostWith(func(h *Host) { h.LocalhostConnections = 3 }), iptables, cilium, Plane{}, ""},
		"localhost uncounted": {exposed, hostWith(func(h *Host) { h.CountsLocalhost = false }), iptables, ipvs, Plane{}, "differs localhost-node-ports shop/cart"},
		"a registry on localhost": {cluster{services: cart(nodePort), pod: `containers: [{name: a, image: "127.0.0.1:31999/app:1"}]`}, host(),
			iptables, nftables, Plane{}, "lost localhost-node-ports shop/cart"},
		"another port of localhost": {cluster{services: cart(nodePort), pod: `containers: [{name: a, image: "localhost:5000/app:1"}]`}, host(), iptables, nftables, Plane{}, ""},

		"the health port under Cilium": {cluster{services: cart(balanced)}, host(), iptables, cilium, Plane{}, "lost health-port shop/cart"},
		"the health port on loopback": {cluster{services: cart(balanced)}, host(), ipvs,
			tuned("ipvs", func(t *proxy.Traffic) { t.HealthzAddress = "127.0.0.1:10256" }), Plane{}, "lost health-port shop/cart"},
		"health checks switched off": {cluster{services: cart(localBalance)}, host(), iptables,
			Plane{Name: Cilium, Set: map[Feature]bool{HealthCheckNodePorts: false}}, Plane{}, "lost health-check-node-ports shop/cart"},
		"a health check behind a firewall": {cluster{services: cart(localBalance)}, hostWith(func(h *Host) { h.Shuts = func(port uint16) bool { return port == 32000 } }),
			iptables, nftables, Plane{}, "lost firewall-holes shop/cart"},
		"source ranges under Antrea": {cluster{services: cart(balanced + ", loadBalancerSourceRanges: [10.0.0.0/8]")}, host(), iptables, Plane{Name: Antrea}, Plane{}, "lost source-ranges shop/cart"},
		"ranges that admit everyone": {cluster{services: cart(balanced + ", loadBalancerSourceRanges: [0.0.0.0/0]")}, host(), iptables, Plane{Name: Antrea}, Plane{}, ""},

		"SCTP under Cilium":       {cluster{services: cart(`ports: [{port: 9, protocol: SCTP}]`)}, host(), iptables, cilium, Plane{}, "lost sctp shop/cart"},
		"SCTP under the unknown":  {cluster{services: cart(`ports: [{port: 9, protocol: SCTP}]`)}, host(), iptables, Plane{Name: Other}, Plane{}, ""},
		"Istio's native sidecar":  {cluster{services: cart(nodePort), pod: `initContainers: [{name: istio-proxy}], containers: []`}, host(), iptables, calico, Plane{}, "lost mesh shop/cart"},
		"Linkerd":                 {cluster{services: cart(nodePort), pod: `containers: [{name: linkerd-proxy}]`}, host(), iptables, cilium, Plane{}, "lost mesh shop/cart"},
		"a mesh with no pods yet": {cluster{services: map[string]string{"istiod": plainService}}, host(), iptables, cilium, Plane{}, "lost mesh"},
		"a mesh, to nftables":     {cluster{services: cart(nodePort), pod: `containers: [{name: linkerd-proxy}]`}, host(), iptables, nftables, Plane{}, ""},

		"a policy for nodes and pods": {admitting(nodesAndPods), host(), iptables, calico, Plane{}, "lost node-as-source shop/cart"},
		"a policy for everyone too":   {admitting(nodesAndPods + `, {from: [{ipBlock: {cidr: 0.0.0.0/0}}]}`), host(), iptables, calico, Plane{}, ""},
		"a policy by pod selector":    {admitting(`{from: [{podSelector: {}}]}`), host(), iptables, calico, Plane{}, ""},
		"an internally Local NodePort": {cluster{services: cart(nodePort + ", internalTrafficPolicy: Local")}, host(), iptables, calico, Plane{},
			"lost internal-local-node-ports shop/cart"},
		"an endpoint outside": {cluster{services: cart(`type: NodePort, ports: [{port: 80, nodePort: 31999}]`), outside: "cart"}, host(), iptables, calico, Plane{},
			"lost outside-endpoints shop/cart"},
		"the proxy's metrics": {cluster{services: cart(`selector: {app: cart}`), pod: `containers: [{name: kube-proxy, command: [kube-proxy]}]`}, host(),
			iptables, Plane{Name: Other}, Plane{}, "lost proxy-pods shop/cart"},

		"a long pause between syncs": {exposed, host(), ipvs, tuned("ipvs", func(t *proxy.Traffic) { t.MinSyncPeriod = 10 * time.Minute }), Plane{}, "lost prompt-syncs"},
		"saved rules, in a removal":  {exposed, hostWith(func(h *Host) { h.SavedRules = []string{"rules.v4"} }), iptables, cilium, Plane{}, "lost saved-rules"},
		"saved rules, to nftables":   {exposed, hostWith(func(h *Host) { h.SavedRules = []string{"rules.v4"} }), iptables, nftables, Plane{}, ""},
		"FORWARD drops":              {exposed, hostWith(func(h *Host) { h.DropsForwarded = true }), iptables, nftables, Plane{}, "differs forwarding"},
		"an old kernel":              {exposed, hostWith(func(h *Host) { h.Kernel = "5.15.0-91-generic" }), iptables, nftables, Plane{}, "differs invalid-packets"},
		"an old kernel, made liberal": {exposed, hostWith(func(h *Host) { h.Kernel = "5.15.0" }), iptables,
			tuned("nftables", func(t *proxy.Traffic) { t.LiberalConntrack = true }), Plane{}, ""},
		"masqueradeAll is kept": {exposed, host(), masquerading, tuned("nftables", func(t *proxy.Traffic) { t.MasqueradeAll = true }), nftables, "kept masquerade-all"},
		"masqueradeAll, unset":  {exposed, host(), masquerading, iptables, Plane{}, ""},
		"a scheduler":           {exposed, host(), tuned("ipvs", func(t *proxy.Traffic) { t.Scheduler = "lc" }), iptables, Plane{}, "differs scheduler"},
	} {
		t.Run(name, func(t *testing.T) {
			usage := c.cluster.usage(t)
			c.host.Addresses = usage.Reachable(c.host.Addresses, ParseRanges("10.244.1.0/24"))
			assert.Equal(t, c.want, summary(usage.Predict(Change{From: c.from, To: c.to, Plain: c.plain, Host: c.host})))
		})
	}
}

func TestAPlainClusterHearsNothing(t *testing.T) {
	usage := cluster{services: cart(nodePort)}.usage(t)
	for _, from := range []string{"iptables", "ipvs", "nftables"} {
		for _, to := range append(Names(), Other) {
			assert.Empty(t, usage.Predict(Change{From: kubeProxy(from), To: Plane{Name: to}, Host: host()}), "%s to %s", from, to)
		}
	}
}

func TestEveryCellHasItsSource(t *testing.T) {
	for _, row := range Table() {
		assert.NotEmpty(t, row.Subject, row.Feature)
		assert.NotEmpty(t, row.Without, row.Feature)
		described := map[Name]bool{}
		for _, cell := range row.Cells {
			assert.NotEmpty(t, cell.Source, row.Feature)
			for _, name := range cell.Planes {
				assert.False(t, described[name], "%s has two cells for %s", row.Feature, name)
				described[name] = true
			}
		}
	}
}

func TestHostsShareAnEffect(t *testing.T) {
	usage := cluster{services: cart(nodePort)}.usage(t)
	var forecast Forecast
	for _, c := range []struct {
		name string
		host Host
	}{
		{"w1", hostWith(func(h *Host) { h.DropsForwarded = true })},
		{"w2", host("eth0=10.0.0.99")},
		{"w3", host("eth1=10.1.0.13")},
	} {
		forecast.Add(c.name, usage.Predict(Change{From: kubeProxy("iptables"), To: kubeProxy("nftables"), Host: c.host}))
	}
	effects := forecast.Effects()
	require.Equal(t, "lost secondary-node-ports shop/cart; differs forwarding", summary(effects))
	loss := effects[0]
	assert.Equal(t, []string{"w2", "w3"}, loss.Hosts)
	assert.Equal(t, "under nftables mode, NodePorts stop answering on a second or floating address (10.0.0.99, 10.1.0.13), for shop/cart", loss.String())

	for word, accepts := range map[string]bool{"shop/cart": true, "secondary-node-port": true, "node-port": true, "shop/plain": false, "load-balancer": false} {
		assert.Equal(t, accepts, loss.AcceptedBy(ways.Losses{Named: []string{word}}), word)
	}
}

func TestWhichWaysThePlaneIsKnownToServe(t *testing.T) {
	way := func(kind ways.Kind, protocol corev1.Protocol) ways.Way {
		return ways.Way{ID: ways.ID{Kind: kind, Protocol: protocol, To: netip.MustParseAddrPort("10.0.0.99:80")}}
	}
	assert.True(t, Plane{Name: Cilium}.Serves(way(ways.ClusterIP, corev1.ProtocolUDP)))
	assert.False(t, Plane{Name: Cilium}.Serves(way(ways.ClusterIP, corev1.ProtocolSCTP)))
	assert.False(t, Plane{Name: Other}.Serves(way(ways.ClusterIP, corev1.ProtocolUDP)))
	assert.False(t, kubeProxy("nftables").Serves(way(ways.SecondaryNodePort, corev1.ProtocolUDP)))
	assert.True(t, kubeProxy("nftables", "10.0.0.0/24").Serves(way(ways.SecondaryNodePort, corev1.ProtocolUDP)))
}
