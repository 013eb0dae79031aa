//go:build calico && linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// calicoLab returns a cluster whose network is real Calico. One that `testenv up` started stays so.
func calicoLab(t *testing.T) *lab {
	t.Helper()
	folder := os.Getenv(cluster.CalicoVariable)
	if folder == "" {
		t.Fatalf("NOT RUN: %s does not name a folder with Calico's programs; docs/dev/testenv.md says what it must hold", cluster.CalicoVariable)
	}
	l := defaultLab(t)
	if l.kubectl("-n", system, "get", "daemonsets", "-l", "k8s-app=calico-node", "-o", "name") == "" {
		l.must(l.InstallCalico(l.ctx, folder))
	}
	l.must(l.DialFromCgroups())
	return l
}

// usesEBPF goes by the device that Felix makes in that mode alone.
func (l *lab) usesEBPF(want bool) {
	l.t.Helper()
	for _, node := range l.Nodes() {
		assert.Equal(l.t, want, strings.Contains(l.sh(node, "ip route"), "bpfin.cali"), "eBPF on %s", node)
	}
}

// servicesWork sends traffic for a while, all of which must arrive.
func (l *lab) servicesWork() {
	l.t.Helper()
	l.harmless(func() { time.Sleep(3 * time.Second) })
}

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
	felix := l.kubectl("get", "felixconfiguration/default", "-o", "jsonpath={.spec}")

	_, failed := l.inTwoParts("on each node, probe them again", "run", switchover()...)
	assert.Zero(t, failed, "new connections that the removal failed")
	l.isClean(l.Nodes()...)
	l.usesEBPF(true)
	l.succeeds("plan", "--detailed-exitcode")

	failed, _ = l.inTwoParts("on each node, probe Services from", "rollback")
	assert.Zero(t, failed, "new connections that the proxies' return failed")
	l.runs(l.all(daemonSet))
	l.usesEBPF(false)
	l.servicesWork()
	assert.Equal(t, felix, l.kubectl("get", "felixconfiguration/default", "-o", "jsonpath={.spec}"))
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
				args := switchover()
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
	l.kubectl("patch", "felixconfiguration/default", "--type=merge", "-p", `{"spec": {"bpfKubeProxyIptablesCleanupEnabled": null}}`)
	l.kubectl("-n", system, "delete", "configmap/kpmigrate", "validatingadmissionpolicybinding/kpmigrate", "validatingadmissionpolicy/kpmigrate")
	l.kubectl("label", "nodes", "--all", "kpmigrate.io/proxy-")
	inventory := "--inventory=" + l.file("kubespray.yaml", "all: {vars: {kube_network_plugin: calico, calico_bpf_enabled: true}}\n")
	l.must(l.InstallAddon(l.ctx))
	l.must(l.AwaitProxies(l.ctx))
	l.kubectl("-n", system, "wait", "--for=condition=Ready", "pods", "-l", "k8s-app=calico-node", "--timeout=2m")

	l.start("plan", inventory, "--detailed-exitcode").wait().exits(2).says("calico_bpf_enabled")
	l.connectable(func() { l.succeeds("run", inventory, "--to", none, "--yes") })
	l.isClean(l.Nodes()...)
	l.startsNoProxy(func() {
		l.must(l.InstallAddon(l.ctx))
		l.awaitRefusal()
	})
	l.succeeds("run", inventory, "--yes")
	l.servicesWork()
}
