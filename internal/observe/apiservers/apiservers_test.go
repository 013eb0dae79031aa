package apiservers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/apitest"
)

func mirrorPod(node, address, advertised string) string {
	return fmt.Sprintf(`{metadata: {name: kube-apiserver-%s, namespace: kube-system, labels: {component: kube-apiserver},
		annotations: {kubernetes.io/config.mirror: x}}, status: {podIP: %q},
		spec: {nodeName: %[1]s, containers: [{command: [kube-apiserver, "--advertise-address=%[3]s"]}]}}`, node, address, advertised)
}

func lease(host string, silence time.Duration) string {
	renewed := time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC).Add(-silence)
	return fmt.Sprintf(`{metadata: {name: apiserver-%s, namespace: kube-system,
		labels: {apiserver.kubernetes.io/identity: kube-apiserver, kubernetes.io/hostname: %[1]s}},
		spec: {leaseDurationSeconds: 3600, renewTime: %q}}`, host, renewed.Format("2006-01-02T15:04:05.000000Z"))
}

func node(name, address string) string {
	return fmt.Sprintf(`{metadata: {name: %s}, status: {addresses: [{type: InternalIP, address: %s}]}}`, name, address)
}

func TestVersions(t *testing.T) {
	const one, two, down = "10.0.0.1", "10.0.0.2", "10.0.0.66"
	cp1, cp2 := mirrorPod("cp1", one, one), mirrorPod("cp2", two, two)
	nodes := []string{node("cp1", one), node("cp2", two)}
	both, first := []string{"cp1 (10.0.0.1:6443)", "cp2 (10.0.0.2:6443)"}, []string{"cp1 (10.0.0.1:6443)"}
	type list = []string
	for name, c := range map[string]struct {
		live, pods, leases, nodes, want list
		problem                         string
	}{
		"kubeadm":                 {live: list{two, one}, pods: list{cp1, cp2}, leases: list{lease("cp1", 0), lease("cp2.example.com", 0)}, want: both},
		"advertised on other NIC": {live: list{one}, pods: list{mirrorPod("cp1", "192.168.0.1", one)}, want: first},
		"IPv6":                    {live: list{"fd00::1"}, pods: list{mirrorPod("cp1", "fd00::1", "fd00::1")}, want: list{"cp1 ([fd00::1]:6443)"}},
		"behind a shared address": {live: list{"10.0.0.9"}, pods: list{mirrorPod("cp1", one, "10.0.0.9"), mirrorPod("cp2", two, "10.0.0.9")}, want: both},
		"a static pod is down":    {live: list{one}, pods: list{cp1, cp2}, want: first, problem: "API server cp2 has a static pod"},
		"one does not answer":     {live: list{one, down}, pods: list{cp1}, want: first, problem: "10.0.0.66:6443 cannot be asked"},
		"systemd units":           {live: list{one, two}, leases: list{lease("cp1", 0), lease("cp2", 0)}, nodes: nodes, want: both},
		"a unit is down": {live: list{one}, leases: list{lease("cp1", 0), lease("cp2", 30*time.Minute)}, nodes: nodes,
			want: first, problem: "delete lease apiserver-cp2"},
		"a unit has just stopped": {live: list{one}, leases: list{lease("cp1", 0), lease("cp2", 20*time.Second)}, nodes: nodes,
			want: first, problem: "0 addresses for cp2"},
		"an expired Lease":        {live: list{one}, leases: list{lease("cp1", 0), lease("cp2", 2*time.Hour)}, nodes: nodes, want: first},
		"restarted":               {live: list{one}, leases: list{lease("cp1", 0), lease("cp1", time.Minute)}, nodes: nodes, want: first},
		"removed with its Node":   {live: list{one}, pods: list{cp1}, leases: list{lease("cp1", 0), lease("cp2", time.Minute)}, want: first},
		"a Node of another name":  {live: list{one}, pods: list{cp1}, leases: list{lease("box", 0)}, want: first},
		"hosted":                  {live: list{one, two}, leases: list{lease("a", 0), lease("b", 0)}, want: list{one + ":6443", two + ":6443"}},
		"hosted behind balancer":  {live: list{one}, leases: list{lease("a", 0), lease("b", 0)}, want: list{"1 behind the endpoint", one + ":6443"}},
		"hosted and out of reach": {live: list{down}, leases: list{lease("a", 0), lease("b", 0)}, want: list{"1 behind the endpoint"}},
		"units behind a balancer": {live: list{one}, leases: list{lease("cp1", 0), lease("cp2", 0)}, nodes: nodes, want: first, problem: "for cp2"},
		"hosted and one is down":  {live: list{one}, leases: list{lease("cp1", 0), lease("b", time.Minute)}, want: first, problem: "b has been silent for 1m0s"},
		"hosted and one replaced": {live: list{one}, leases: list{lease("cp1", 0), lease("b", 20*time.Minute)}, want: first},
		"no endpoints":            {problem: "lists no API server"},
	} {
		t.Run(name, func(t *testing.T) {
			slice := fmt.Sprintf(`{metadata: {name: kubernetes, namespace: default}, ports: [{port: 6443}], endpoints: [{addresses: %s}]}`, kube.Encode(c.live))
			api, _ := apitest.Serve(t, Reads(), apitest.Objects{kube.EndpointSlices: {slice}, kube.Pods: c.pods, kube.Leases: c.leases, kube.Nodes: c.nodes})
			endpoint := func(context.Context) (string, error) { return "the endpoint", nil }
			versions, err := Versions(t.Context(), api, Routes{Endpoint: endpoint, Direct: func(_ context.Context, address string) (string, error) {
				if strings.HasPrefix(address, down) {
					return "", errors.New("connection refused")
				}
				return address, nil
			}})
			if c.problem == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.problem)
			}
			assert.Equal(t, c.want, slices.Sorted(maps.Keys(versions)))
			assert.Equal(t, slices.Equal(c.want, first) && c.problem == "" || name == "IPv6", Single(t.Context(), api))
			for server, answer := range versions {
				assert.Contains(t, server, answer, "each server has its own answer")
			}
		})
	}
}

