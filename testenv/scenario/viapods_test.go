package scenario

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// noInventory stands in for an inventory where a command is to have none.
const noInventory = "none"

// usePods shuts every host's SSH, and has commands go through pods.
func (l *lab) usePods() {
	l.viaPods = true
	for _, host := range l.Hosts() {
		l.SetUnreachable(host, true)
	}
}

func TestKilledAtEveryWriteViaPods(t *testing.T) {
	for _, m := range migrations() {
		if *killAll || m.name == "to static" {
			m.each(t, func(l *lab) {
				l.usePods()
				m.survivesEveryKill(l)
			})
		}
	}
}

func TestPodsNeedNoInventory(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.inventory = noInventory
		l.refused("run --to static", "--via-pods")
		assert.Zero(l.t, l.MostShellPods(), "no pod without the flag")
		l.usePods()
		start := l.settled()
		l.must("run --to static --limit w*,!w2")
		l.expect("cp1=daemonset w1=static w2=daemonset")
		l.must("rollback")
		l.must("run --to static --forks 1")
		l.expect("cp1=static w1=static w2=static")
		l.must("rollback")
		l.same(start)
		l.must("run -e kube_proxy_mode=nftables --change-mode")
		assert.Equal(l.t, "nftables", l.status("w2").Mode)
	})
}

func TestEntriesGiveTheirVariablesToPods(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		withoutSSH(l)
		l.refused("run --to static", "pass --via-pods")
		l.usePods()
		l.must("run --to static --limit !gpu")
		l.expect("cp1=static w1=daemonset w2=static")
		l.must("run --to daemonset")
		l.Join(sim.Newcomer{Name: "w3", Labels: map[string]string{"pool": "gpu"}})
		assert.Equal(l.t, "cp1=v1.33.4 w1=v1.33.1 w2=v1.33.4 w3=v1.33.1", l.versions())
	})
}

func TestOnlyNodesWithoutAHostGetAPod(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.inventory = "all: {hosts: {cp1: , w1: }}"
		l.SetUnreachable("w2", true)
		l.must("run --to static --via-pods")
		l.expect("cp1=static w1=static w2=static")
		assert.Equal(l.t, 1, l.MostShellPods())
	})
}

func TestEachNodeGetsOnePodForACommand(t *testing.T) {
	within(t, sim.Options{Workers: 7}, func(l *lab) {
		l.usePods()
		l.must("status --forks 2")
		assert.Equal(l.t, 2, l.MostShellPods(), "for a command that visits each node once")
		assert.Equal(l.t, 8, l.podsMadeBy("run --to static --forks 2"))
		assert.Equal(l.t, 8, l.podsMadeBy("check --forks 2"))
	})
}

func (l *lab) podsMadeBy(command string) int {
	var made atomic.Int32
	o := l.tryWith(l.t.Context(), func(w sim.Write) error {
		if w.Done && w.Verb == "create" && strings.HasPrefix(w.Ref.Name, "kpmigrate-shell-") {
			made.Add(1)
		}
		return nil
	}, command)
	require.Zero(l.t, o.code, o.log())
	return int(made.Load())
}

func TestAPodIsRenewedBeforeItsDeadline(t *testing.T) {
	within(t, sim.Options{Workers: 3}, func(l *lab) {
		l.usePods()
		assert.Equal(l.t, 6, l.podsMadeBy("run --to static --serial 1 --soak 40m"), "of four nodes, w1 and its peer are in use throughout the soak")
	})
}

func TestPodsLeaveRoomUnderAQuota(t *testing.T) {
	quota := func(spec string) func(*lab) {
		return func(l *lab) {
			l.Apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: pods, namespace: kube-system}, spec: " + spec + "}")
			l.Patch(kube.Quotas.In(kube.System, "pods"), "{status: {used: {pods: 10, count/pods: 10}}}")
		}
	}
	const critical = "{matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}"
	for name, c := range map[string]struct {
		prepare  func(*lab)
		mostPods int
	}{
		"half of what is free": {quota("{hard: {pods: 22}}"), 6},
		"by count":             {quota("{hard: {count/pods: 16}}"), 3},
		"on other pods":        {quota("{hard: {pods: 12}, scopeSelector: " + critical + "}"), 8},
		"unknown":              {func(l *lab) { l.Deny("list", "resourcequotas") }, 4},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 7}, func(l *lab) {
				c.prepare(l)
				l.usePods()
				l.must("run --to static --forks 4 --serial 100%")
				assert.Equal(l.t, c.mostPods, l.MostShellPods())
			})
		})
	}
}

