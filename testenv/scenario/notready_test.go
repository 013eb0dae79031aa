package scenario

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

func (l *lab) joinFargate() {
	l.Apply(`{apiVersion: v1, kind: Node, metadata: {name: fargate-1, labels: {kubernetes.io/os: linux, eks.amazonaws.com/compute-type: fargate}},
  spec: {taints: [{key: eks.amazonaws.com/compute-type, value: fargate, effect: NoSchedule}]}}`)
}

func TestANodeThatIsNotReadyIsPassedOverAndCaughtUp(t *testing.T) {
	faults := map[string]struct{ begin, end func(*lab) }{
		"dead":         {func(l *lab) { l.PowerOff("w2") }, func(l *lab) { l.PowerOn("w2") }},
		"runtime down": {func(l *lab) { l.SetNodeReady("w2", false) }, func(l *lab) { l.SetNodeReady("w2", true) }},
	}
	for name, commands := range map[string][]string{
		"a mode":      {"run --mode nftables"},
		"two changes": {"run --mode nftables", "run --set iptables.syncPeriod=7s"},
		"a form":      {"run --to static"},
		"a removal":   {"run --to none --replacement=none --yes"},
	} {
		for how, fault := range faults {
			t.Run(name+", "+how, func(t *testing.T) {
				within(t, sim.Options{}, func(l *lab) {
					start := l.settled()
					allThere := l.clone()
					fault.begin(l)
					require.Equal(l.t, []string{"w2"}, l.found(preflight.CodeNotReady).Hosts)
					for _, command := range commands {
						allThere.must(command)
						require.Contains(l.t, l.must(command).String(), "the first run after its return catches it up")
					}
					l.idle("run")
					require.Empty(l.t, l.obey(outcome{}, 0), "nothing can be done meanwhile")

					fault.end(l)
					require.Contains(l.t, l.runs(), "w2=daemonset", "it keeps a proxy when it returns")
					require.Equal(l.t, []string{"run"}, l.obey(outcome{}, 1))
					assert.Equal(l.t, allThere.runs(), l.runs())
					assert.Equal(l.t, allThere.modes("w2"), l.modes("w2"))
					assert.Equal(l.t, allThere.config(), l.config())
					assert.Equal(l.t, allThere.Refs(kube.DaemonSets), l.Refs(kube.DaemonSets))
					l.idle("run")

					if len(commands) == 1 {
						l.must("rollback --yes")
						l.same(start, "the change and its catching up are undone together")
					}
				})
			})
		}
	}
}

func TestADeadNodeCostsNoTime(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.usePods()
		timed := func() time.Duration {
			start := time.Now()
			l.must("status")
			return time.Since(start)
		}
		l.settled()
		allThere := timed()
		l.PowerOff("w2")
		assert.LessOrEqual(l.t, timed(), allThere+time.Second, "on the fake clock, only a wait takes time")
	})
}

func TestADeadNodeThatIsDeletedLeavesTheProxyToKubeadm(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settled()
		l.PowerOff("w2")
		l.must("run --mode nftables")
		l.refused("run --mode nftables --limit w2", "its Node is not ready")
		l.Delete(kube.Node("w2"))
		l.must("run")
		assert.Equal(l.t, []kube.Ref{installers()}, l.Refs(kube.DaemonSets))
		assert.Contains(l.t, l.config(), "nftables")
		l.idle("run")
	})
}

func TestARemovalFinishesBesideANodeWithoutDaemonSets(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.joinFargate()
		require.Contains(l.t, l.must("run --to none --replacement=none --yes").String(), "fargate-1: is left alone")
		assert.Empty(l.t, l.Refs(kube.DaemonSets))
		assert.NotNil(l.t, l.Object(layout.Policy()))
		assert.Contains(l.t, l.must("status").String(), "Nothing to do")
	})
}

// TestTheOperatorEndsWithWhatWasAsked makes one change in stages, among nodes that die and return. An operator who
// then runs only what status prints must end where one run on a sound cluster would have.
func TestTheOperatorEndsWithWhatWasAsked(t *testing.T) {
	for _, seed := range seedsAnd() {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newStory(seed, 2)
			s.live(t, func() { s.stagedChange() })
		})
	}
}

