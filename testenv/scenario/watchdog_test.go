package scenario

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const olderVersion = "kube_proxy_version: v1.32.2"

func isOlder(p machine.Process) bool { return p.Version == "v1.32.2" }

func TestFailedChangesInARowAreEachPutBack(t *testing.T) {
	for name, c := range map[string]struct {
		world       sim.Options
		before      string
		noCRIClient bool
	}{
		"a DaemonSet":                            {},
		"our static pod":                         {before: "run --to static"},
		"our static pod, with no crictl or curl": {before: "run --to static", noCRIClient: true},
		"kops's":                                 {world: sim.Options{Installer: sim.Kops}},
		"kops's, with no crictl or curl":         {world: sim.Options{Installer: sim.Kops}, noCRIClient: true},
	} {
		t.Run(name, func(t *testing.T) {
			c.world.Workers = 1
			within(t, c.world, func(l *lab) {
				if c.before != "" {
					l.must(c.before)
				}
				l.On("w1", func(m *machine.Machine) { m.NoCRIClient = c.noCRIClient })
				start, runs := l.settled(), l.runs()
				l.ResetStats()
				l.settings = []string{olderVersion}
				l.BreakProxies("w1", machine.Crash, isOlder)
				for range 8 {
					o := l.fails("run --limit w1", "put back")
					require.NotContains(l.t, o.String(), "needs attention")
					l.expect(runs)
				}
				assert.Less(l.t, l.Stats("w1").LongestGap, 15*time.Second)
				l.must("rollback")
				l.same(start)
			})
		})
	}
}

// w1Serves requires that w1 has a synced proxy.
func (l *lab) w1Serves(story string) {
	l.t.Helper()
	const host = "w1"
	synced := slices.ContainsFunc(l.Processes(host), func(p machine.Process) bool { return p.Synced && !p.Stale })
	require.True(l.t, synced, "%s: %s has no working proxy among %+v", story, host, l.Processes(host))
}

// rebootEverywhere kills a command after each of its writes to the host or its Node. The host reboots in the same
// instant, so that its watchdog has no time to act.
func rebootEverywhere(l *lab, command, host string, check func(killed *lab, story string)) {
	for point := int32(1); ; point++ {
		killed, story := l.clone(), ""
		var writes atomic.Int32
		killed.tryWith(l.t.Context(), func(write sim.Write) error {
			concernsHost := write.Host == host || write.Ref == kube.Node(host)
			if !write.Done || !concernsHost || writes.Add(1) != point {
				return nil
			}
			story = "rebooted after " + write.String()
			killed.Reboot(host)
			return sim.ErrKilled
		}, command)
		if story == "" {
			require.Greater(l.t, point, int32(4), "too few write points were found")
			return
		}
		check(killed, story)
	}
}

func TestARebootAfterEveryWriteLeavesAProxy(t *testing.T) {
	handovers := []string{"to static", "back to the DaemonSet", "version of static pods", "mode", "kops to a DaemonSet", "a unit to a DaemonSet"}
	for _, m := range migrations() {
		if !slices.Contains(handovers, m.name) {
			continue
		}
		m.each(t, func(l *lab) {
			command := m.command + " --limit w1"
			rebootEverywhere(l, command, "w1", func(killed *lab, story string) {
				time.Sleep(10 * time.Second)
				killed.w1Serves(story)
				o := killed.try(command)
				require.Zero(l.t, o.code, "%s\n%s", story, o.log())
				time.Sleep(3 * time.Second)
				require.Len(l.t, killed.Processes("w1"), 1, story)
				killed.On("w1", func(host *machine.Machine) {
					for _, file := range host.Files("/") {
						require.NotContains(l.t, file.Path, "standby", story)
					}
				})
			})
		})
	}
}

func TestANodeThatHearsNothingTakesTheBridgeOut(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.settings = []string{"kube_proxy_mode: nftables"}
		bridged := func() (bridged bool) {
			l.On("w1", func(m *machine.Machine) { m.ChangeRules(func(n *netfiltertest.Node) { bridged = n.Bridged() }) })
			return bridged
		}
		after30s := make(chan bool, 1)
		l.tryWith(l.t.Context(), func(write sim.Write) error {
			if !write.Done || write.Ref.Kind != kube.Nodes {
				return nil
			}
			assert.True(l.t, bridged(), "the old proxy stops only behind a bridge")
			time.AfterFunc(30*time.Second, func() { after30s <- bridged() })
			return sim.ErrKilled
		}, "run --change-mode --limit w1")
		assert.False(l.t, <-after30s)
		l.w1Serves("after the kill")
	})
}

func TestANodeThatHearsNothingGivesUpOnAProxyThatNeverSyncs(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static")
		l.settings = []string{olderVersion}
		l.BreakProxies("w1", machine.NeverSync, isOlder)
		l.ResetStats()
		l.tryWith(l.t.Context(), func(write sim.Write) error {
			if write.Done && strings.Contains(write.String(), "write /etc/kubernetes/manifests/kube-proxy.yaml") {
				return sim.ErrKilled
			}
			return nil
		}, "run --limit w1")
		time.Sleep(90 * time.Second)
		l.w1Serves("after a minute")
		assert.Equal(l.t, 2, l.Stats("w1").Starts, "the new proxy, and then the fallback")
	})
}

