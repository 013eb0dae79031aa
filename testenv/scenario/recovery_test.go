package scenario

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const oldVersion = "kube_proxy_version=v1.33.1"

func (l *lab) distinctVersions() (versions []string) {
	l.settled()
	for _, host := range l.Hosts() {
		for _, process := range l.Processes(host) {
			versions = append(versions, process.Version)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(versions)))
}

// stoppedAfter presses Ctrl-C at a write.
func (l *lab) stoppedAfter(write, command string) outcome {
	ctx, stop := context.WithCancel(l.t.Context())
	defer stop()
	o := l.tryWith(ctx, once(write, stop), command)
	require.Equal(l.t, 1, o.code, o.log())
	return o
}

func TestAFailedRepairDoesNotHideTheRunThatDidTheHarm(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.must("run -e " + oldVersion)
		harm := decode[report.History](l, "history").Runs[0].ID
		for _, host := range l.Hosts() {
			l.BreakProxies(host, machine.Crash, func(p machine.Process) bool { return p.Version == "v1.33.1" })
			l.Reboot(host)
		}
		l.settled()
		status := l.must("status")
		require.Regexp(l.t, `^Cluster \S+ Kubernetes \S+ Not healthy: cp1, w1, w2 .* is broken, and was .* run `+harm, status.String())
		require.Equal(l.t, "rollback "+harm, l.advised(status))
		require.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)

		require.Equal(l.t, "rollback "+harm, l.advised(l.fails("run")))
		l.clone().fails("rollback " + decode[report.History](l, "history").Runs[1].ID)
		require.Contains(l.t, l.must("rollback").String(), "This undoes run "+harm)
		l.same(start)
	})
}

func TestGoingOnTakesTheRunsOptionsAndVariables(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		o := l.stoppedAfter("patch node w1", "run --change-mode -e kube_proxy_mode=nftables -e ansible_become_password=hunter2")
		require.Contains(l.t, o.String(), "Stopped, as asked")
		require.NotContains(l.t, o.stdout, "failed=1")
		require.Equal(l.t, record.Stopped, decode[report.History](l, "history").Runs[0].Outcome)
		require.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)

		// Leaving a host out for a while does not narrow the run.
		l.must("run --limit w2")
		require.Equal(l.t, "iptables", l.status("cp1").Mode)
		require.Equal(l.t, []string{"run"}, l.obey(outcome{}, 1))
		for _, host := range l.Hosts() {
			require.Equal(l.t, []string{"nftables"}, l.modes(host))
		}
	})
}

func TestGoingOnKeepsToTheRunsHosts(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.stoppedAfter("patch node w1", "run --to static --limit kube_node")
		other := l.clone()
		require.Contains(l.t, l.must("run").String(), "limited to w1, w2")
		l.expect("cp1=daemonset w1=static w2=static")
		other.must("run --to daemonset")
		other.expect(allDaemons)
	})
}

func TestAHookIsNeverTakenFromTheCluster(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		l.tryWith(l.t.Context(), func(write sim.Write) error {
			return pick(write.Ref.Kind == kube.DaemonSets, sim.ErrKilled, nil)
		}, "run --to none --yes --node-hook true")
		l.refused("run --yes", "had a --node-hook")
	})
}

func TestARunThatChangedNothingLeavesNoWish(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Version == "v1.33.1" })
		l.fails("run -e "+oldVersion, "put back")
		obedient := l.clone()
		require.Contains(l.t, obedient.must("status").String(), "left every proxy as it was")
		obedient.obey(outcome{}, 1)
		obedient.same(start)
		l.must("run")
		l.same(start)
	})
}

func TestRestoreProxyAloneRestores(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran("run --to static --limit w1", "run --to none --yes")(l)
		l.settings = []string{"kube_proxy_remove: false"}
		require.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
		require.Contains(l.t, l.must("run").String(), "kube_proxy_remove in")
		l.expect(allNone)
		require.Equal(l.t, "run --restore-proxy", l.advised(l.must("status")))
		l.must("run --restore-proxy")
		l.expect("cp1=daemonset w1=static w2=daemonset")
	})
}

func TestAnImpliedRemovalBeatsAnOldWishButNeedsAWord(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran("run --to static", "run --to daemonset")(l)
		l.settings = []string{"kube_proxy_remove: true"}
		require.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
		l.refused("run --yes", "only implied", "--to none")
		require.Equal(l.t, []string{"run --to=none"}, l.obey(outcome{}, 1))
		l.expect(allNone)
	})
}

func TestACanaryAndItsCompletionAreOneChange(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops}, func(l *lab) {
		l.must("run --limit w2 -e " + oldVersion)
		older, start := decode[report.History](l, "history").Runs[0].ID, l.settled()
		l.must("run --to daemonset --limit w1")
		l.must("run --to daemonset")
		require.Equal(l.t, 2, strings.Count(l.must("rollback").String(), "This undoes run"))
		l.same(start)
		again := l.must("rollback")
		require.Contains(l.t, again.String(), "Nothing to roll back")
		require.Equal(l.t, "rollback "+older, l.advised(again))
	})
}

