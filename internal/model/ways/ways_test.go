package ways_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

func addresses(texts ...string) (parsed []netip.Addr) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

func TestWaysIntoAService(t *testing.T) {
	const (
		here      = `{addresses: [10.244.1.5], nodeName: w1}`
		elsewhere = `{addresses: [10.244.2.5], nodeName: w2}`
		thePod    = `{addresses: [10.244.1.9], nodeName: w1}`
		plain     = `clusterIP: 10.96.0.7, ports: [{port: 80}]`
		nodePort  = `clusterIP: 10.96.0.7, ports: [{port: 80, nodePort: 30080}]`
	)
	site := ways.Site{Node: "w1", Primary: addresses("10.0.0.1"), Secondary: addresses("10.1.0.1", "fd00::1"), Pod: addresses("10.244.1.9"), HealthPort: 10256}
	clusterIP := []string{"cluster-ip 10.96.0.7:80 node 1", "cluster-ip 10.96.0.7:80 pod 1"}
	for name, row := range map[string]struct {
		service, endpoints string
		want               []string
	}{
		"a ClusterIP":                  {`spec: {` + plain + `}`, here, clusterIP},
		"a family that the node lacks": {`spec: {clusterIPs: [10.96.0.7, "fd96::7"], ports: [{port: 80}]}`, here, clusterIP},
		"headless":                     {`spec: {clusterIP: None, ports: [{port: 80}]}`, here, nil},
		"another proxy's":              {`metadata: {labels: {service.kubernetes.io/service-proxy-name: x}}, spec: {` + plain + `}`, here, nil},
		"its own endpoint":             {`spec: {` + plain + `}`, thePod, []string{clusterIP[0], "hairpin 10.96.0.7:80 pod 1 optional"}},
		"internal Local, with a pod": {`spec: {internalTrafficPolicy: Local, ` + plain + `}`, here + "," + elsewhere,
			[]string{"local-cluster-ip 10.96.0.7:80 node 1", "local-cluster-ip 10.96.0.7:80 pod 1"}},
		"internal Local, without": {`spec: {internalTrafficPolicy: Local, ` + plain + `}`, elsewhere, nil},
		"not ready": {`spec: {` + plain + `}`, `{addresses: [10.244.1.5], conditions: {ready: false}}`,
			[]string{"cluster-ip 10.96.0.7:80 node 0 " + string(ways.NoEndpoint), "cluster-ip 10.96.0.7:80 pod 0 " + string(ways.NoEndpoint)}},
		"annotated": {`metadata: {annotations: {kpmigrate.io/probe: "false"}}, spec: {` + plain + `}`, here,
			[]string{clusterIP[0] + " " + string(ways.OptedOut), clusterIP[1] + " " + string(ways.OptedOut)}},
		"UDP": {`spec: {clusterIP: 10.96.0.7, ports: [{port: 80, protocol: UDP}]}`, here,
			[]string{clusterIP[0] + " " + string(ways.NotTCP), clusterIP[1] + " " + string(ways.NotTCP)}},
		"a NodePort": {`spec: {` + nodePort + `}`, elsewhere, append([]string{
			"node-port 10.0.0.1:30080 node 1", "node-port 10.0.0.1:30080 pod 1", "node-port 10.0.0.1:30080 outside 1",
			"secondary-node-port 10.1.0.1:30080 node 1 optional", "secondary-node-port 10.1.0.1:30080 pod 1 optional",
			"secondary-node-port 10.1.0.1:30080 outside 1 optional", "localhost-node-port 127.0.0.1:30080 node 1 optional",
		}, clusterIP...)},
		"external Local, without a pod": {`spec: {externalTrafficPolicy: Local, externalIPs: [192.0.2.1], healthCheckNodePort: 31000, ` + plain + `}`, elsewhere, append([]string{
			"external-ip 192.0.2.1:80 node 1 optional", "external-ip 192.0.2.1:80 pod 1 optional", "health-check-node-port 10.0.0.1:31000 outside 0",
		}, clusterIP...)},
		"a balancer that admits the nodes": {`spec: {type: LoadBalancer, loadBalancerSourceRanges: [" 10.0.0.0/24"], ` + plain + `},
			status: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {ip: 192.0.2.2, ipMode: Proxy}, {hostname: lb.test}]}}`, here, append([]string{
			"load-balancer 192.0.2.1:80 node 1", "source-ranges 192.0.2.1:80 pod 1", "source-ranges 192.0.2.1:80 outside 1",
			"health-port 10.0.0.1:10256 outside 0 optional",
		}, clusterIP...)},
	} {
		t.Run(name, func(t *testing.T) {
			var service corev1.Service
			require.NoError(t, yaml.Unmarshal([]byte("{"+row.service+"}"), &service))
			service.Namespace, service.Name = "shop", "cart"
			var slice discoveryv1.EndpointSlice
			require.NoError(t, yaml.Unmarshal([]byte(`{metadata: {namespace: shop, labels: {kubernetes.io/service-name: cart}},
				ports: [{port: 8080}], endpoints: [`+row.endpoints+`]}`), &slice))

			var got []string
			for way := range ways.New([]corev1.Service{service}, []discoveryv1.EndpointSlice{slice}).At(site) {
				line := fmt.Sprint(way.Kind, " ", way.To, " ", way.From, " ", len(way.Endpoints))
				if way.Optional {
					line += " optional"
				}
				if way.Untried != "" {
					line += " " + string(way.Untried)
				}
				got = append(got, line)
			}
			assert.ElementsMatch(t, row.want, got)
		})
	}
}

func TestLossesAcceptOnlyWhatTheyName(t *testing.T) {
	losses := ways.Losses{Named: []string{"shop/cart", "node-port"}}
	assert.True(t, losses.Accepts("shop/cart", ways.ClusterIP))
	assert.True(t, losses.Accepts("shop/web", ways.LocalhostNodePort))
	assert.False(t, losses.Accepts("shop/web", ways.ClusterIP))
	assert.False(t, ways.Losses{}.Accepts("shop/cart", ways.ClusterIP))

	assert.NoError(t, ways.CheckLoss("shop/cart"))
	assert.NoError(t, ways.CheckLoss("hairpin"))
	for _, word := range []string{"", "cart", "shop/", "shop/cart/80", "NodePort"} {
		assert.ErrorContains(t, ways.CheckLoss(word), "nor a kind of way: cluster-ip", word)
	}
}