func TestWithoutAFallback(t *testing.T) {
	for name, c := range map[string]struct {
		world   sim.Options
		prepare func(*machine.Machine)
	}{
		"no static pods": {prepare: func(m *machine.Machine) { m.ManifestDir = "" }},
		"no tokens":      {world: sim.Options{NoTokens: true}, prepare: func(*machine.Machine) {}},
	} {
		c.world.Workers = 1
		with := func(part string, test func(l *lab)) {
			t.Run(name+", "+part, func(t *testing.T) {
				within(t, c.world, func(l *lab) {
					l.On("w1", c.prepare)
					l.settings = []string{olderVersion}
					test(l)
				})
			})
		}
		with("one write moves the node", func(l *lab) {
			killEverywhere(l, "run --limit w1", func(killed *lab, story string) {
				time.Sleep(5 * time.Second)
				killed.w1Serves(story)
			})
			o := l.must("run --limit w1")
			assert.NotContains(l.t, o.String(), "ok w1: try the token", "a check that was not made has not passed")
			assert.True(l.t, isOlder(l.Processes("w1")[0]))
		})
		with("one write puts it back", func(l *lab) {
			l.BreakProxies("w1", machine.Crash, isOlder)
			l.fails("run --limit w1", "put back")
			l.expect("cp1=daemonset w1=daemonset")
			for _, write := range l.Writes() {
				assert.False(l.t, write.Ref.Kind == kube.Nodes && strings.Contains(write.Description, `"off"`), write.String())
			}
		})
		with("a full node needs consent", func(l *lab) {
			l.FillNode("w1", false)
			l.settled()
			before := l.Processes("w1")
			l.fails("run --limit w1", "--allow=no-watchdog")
			assert.Equal(l.t, before, l.Processes("w1"))
			l.must("run --limit w1 --allow=no-watchdog")
			assert.Zero(l.t, l.Stats("w1").Evictions)
		})
	}
}

func TestARemovalOverPodsWithoutAFallbackNeedsConsent(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		ran()(l)
		l.On("w1", func(m *machine.Machine) { m.ManifestDir = "" })
		l.viaPods = true
		l.fails("run --to none --yes", "w1: can have no watchdog", "staticPodPath", "--allow=no-watchdog")
		l.expect("cp1=daemonset w1=daemonset")
		l.must("run --to none --yes --allow=no-watchdog")
		l.expect("cp1= w1=")
	})
}

func TestAFallbackThatDisplacedTheNewManifestIsNotTakenForTheNewProxy(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static")
		l.settings = []string{olderVersion}
		l.BreakProxies("w1", machine.Crash, isOlder)
		stall := once("write /etc/kubernetes/manifests/kube-proxy.yaml", func() { time.Sleep(8 * time.Second) })
		o := l.tryWith(l.t.Context(), stall, "run --limit w1")
		l.expect("cp1=static w1=static")
		assert.Contains(l.t, o.String(), "put back")
	})
}

// onceW1Serves calls do after the first write that finds such a proxy synced on w1.
func (l *lab) onceW1Serves(match func(machine.Process) bool, do func()) sim.Hook {
	var first sync.Once
	serves := func(p machine.Process) bool { return p.Synced && match(p) }
	return func(write sim.Write) error {
		if write.Done && !write.Record() && slices.ContainsFunc(l.Processes("w1"), serves) {
			first.Do(do)
		}
		return nil
	}
}

func TestAFallbackThatStartsAfterTheFirstSyncKeepsItsFiles(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static")
		l.settings = []string{olderVersion}
		crash := l.onceW1Serves(isOlder, func() {
			l.BreakProxies("w1", machine.Crash, isOlder)
			l.On("w1", (*machine.Machine).KillProxies)
			time.Sleep(45 * time.Second) // a write of a label holds the fallback off for 30 s
		})
		o := l.tryWith(l.t.Context(), crash, "run --limit w1")
		assert.Equal(l.t, 1, o.code, o.log())
		l.Reboot("w1")
		time.Sleep(10 * time.Second)
		l.w1Serves("after a reboot")
		l.must("rollback")
		l.expect("cp1=static w1=static")
	})
}

func TestAFailedProxyThatLingersKeepsItsRules(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static")
		inNFTables := func(p machine.Process) bool { return p.Mode == "nftables" }
		freeze := l.onceW1Serves(inNFTables, func() { l.SetKubelet("w1", machine.Frozen) })
		o := l.tryWith(l.t.Context(), freeze, "run --mode nftables --limit w1 --verify false")
		require.Equal(l.t, []string{"nftables"}, l.modes("w1"))
		assert.Contains(l.t, o.String(), "the proxy that failed still runs")

		// The manifest says iptables by now, so a rollback finds only rules to clean.
		o = l.try("rollback")
		require.Equal(l.t, []string{"nftables"}, l.modes("w1"))
		assert.Contains(l.t, o.String(), "kube-proxy runs in nftables mode")

		l.SetKubelet("w1", machine.Running)
		time.Sleep(15 * time.Second)
		l.must("rollback")
		l.runsMode("iptables")
	})
}

