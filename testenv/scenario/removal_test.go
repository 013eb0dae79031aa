package scenario

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func (l *lab) modes(host string) (modes []string) {
	l.On(host, func(m *machine.Machine) { modes = m.Modes() })
	return modes
}

func TestRemovalNeedsAReplacementAndConsent(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.refused("run --to none --yes", "found nothing to replace kube-proxy")
		unserved := l.clone()
		unserved.fails("run --to none --yes --replacement=other", "stopped working")
		unserved.expect(allDaemons)
		unserved.must("run --to none --yes --replacement=none")
		unserved.expect(allNone)

		ran()(l)
		l.refused("run --to none", "needs --yes")
	})
}

func TestBrokenReplacementStopsTheRemoval(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		l.SetReplacement("w2", machine.BrokenReplacement)
		l.fails("run --to none --yes", "w2: probe them again", "put back")
		l.expect("cp1=daemonset w1= w2=daemonset")
	})
}

func TestRemovedStaysRemoved(t *testing.T) {
	for _, version := range []string{"v1.30.2", "v1.33.4"} {
		t.Run(version, func(t *testing.T) {
			within(t, sim.Options{Version: version, Mode: "ipvs"}, func(l *lab) {
				ran()(l)
				l.must("run --to none --yes")
				l.ResetStats()
				l.Upgrade(map[string]string{"v1.30.2": "v1.31.1", "v1.33.4": "v1.34.3"}[version])
				assert.Nil(l.t, l.Object(installers()))
				l.KubesprayUpgrade("")
				l.Join(sim.Newcomer{Name: "w3"})
				l.expect(allNone + " w3=")

				assert.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
				assert.Contains(l.t, l.must("plan").String(), "delete daemonset kube-proxy")
				l.must("run")
				assert.Nil(l.t, l.Object(installers()))
				for range 10 {
					l.idle("run")
				}
				for _, host := range l.Hosts() {
					assert.Zero(l.t, l.Stats(host).Starts)
					assert.Empty(l.t, l.modes(host))
				}

				l.settings = []string{"kube_proxy_state: daemonset"}
				l.refused("run", "removed on 2000-01-01 by ops@", "--restore-proxy")
				l.must("run --restore-proxy")
				l.expect(allDaemons + " w3=daemonset")
				assert.Equal(l.t, "ipvs", l.Processes("w1")[0].Mode)
				assert.Nil(l.t, l.Object(layout.Policy()))
			})
		})
	}
}

func TestProxyThatCameBackIsRemovedAgain(t *testing.T) {
	within(t, sim.Options{Version: "v1.29.5"}, func(l *lab) {
		ran()(l)
		assert.Contains(l.t, l.must("run --to none --yes").String(), "Run again after upgrading to 1.30")
		l.KubesprayUpgrade("")
		l.expect(allDaemons)
		l.SetReplacement("w1", machine.BrokenReplacement)
		l.fails("run --yes", "has come back after its removal")
		assert.Empty(l.t, l.Processes("w1"), "it is not put back")
		l.SetReplacement("w1", machine.WorkingReplacement)
		l.must("run --yes")
		l.expect(allNone)
		assert.Empty(l.t, l.modes("cp1"))
	})
}

func TestHalfFinishedRemovalByHand(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs"}, func(l *lab) {
		ran()(l)
		l.Delete(installers())
		l.settled()
		require.Positive(l.t, *l.status("w1").Leftovers)
		l.idle("run")
		l.must("run --to none")
		assert.Zero(l.t, *l.status("w1").Leftovers)
		assert.Nil(l.t, l.Object(kube.ConfigMaps.In(kube.System, "kube-proxy")))
		l.KubesprayUpgrade("")
		l.expect(allNone)
	})
}

func TestMixedClusterOutlastsAnUpgrade(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		l.settings = []string{"w1 kube_proxy_state: static", "w2 kube_proxy_state: none"}
		l.must("run --yes")
		l.KubesprayUpgrade("v1.34.3")
		l.Reboot("cp1")
		l.expect("cp1=daemonset w1=static w2=")
		l.Delete(kube.Pods.In(kube.System, l.Processes("cp1")[0].Pod))
		l.expect("cp1=daemonset w1=static w2=")
	})
}

func TestKubesprayKeepsItsObjectsUntilItsOwnSwitchIsSet(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		l.settings = []string{"kube_network_plugin: cilium"}
		assert.Contains(l.t, l.must("run --to none --yes").String(), "kube_proxy_remove: true")
		require.NotNil(l.t, l.Object(installers()))
		l.expect(allNone)
		l.settings = append(l.settings, "kube_proxy_remove: true")
		l.must("run")
		assert.Nil(l.t, l.Object(installers()))
	})
}

func TestConfigMapThatAnotherDaemonSetMountsStays(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Apply(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: windows, namespace: kube-system}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {nodeSelector: {kubernetes.io/os: windows}, containers: [{name: c, image: c}], volumes: [{name: v, configMap: {name: kube-proxy}}]}}}}`)
		assert.Contains(l.t, l.must("run --to none --yes --replacement=none").String(), "daemonset windows mounts it")
		assert.NotNil(l.t, l.Object(kube.ConfigMaps.In(kube.System, "kube-proxy")))
	})
}

func TestNodeHookAndDrain(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		hook := filepath.Join(l.dir, "hook")
		require.NoError(l.t, os.WriteFile(hook, []byte("#!/bin/sh\necho $KPMIGRATE_NODE >>$0.log\n[ $KPMIGRATE_NODE != w2 ]\n"), 0o700))
		l.FillNode("w1", false)
		o := l.fails("run --to none --yes --drain --node-hook="+hook, "w2: run the --node-hook command")
		assert.Contains(l.t, o.String(), "changed w1: drain the node")
		log, _ := os.ReadFile(hook + ".log")
		assert.Equal(l.t, "w1\nw2\n", string(log))
		l.expect("cp1=daemonset w1= w2=daemonset")
	})
}
