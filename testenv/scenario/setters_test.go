package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

const undeclared = "no longer declares"

// differsFrom reports whether a run with these settings would change a proxy.
func (l *lab) differsFrom(settings ...string) bool {
	l.t.Helper()
	other := l.clone()
	other.settings = settings
	o := other.try("plan --change-mode --detailed-exitcode")
	require.NotEqual(l.t, 1, o.code, o.log())
	return o.code == 2
}

func TestWhatAFlagAskedForIsNeverOfferedForUndoing(t *testing.T) {
	for flags, declaration := range map[string]string{
		"--mode nftables":                                               "kube_proxy_mode: nftables",
		"--mode nftables --to static":                                   "kube_proxy_mode: nftables",
		"-e kube_proxy_mode=nftables --change-mode":                     "kube_proxy_mode: nftables",
		"--proxy-version 1.33.1":                                        "kube_proxy_version: v1.33.1",
		"-e kube_proxy_version=v1.33.1":                                 "kube_proxy_version: v1.33.1",
		"--set conntrack.maxPerCore=65536 --set iptables.syncPeriod=7s": "kube_proxy_config: {conntrack: {maxPerCore: 65536}, iptables: {syncPeriod: 7s}}",
		`-e {"kube_proxy_config":{"conntrack":{"maxPerCore":65536}}}`:   "kube_proxy_config: {conntrack: {maxPerCore: 65536}}",
		`-e {"kube_proxy_patches":[{"metadata":{"labels":{"a":"b"}}}]}`: "kube_proxy_patches: [{metadata: {labels: {a: b}}}]",
	} {
		t.Run(flags, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				require.True(l.t, l.differsFrom(declaration))
				l.must("run " + flags)
				assert.False(l.t, l.differsFrom(declaration), "the flag does what the variable does")
				status := l.must("status").String()
				assert.NotContains(l.t, status, undeclared)
				assert.NotContains(l.t, status, "kpmigrate run")
				l.idle("run " + flags)
				l.idle("run --prune --change-mode")
			})
		})
	}
}

func TestAFlagThatContradictsTheInventorySaysSo(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_version: v1.33.4", "kube_proxy_config: {conntrack: {min: 5}}"}
		assert.NotContains(l.t, l.must("plan --proxy-version 1.33.4 --set conntrack.min=5 --set conntrack.maxPerCore=9").String(), "a flag overrides")
		assert.Contains(l.t, l.must("plan --proxy-version v1.33.1 --set conntrack.min=6").String(),
			"a flag overrides conntrack.min in kube_proxy_config and kube_proxy_version in")
		l.refused("run --set conntrack.maxPerCor=9", "the settings of the flags", "maxPerCore")
		l.refused("run --set conntrack.min=many", "conntrack.min")
		l.refused("run --set mode=ipvs", "use --mode")
	})
}

func TestPruneResetsAllThatWasDroppedAndNoMore(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		const kept = "kube_proxy_config: {configSyncPeriod: 9m}"
		l.settings = []string{
			"kube_proxy_config: {configSyncPeriod: 9m, iptables: {syncPeriod: 7s}}", "kube_proxy_version: v1.33.1",
			"kube_proxy_mode: nftables", "kube_proxy_patches: [{metadata: {labels: {a: b}}}]",
		}
		assert.Contains(l.t, l.must("run --change-mode --set conntrack.min=5").String(), "(--set)")
		l.settings = []string{kept}
		status := l.must("status")
		assert.Contains(l.t, status.String(), "keeps the mode, the version v1.33.1, iptables.syncPeriod, pod metadata.labels.a")
		assert.Equal(l.t, "run --prune --change-mode", l.advised(status))

		l.must("run --prune")
		assert.Equal(l.t, "nftables", l.status("w1").Mode, "a change of mode needs its own word")
		l.must("run --prune --change-mode")
		assert.NotContains(l.t, l.must("status").String(), undeclared)
		assert.False(l.t, l.differsFrom("kube_proxy_mode: iptables", "kube_proxy_version: v1.33.4",
			"kube_proxy_config: {configSyncPeriod: 9m, conntrack: {min: 5}, iptables: {syncPeriod: 30s}}"))
		assert.True(l.t, l.differsFrom("kube_proxy_patches: [{metadata: {labels: {a: b}}}]"))
		l.idle("run --prune --change-mode")
	})
}

