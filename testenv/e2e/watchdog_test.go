//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const crashingProxy = `--extra-vars={"kube_proxy_patches": [[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--no-such-flag"}]]}`

// keepDeadProxy makes the container of the node's static proxy outlast its pod, which the back-off needs. Otherwise a race
// in the kubelet decides that, and on idle cores the container goes at once. The kubelet removes a container's logs
// first, and gives up at a directory among them.
func (l *lab) keepDeadProxy(node string) {
	logs := "/var/log/pods/kube-system_kube-proxy-" + node + "_*/kube-proxy/*.log"
	l.sh(node, `for log in `+logs+`; do test -f "$log"; mkdir -p "$log.keep/full"; done`)
	l.t.Cleanup(func() { l.sh(node, `rm -rf `+logs+`.keep`) })
}

// From the second put-back on, the kubelet would hold the static proxy back as one that keeps crashing.
func TestTwentyFailedChangesInARow(t *testing.T) {
	l := sharedLab(t)
	l.succeeds("run", "--to", static, "--limit", "w1")
	manifest := l.sh("w1", "sha256sum /etc/kubernetes/manifests/*")
	for round := range 20 {
		l.keepDeadProxy("w1")
		failed := l.fails("run", crashingProxy, "--limit", "w1,w2", "--serial", "2")
		for node, form := range (forms{"w1": static, "w2": daemonSet}) {
			require.Regexp(t, regexp.MustCompile(`(?m)^`+node+` +: .* put back$`), failed.stdout+failed.stderr, "round %d", round)
			require.Equal(t, form, l.formOf(node), "%s in round %d", node, round)
		}
	}
	assert.Equal(t, manifest, l.sh("w1", "sha256sum /etc/kubernetes/manifests/*"))
	l.runs(forms{"w1": static, "w2": daemonSet})
}

func TestAPutBackOnAHostWithoutACRIClient(t *testing.T) {
	const curl = "/usr/local/bin/curl"
	l := sharedLab(t)
	t.Cleanup(func() { l.sh("w1", `rm "$1"`, curl) })
	l.sh("w1", `printf %s "$2" >"$1" && chmod +x "$1"`, curl, `#!/bin/sh
		case $* in *--http2*) exit 2 ;; esac
		exec /usr/bin/curl "$@"`)
	l.succeeds("run", "--to", static, "--limit", "w1")
	var said string
	for round := range 3 {
		l.keepDeadProxy("w1")
		failed := l.fails("run", crashingProxy, "--limit", "w1")
		said += failed.stderr
		require.Regexp(t, `(?m)^w1 +: .* put back$`, failed.stdout, "round %d", round)
		require.Equal(t, static, l.formOf("w1"), "round %d", round)
	}
	assert.Contains(t, said, "as if it had crashed", "the kubelet's back-off was never met")
}

func TestOneWriteMovesANodeWithoutStaticPods(t *testing.T) {
	l := sharedLab(t)
	l.setKubelet("w2", "staticPodPath", `""`)
	before := l.proxies()["w2"]
	l.harmless(func() {
		l.succeeds("run", "--set", "iptables.syncPeriod=17s", "--limit", "w2").says("swap the pods in one write")
		l.fails("run", crashingProxy, "--limit", "w2").says("put back")
	}, "w2")
	l.runs(forms{"w2": daemonSet})
	assert.NotEqual(t, before, l.proxies()["w2"])
	assert.JSONEq(t, `"17s"`, string(l.configz("w2")["SyncPeriod"]))
}

func (l *lab) answersSSH(node string) bool {
	ctx, cancel := context.WithTimeout(l.ctx, time.Second)
	defer cancel()
	connection, err := l.Dial(ctx, "tcp", net.JoinHostPort(l.Address(node), "22"))
	if err == nil {
		l.must(connection.Close())
	}
	return err == nil
}

func TestABridgeThatSwallowsSSHGoesByItself(t *testing.T) {
	const swallow = `nft "table ip kpmigrate-bridge { chain swallow { type filter hook input priority 0; tcp dport 22 drop; }; }"`
	l := sharedLab(t)
	start := l.contents()
	savesItself := func(l *lab) {
		planted := time.Now()
		require.False(l.t, l.answersSSH("w1"))
		require.Eventually(l.t, func() bool { return l.answersSSH("w1") }, 30*time.Second, time.Second/4)
		l.t.Logf("SSH was back after %s", time.Since(planted))
		l.must(l.AwaitServices(l.ctx, "w1"))
	}
	args := []string{"-e", "kube_proxy_mode=nftables", "--change-mode", "--limit", "w1"}
	l.step("the run is alive, and cut off", func(l *lab) {
		run := l.start("run", args...).at("changed +w1: copy the iptables rules", func() { l.sh("w1", swallow) })
		savesItself(l)
		run.wait().exits(1).says("taken them out again", "put back")
		l.runs(forms{"w1": daemonSet})
	})
	l.step("the run is dead, and the node has no proxy", func(l *lab) {
		l.start("run", args...).until("w1: label the node kpmigrate.io/proxy=off").signal(syscall.SIGKILL).wait()
		l.sh("w1", swallow)
		savesItself(l)
		l.awaitForms(forms{"w1": static})
		assert.NotRegexp(l.t, "KPMIG|kpmigrate", strings.Join(l.rules("w1"), "\n"))
	})
	l.rollsBackTo(start)
}