func (s *story) stagedChange() {
	if s.chance(3) {
		s.tell("a Fargate node joins")
		s.joinFargate()
	}
	flags := s.oneOf("--mode iptables", "--mode nftables", "--set configSyncPeriod=9m", "--to static", "--to daemonset", "--to none")
	s.settled()
	atOnce := s.clone()
	atOnce.must("run --yes " + flags)

	workers := s.Hosts()[1:]
	dead := s.oneOf(append(slices.Clone(workers), "")...)
	canary := s.oneOf(append(slices.Clone(workers), "")...)
	if dead != "" && len(workers) > 1 && dead != canary {
		s.tell("%s dies", dead)
		s.PowerOff(dead)
	} else {
		dead = ""
	}
	command := "run --yes " + flags
	if canary != "" {
		command += " --limit " + canary
	}
	s.tell("%s", command)
	s.must(command)
	if s.chance(2) {
		s.tell("a plain run")
		s.must("run --yes")
	}
	if s.chance(2) {
		s.tell("obeyed %q", s.obey(outcome{}, 2))
	}
	if dead != "" {
		s.tell("%s returns", dead)
		s.PowerOn(dead)
		s.settled()
		require.Len(s.t, s.Processes(dead), 1, "it keeps a proxy")
	}
	s.tell("obeyed %q", s.obey(outcome{}, 2))

	s.everyNodeIsHealthy()
	require.Equal(s.t, atOnce.runs(), s.runs())
	for _, host := range s.Hosts() {
		require.Equal(s.t, atOnce.modes(host), s.modes(host), host)
	}
	require.Equal(s.t, atOnce.config(), s.config())
	require.ElementsMatch(s.t, atOnce.Refs(kube.DaemonSets), s.Refs(kube.DaemonSets), "the owner is the same")
}

func TestARunGoesOnWithoutANodeThatDiedInIt(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settled()
		l.killAtFirstLabel("run --mode nftables")
		assert.Contains(l.t, l.found("owner-in-between").Text, "only a gate keeps the installer's DaemonSet off")
		l.PowerOff("w2")
		require.Len(l.t, l.obey(outcome{}, 1), 1)
		assert.Equal(l.t, []string{"nftables"}, l.modes("cp1"))

		l.PowerOn("w2")
		require.Len(l.t, l.obey(outcome{}, 1), 1)
		assert.Equal(l.t, []string{"nftables"}, l.modes("w2"))
		l.isKubeadms()
	})
}

// The window is a tenth of the nodes that change, so with 33 it is as wide without three of them.
var fleetSize = flag.Int("fleet", 33, "how many nodes TestDeadNodesDoNotSlowARollout has")

func TestDeadNodesDoNotSlowARollout(t *testing.T) {
	within(t, sim.Options{Workers: *fleetSize - 1}, func(l *lab) {
		rollOut := func(l *lab) (took time.Duration, changed int) {
			start := time.Now()
			for _, host := range decode[report.Run](l, "run --set configSyncPeriod=9m").Hosts {
				changed += min(1, host.Changed)
			}
			return time.Since(start), changed
		}
		l.settled()
		usual, _ := rollOut(l.clone())
		for _, host := range []string{"w1", "w10", "w20"} {
			l.PowerOff(host)
		}
		took, changed := rollOut(l)
		l.t.Logf("on the fake clock, %s with three dead nodes and %s without", took, usual)
		assert.Equal(l.t, *fleetSize-3, changed)
		assert.LessOrEqual(l.t, took, usual+usual/10)
	})
}

func TestStatusBlamesNoLabelThatWaitsForANodeToCatchUp(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.PowerOff("w2")
		l.must("run --mode nftables")
		assert.Contains(l.t, l.must("plan").String(), "Nothing to change on 2 hosts")
		l.PowerOn("w2")
		l.settled()
		assert.Contains(l.t, l.found("wrong-label").Text, "which a run takes off")
	})
}

func TestCheckWithANodeThatIsNotReady(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		withIt, withoutIt := filepath.Join(l.dir, "with.json"), filepath.Join(l.dir, "without.json")
		l.must("check --out " + withIt)
		l.PowerOff("w2")
		assert.Contains(l.t, l.must("check --out "+withoutIt).String(), "through 2 nodes")
		l.fails("check --limit w2", "no Node in scope is ready")
		l.fails("check --since "+withIt, "w2: could not be checked: it answered in the earlier check")
		l.must("check --since " + withoutIt)
		l.PowerOn("w2")
		l.settled()
		assert.Contains(l.t, l.must("check --since "+withoutIt).String(), "which has nothing on w2")
	})
}
