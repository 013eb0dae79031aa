package scenario

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const slowSync = "kube_proxy_config: {iptables: {syncPeriod: 7s}}"

func (l *lab) isKubeadms() {
	l.t.Helper()
	l.expect(allDaemons)
	for _, host := range l.Hosts() {
		assert.Contains(l.t, l.Snapshot(), fmt.Sprintf("on %q owners [DaemonSet/kube-proxy]", host))
		assert.NotContains(l.t, l.Object(kube.Node(host)).Meta().Labels, layout.SlotLabel, host)
	}
	account, _ := layout.Account()
	for _, ref := range []kube.Ref{layout.Default(), layout.Policy(), account} {
		assert.Nil(l.t, l.Object(ref), ref.String())
	}
	assert.NotRegexp(l.t, `disabled: true|Token of|DaemonSet kube-system/kube-proxy-`, l.Snapshot())
}

func (l *lab) config() string {
	return kube.MustAs[corev1.ConfigMap](l.Object(layout.InstallerConfig())).Data["config.conf"]
}

func (l *lab) allAt(version string) {
	l.t.Helper()
	assert.Equal(l.t, fmt.Sprintf("cp1=%[1]s w1=%[1]s w2=%[1]s", version), l.versions())
}

// takeAdvice runs the command that status gives with the advice that has a text.
func (l *lab) takeAdvice(text string) {
	l.t.Helper()
	status := l.must("status -o json").stdout
	for _, advice := range decode[report.Status](l, "status").Findings {
		if strings.Contains(advice.Text, text) {
			require.NotEmpty(l.t, advice.Fix, advice.Text)
			l.must(strings.NewReplacer("'", "", `": `, `":`).Replace(strings.TrimPrefix(advice.Fix[0].Command, "kpmigrate ")))
			return
		}
	}
	l.t.Fatalf("status does not say %q:\n%s", text, status)
}

func TestKubeadmKeepsAModeAndASettingForAll(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{slowSync, "kube_proxy_mode: nftables", "kube_proxy_version: auto"}
		l.must("run --change-mode --limit w1")
		assert.NotContains(l.t, l.config(), "7s", "a part of the cluster proves nothing for the rest")
		assert.NotContains(l.t, l.must("run --change-mode").String(), "takes the proxy over")
		l.isKubeadms()
		for _, host := range l.Hosts() {
			assert.Equal(l.t, 1, l.Stats(host).Starts, host)
		}
		bare := l.clone()
		bare.must("run --hand-back")
		bare.must("uninstall --yes")
		assert.NotContains(l.t, bare.Snapshot(), "kpmigrate")

		l.Upgrade("v1.34.3")
		l.allAt("v1.34.3")
		assert.Equal(l.t, []string{"nftables"}, l.modes("w2"))
		assert.Contains(l.t, l.config(), "syncPeriod: 7s")
		l.idle("plan --detailed-exitcode --change-mode")
	})
}

func TestAFailedCanaryLeavesKubeadmsConfigurationAlone(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		before := l.config()
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Mode == "nftables" })
		l.settings = []string{"kube_proxy_mode: nftables"}
		l.fails("run --change-mode")
		assert.Equal(l.t, before, l.config())
		l.expect(allDaemons)
	})
}

func TestAFailedRollbackPutsBackWhatKubeadmNoLongerHas(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_mode: nftables"}
		l.must("run --change-mode")
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Mode == "iptables" })
		l.fails("rollback")
		l.expect(allDaemons)
		assert.Equal(l.t, "nftables", l.Processes("w1")[0].Mode)
	})
}

func TestThePlanSaysWhyItTakesOver(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		for setting, why := range map[string]string{
			"w1 " + slowSync:                                     "the nodes' proxies differ",
			"kube_proxy_version: v1.33.1":                        "declares kube_proxy_version v1.33.1",
			"w1 kube_proxy_state: static":                        "not every node is to run a DaemonSet",
			"kube_proxy_patches: [{metadata: {labels: {a: b}}}]": "declares kube_proxy_patches",
		} {
			l.settings = []string{setting}
			assert.Regexp(l.t, "takes the proxy over from the installer, because[^.]*"+why, l.must("plan").String())
		}
		l.settings = []string{slowSync, "kube_network_plugin: calico"}
		assert.Contains(l.t, l.must("plan").String(), "declares kube_proxy_config", "kubespray writes the ConfigMap from its own variables")
		l.settings = []string{"kube_proxy_version: v1.33.4"}
		l.idle("run")
	})
}

func TestHandBackKeepsModeAndSettingsAndIsOffered(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{slowSync, "kube_proxy_mode: nftables", "kube_proxy_version: v1.33.1"}
		l.must("run --change-mode")
		assert.NotContains(l.t, l.must("status").String(), "--hand-back")
		l.settings = l.settings[:2]
		l.idle("run")
		l.takeAdvice("the installer could hold this proxy")
		l.isKubeadms()
		assert.Regexp(l.t, `(?s)syncPeriod: 7s.*mode: nftables`, l.config())
		assert.Equal(l.t, []string{"nftables"}, l.modes("w1"))
		l.idle("run --change-mode")
	})
}

