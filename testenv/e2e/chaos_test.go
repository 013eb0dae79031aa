//go:build chaos

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// move is a migration of every node.
type move struct {
	to   string
	args []string
}

func TestKillDaemonSetAndStatic(t *testing.T) {
	l := sharedLab(t)
	l.harmless(func() { l.killEach(move{to: static}, move{to: daemonSet}) })
}

func TestKillKops(t *testing.T) {
	l := kopsLab(t)
	l.harmless(func() { l.killEach(move{to: daemonSet}, move{to: static}) })
}

func TestKillRemoval(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	l.connectable(func() {
		l.killEach(move{none, []string{"--replacement=other", "--yes"}}, move{daemonSet, []string{"--restore-proxy"}})
	})
}

func TestKillViaPods(t *testing.T) {
	l := sharedLab(t)
	l.withoutSSH()
	l.harmless(func() { l.killInRounds(5, move{to: static}, move{to: daemonSet}) })
}

// killEach goes round the moves ten times and kills each once: first in w1's handover, then at seeded moments that are
// spread over its steps. Every third time the way out is a rollback.
func (l *lab) killEach(moves ...move) { l.killInRounds(10, moves...) }

func (l *lab) killInRounds(rounds int, moves ...move) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range rounds {
		for _, m := range moves {
			l.step(fmt.Sprint(round, " to ", m.to), func(l *lab) {
				args := append([]string{"--to", m.to}, m.args...)
				before, steps := withoutCertificates(l.contents()), l.countSteps(args)
				victim := l.start("run", args...)
				if round == 0 {
					victim.until("(ok|changed) +w1: (wait until the old proxy has exited|remove the label)")
				} else {
					for range 1 + int((float64(round-1)+random.Float64())/float64(rounds-1)*float64(steps-2)) {
						victim.until(" (ok|changed) ")
					}
					time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
				}
				victim.signal(syscall.SIGKILL).wait()
				if round == 0 {
					l.succeeds("unlock", "--yes")
				} else { // we know that the holder is dead, so nobody need wait it out
					l.kubectl("-n", system, "patch", "lease/kpmigrate", "-p", `{"spec": {"holderIdentity": null, "renewTime": null}}`)
				}
				if round%3 == 1 {
					l.succeeds("rollback", "--replacement=other", "--yes")
					l.assertSame(before, withoutCertificates(l.contents()))
				}
				l.succeeds("run", args...)
				l.runs(l.all(m.to))
				l.leftNoPod()
				l.succeeds("plan", append(args, "--detailed-exitcode")...)
			})
		}
	}
}

func (l *lab) countSteps(args []string) int {
	plan := decode[struct {
		Prepare, Finish []struct{}
		Hosts           []struct{ Steps []struct{} }
	}](l.succeeds("plan", append(args, "-o", "json")...))
	count := len(plan.Prepare) + len(plan.Finish)
	for _, host := range plan.Hosts {
		count += len(host.Steps)
	}
	return count
}

func withoutCertificates(s snapshot) snapshot {
	maps.DeleteFunc(s, func(name, _ string) bool {
		return strings.HasSuffix(name, tokenFile) || strings.Contains(name, "/kpmigrate-proxy-")
	})
	return s
}

func TestSSHCutInMidHandover(t *testing.T) {
	l := sharedLab(t)
	l.step("for a moment", func(l *lab) {
		l.harmless(func() {
			l.start("run", "--to", static).
				at(inTheGap, func() { l.sh("w1", `kill $(pgrep -P "$(cat /run/sshd.pid)")`) }).
				wait().exits(0)
		})
		l.runs(l.all(static))
	})
	l.step("for good", func(l *lab) {
		l.harmless(func() {
			var mend func()
			run := l.start("run", "--to", daemonSet, "--wait-timeout", "20s").
				at("w1: remove /etc/kubernetes/manifests/", func() { mend = l.refuseSSH("w1") })
			run.wait().exits(1).says("w1")
			l.must(l.AwaitProxies(l.ctx, "w1"))
			mend()
			l.succeeds("run", "--to", daemonSet)
		})
		l.runs(l.all(daemonSet))
	})
}

