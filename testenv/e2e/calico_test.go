//go:build calico && linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// sum adds up the nodes' counts.
func sum(report cluster.Report) (requests, failures, broken int) {
	for _, seen := range report {
		requests, failures, broken = requests+seen.Requests(), failures+seen.Failures(), broken+seen.Broken
	}
	return requests, failures, broken
}

// inTwoParts runs a command under traffic, and returns the new connections that failed before and after a line of its progress.
func (l *lab) inTwoParts(line, command string, args ...string) (before, after int) {
	l.t.Helper()
	probe, err := l.StartProbe(l.ctx)
	l.must(err)
	defer probe.Stop()
	var requests, broken int
	l.start(command, args...).at(line, func() {
		time.Sleep(4 * time.Second) // a request counts when it has timed out
		requests, before, broken = sum(probe.Report())
	}).wait().exits(0)
	report := probe.Stop()
	allRequests, failures, allBroken := sum(report)
	l.t.Logf("until %q: %d of %d failed, %d broke; from then on: %d of %d failed, %d broke\n%s",
		line, before, requests, broken, failures-before, allRequests-requests, allBroken-broken, report)
	return before, failures - before
}

func TestRealCalicoThereAndBack(t *testing.T) {
	l := calicoLab(t)
	l.servicesWork()
	felix := l.felixSpec()

	_, failed := l.inTwoParts("on each node, probe them again", "run", switchover(allowProbe)...)
	assert.Zero(t, failed, "new connections that the removal failed")
	l.isClean(l.Nodes()...)
	l.usesEBPF(true)
	for _, node := range l.Nodes() {
		assert.NotContains(t, l.sh(node, "ls /run/kpmigrate"), "lifeline", node)
	}
	l.succeeds("plan", "--detailed-exitcode")

	failed, _ = l.inTwoParts("on each node, probe Services from", "rollback")
	assert.Zero(t, failed, "new connections that the proxies' return failed")
	l.runs(l.all(daemonSet))
	l.usesEBPF(false)
	l.servicesWork()
	assert.Equal(t, felix, l.felixSpec())
}

// switchesOffSoon spoils some of Felix's programs, and checks that a switch to eBPF is undone. atSwitch is called when
// eBPF has just been turned on.
func (l *lab) switchesOffSoon(programs, reason string, atSwitch func()) {
	l.t.Helper()
	felix := l.felixSpec()
	mend, err := l.SpoilCalicosPrograms(os.Getenv(cluster.CalicoVariable), programs)
	l.must(err)
	l.t.Cleanup(func() { l.must(mend(l.ctx)) })

	run := l.start("run", switchover("--serial=100%", "--wait-timeout=2m")...).until("set bpfEnabled: true")
	switched := time.Now()
	atSwitch()
	run.until("unset bpfEnabled")
	onFor := time.Since(switched)
	run.wait().exits(1).says(reason)
	l.t.Logf("eBPF was on for %s, and the run ended after %s", onFor.Round(time.Second), time.Since(switched).Round(time.Second))
	assert.Less(l.t, onFor, time.Minute)

	l.runs(l.all(daemonSet))
	l.usesEBPF(false)
	l.servicesWork()
	for _, node := range l.Nodes() {
		assert.NotContains(l.t, l.sh(node, "ls /run/kpmigrate"), "lifeline", node)
	}
	l.succeeds("rollback")
	assert.Equal(l.t, felix, l.felixSpec())
}

// Without the program that it attaches, Felix never gets ready, and its iptables rules drop the pods' packets. The test
// also covers the steps before the switch, since it needs them anyway.
func TestRealCalicoThatCannotLoadIsSwitchedOffSoon(t *testing.T) {
	l := calicoLab(t)
	l.forgetAPIAddress()
	l.part("a limit is refused", func(l *lab) {
		felix := l.felixSpec()
		l.storesNothing(func() { l.fails("run", switchover("--limit", "w1")...).says("all nodes at once") })
		assert.Equal(l.t, felix, l.felixSpec())
	})
	agents := l.watchAgents()
	l.switchesOffSoon("tc_preamble_*.o", "traffic has failed", func() {
		started, mostUnavailable := agents()
		assert.Equal(t, len(l.Nodes()), started, "agents that were restarted")
		assert.Equal(t, 1, mostUnavailable, "agents unavailable at once, which the manifest's maxUnavailable limits")
	})
}

