package scenario

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	allDaemons = "cp1=daemonset w1=daemonset w2=daemonset"
	allStatic  = "cp1=static w1=static w2=static"
	allNone    = "cp1= w1= w2="
)

func static(p machine.Process) bool { return p.Form == machine.Static }

// once calls do right after the first write whose description holds the text.
func once(text string, do func()) sim.Hook {
	var first sync.Once
	return func(write sim.Write) error {
		if write.Done && strings.Contains(write.String(), text) {
			first.Do(do)
		}
		return nil
	}
}

func TestFailureOnTheSecondNode(t *testing.T) {
	faults := map[string]struct {
		set  func(l *lab, on bool)
		says string
	}{
		"crash":           {func(l *lab, on bool) { l.BreakProxies("w2", pick(on, machine.Crash, machine.Healthy), static) }, "CrashLoopBackOff"},
		"no sync":         {func(l *lab, on bool) { l.BreakProxies("w2", pick(on, machine.NeverSync, machine.Healthy), static) }, "reports no sync"},
		"only IPv6 syncs": {func(l *lab, on bool) { l.BreakProxies("w2", pick(on, machine.OnlyIPv6, machine.Healthy), static) }, "reports no sync"},
		"frozen kubelet":  {func(l *lab, on bool) { l.SetKubelet("w2", pick(on, machine.Frozen, machine.Running)) }, "is frozen"},
		"full disk":       {func(l *lab, on bool) { l.SetDiskFull("w2", on) }, "No space left"},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				start := l.settled()
				fault.set(l, true)
				for range 2 {
					l.fails("run --to static", fault.says, "kpmigrate rollback -i")
					l.expect("cp1=daemonset w1=static w2=daemonset")
				}
				assert.Less(l.t, l.Stats("w2").LongestGap, 8*time.Second, "the fault must be noticed long before the deadline")
				assert.Len(l.t, decode[report.History](l, "history").Runs, 1, "a retry continues the run")

				onward := l.clone()
				fault.set(onward, false)
				onward.must("run")
				onward.expect(allStatic)

				l.must("rollback")
				fault.set(l, false)
				l.same(start)
			})
		})
	}
}

func TestTheNextNodeIsStagedDuringAHandover(t *testing.T) {
	within(t, sim.Options{Workers: 3}, func(l *lab) {
		const command = "run --to static --serial 1"
		staged := func(l *lab) (hosts []string) {
			for _, host := range l.Hosts() {
				l.On(host, func(m *machine.Machine) {
					if len(m.Files(hostscript.Home)) > 0 {
						hosts = append(hosts, host)
					}
				})
			}
			return hosts
		}
		start, pids := l.settled(), l.Processes("w3")

		canary := l.clone()
		canary.BreakProxies("w1", machine.Crash, static)
		canary.fails(command)
		assert.Empty(l.t, staged(canary), "the canary goes alone")

		l.BreakProxies("w2", machine.Crash, static)
		l.fails(command, "daemonset, prepared but not reached")
		assert.Equal(l.t, []string{"w1", "w3"}, staged(l))
		assert.Equal(l.t, pids, l.Processes("w3"))
		l.On("w3", func(m *machine.Machine) { assert.False(l.t, m.Armed()) })

		onward := l.clone()
		onward.BreakProxies("w2", machine.Healthy, nil)
		onward.must(command)
		onward.expect(allStatic + " w3=static")

		l.must("rollback")
		l.same(start)
	})
}

func TestAFaultInStagingStopsTheRunAtThatNode(t *testing.T) {
	within(t, sim.Options{Workers: 3}, func(l *lab) {
		o := l.tryWith(l.t.Context(), once("configmap kube-proxy-", func() { l.SetDiskFull("w3", true) }), "run --to static --serial 1")
		require.Contains(l.t, o.String(), "error: w3: give the node a token of its own: cat: write error: No space left")
		require.Equal(l.t, 1, o.code)
		l.expect("cp1=daemonset w1=static w2=static w3=daemonset")
	})
}

