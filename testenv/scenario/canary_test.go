package scenario

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

// found returns the finding of status that has one of the codes, or nil.
func (l *lab) found(codes ...finding.Code) *finding.Finding {
	l.t.Helper()
	for _, f := range decode[report.Status](l, "status").Findings {
		if slices.Contains(codes, f.Code) {
			return &f
		}
	}
	return nil
}

func TestACanaryIsAChangeThatHasBegun(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		flags    string
	}{
		"the inventory's mode": {[]string{"kube_proxy_mode: nftables"}, "--change-mode"},
		"a mode by flag":       {[]string{"kube_proxy_mode: iptables"}, "--mode nftables"},
		"a mode by -e":         {nil, "--change-mode -e kube_proxy_mode=nftables"},
		"a setting by flag":    {nil, "--set iptables.syncPeriod=7s"},
		"a form":               {nil, "--to static"},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 3}, func(l *lab) {
				l.settings = c.settings
				start := l.settled()
				atOnce := l.clone()
				atOnce.must("run " + c.flags)

				l.must("run --limit w1 " + c.flags)
				l.idle("run")
				require.NotNil(l.t, l.Object(installers()), "a plain run leaves kubeadm its DaemonSet")
				require.Contains(l.t, l.found("change-begun").Text, "1 of 4 done")

				l.must("run --limit w2 " + c.flags)
				begun := l.found("change-begun")
				require.Contains(l.t, begun.Text, "2 of 4 done")
				require.ElementsMatch(l.t, []string{"cp1", "w3"}, begun.Hosts)

				undone := l.clone()
				undone.must(undone.advised(outcome{stdout: "  " + begun.Fix[1].Command}))
				undone.same(start)

				require.Len(l.t, l.obey(outcome{}, 1), 1)
				assert.Equal(l.t, atOnce.runs(), l.runs())
				assert.Equal(l.t, atOnce.config(), l.config())
				assert.Equal(l.t, atOnce.Refs(kube.DaemonSets), l.Refs(kube.DaemonSets), "it ends with the same owner as one run would")
			})
		})
	}
}

func TestNodesThatTheInventoryTellsApartAreNoCanary(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static --limit w1")
		l.settings = []string{"w1 kube_proxy_state: static"}
		require.Nil(l.t, l.found("change-begun"))
		require.Contains(l.t, l.must("run").String(), "takes the proxy over")
		l.expect("cp1=daemonset w1=static w2=daemonset")
	})
}

func TestACanaryOutlastsOtherChanges(t *testing.T) {
	const setting, otherSetting, mode = "--set conntrack.min=5", "--set conntrack.maxPerCore=6", "--mode nftables"
	for name, c := range map[string]struct {
		runs   []string
		atOnce string
	}{
		"a second canary elsewhere":     {[]string{setting + " -l w1", mode + " -l w2"}, setting + " " + mode},
		"a second canary on its node":   {[]string{setting + " -l w1", otherSetting + " -l w1"}, setting + " " + otherSetting},
		"a setting for all nodes":       {[]string{setting + " -l w1", otherSetting}, setting + " " + otherSetting},
		"a mode for all nodes":          {[]string{setting + " -l w1", mode}, setting + " " + mode},
		"a setting beside a new mode":   {[]string{mode + " -l w1", setting}, setting + " " + mode},
		"a second value on its node":    {[]string{"--set conntrack.min=4 -l w1", setting + " -l w1"}, setting},
		"a second value on another one": {[]string{"--set conntrack.min=4 -l w1", setting + " -l w2"}, setting},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				atOnce := l.clone()
				atOnce.must("run " + c.atOnce)
				for _, flags := range c.runs {
					l.must("run " + flags)
					require.NotNil(l.t, l.Object(installers()), "%s has taken the proxy from kubeadm", flags)
				}
				require.NotNil(l.t, l.found("change-begun"))
				l.obey(outcome{}, 2)
				assert.Equal(l.t, atOnce.config(), l.config())
				assert.Equal(l.t, atOnce.Refs(kube.DaemonSets), l.Refs(kube.DaemonSets))
			})
		})
	}
}

func TestACanaryThatFailsLaterCostsTheInstallerNothing(t *testing.T) {
	for name, fault := range map[string]struct{ begin, end func(*lab) }{
		"it dies":                       {func(l *lab) { l.PowerOff("w1") }, func(l *lab) { l.PowerOn("w1") }},
		"an upgrade adds a proxy to it": {func(l *lab) { l.Upgrade("v1.33.4") }, func(*lab) {}},
	} {
		for _, flags := range []string{"--mode nftables", "--set conntrack.min=5"} {
			t.Run(name+", "+flags, func(t *testing.T) {
				within(t, sim.Options{}, func(l *lab) {
					l.must("run --limit w1 " + flags)
					fault.begin(l)
					l.settled()
					for _, command := range []string{"run", "run " + flags} {
						l.must(command)
						require.NotNil(l.t, l.Object(installers()), "%s has taken the proxy from kubeadm", command)
					}
					fault.end(l)
					l.obey(outcome{}, 1)
					assert.Equal(l.t, []kube.Ref{installers()}, l.Refs(kube.DaemonSets))
				})
			})
		}
	}
}

func TestACanaryThatTheInventoryHasDroppedIsNotToBeFinished(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_config: {configSyncPeriod: 9m}"}
		l.must("run --limit w1")
		require.NotNil(l.t, l.found("change-begun"))
		l.settings = nil
		assert.Nil(l.t, l.found("change-begun"), "no run would give the setting to the others")
		l.idle("run")
		require.NotNil(l.t, l.found("undeclared-setting"))
		l.must("run --prune")
		assert.Equal(l.t, []kube.Ref{installers()}, l.Refs(kube.DaemonSets))
	})
}

func TestAPlanSaysWhichCanaryItLeavesUnfinished(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --mode nftables --limit w1")
		plain := l.must("plan")
		require.Contains(l.t, plain.String(), "1 of 3 done")
		finishing := l.must(l.advised(plain))
		assert.NotContains(l.t, finishing.String(), "1 of 3 done")
		assert.Nil(l.t, l.found("change-begun"))
	})
}

func TestACanaryIsFinishedAroundARemovedProxy(t *testing.T) {
	for _, flags := range []string{"--to static", "-e kube_proxy_state=static"} {
		t.Run(flags, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				ran("run --to none --yes --limit cp1", "run --limit w1 "+flags)(l)
				require.Len(l.t, l.obey(outcome{}, 1), 1)
				l.expect("cp1= w1=static w2=static")
			})
		})
	}
}