// Without the programs to which that one jumps, Felix says that it is ready, and no packet enters or leaves any node.
func TestRealCalicoThatCutsTheNodesOffIsSwitchedOffSoon(t *testing.T) {
	l := calicoLab(t)
	// The control plane attaches its programs as on a kernel before 6.6.
	l.create(`{apiVersion: crd.projectcalico.org/v1, kind: FelixConfiguration, metadata: {name: node.cp1}, spec: {bpfAttachType: TC}}`)
	l.switchesOffSoon("*_[hw]ep_*.o", "cut the node off", func() {})
}

// The race in which Felix loses its tunnel cannot be forced. Taking its programs off the device has the same effect.
func TestRealCalicoThatLosesATunnelIsRestarted(t *testing.T) {
	l := calicoLab(t)
	run := l.start("run", switchover()...).until("set bpfEnabled: true")
	const pins = "/sys/fs/bpf/tcx/vxlancalico_ingress /sys/fs/bpf/tcx/vxlancalico_egress"
	detach := l.NodeCommand(l.ctx, "w2", "sh", "-c", `until ls `+pins+` >/dev/null 2>&1; do sleep 0.1; done
		felix=$(pgrep -of '^calico-node -felix'); while [ -d "/proc/$felix" ]; do rm -f `+pins+`; sleep 0.1; done`)
	l.must(detach.Start())
	run.wait().exits(0).says("the pods of other nodes no longer answer w2")
	l.must(detach.Wait())
	l.usesEBPF(true)
	l.servicesWork()
}

func TestRealCalicoKilled(t *testing.T) {
	l := calicoLab(t)
	random := rand.New(rand.NewPCG(11227, 8530))
	// Each kill comes at a seeded time after a step that changes the cluster.
	for _, story := range []struct {
		killed, after string
		goesOn        bool
	}{
		{"run", "write configmap kubernetes-services-endpoint", false},
		{"run", "set bpfKubeProxyIptablesCleanupEnabled", true},
		{"run", "w2: label the node", false},
		{"rollback", "w1: .*the label", true},
		{"rollback", "unset bpfEnabled", true},
	} {
		delay := time.Duration(random.Int64N(int64(2 * time.Second))).Round(time.Millisecond)
		l.step(fmt.Sprintf("%s %s after %s", story.killed, delay, story.after), func(l *lab) {
			l.measure(func() {
				args := switchover(allowProbe)
				if story.killed == "rollback" {
					l.succeeds("run", args...)
					args = nil
				}
				p := l.start(story.killed, args...).until(story.after)
				time.Sleep(delay)
				p.signal(syscall.SIGKILL).wait().exits(-1)
				if story.killed == "run" && story.goesOn {
					l.succeeds("run", args...)
					l.runs(l.all(none))
				}
				l.succeeds("rollback")
			})
			l.runs(l.all(daemonSet))
			l.usesEBPF(false)
			l.servicesWork()
		})
	}
}

// The story of kubespray#11227: a cluster made for eBPF has no kube-proxy, until an upgrade runs kubeadm's add-on phase.
func TestRealCalicoAfterKubespraysUpgrade(t *testing.T) {
	l := calicoLab(t)
	l.succeeds("run", switchover()...)
	// It was not kpmigrate that made this cluster, and Felix has its default clean-up.
	l.patchFelix(`{"bpfKubeProxyIptablesCleanupEnabled": null}`)
	l.kubectl("-n", system, "delete", "configmap/kpmigrate", "validatingadmissionpolicybinding/kpmigrate", "validatingadmissionpolicy/kpmigrate")
	l.kubectl("label", "nodes", "--all", "kpmigrate.io/proxy-")
	inventory := "--inventory=" + l.file("kubespray.yaml", "all: {vars: {kube_network_plugin: calico, calico_bpf_enabled: true}}\n")
	l.must(l.InstallAddon(l.ctx))
	l.must(l.AwaitProxies(l.ctx))
	l.awaitFelix(true)

	l.start("plan", inventory, "--detailed-exitcode").wait().exits(2).says("calico_bpf_enabled")
	l.connectable(func() { l.succeeds("run", inventory, "--to", none, "--yes", allowProbe) })
	l.isClean(l.Nodes()...)
	l.startsNoProxy(func() {
		l.must(l.InstallAddon(l.ctx))
		l.awaitRefusal()
	})
	l.succeeds("run", inventory, "--yes")
	l.servicesWork()
}
