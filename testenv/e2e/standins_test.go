//go:build e2e

package e2e

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestSwitchToCalicosStandIn(t *testing.T) {
	l := labWith(t, cluster.Calico)
	l.switchesAndReturns(switchover(allowProbe), func() {})
	assert.NotContains(t, l.kubectl("get", "felixconfiguration/default", "-o", "jsonpath={.spec}"), "bpf")
}

func TestSwitchToCiliumsStandIn(t *testing.T) {
	l := labWith(t, cluster.Cilium)
	l.switchesAndReturns(switchover(), func() {
		assert.Empty(t, l.kubectl("-n", system, "get", "ciliumnodeconfigs", "-o", "name"))
		assert.Empty(t, l.kubectl("get", "nodes", "-l", "kpmigrate.io/replacement", "-o", "name"))
		assert.JSONEq(t, `{"kube-proxy-replacement": "true", "kube-proxy-replacement-healthz-bind-address": "0.0.0.0:10256"}`,
			l.kubectl("-n", system, "get", "configmap/cilium-config", "-o", "jsonpath={.data}"))
	})
}

func TestCalicosStandInSwitchedByHand(t *testing.T) {
	l := labWith(t, cluster.Calico)
	l.step("the address counts once the pods have restarted", func(l *lab) {
		l.patchFelix(`{"bpfEnabled": true, "bpfKubeProxyIptablesCleanupEnabled": false}`)
		l.giveCalicoTheAPIAddress()
		l.fails("run", "--to", none, "--yes").says("rollout restart daemonset/calico-node")
		l.patchFelix(`{"bpfEnabled": false}`)
		l.kubectl("-n", system, "delete", "pods", "-l", "k8s-app=calico-node")
		l.kubectl("-n", system, "rollout", "status", "daemonset/calico-node")
	})
	l.step("a removal waits for Felix inside its ready pod", func(l *lab) {
		l.connectable(func() {
			l.patchFelix(`{"bpfEnabled": true}`)
			l.succeeds("run", "--to", none, "--yes", allowProbe)
		})
	})
	l.step("a restored proxy keeps its rules", func(l *lab) {
		l.patchFelix(`{"bpfKubeProxyIptablesCleanupEnabled": null}`)
		l.succeeds("run", "--to", daemonSet, "--restore-proxy")
		l.runs(l.all(daemonSet))
		assert.Contains(l.t, l.kubectl("get", "felixconfiguration/default", "-o", "jsonpath={.spec}"), `"bpfKubeProxyIptablesCleanupEnabled":false`)
		l.succeeds("plan", "--to", none, "-o", "json").says("the old proxy is put back")
	})
	l.step("status sees it switched off after a removal", func(l *lab) {
		l.succeeds("run", "--to", none, "--yes")
		l.patchFelix(`{"bpfEnabled": false}`)
		l.eventually(func() error {
			if l.standInServes("w1") {
				return errors.New("w1 is still served")
			}
			return nil
		})
		l.start("status").wait().says("does not serve Services", "--restore-proxy")
		assert.NotZero(l.t, l.start("plan", "--detailed-exitcode").wait().code)
		l.succeeds("run", "--restore-proxy", "--to", daemonSet)
		l.must(l.AwaitServices(l.ctx))
	})
}

// giveCalicoTheAPIAddress writes the ConfigMap, which calico-node reads only when it starts.
func (l *lab) giveCalicoTheAPIAddress() {
	l.t.Helper()
	l.kubectl("-n", system, "create", "configmap", "kubernetes-services-endpoint",
		"--from-literal=KUBERNETES_SERVICE_HOST="+l.Address("cp1"), "--from-literal=KUBERNETES_SERVICE_PORT=6443")
}