func TestARebootAtEachStepOfAHandover(t *testing.T) {
	const (
		armed   = "changed +w1: start a watchdog"
		off     = "changed +w1: label the node kpmigrate.io/proxy=off"
		removed = "changed +w1: remove /etc/kubernetes/manifests"
		written = "changed +w1: write /etc/kubernetes/manifests"
		placed  = "changed +w1: (label the node kpmigrate.io/proxy=kube-proxy|remove the label)"
		synced  = "ok +w1: wait for the new proxy's first sync"
	)
	l := sharedLab(t)
	// Each move starts where the one before has ended.
	for i, move := range []struct{ to, killedAt, setting string }{
		{to: static, killedAt: inTheGap},
		{to: daemonSet, killedAt: removed},
		{to: static, killedAt: off},
		{to: daemonSet, killedAt: placed},
		{to: static, killedAt: written},
		{to: daemonSet, killedAt: inTheGap},
		{to: static, killedAt: armed},
		{to: daemonSet, killedAt: off},
		{to: static, killedAt: synced},
		{to: daemonSet, killedAt: synced},
		{to: daemonSet, killedAt: inTheGap, setting: "iptables.syncPeriod=17s"},
		{to: daemonSet, killedAt: placed, setting: "iptables.syncPeriod=18s"},
	} {
		l.step(fmt.Sprint(i+1, " to ", move.to), func(l *lab) {
			args := []string{"--limit", "w1", "--to", move.to}
			if move.setting != "" {
				args = append(args, "--set", move.setting)
			}
			l.start("run", args...).until(move.killedAt).signal(syscall.SIGKILL).wait()
			l.must(l.Reboot(l.ctx, "w1"))
			l.eventually(func() error { return l.Synced(l.ctx, "w1") })
			l.must(l.AwaitServices(l.ctx, "w1"))
			l.t.Logf("after the reboot, w1 runs: %s", l.formOf("w1"))

			l.succeeds("unlock", "--yes")
			l.succeeds("run", args...)
			assert.Equal(l.t, move.to, l.formOf("w1"))
			assert.NotContains(l.t, l.sh("w1", "ls -A /etc/kubernetes/manifests /var/lib/kpmigrate 2>&1 || :"), "standby")
		})
	}
}

func TestARebootBetweenAUnitAndADaemonSet(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 1})
	l.must(l.BecomeSystemd(l.ctx))
	l.awaitForms(forms{"w1": unit})
	args := []string{"--to", daemonSet, "--limit", "w1"}
	l.start("run", args...).until("changed +w1: mask and stop").signal(syscall.SIGKILL).wait()
	l.must(l.Reboot(l.ctx, "w1"))
	l.awaitForms(forms{"w1": unit})

	l.succeeds("unlock", "--yes")
	l.succeeds("run", args...)
	l.must(l.Reboot(l.ctx, "w1"))
	l.awaitForms(forms{"w1": daemonSet})
	assert.Equal(t, "inactive\n", l.sh("w1", "systemctl is-active kube-proxy || :"), "the mask holds once the handover is over")
}

func TestKubeadmWritesItsDaemonSetInMidRun(t *testing.T) {
	interfered := func(l *lab, args ...string) {
		// With this edit, kubeadm's write changes the pod as well as the gate, as an upgrade does.
		l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec":{"template":{"spec":{"terminationGracePeriodSeconds":7}}}}`)
		l.kubectl("-n", system, "rollout", "status", "daemonset/kube-proxy", "--timeout", patience.String())
		l.awaitForms(l.all(daemonSet))
		l.start("run", append(args, "--serial", "1")...).
			at("changed +w2: start a watchdog", func() { l.must(l.InstallAddon(l.ctx)) }).
			wait().exits(0).says("lost the gate")
		l.isSettled(args...)
		l.must(l.AwaitServices(l.ctx))
	}
	t.Run("a change of mode", func(t *testing.T) {
		l := sharedLab(t)
		interfered(l, "--mode", "nftables")
		l.runs(l.all(daemonSet))
		l.runsMode(cluster.NFTables, l.Nodes()...)
		assert.Equal(t, "daemonset.apps/kube-proxy", strings.TrimSpace(l.kubectl("-n", system, "get", "daemonsets", "-o", "name")), "kubeadm keeps the proxy")
	})
	t.Run("a change of form", func(t *testing.T) {
		l := sharedLab(t)
		interfered(l, "--to", static)
		l.runs(l.all(static))
	})
}

func TestAKilledRepairOfTwoProxiesLeavesOne(t *testing.T) {
	l := sharedLab(t)
	l.succeeds("run", "--to", static, "--limit", "w1")
	old, err := l.Proxies(l.ctx, "w1")
	l.must(err)
	require.Len(t, old, 1)
	l.kubectl("label", "node", "w1", "kpmigrate.io/proxy-")
	l.awaitTwoProxyPods("w1")

	l.harmless(func() {
		l.start("run", "--to", daemonSet).until("w1: remove /etc/kubernetes/manifests/kube-proxy.yaml").signal(syscall.SIGKILL).wait().exits(-1)
		l.sh("w1", `while [ -e "/proc/$1" ]; do sleep 0.1; done`, strconv.Itoa(old[0].PID))
		l.awaitForms(forms{"w1": static})
		l.succeeds("run", "--to", daemonSet)
	})
	l.runs(l.all(daemonSet))
}