func TestNoNodeGetsItsTurnWhileAnotherIsPutBack(t *testing.T) {
	within(t, sim.Options{Workers: 8}, func(l *lab) {
		l.BreakProxies("w2", machine.Crash, static)
		var armsOfW2 atomic.Int32
		o := l.tryWith(l.t.Context(), func(write sim.Write) error {
			beginsPutBack := write.Done && write.Verb == "arm" && write.Host == "w2" && armsOfW2.Add(1) == 2
			if beginsPutBack {
				l.On("w2", func(m *machine.Machine) { m.Lag.Start = 10 * time.Second })
			}
			return nil
		}, "run --to static --serial 2")
		require.Contains(l.t, o.String(), "put back")
		assert.Equal(l.t, machine.DaemonSet, l.Processes("w8")[0].Form, l.runs())
	})
}

func pick[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

func TestKubeletFreezesInMidHandover(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		o := l.tryWith(l.t.Context(), once("arm /etc/kubernetes/manifests/kube-proxy.yaml", func() { l.SetKubelet("w1", machine.Frozen) }), "run --to static")
		require.Contains(l.t, o.String(), "is the kubelet working?")
		l.expect(allDaemons)
		l.must("rollback")
		l.SetKubelet("w1", machine.Running)
		l.same(start)
	})
}

func TestFallbackGivesWayToAPodThatArrivesAfterTheRun(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static")
		stale := func(on bool) { l.On("w1", func(m *machine.Machine) { m.StaleWatch = on }) }
		stale(true)
		o := l.tryWith(l.t.Context(), once("-/etc/kubernetes/manifests/kube-proxy.yaml", func() {
			time.AfterFunc(time.Second, func() { l.SetUnreachable("w1", true) })
		}), "run --to daemonset --wait-timeout 20s")
		require.Equal(l.t, 1, o.code, o.log())
		l.SetUnreachable("w1", false)
		l.expect(allStatic)
		l.Patch(kube.Node("w1"), "{metadata: {labels: {kpmigrate.io/proxy: null}}}")
		stale(false)
		time.Sleep(10 * time.Second)
		l.expect("cp1=static w1=daemonset w2=static")
	})
}

func TestOnFailureRollback(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.BreakProxies("w2", machine.Crash, static)
		l.fails("run --to static --on-failure=rollback")
		l.same(start)
	})
}

func TestPassingFaultsAreRetried(t *testing.T) {
	faults := map[string]error{
		"429":        apierrors.NewTooManyRequests("slow down", 1),
		"500":        apierrors.NewInternalError(errors.New("etcd is electing")),
		"lost reply": fmt.Errorf("cut: %w", remote.ErrInterrupted),
		"conflict":   apierrors.NewConflict(schema.GroupResource{}, "", errors.New("it has been modified")),
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 1}, func(l *lab) {
				smooth := l.clone()
				smooth.must("run --to static")
				end := smooth.settled()
				for point, struck := 1, true; struck; point++ {
					faulty := l.clone()
					struck = false
					o := faulty.tryWith(l.t.Context(), func(write sim.Write) error {
						if write.N != point || write.Done != (name == "lost reply") {
							return nil
						}
						struck = true
						if write.Host != "" && name != "lost reply" || write.Record() && name == "conflict" {
							return nil
						}
						return fault
					}, "run --to static")
					require.Zero(l.t, o.code, "write %d\n%s", point, o.log())
					faulty.same(end, o.log())
				}
			})
		})
	}
}

func TestAPIRestartInMidHandover(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static")
		l.ResetStats()
		o := l.tryWith(l.t.Context(), once("-/etc/kubernetes/manifests/kube-proxy.yaml", func() {
			l.SetAPIDown(true)
			time.AfterFunc(17*time.Second, func() { l.SetAPIDown(false) }) // longer than the lease
		}), "run --to daemonset")
		require.Zero(l.t, o.code, o.log())
		l.expect(allDaemons)
		assert.Less(l.t, l.Stats("w1").LongestGap, 15*time.Second, "the watchdog bridges the outage")
	})
}