func TestARollbackRestoresEveryNodeThatItCan(t *testing.T) {
	within(t, sim.Options{Workers: 3}, func(l *lab) {
		start := l.settled()
		dying := l.clone()
		o := dying.tryWith(l.t.Context(), once("patch node w2", func() { dying.SetKubelet("w2", machine.Stopped) }), "run --to static --serial 1 --on-failure=rollback")
		require.Equal(l.t, 1, o.code)
		require.Equal(l.t, layout.DaemonSet, dying.status("w1").State, o.log())
		dying.SetKubelet("w2", machine.Running)
		dying.obey(o, 1)
		dying.same(start)

		l.must("run --to static")
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Form == machine.DaemonSet })
		l.On("w2", func(m *machine.Machine) {
			manifest := m.Files(m.ManifestDir)[0]
			manifest.Data = append(manifest.Data, "# edited\n"...)
			m.Put(manifest)
		})
		l.fails("rollback", "w2: is not restored", "put back")
		l.expect("cp1=daemonset w1=static w2=static w3=daemonset")
	})
}

func TestARollbackFollowsAHostToItsNewNode(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.must("run --to static")
		l.Reregister("w1")
		l.settled()
		onward := l.clone()
		onward.obey(outcome{}, 1)
		onward.expect("cp1=static w1=static w2=static")
		l.must("rollback")
		l.same(start)
	})
}

func TestWhatTheServerDropsIsNoEdit(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.settings = []string{`kube_proxy_patches: [{spec: {containers: [{name: kube-proxy, env: [{name: EMPTY, value: ""}], stdin: false}]}}]`}
		l.must("run")
		l.idle("run")
		l.must("rollback")
		l.same(start)
	})
}

func TestWhatAWebhookRewritesIsNoEdit(t *testing.T) {
	for _, command := range []string{"run --to static", "run --limit w1 --to static", "run -e " + oldVersion} {
		t.Run(command, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.SetMirror("mirror.example.test")
				l.settled()
				outside := l.Processes("w2")[0].PID
				l.must(command)
				l.idle(command)
				edited := l.clone()
				l.must("rollback")
				l.expect(allDaemons)
				require.Equal(l.t, []string{"v1.33.4"}, l.distinctVersions())
				if strings.Contains(command, "--limit") {
					require.Equal(l.t, outside, l.Processes("w2")[0].PID)
					edited.Patch(installers(), "{spec: {revisionHistoryLimit: 3}}")
					edited.refused("rollback", "was changed since the run")
				}
			})
		})
	}
}

func TestARemovalOutlastsItsRecord(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran("run --to static")(l)
		older := kube.Object(nil).With(l.Object(recordRef()).Field("data"), "data")
		l.must("run --to none --yes")
		for name, lose := range map[string]func(*lab){
			"journals":     (*lab).loseJournals,
			"record":       func(l *lab) { l.Delete(recordRef()) },
			"both":         func(l *lab) { l.loseJournals(); l.Delete(recordRef()) },
			"older record": func(l *lab) { l.Patch(recordRef(), string(older)) },
		} {
			lost := l.clone()
			lose(lost)
			secrets := lost.Refs(kube.Secrets)
			require.Regexp(l.t, "is lost with|is missing, or older than the cluster", lost.must("status").String(), name)
			writes := len(lost.Writes())
			lost.try("rollback --yes")
			require.Empty(l.t, lost.Writes()[writes:], name)
			lost.refused("run --to daemonset", "--restore-proxy")
			lost.must("run --yes")
			lost.idle("run")
			require.Subset(l.t, lost.Refs(kube.Secrets), secrets, name)
			lost.KubesprayUpgrade("")
			lost.expect(allNone)
			lost.must("run --restore-proxy")
			lost.expect(pick(strings.Contains(name, "record"), "cp1=static w1=static w2=static", allDaemons))
		}
	})
}

func TestADeadNodeInAPendingRolloutHoldsUpNothing(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settled()
		l.PowerOff("w2")
		l.Patch(installers(), "{spec: {template: {metadata: {annotations: {restarted: now}}}}}")
		l.settled()
		outside := l.Processes("cp1")[0].PID
		require.Contains(l.t, l.must("run --to static --limit w1").String(), "held up by w2")
		require.Equal(l.t, machine.Static, l.Processes("w1")[0].Form)
		require.Equal(l.t, outside, l.Processes("cp1")[0].PID)
		require.True(l.t, facts.Rolling(kube.MustAs[appsv1.DaemonSet](l.Object(installers()))), "old pods must not pass for new")
	})
}

func TestARollbackGoesOnPastAHostThatWasReplaced(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static")
		l.DeleteNode("w2")
		l.Join(sim.Newcomer{Name: "w3"})
		l.settings = []string{"-w3"}
		l.settled()
		l.refused("run --to daemonset", "w2: matches no Node, and cannot be read")

		o := l.try("rollback")
		require.Contains(l.t, o.String(), "warning: w2: matches no Node, and cannot be read")
		require.Contains(l.t, l.runs(), "cp1=daemonset w1=daemonset", o.log())
		require.Contains(l.t, l.runs(), "w3=daemonset", o.log())
	})
}