func TestAPIServerRestart(t *testing.T) {
	// Every watcher remembers an outage for this long, and backs off for up to a minute after a second one. Healthy
	// proxies then go stale and healthy nodes are marked NotReady, with no migration at all.
	const backoffMemory = 2 * time.Minute
	l := sharedLab(t)
	for i, form := range []string{static, daemonSet} {
		if i > 0 {
			time.Sleep(backoffMemory)
		}
		l.harmless(func() {
			run := l.start("run", "--to", form).until(inTheGap)
			l.must(l.RestartAPIServer(l.ctx))
			run.wait().exits(0)
		})
		l.runs(l.all(form))
	}
}

// The controllers' caches are stale after such restarts, so the highest revision of a DaemonSet need not be its current one.
func TestARunStraightAfterAPIRestarts(t *testing.T) {
	l := sharedLab(t)
	// This one stands for what a controller with a stale cache leaves: a higher number, and another template.
	uid := l.kubectl("-n", system, "get", "daemonset/kube-proxy", "-o", "jsonpath={.metadata.uid}")
	l.create(`{apiVersion: apps/v1, kind: ControllerRevision, revision: 1000, data: {spec: {template: {metadata: {labels: {k8s-app: kube-proxy}}}}},
  metadata: {name: kube-proxy-stale, namespace: kube-system, labels: {k8s-app: kube-proxy, controller-revision-hash: stale},
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: kube-proxy, uid: ` + uid + `, controller: true}]}}`)
	l.must(l.RestartAPIServer(l.ctx))
	l.must(l.RestartAPIServer(l.ctx))
	start := l.contents()
	before := l.proxies()
	l.succeeds("run", "--to", static, "--limit", "w1")
	l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
	assert.Equal(t, before["w2"], l.proxies()["w2"], "the gate restarts no pod")
	l.rollsBackTo(start)
}

func TestKubeletStoppedInTheGap(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	restart := func() { l.must(l.StartKubelet(l.ctx, "w1")) }
	t.Cleanup(restart)
	l.harmless(func() {
		l.start("run", "--to", static, "--wait-timeout", "10s").
			at(inTheGap, func() { l.must(l.StopKubelet(l.ctx, "w1")) }).
			wait().exits(1).says("w1")
		l.runs(forms{"cp1": daemonSet, "w2": daemonSet})
		restart()
		l.must(l.AwaitProxies(l.ctx, "w1"))
		l.rollsBackTo(start)
	}, "cp1", "w2")
	l.runs(l.all(daemonSet))
}

func TestFullDisk(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	// The first fails before the old proxy stops, and the second after.
	for _, dir := range []string{"/var/lib/kpmigrate", "/etc/kubernetes/manifests"} {
		l.harmless(func() {
			l.sh("w2", `mkdir -p "$1"; mount -t tmpfs -o size=4k full "$1"; ! cat /dev/zero >"$1/.filler"`, dir)
			defer l.sh("w2", `umount "$1"; [ "$1" != /var/lib/kpmigrate ] || rmdir "$1"`, dir)
			l.fails("run", "--to", static).says("w2", "No space left on device")
			l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
		})
		l.rollsBackTo(start)
	}
}

func TestInterrupt(t *testing.T) {
	l := sharedLab(t)
	l.seamless(func() {
		l.start("run", "--to", static).until(inTheGap).signal(syscall.SIGINT).wait().exits(1).says("kpmigrate rollback -i")
		l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
		l.succeeds("run", "--to", static)
	})
	l.runs(l.all(static))
}

func TestRollbackOnFailure(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.harmless(func() {
		l.fails("run", "--to", static, "--on-failure=rollback", l.cutOffW2()).says("cannot use the API server", "static -> daemonset")
	})
	l.runs(l.all(daemonSet))
	l.assertSame(start, l.contents())
}

func TestRollbackWithAHostOutOfReach(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.harmless(func() {
		l.succeeds("run", "--to", static)
		mend := l.refuseSSH("w2")
		l.fails("rollback").says("w2")
		l.runs(forms{"cp1": daemonSet, "w1": daemonSet})
		mend()
		l.rollsBackTo(start)
	})
}