func TestARunThatDiesAsItBeginsAPutBackLeavesAProxy(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.settings = []string{olderVersion}
		l.BreakProxies("w1", machine.NeverSync, isOlder)
		var arms atomic.Int32
		l.tryWith(l.t.Context(), func(write sim.Write) error {
			if write.Done && write.Verb == "arm" && arms.Add(1) == 2 {
				return sim.ErrKilled
			}
			return nil
		}, "run --limit w1")
		require.EqualValues(l.t, 2, arms.Load())
		time.Sleep(90 * time.Second)
		l.w1Serves("after a minute")
	})
}

// An upgrade overwrites the gate, and so starts the installer's proxy beside a canary's.
func TestANodeWithTwoProxiesKeepsOne(t *testing.T) {
	const change = "run --limit w1 --proxy-version v1.32.2"
	for _, canary := range []string{"--to static", "--mode nftables"} {
		with := func(part string, test func(l *lab)) {
			t.Run(canary+", "+part, func(t *testing.T) {
				within(t, sim.Options{Workers: 1}, func(l *lab) {
					l.must("run --limit w1 " + canary)
					l.Upgrade("v1.34.3")
					l.settled()
					require.Len(l.t, l.Processes("w1"), 2)
					test(l)
				})
			})
		}
		with("the run is killed", func(l *lab) {
			killEverywhere(l, change, func(killed *lab, story string) {
				time.Sleep(40 * time.Second)
				killed.w1Serves(story)
			})
		})
		with("the change fails", func(l *lab) {
			own := l.Processes("w1")[0]
			l.BreakProxies("w1", machine.Crash, isOlder)
			o := l.fails(change, "put back")
			l.w1Serves(o.log())
			require.Len(l.t, l.Processes("w1"), 1)
			assert.Equal(l.t, own.Form, l.Processes("w1")[0].Form)
			assert.Equal(l.t, own.Mode, l.Processes("w1")[0].Mode)
		})
	}
}

// Both proxies stop before the new one starts, and no label says which of them was meant to run.
func TestAKilledRepairOfTwoProxiesLeavesOne(t *testing.T) {
	unlabelled := func(l *lab) {
		l.must("run --to static --limit w1")
		l.Patch(kube.Node("w1"), "{metadata: {labels: {kpmigrate.io/proxy: null}}}")
	}
	copiedByHand := func(l *lab) {
		const manifest = "/etc/kubernetes/manifests/kube-proxy.yaml"
		other := l.clone()
		other.must("run --to static")
		var files []hostscript.File
		other.On("w1", func(m *machine.Machine) { files = append(m.Files(hostscript.Home), m.File(manifest)) })
		l.On("w1", func(m *machine.Machine) {
			for _, file := range files {
				m.Put(file)
			}
		})
	}
	unitUnmasked := func(l *lab) {
		l.must("run --to daemonset")
		l.On("w1", func(m *machine.Machine) { m.RemoveAll("/etc/systemd/system/kube-proxy.service.d") })
		l.RunPlaybook()
	}
	const daemons, statics = "cp1=daemonset w1=daemonset", "cp1=static w1=static"
	for name, c := range map[string]struct {
		world         sim.Options
		before        func(*lab)
		command, want string
	}{
		"its label was removed, to a DaemonSet": {before: unlabelled, command: "run --to daemonset", want: daemons},
		"its label was removed, to static pods": {before: unlabelled, command: "run --to static", want: statics},
		"copied by hand, to a DaemonSet":        {before: copiedByHand, command: "run --to daemonset", want: daemons},
		"copied by hand, to static pods":        {before: copiedByHand, command: "run --to static", want: statics},
		"a unit beside a DaemonSet":             {world: sim.Options{Installer: sim.Kubeasz}, before: unitUnmasked, command: "run", want: daemons},
	} {
		t.Run(name, func(t *testing.T) {
			c.world.Workers = 1
			within(t, c.world, func(l *lab) {
				c.before(l)
				l.settled()
				require.Equal(l.t, layout.Both, l.status("w1").State)
				killEverywhere(l, c.command, func(killed *lab, story string) {
					time.Sleep(10 * time.Second)
					require.NotEmpty(l.t, killed.Processes("w1"), "%s: w1 has not looked after itself", story)
					back := killed.clone()
					rollback := back.try("rollback --yes") // which fails where it leads back to two proxies
					time.Sleep(10 * time.Second)
					require.NotEmpty(l.t, back.Processes("w1"), "%s, then rolled back:\n%s", story, rollback.log())
					killed.must(c.command)
					killed.expect(c.want)
				})
			})
		})
	}
}
