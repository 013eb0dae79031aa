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
		l.fails("run", with(cluster.Registry+"/missing/kube-proxy:v"+l.Options().Version)...).says("not found")
		assert.Equal(t, running, l.proxies(), "an image that the registry lacks stops no proxy")
	})
	l.succeeds("rollback")
	l.succeeds("rollback", decode[struct{ Runs []struct{ ID string } }](l.succeeds("history", "-o", "json")).Runs[0].ID)
	l.assertSame(start, l.contents())
}