func TestADrainSparesThePods(t *testing.T) {
	within(t, sim.Options{Workers: 12}, func(l *lab) {
		ran()(l)
		l.usePods()
		assert.Equal(l.t, 13, l.podsMadeBy("run --to none --yes --forks 4 --serial 100% --drain"))
	})
}

func TestHostsWithoutAShellKeepTheirAPIOnlyChanges(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.Join(sim.Newcomer{Name: "w2", OSImage: "Bottlerocket OS 1.42.0 (aws-k8s-1.33)"})
		l.inventory = noInventory
		l.usePods()
		l.settled()
		l.refused("run --to static", "w2", "Bottlerocket has none")
		assert.Contains(l.t, l.must("run -e kube_proxy_version=v1.33.1").String(), "Bottlerocket has no shell")
		assert.Equal(l.t, "cp1=v1.33.1 w1=v1.33.1 w2=v1.33.1", l.versions())
		assert.Equal(l.t, 2, l.MostShellPods())
	})
}

func TestWhereNoPodCanRunNothingChanges(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.usePods()
		denied := l.clone()
		denied.Deny("create", "pods")
		denied.refused("run --to static", "rbac --via-pods")

		o := l.tryWith(l.t.Context(), func(w sim.Write) error {
			return apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, w.Ref.Name, errPodSecurity)
		}, "run --to static")
		assert.Contains(l.t, o.String(), "enforce=privileged")

		l.FillNode("w2", false)
		l.refused("run --to static", "w2", "the node is full")
		assert.Zero(l.t, l.Stats("w2").Evictions)
	})
}

var errPodSecurity = errors.New(`violates PodSecurity "baseline:latest": host namespaces (hostNetwork=true, hostPID=true)`)

// An outage stops the pulses of a run that is alive, so the watchdog may fire at any step.
func TestAnOutageAtEveryWriteViaPods(t *testing.T) {
	for _, m := range migrations() {
		if !*killAll && !slices.Contains([]string{"kops to a DaemonSet", "removal"}, m.name) {
			continue
		}
		m.each(t, func(l *lab) {
			l.usePods()
			done := l.clone()
			done.must(m.command)
			end := done.settled()
			for point, hit := 1, true; hit; point++ {
				cut, story := l.clone(), ""
				o := cut.tryWith(l.t.Context(), func(w sim.Write) error {
					if w.N == point && w.Done {
						story = "an outage after " + w.String()
						cut.SetAPIDown(true)
						time.AfterFunc(8*time.Second, func() { cut.SetAPIDown(false) })
					}
					return nil
				}, m.command)
				time.Sleep(10 * time.Second)
				hit = story != ""
				if o.code != 0 {
					o = cut.try(m.command)
				}
				require.Zero(l.t, o.code, "%s\n%s", story, o.log())
				cut.same(end, story)
			}
		})
	}
}

func TestARemovalThatCutsTheTunnelIsPutBack(t *testing.T) {
	for name, installer := range map[string]sim.Installer{"daemonset": sim.Kubeadm, "static": sim.Kops} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Installer: installer, Workers: 1}, func(l *lab) {
				ran()(l)
				l.usePods()
				l.SetTunnelled(true)
				l.SetReplacement("w1", machine.BrokenReplacement)
				l.fails("run --to none --yes --wait-timeout=2m", "put back")
				l.expect("cp1=" + name + " w1=" + name)

				l.SetReplacement("w1", machine.WorkingReplacement)
				l.must("run --to none --yes")
				time.Sleep(time.Minute)
				l.expect("cp1= w1=")
			})
		})
	}
}

func TestASlowRemovalDoesNotFireItsWatchdog(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		ran()(l)
		l.usePods()
		l.ResetStats()
		o := l.tryWith(l.t.Context(), func(w sim.Write) error {
			if w.Ref == kube.Node("w1") && w.Done {
				time.Sleep(25 * time.Second)
			}
			return nil
		}, "run --to none --yes")
		require.Zero(l.t, o.code, o.log())
		assert.Zero(l.t, l.Stats("w1").Starts)
	})
}
