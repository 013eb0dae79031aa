//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv"
)

func TestRemovalSurvivesAnUpgrade(t *testing.T) {
	l := ownLab(t, testenv.Options{})
	l.must(l.Stage(l.ctx, testenv.NextVersion))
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
		l.sh("cp1", `kubeadm upgrade apply "v$1" --yes --ignore-preflight-errors=all`, testenv.NextVersion)
		l.awaitForms(l.all(daemonSet))
	})
}

func TestMixedClusterSurvivesAnUpgrade(t *testing.T) {
	l := ownLab(t, testenv.Options{})
	l.must(l.Stage(l.ctx, testenv.NextVersion))
	l.startReplacement()
	mixed := forms{"cp1": daemonSet, "w1": static, "w2": none}
	wish := l.hostVars("cp1: {kube_proxy_state: daemonset}, w1: {kube_proxy_state: static}, w2: {kube_proxy_state: none}")
	before := l.proxies()["cp1"]
	l.succeeds("run", wish, "--replacement=other", "--yes")
	l.runs(mixed)
	assert.Equal(t, before, l.proxies()["cp1"], "the proxy that stays is not restarted")

	for node, seen := range l.measure(func() {
		l.upgradeAll()
		l.must(l.InstallAddon(l.ctx))
		l.awaitRefusal()
	}) {
		assert.Equal(t, map[string]int{"cp1": 1, "w1": 1, "w2": 0}[node], seen.MostProxies, node)
	}
	l.runs(mixed)
	l.kubectl("-n", system, "delete", "pod", l.proxyPods("cp1")[0].Name)
	l.awaitForms(mixed)
	assert.NotEqual(t, before, l.proxies()["cp1"])

	l.succeeds("run", wish)
	l.runs(mixed)
	l.isSettled("run", wish)
}

func TestPoolsSurviveAnUpgrade(t *testing.T) {
	l := ownLab(t, testenv.Options{Workers: 3})
	l.must(l.Stage(l.ctx, testenv.NextVersion))
	want := forms{"cp1": static, "w1": static, "w2": daemonSet, "w3": daemonSet}
	periods := map[string]string{"cp1": "41s", "w1": "42s", "w2": "41s", "w3": "42s"}
	var hosts []string
	for _, node := range l.Nodes() {
		hosts = append(hosts, fmt.Sprintf("%s: {kube_proxy_state: %s, kube_proxy_config: {iptables: {syncPeriod: %s}}}", node, want[node], periods[node]))
	}
	wish := l.hostVars(strings.Join(hosts, ", "))
	check := func() {
		l.runs(want)
		for node, period := range periods {
			assert.Equal(t, `"`+period+`"`, string(l.configz(node)["SyncPeriod"]), node)
		}
		l.isSettled("run", wish)
	}
	l.seamless(func() { l.succeeds("run", wish) })
	check()
	before := l.proxies()
	l.upgradeAll()
	check()
	assert.Equal(t, before, l.proxies(), "the upgrade restarts no proxy")
}

func TestVersionFollowsTheControlPlane(t *testing.T) {
	l := ownLab(t, testenv.Options{ControlPlanes: 2, Workers: 1})
	const old, next = "v" + testenv.DefaultVersion, "v" + testenv.NextVersion
	hasVersions := func(cp1, cp2, w1 string) {
		t.Helper()
		for node, version := range map[string]string{"cp1": cp1, "cp2": cp2, "w1": w1} {
			assert.Contains(t, l.sh(node, "curl -fsSm10 http://127.0.0.1:10249/metrics | grep ^kubernetes_build_info"), `git_version="`+version+`"`, node)
		}
	}
	// Once a version is declared, kubeadm no longer upgrades the proxy with the last control-plane node.
	auto := []string{"-e", "kube_proxy_version=auto"}
	l.succeeds("run", auto...)
	l.must(l.Upgrade(l.ctx, "cp1", testenv.NextVersion))
	explicit := []string{"-e", "kube_proxy_version=" + next}
	l.storesNothing(func() { l.fails("run", explicit...).says("cp2", old) })

	waiting := l.start("run", append(explicit, "--wait-for-control-plane", "8m")...).until("Waiting for the control plane")
	hasVersions(old, old, old)
	l.must(l.Upgrade(l.ctx, "cp2", testenv.NextVersion))
	waiting.wait().exits(0)
	hasVersions(next, next, next)
	l.isSettled("run", explicit...)
	l.harmless(func() { l.succeeds("rollback") })
	hasVersions(old, old, old)

	l.isSettled("run", auto...)
	l.must(l.UpgradeKubelet(l.ctx, "cp2", testenv.NextVersion))
	l.harmless(func() { l.succeeds("run", auto...) })
	hasVersions(old, next, old)
	l.must(l.UpgradeKubelet(l.ctx, "w1", testenv.NextVersion))
	l.harmless(func() { l.succeeds("run", auto...) })
	hasVersions(old, next, next)
	l.isSettled("run", auto...)
	l.harmless(func() { l.succeeds("rollback") })
	hasVersions(old, next, old)
}

// 1.29 has neither the admission policy nor proxy.disabled.
func TestOldestVersion(t *testing.T) {
	l := ownLab(t, testenv.Options{Version: testenv.OldestVersion})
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
		l.isSettled("run", removal()...)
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
