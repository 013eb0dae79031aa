//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestRemovalSurvivesAnUpgrade(t *testing.T) {
	l := ownLab(t, cluster.Options{})
	l.must(l.Stage(l.ctx, cluster.NextVersion))
	l.startReplacement()
	settings := l.kubectl("-n", system, "get", "configmap/kube-proxy", "-o", `jsonpath={.data.config\.conf}`)
	l.succeeds("run", removal()...)
	l.startsNoProxy(func() {
		l.upgradeAll()
		l.succeeds("plan", "--detailed-exitcode")
		l.must(l.InstallAddon(l.ctx))
		l.awaitRefusal()
		assert.Empty(t, l.proxyPods(l.join()))
	})
	l.succeeds("run", removal()...)
	l.isClean(l.Nodes()...)

	l.step("without the protection the proxy comes back", func(l *lab) {
		l.kubectl("delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", "kpmigrate")
		config := l.kubectl("-n", system, "get", "configmap/kubeadm-config", "-o", "yaml")
		l.kubectl("replace", "-f", l.file("config.yaml", strings.Replace(config, "proxy:\n      disabled: true", "proxy: {}", 1)))
		// With kubeadm's default settings, the proxy would try to resize the machine's conntrack table.
		l.kubectl("-n", system, "create", "configmap", "kube-proxy", "--from-literal=config.conf="+settings)
		l.sh("cp1", `kubeadm upgrade apply "v$1" --yes --ignore-preflight-errors=all`, cluster.NextVersion)
		l.awaitForms(l.all(daemonSet))
	})
}

// Every state is there, and two configurations each of DaemonSets and of static pods.
func TestMixedClusterSurvivesAnUpgrade(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 4})
	l.must(l.Stage(l.ctx, cluster.NextVersion))
	l.startReplacement()
	mixed := forms{"cp1": daemonSet, "w1": static, "w2": none, "w3": daemonSet, "w4": static}
	periods := map[string]string{"cp1": "30s", "w1": "41s", "w3": "41s", "w4": "42s"}
	var hosts []string
	for _, node := range l.Nodes() {
		config := ""
		if node != "cp1" && mixed[node] != none {
			config = fmt.Sprintf(", kube_proxy_config: {iptables: {syncPeriod: %s}}", periods[node])
		}
		hosts = append(hosts, fmt.Sprintf("%s: {kube_proxy_state: %s%s}", node, mixed[node], config))
	}
	wish := l.hostVars(strings.Join(hosts, ", "))
	check := func() {
		t.Helper()
		l.runs(mixed)
		for node, period := range periods {
			assert.Equal(t, `"`+period+`"`, string(l.configz(node)["SyncPeriod"]), node)
		}
	}
	first := l.proxies()["cp1"]
	l.succeeds("run", wish, "--replacement=other", "--yes")
	check()
	l.isSettled(wish)
	before := l.proxies()
	assert.Equal(t, first, before["cp1"], "the proxy that stays is not restarted")

	l.startsNoProxy(func() {
		l.upgradeAll()
		l.start("plan", wish, "--detailed-exitcode").wait().exits(2) // the proxies lag
		l.must(l.InstallAddon(l.ctx))
		l.awaitRefusal()
	}, "w2")
	check()
	assert.Equal(t, before, l.proxies(), "the upgrade starts and stops no proxy")

	for _, node := range []string{"cp1", "w3"} {
		l.kubectl("-n", system, "delete", "pod", l.proxyPods(node)[0].Name)
		l.awaitForms(mixed)
		assert.NotEqual(t, before[node], l.proxies()[node])
	}
	l.succeeds("run", wish)
	check()
	l.isSettled(wish)
}

func TestVersionFollowsTheControlPlane(t *testing.T) {
	l := ownLab(t, cluster.Options{ControlPlanes: 2, Workers: 1})
	const old, next = "v" + cluster.DefaultVersion, "v" + cluster.NextVersion
	hasVersions := func(cp1, cp2, w1 string) {
		t.Helper()
		for node, version := range map[string]string{"cp1": cp1, "cp2": cp2, "w1": w1} {
			assert.Contains(t, l.sh(node, "curl -fsSm10 http://127.0.0.1:10249/metrics | grep ^kubernetes_build_info"), `git_version="`+version+`"`, node)
		}
	}
	// A patch takes the proxy from kubeadm, which then no longer upgrades it with the last control-plane node.
	auto := []string{"-e", "kube_proxy_version=auto"}
	l.succeeds("run", append(auto, "-e", `{"kube_proxy_patches": [{"metadata": {"labels": {"team": "network"}}}]}`)...)
	l.must(l.Upgrade(l.ctx, "cp1", cluster.NextVersion))
	explicit := []string{"-e", "kube_proxy_version=" + next}
	l.storesNothing(func() { l.fails("run", explicit...).says("cp2", old) })

	waiting := l.start("run", append(explicit, "--wait-for-control-plane", "8m")...).until("Waiting for the control plane")
	hasVersions(old, old, old)
	l.must(l.Upgrade(l.ctx, "cp2", cluster.NextVersion))
	waiting.wait().exits(0)
	hasVersions(next, next, next)
	l.isSettled(explicit...)
	l.harmless(func() { l.succeeds("rollback") })
	hasVersions(old, old, old)

	l.isSettled(auto...)
	l.must(l.UpgradeKubelet(l.ctx, "w1", cluster.NextVersion))
	l.harmless(func() { l.succeeds("run", auto...) })
	hasVersions(old, old, next)
	// A new kubelet may restart its node's API server.
	l.must(l.UpgradeKubelet(l.ctx, "cp2", cluster.NextVersion))
	l.harmless(func() { l.succeeds("run", append(auto, "--wait-for-control-plane", "3m")...) })
	hasVersions(old, next, next)
	l.isSettled(auto...)
	l.harmless(func() { l.succeeds("rollback") })
	hasVersions(old, old, next)
}

// 1.29 has neither the admission policy nor proxy.disabled.
func TestOldestVersion(t *testing.T) {
	l := ownLab(t, cluster.Options{Version: cluster.OldestVersion})
	start := l.contents()
	l.seamless(func() {
		l.succeeds("run", "--to", static)
		l.runs(l.all(static))
		l.rollsBackTo(start)
	})
	l.startReplacement()
	l.connectable(func() {
		l.succeeds("run", removal()...).says("1.29")
		l.isClean(l.Nodes()...)
		l.isSettled(removal()...)
		l.rollsBackTo(start)
	})
	l.runs(l.all(daemonSet))

	l.step("an add-on that is put back starts, and is removed again", func(l *lab) {
		l.succeeds("run", removal()...)
		l.must(l.InstallAddon(l.ctx))
		l.awaitForms(l.all(daemonSet))
		l.start("plan", "--replacement=other", "--detailed-exitcode").wait().exits(2)
		l.succeeds("run", "--replacement=other", "--yes")
		l.isClean(l.Nodes()...)
	})
}