func TestFallbackServesWhileTheDaemonSetsPodIsHeldUp(t *testing.T) {
	for name, hold := range map[string]func(l *lab, on bool){
		"by the controller": func(l *lab, on bool) {
			l.Patch(kube.Node("w1"), "{metadata: {labels: {kubernetes.io/os: "+pick(on, "held", "linux")+"}}}")
		},
		"by the kubelet's watch": func(l *lab, on bool) { l.On("w1", func(m *machine.Machine) { m.StaleWatch = on }) },
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.must("run --to static")
				l.ResetStats()
				o := l.tryWith(l.t.Context(), once("-/etc/kubernetes/manifests/kube-proxy.yaml", func() {
					hold(l, true)
					time.AfterFunc(15*time.Second, func() { hold(l, false) })
				}), "run --to daemonset")
				require.Zero(l.t, o.code, o.log())
				l.expect(allDaemons)
				assert.Less(l.t, l.Stats("w1").LongestGap, 8*time.Second)
			})
		})
	}
}

func TestAPIDownSaysWhatToDoByHand(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static")
		l.SetAPIDown(true)
		l.refused("rollback", "not answering", "/var/lib/kpmigrate/backup")
	})
}

func TestOneRunAtATime(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		var second, unlock outcome
		first := l.tryWith(l.t.Context(), once("patch node w1", func() {
			second, unlock = l.try("run --to static"), l.try("unlock")
		}), "run --to static")
		require.Zero(l.t, first.code, first.log())
		assert.Contains(l.t, second.String(), "another run is in progress: ops@")
		assert.Contains(l.t, unlock.String(), "has held the lock since")
		assert.Contains(l.t, unlock.String(), "needs --yes")
		l.expect(allStatic)
	})
}

func TestARunThatLostTheLockWritesNoMore(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		// The write is already past the run's own check of the lock, so only the node can refuse it.
		var first sync.Once
		o := l.tryWith(l.t.Context(), func(write sim.Write) error {
			if !write.Done && write.Verb == "write" && strings.Contains(write.Description, "manifests/kube-proxy.yaml") {
				first.Do(func() {
					l.must("unlock --yes")
					l.must("rollback")
				})
			}
			return nil
		}, "run --to static")
		assert.Contains(l.t, o.String(), "the node refused the write")
		l.same(start, o.log())
		assert.Equal(l.t, record.RolledBack, decode[report.History](l, "history").Runs[0].Outcome)
	})
}

func TestInterruptFinishesTheNodeInFlight(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ctx, interrupt := context.WithCancel(l.t.Context())
		o := l.tryWith(ctx, once("patch node w1", interrupt), "run --to static")
		require.Equal(l.t, 1, o.code)
		assert.Contains(l.t, o.String(), "kpmigrate rollback")
		l.expect("cp1=daemonset w1=static w2=daemonset")
		assert.NotContains(l.t, l.must("run").String(), "held the lock")
		l.expect(allStatic)
	})
}

func TestNodeDeletedInMidRunCountsAsDone(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		o := l.tryWith(l.t.Context(), once("patch node w1", func() { l.DeleteNode("w2") }), "run --to static")
		require.Zero(l.t, o.code, o.log())
		l.must("rollback")
		assert.Equal(l.t, machine.DaemonSet, l.Processes("w1")[0].Form)
	})
}

func TestRollbackInParts(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.must("run --to static")
		l.must("rollback --limit w1")
		l.expect("cp1=static w1=daemonset w2=static")
		l.SetUnreachable("w2", true)
		l.fails("rollback", "w2: cannot be read", "not finished")
		l.expect("cp1=daemonset w1=daemonset w2=static")
		l.SetUnreachable("w2", false)
		l.must("rollback")
		l.same(start)
	})
}