func TestFromOutsideTheClustersNetwork(t *testing.T) {
	const address = "10.0.0.1"
	running := func(image string, ready bool) []string {
		status := fmt.Sprintf("status: {containerStatuses: [{name: kube-apiserver, image: %q, ready: %t}], ", image, ready)
		return []string{strings.Replace(mirrorPod("cp1", address, address), "status: {", status, 1)}
	}
	answers := func(version string, err error) Ask {
		return func(context.Context, string) (string, error) { return version, err }
	}
	unreachable, throughSSH := answers("", context.DeadlineExceeded), answers("v1.33.9", nil)
	var sampled atomic.Int32
	midUpgrade := func(context.Context) (string, error) { return fmt.Sprintf("v1.%d.0", 33+sampled.Add(1)%2), nil }
	for name, c := range map[string]struct {
		pods, nodes []string
		routes      Routes
		want        []string // none for an error
	}{
		"a static pod":              {pods: running("k8s/kube-apiserver:v1.33.4", true), routes: Routes{Direct: unreachable}, want: []string{"v1.33.4"}},
		"one that is not ready":     {pods: running("k8s/kube-apiserver:v1.33.4", false), routes: Routes{Direct: unreachable}},
		"one that has just stopped": {pods: running("k8s/kube-apiserver:v1.33.4", true), routes: Routes{Direct: answers("", syscall.ECONNREFUSED)}},
		"one without a tag":         {pods: running("sha256:0123", true), routes: Routes{Direct: unreachable, FromNode: throughSSH}, want: []string{"v1.33.9"}},
		"a unit":                    {nodes: []string{node("cp1", address)}, routes: Routes{Direct: unreachable, FromNode: throughSSH}, want: []string{"v1.33.9"}},
		"a unit, and no SSH":        {nodes: []string{node("cp1", address)}, routes: Routes{Direct: unreachable, Endpoint: midUpgrade}},
		"hosted, in mid-upgrade":    {routes: Routes{Direct: unreachable, Endpoint: midUpgrade}, want: []string{"v1.33.0", "v1.34.0"}},
	} {
		t.Run(name, func(t *testing.T) {
			slice := `{metadata: {name: kubernetes, namespace: default}, ports: [{port: 6443}], endpoints: [{addresses: [` + address + `]}]}`
			api, _ := apitest.Serve(t, Reads(), apitest.Objects{kube.EndpointSlices: {slice}, kube.Pods: c.pods, kube.Leases: {lease("cp1", 0)}, kube.Nodes: c.nodes})
			versions, err := Versions(t.Context(), api, c.routes)
			assert.Equal(t, c.want, slices.Sorted(maps.Values(versions)))
			assert.Equal(t, c.want == nil, err != nil, "%v", err)
		})
	}
}
