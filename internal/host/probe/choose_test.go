package probe

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/apitest"
)

func addService(objects apitest.Objects, id, spec, endpoints string) {
	namespace, name, _ := strings.Cut(id, "/")
	objects[kube.Services] = append(objects[kube.Services], fmt.Sprintf(`{metadata: {namespace: %s, name: %s}, spec: {%s}}`, namespace, name, spec))
	for _, family := range []string{"IPv4", "IPv6"} {
		objects[kube.EndpointSlices] = append(objects[kube.EndpointSlices], fmt.Sprintf(`{addressType: %s, endpoints: [%s], ports: [{}, {name: a}, {name: b}],
			metadata: {namespace: %s, labels: {kubernetes.io/service-name: %s}}}`, family, endpoints, namespace, name))
	}
}

func choose(t *testing.T, objects apitest.Objects) (Services, []string) {
	api, _ := apitest.Serve(t, Reads(), objects)
	services, err := Choose(t.Context(), api)
	require.NoError(t, err)
	var targets []string
	for _, target := range services.Targets {
		targets = append(targets, fmt.Sprint(target.Service, " ", target.Address, " ", target.NodePort)+map[bool]string{true: " UDP"}[target.UDP])
	}
	return services, targets
}

func TestChoose(t *testing.T) {
	objects := apitest.Objects{}
	for _, s := range [][3]string{
		{"default/kubernetes", `clusterIP: 10.96.0.1, ports: [{port: 443}]`, `{}`},
		{"kube-system/coredns", `clusterIP: 10.96.0.10, ports: [{port: 53, protocol: UDP}, {name: a, port: 9153}, {name: b, port: 53}]`, `{}, {}`},
		{"app/dual", `type: LoadBalancer, clusterIPs: [10.96.0.2, "fd00::2"], ports: [{port: 80, nodePort: 30002}]`, `{}, {}`},
		{"app/edge", `type: LoadBalancer, externalTrafficPolicy: Local, clusterIP: 10.96.0.3, ports: [{port: 80, nodePort: 30001}]`, `{}`},
		{"app/local", `internalTrafficPolicy: Local, clusterIP: 10.96.0.4, ports: [{port: 80}]`, `{}`},
		{"app/unready", `clusterIP: 10.96.0.5, ports: [{port: 80, nodePort: 30003}]`, `{conditions: {ready: false}}`},
		{"app/headless", `clusterIP: None, ports: [{port: 80}]`, `{}`},
		{"app/sctp", `clusterIP: 10.96.0.7, ports: [{port: 80, protocol: SCTP}]`, `{}`},
		{"app/a-database", `clusterIP: 10.96.0.8, ports: [{port: 13306, targetPort: 3306}]`, `{}, {}`},
		{"app/udp", `clusterIP: 10.96.0.6, ports: [{port: 80, protocol: UDP, nodePort: 30003}]`, `{}`},
	} {
		addService(objects, s[0], s[1], s[2])
	}
	services, targets := choose(t, objects)
	assert.Equal(t, []string{
		"kube-system/coredns 10.96.0.10:53 0", "kube-system/coredns 10.96.0.10:53 0 UDP", "default/kubernetes 10.96.0.1:443 0",
		"app/dual 10.96.0.2:80 30002", "app/dual [fd00::2]:80 30002", "app/edge 10.96.0.3:80 0",
	}, targets)
	assert.Equal(t, []string{"SCTP, as of Service app/sctp", "UDP other than DNS, as of Service app/udp"}, services.Unprobed)
	assert.Equal(t, []int32{30001, 30002, 30003}, services.NodePorts)
	assert.Equal(t, []string{"app/dual"}, services.LoadBalancers)
}

func TestChooseKeepsASmallStableSample(t *testing.T) {
	objects := apitest.Objects{}
	for i := range 1100 {
		addService(objects, fmt.Sprintf("app/s%04d", i), fmt.Sprintf(`clusterIP: 10.96.%d.%d, ports: [{port: 80}]`, i/256, i%256), `{}`)
	}
	addService(objects, "zoo/redundant", `clusterIP: 10.97.0.1, ports: [{port: 80}]`, `{}, {}`)
	want := []string{"zoo/redundant 10.97.0.1:80 0", "app/s0000 10.96.0.0:80 0", "app/s0001 10.96.0.1:80 0"}
	for range 2 {
		_, targets := choose(t, objects)
		assert.Equal(t, want, targets)
		slices.Reverse(objects[kube.Services])
	}
}
