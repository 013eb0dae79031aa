//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// machineWide reads what systemd changes on a machine of its own.
func machineWide(t *testing.T) (values []string) {
	for _, name := range []string{"fs/file-max", "fs/nr_open", "kernel/core_pattern", "kernel/pid_max", "kernel/sysrq"} {
		value, err := os.ReadFile("/proc/sys/" + name)
		if !os.IsNotExist(err) {
			require.NoError(t, err)
		}
		values = append(values, string(value))
	}
	return values
}

func TestWatchdogOutlivesItsSession(t *testing.T) {
	l := sharedLab(t)
	before := machineWide(t)
	l.must(l.BootSystemd(l.ctx, "w1"))
	require.Equal(t, before, machineWide(t))
	l.must(l.AwaitProxies(l.ctx))

	l.step("logind kills what a session leaves", func(l *lab) {
		out, err := l.Command(l.ctx, "ssh", "-F", "none", "-i", l.SSHKey(), "-o", "UserKnownHostsFile="+l.KnownHosts(), "root@"+l.Address("w1"),
			"nohup sleep 600 </dev/null >/dev/null 2>&1 & echo $!").Output()
		l.must(err)
		l.eventually(func() error {
			_, err := l.Run(l.ctx, "w1", `test ! -e "/proc/$1"`, strings.TrimSpace(string(out)))
			return err
		})
	})
	start := l.contents()
	l.harmless(func() {
		l.start("run", "--to", static).until("w1: label the node kpmigrate.io/proxy=off").signal(syscall.SIGKILL).wait().exits(-1)
		l.awaitForms(forms{"w1": static})
		l.rollsBackTo(start)
	})
	l.runs(l.all(daemonSet))
}

func TestImageIsPulledAheadFromARegistry(t *testing.T) {
	l := sharedLab(t)
	l.must(l.StartRegistry(t.Context()))
	image, err := l.Publish(l.ctx, "registry.k8s.io/kube-proxy:v"+l.Options().Version)
	l.must(err)
	with := func(image string) []string {
		return []string{"-e", fmt.Sprintf(`{"kube_proxy_patches": [{"spec": {"containers": [{"name": "kube-proxy", "image": %q}]}}]}`, image)}
	}
	start := l.contents()
	l.harmless(func() {
		l.start("run", with(image)...).until("changed +w1: pull " + image).wait().exits(0)
		assert.Equal(t, image, l.proxyPods("w1")[0].Spec.Containers[0].Image)

		running := l.proxies()
		l.fails("run", with(cluster.Registry+"/missing/kube-proxy:v"+l.Options().Version)...).says("cannot get the image", "NotFound")
		assert.Equal(t, running, l.proxies(), "an image that the registry lacks stops no proxy")
	})
	l.succeeds("rollback")
	l.succeeds("rollback", decode[struct{ Runs []struct{ ID string } }](l.succeeds("history", "-o", "json")).Runs[0].ID)
	l.assertSame(start, l.contents())
}

func TestAProxyThatSystemdRuns(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 1})
	l.must(l.BecomeSystemd(l.ctx))
	start := l.contents()
	units := forms{"cp1": unit, "w1": unit}
	l.awaitForms(units)
	assert.Equal(t, "external", l.status()["w1"].State)
	l.isSettled()
	playbook := func(l *lab) {
		for _, node := range l.Nodes() {
			l.must(l.InstallProxyUnit(l.ctx, node))
		}
	}

	l.step("to a DaemonSet and back", func(l *lab) {
		l.harmless(func() {
			l.succeeds("run", "--to", daemonSet)
			playbook(l)
			l.runs(l.all(daemonSet))
			l.isSettled()
			l.rollsBackTo(start)
		})
		l.awaitForms(units)
	})
	l.step("cut off in mid-handover", func(l *lab) {
		l.harmless(func() {
			before := l.proxies()["w1"]
			l.start("run", "--to", daemonSet).until("changed +w1: mask and stop").signal(syscall.SIGKILL).wait().exits(-1)
			l.eventually(func() error {
				if now := l.proxies()["w1"]; len(now) != 1 || now[0] == before[0] {
					return fmt.Errorf("w1 runs %v", now)
				}
				return l.Synced(l.ctx, "w1")
			})
			l.rollsBackTo(start)
		})
		l.awaitForms(units)
	})
	l.step("to none and back", func(l *lab) {
		l.startReplacement()
		l.connectable(func() { l.succeeds("run", removal()...) })
		l.startsNoProxy(func() { playbook(l) })
		l.runs(l.all(none))
		assert.Empty(l.t, l.proxyRules("w1"))
		l.must(l.Reboot(l.ctx, "w1"))
		assert.Equal(l.t, "no", strings.TrimSpace(l.sh("w1", "systemctl start kube-proxy; systemctl show -P ConditionResult kube-proxy")))
		l.runs(l.all(none))
		l.connectable(func() { l.rollsBackTo(start) }, "cp1")
		l.awaitForms(units)
	})
}