func TestRollbackToAnOlderRun(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		start := l.settled()
		first := decode[report.Run](l, "run --to static --limit w1").Run
		afterFirst := l.settled()
		second := decode[report.Run](l, "run --to static").Run
		l.must("run --to none --yes")
		assert.Contains(l.t, l.must("history "+first).String(), "daemonset iptables v1.33.4")

		stepwise := l.clone()
		stepwise.must("rollback " + second)
		stepwise.same(afterFirst)
		stepwise.idle("rollback")

		l.refused("rollback 20000101-nonsense", "no run")
		l.must("rollback " + first)
		l.same(start)
	})
}

func TestRollbackKeepsTheOnlyProxyOfANodeThatJoined(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops, NoBootWriter: true}, func(l *lab) {
		l.must("run --to daemonset --installer-off --allow=installer-still-on")
		l.Join(sim.Newcomer{Name: "w3"})
		l.settled()
		l.fails("rollback", "w3: joined after the run")
		l.expect(allStatic + " w3=daemonset")
		l.DeleteNode("w3")
		l.must("rollback")
		for _, host := range []string{"cp1", "w1", "w2"} {
			assert.Len(l.t, l.Processes(host), 1)
			assert.NotContains(l.t, l.Object(kube.Node(host)).Meta().Labels, layout.SlotLabel)
		}
		assert.Nil(l.t, l.Object(layout.Default()))
	})
}

func TestRollbackShowsWhatOthersChanged(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.must("run --to static --limit w1")
		l.Patch(kube.DaemonSets.In(kube.System, "kube-proxy"), "{spec: {minReadySeconds: 17}}")
		manifest := l.File("w1", "/etc/kubernetes/manifests/kube-proxy.yaml")
		manifest.Data = []byte(strings.Replace(string(manifest.Data), "v1.33.4", "v1.33.5", 1))
		l.On("w1", func(m *machine.Machine) { m.Put(manifest) })
		l.settled()
		l.refused("rollback", "- minReadySeconds: 17", "kube-proxy:v1.33.5", "--force")
		l.must("rollback --force")
		l.same(start)
	})
}

func TestRollbackRefusesAVersionOutOfSkew(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_version: v1.30.1"}
		l.must("run")
		l.settings = []string{"kube_proxy_version: auto"}
		l.must("run")
		l.Upgrade("v1.34.3")
		l.settled()
		l.refused("rollback", "v1.30.1", "--allow=version-skew")
	})
}

func TestAFailedUpgradeReturnsToAVersionThatWasOutOfSkew(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --proxy-version v1.29.5 --allow=version-skew")
		start := l.settled()
		l.BreakProxies("w2", machine.Crash, func(p machine.Process) bool { return strings.HasSuffix(p.Image, "v1.33.4") })
		o := l.fails("run --proxy-version auto --serial 1 --on-failure rollback", "Rolling back")
		l.same(start, o.log())
	})
}

func TestHistoryIsPrunedButKeepsWhatARestoreNeeds(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		churn := func() {
			for range 12 {
				l.must("run --to static --limit cp1")
				l.must("run --to daemonset --limit cp1")
			}
		}
		ran()(l)
		churn()
		require.Len(l.t, decode[report.History](l, "history").Runs, 20)
		start := l.settled()
		removal := decode[report.Run](l, "run --to none --limit w1 --yes").Run
		churn()
		l.must("run --to static --limit cp1")
		require.Len(l.t, decode[report.History](l, "history").Runs, 22, "with the removal, and the run that retired the DaemonSet")
		back := l.clone()
		back.must("rollback " + removal)
		back.same(start)

		l.refused("run --to daemonset", "by ops@", removal)
		l.must("run --to daemonset --restore-proxy")
		l.expect("cp1=daemonset w1=daemonset")
		assert.Len(l.t, decode[report.History](l, "history").Runs, 20)
	})
}
