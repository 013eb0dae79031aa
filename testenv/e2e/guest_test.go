//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// guest is a node with what the machine's kernel may lack: cgroup v2 and IPVS.
type guest struct {
	*lab
	name string
}

func joinGuest(t *testing.T) guest {
	l := ownLab(t, cluster.Options{Workers: -1})
	name, err := l.JoinGuest(l.ctx)
	l.must(err)
	l.awaitForms(forms{name: daemonSet})
	return guest{l, name}
}

func (g guest) part(name string, part func(g guest)) {
	g.step(name, func(l *lab) { part(guest{l, g.name}) })
}

func (g guest) args(more ...string) []string {
	return slices.Concat([]string{"--limit", g.name, "--wait-timeout", "5m", "--ipvs-drain-timeout", "1m"}, more)
}

func (g guest) toMode(mode cluster.Mode, more ...string) []string {
	return append(g.args("-e", "kube_proxy_mode="+string(mode), "--change-mode"), more...)
}

func (g guest) ipvs() string {
	return g.sh(g.name, "ipvsadm -Sn; ipset list -n; ip -o link show type dummy | grep -o kube-ipvs0 || :")
}

// holdConnection uses one connection to the probe's NodePort every second, until the function that it returns is called.
func (g guest) holdConnection() (end func() error) {
	client := g.Command(g.ctx, "bash", "-c", `exec 3<>"/dev/tcp/$0/$1" || exit
		while printf . >&3 && read -rN1 -t30 -u3; do read -rt1; [ $? -gt 128 ] || exit 0; done; exit 1`,
		g.Address(g.name), strconv.Itoa(cluster.ProbeNodePort))
	stdin, err := client.StdinPipe()
	g.must(err)
	g.must(client.Start())
	return func() error { _ = stdin.Close(); return client.Wait() }
}

func TestGuestWithCgroupV2(t *testing.T) {
	g := joinGuest(t)
	g.sh(g.name, "test -e /sys/fs/cgroup/cgroup.controllers")
	for _, form := range []string{static, daemonSet} {
		g.succeeds("run", g.args("--to", form)...)
		g.runs(forms{g.name: form})
		g.must(g.AwaitServices(g.ctx, g.name))
	}
}

func TestGuestLeavesIPVS(t *testing.T) {
	g := joinGuest(t)
	g.part("iptables to IPVS", func(g guest) {
		g.harmless(func() { g.succeeds("run", g.toMode(cluster.IPVS)...) }, g.name)
		require.Contains(g.t, g.ipvs(), cluster.WebClusterIP)
	})
	g.part("IPVS to nftables", func(g guest) {
		seen := g.measure(func() {
			end := g.holdConnection()
			run := g.start("run", g.toMode(cluster.NFTables)...).until(`waiting up to .* for \d+ open connections`)
			time.Sleep(10 * time.Second)
			assert.NoError(g.t, end(), "a connection that ends in time")
			run.wait().exits(0).says("cutting")
		}, g.name)[g.name]
		assert.Zero(g.t, seen.Failures(), seen.FirstFailure)
		assert.LessOrEqual(g.t, seen.Broken, 2, "only the probe's two, which never end")
		g.runsMode(cluster.NFTables, g.name)
		assert.Empty(g.t, g.ipvs())
	})
	g.part("its rollback", func(g guest) {
		runs := decode[struct{ Runs []struct{ ID string } }](g.succeeds("history", "-o", "json")).Runs
		last := slices.MaxFunc(runs, func(a, b struct{ ID string }) int { return strings.Compare(a.ID, b.ID) })
		g.harmless(func() { g.succeeds("rollback", g.args(last.ID)...) }, g.name)
		g.runsMode(cluster.IPVS, g.name)
	})
}

func TestGuestKeepsForeignVirtualServers(t *testing.T) {
	const foreign = "-A -t 192.0.2.1:80 -s rr\n-a -t 192.0.2.1:80 -r 192.0.2.2:80 -m -w 1\nKUBE-PLANTED\n"
	g := joinGuest(t)
	g.succeeds("run", g.toMode(cluster.IPVS, "-e", `{"kube_proxy_exclude_cidrs": ["192.0.2.0/24"]}`)...)
	g.sh(g.name, "ipvsadm -A -t 192.0.2.1:80 -s rr; ipvsadm -a -t 192.0.2.1:80 -r 192.0.2.2:80 -m; ipset create KUBE-PLANTED hash:ip")
	g.fails("run", g.toMode(cluster.NFTables)...).says("192.0.2.1:80")
	g.part("removal from IPVS, and its rollback", func(g guest) {
		foreignRulesStay := g.plant(g.name)
		g.startReplacement()
		g.succeeds("run", removal(g.args()...)...)
		g.isClean(g.name)
		foreignRulesStay()
		assert.Equal(g.t, foreign, g.ipvs())
		g.must(g.AwaitServices(g.ctx, g.name))
		g.succeeds("rollback", g.args()...)
		require.Contains(g.t, g.ipvs(), cluster.WebClusterIP)
	})
	g.part("IPVS to iptables", func(g guest) {
		g.connectable(func() { g.succeeds("run", g.toMode(cluster.IPTables)...) }, g.name)
		g.runsMode(cluster.IPTables, g.name)
		assert.Equal(g.t, foreign, g.ipvs())
	})
}

// The clean-up's own IPVS tests skip on a kernel without IPVS, so they get the guest's.
func TestIPVSCleanUpOnTheGuest(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: -1})
	l.must(cluster.Install(l.ctx, t.Output(), cluster.NextVersion))
	binary := filepath.Join(t.TempDir(), "netfilter.test")
	out, err := exec.CommandContext(l.ctx, "go", "test", "-c", "-ldflags=-s", "-o", binary, "../../internal/host/netfilter").CombinedOutput()
	require.NoError(t, err, "%s", out)
	program, err := os.ReadFile(binary)
	l.must(err)
	guest, err := l.BootGuest(l.ctx)
	l.must(err)
	l.must(l.WriteFile(l.ctx, guest, "/run/netfilter.test", string(program)))
	names := strings.Fields(l.sh(guest, "modprobe -a ip_vs ip_vs_rr ip_vs_wlc dummy; chmod +x /run/netfilter.test; /run/netfilter.test -test.list ^TestIPVS"))
	require.NotEmpty(t, names)
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			out, err := l.NodeCommand(l.ctx, guest, "env", "TESTENV_CACHE=/opt/kubernetes", "/run/netfilter.test", "-test.v", "-test.run", "^"+name+"$").CombinedOutput()
			t.Logf("%s", out)
			require.NoError(t, err)
			assert.Contains(t, string(out), "--- PASS: "+name)
		})
	}
}