func TestAnOwnedProxyFollowsTheCluster(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"w1 kube_proxy_state: static", "w2 " + slowSync}
		l.must("run")
		l.Upgrade("v1.34.3")
		drift := l.try("plan --detailed-exitcode")
		require.Equal(l.t, 2, drift.code, drift.log())
		assert.Contains(l.t, l.must("status").String(), "needs a restart")
		l.must("run")
		l.allAt("v1.34.3")
		l.idle("run")
		l.Join(sim.Newcomer{Name: "w3"})
		assert.Contains(l.t, l.versions(), "w3=v1.34.3")
	})
}

func TestARestoredProxyHasTheClustersVersion(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran("run --to none --yes")(l)
		l.Upgrade("v1.34.3")
		l.must("run --to daemonset --restore-proxy")
		l.allAt("v1.34.3")
		l.isKubeadms()
		l.idle("run")
	})
}

func TestWhatIsNoLongerDeclaredIsListedWithItsReset(t *testing.T) {
	for text, setting := range map[string]string{
		"keeps iptables.syncPeriod":   slowSync,
		"keeps the mode":              "kube_proxy_mode: ipvs",
		"keeps the version v1.33.1":   "kube_proxy_version: v1.33.1",
		"keeps pod metadata.labels.a": "kube_proxy_patches: [{metadata: {labels: {a: b}}}]",
		"keeps conntrack.min":         "w1 kube_proxy_config: {conntrack: {min: 5}}",
	} {
		t.Run(text, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.settings = []string{setting}
				l.must("run --change-mode")
				assert.NotContains(l.t, l.must("status").String(), "no longer declares")
				l.settings = nil
				l.idle("run")
				l.takeAdvice(text)
				assert.NotContains(l.t, l.must("status").String(), "no longer declares")
				l.expect(allDaemons)
			})
		})
	}
}

func TestAnEditThatNoProxyReadsIsReported(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"w1 " + slowSync}
		assert.NotContains(l.t, l.must("run").String()+l.must("status").String(), "was edited")
		l.Patch(layout.InstallerConfig(), string(kube.Object(nil).With(l.config()+"\nshowHiddenMetricsForVersion: '1.32'\n", "data", "config.conf")))
		assert.Contains(l.t, l.must("status").String(), "configmap kube-proxy was edited (showHiddenMetricsForVersion)")
	})
}

func TestAStaticProxyHasNoDateOfFailure(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static")
		time.Sleep(10 * 365 * 24 * time.Hour)
		l.expect(allStatic)
		l.idle("run")

		run := decode[report.History](l, "history").Runs[0]
		reader, err := gzip.NewReader(bytes.NewReader(kube.MustAs[corev1.Secret](l.Object(kube.Secrets.In(kube.System, run.Chunks[0]))).Data["journal.json.gz"]))
		require.NoError(l.t, err)
		journal, _ := io.ReadAll(reader)
		assert.NotContains(l.t, string(journal), layout.TokenLabel)

		l.Delete(kube.Node("w2"))
		l.settings = []string{"-w2"}
		l.must("run")
		assert.NotContains(l.t, l.Snapshot(), "Token of w2")
	})
}

func TestRunMendsAStaticProxy(t *testing.T) {
	account, _ := layout.Account()
	wipe := func(m *machine.Machine) { m.RemoveAll(hostscript.Home) }
	for name, harm := range map[string]func(*lab){
		"one node is wiped":    func(l *lab) { l.On("w1", wipe) },
		"every node is wiped":  func(l *lab) { l.On("cp1", wipe); l.On("w1", wipe); l.On("w2", wipe) },
		"its account is gone":  func(l *lab) { l.Delete(account) },
		"its token is refused": func(l *lab) { l.ReplaceTokenKey() },
		"its CA is damaged": func(l *lab) {
			l.On("w1", func(m *machine.Machine) { m.Put(hostscript.Private(proxy.CAFile, []byte("x"))) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.must("run --to static")
				sound := l.settled()
				harm(l)
				l.settled()
				l.ResetStats()
				l.must("run")
				l.same(sound)
				assert.Equal(l.t, 1, l.Stats("w1").Starts)
				l.idle("run")
			})
		})
	}
}

func TestANewCABundleReachesTheProxyEvenAfterAKill(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static")
		root := kube.ConfigMaps.In(kube.System, "kube-root-ca.crt")
		bundle := kube.MustAs[corev1.ConfigMap](l.Object(root)).Data["ca.crt"] + "the next CA\n"
		l.Patch(root, string(kube.Object(nil).With(bundle, "data", "ca.crt")))
		l.tryWith(l.t.Context(), func(write sim.Write) error { return pick(write.Ref.Kind == kube.Nodes, sim.ErrKilled, nil) }, "run")
		l.On("w1", func(m *machine.Machine) { require.Equal(l.t, bundle, string(m.File(proxy.CAFile).Data)) })
		l.must("run")
		assert.Equal(l.t, 2, l.Stats("w1").Starts, "the file alone does nothing")
		l.idle("run")
	})
}