func TestTheJobResetsWhatItsInventoryHasDropped(t *testing.T) {
	for _, setting := range []string{slowSync, "w1 " + slowSync, "kube_proxy_version: v1.33.1", "kube_proxy_mode: nftables", "kube_proxy_patches: [{metadata: {labels: {a: b}}}]"} {
		t.Run(setting, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				const operators = "kube_proxy_config: {conntrack: {min: 5}}"
				l.settings = []string{operators}
				l.must("run")
				j := l.cronJob("--change-mode", setting)
				j.must(j.command)
				require.False(l.t, l.differsFrom(setting))

				check, reverted := l.cronJob("--check --change-mode"), l.cronJob("--change-mode")
				assert.Equal(l.t, 2, check.try(check.command).code)
				reverted.must(reverted.command)
				assert.True(l.t, l.differsFrom(setting), "it is reset")
				assert.False(l.t, l.differsFrom(operators), "what the job never declared stays")
				assert.NotContains(l.t, l.must("status").String(), undeclared)
				reverted.idle(reverted.command)
			})
		})
	}
}

func TestTheJobChangesTheModeOnlyWhenToldTo(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		j := l.cronJob("", "kube_proxy_mode: nftables")
		j.must(j.command)
		assert.Equal(l.t, "iptables", l.status("w1").Mode)
		told := l.cronJob("--mode nftables")
		told.must(told.command)
		assert.Equal(l.t, "nftables", l.status("w1").Mode)
	})
}

func TestTheJobStandsBackFromAnOperatorsNewerChange(t *testing.T) {
	for byHand, settings := range map[string][3]string{ // the job's, the operator's, and a later one
		"--set conntrack.min=6":              {"kube_proxy_config: {conntrack: {min: 5}}", "kube_proxy_config: {conntrack: {min: 6}}", "kube_proxy_config: {conntrack: {min: 7}}"},
		"--proxy-version v1.33.2 --limit w2": {"kube_proxy_version: v1.33.1", "kube_proxy_version: v1.33.2", "kube_proxy_version: v1.33.3"},
		"--to static":                        {"kube_proxy_state: daemonset", "kube_proxy_state: static", "w1 kube_proxy_state: static"},
	} {
		t.Run(byHand, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				j := l.cronJob("", settings[0])
				j.must(j.command)
				l.must("run " + byHand)
				j.refused(j.command, "an operator changed its")
				unrelated := l.cronJob("", settings[0], "w1 kube_proxy_config: {configSyncPeriod: 9m}")
				unrelated.refused(unrelated.command, "an operator changed its")

				for _, setting := range settings[1:] {
					updated := l.clone().cronJob("", setting)
					updated.must(updated.command)
					updated.inventory = ""
					assert.False(l.t, updated.differsFrom(setting), setting)
				}
				l.must("rollback")
				j.must(j.command)
			})
		})
	}
}

// visited runs the job, and counts the pods that it makes.
func (j job) visited() (pods int, o outcome) {
	j.t.Helper()
	o = j.tryWith(j.t.Context(), func(write sim.Write) error {
		if write.Done && write.Verb == "create" && write.Ref.Kind == kube.Pods {
			pods++
		}
		return nil
	}, j.command)
	require.Zero(j.t, o.code, o.log())
	return pods, o
}

func TestAQuietJobMakesFewPods(t *testing.T) {
	within(t, sim.Options{Workers: 999}, func(l *lab) {
		j := l.cronJob("", "kube_proxy_state: daemonset")
		for range 2 {
			pods, _ := j.visited()
			l.t.Logf("%d pods", pods)
			assert.Positive(l.t, pods)
			assert.LessOrEqual(l.t, pods, 50)
			time.Sleep(15 * time.Minute)
		}
	})
}

// The lab fails any command with --no-ssh that dials a host. A host outside the limit could serve to probe from.
func TestTheJobNeverDialsAHost(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		j := l.cronJob("", "kube_proxy_version: v1.33.1")
		j.must(j.command + " --limit w1")
	})
}

func TestTheJobMakesAPodWhereANodeNeedsWork(t *testing.T) {
	within(t, sim.Options{Workers: 11}, func(l *lab) {
		j := l.cronJob("", "kube_proxy_state: static")
		j.must(j.command)
		l.Join(sim.Newcomer{Name: "new"})
		l.settled()
		pods, o := j.visited()
		assert.LessOrEqual(l.t, pods, 4, o.log())
		assert.NotContains(l.t, l.runs(), "=daemonset")
		j.idle(j.command)
		assert.NotContains(l.t, l.must("status").String(), "kpmigrate run")
	})
}
