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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestRemovalInEachMode(t *testing.T) {
	for name, setUp := range map[string]func(*lab){
		"iptables-nft": func(*lab) {},
		"iptables-legacy": func(l *lab) {
			l.t.Cleanup(func() { l.setBackend("w1", cluster.NFT) })
			l.setBackend("w1", cluster.Legacy)
			require.Contains(l.t, l.sh("w1", "iptables-legacy-save"), "KUBE-SVC-")
		},
		"nftables": func(l *lab) {
			l.t.Cleanup(func() { l.must(l.SetMode(l.ctx, cluster.IPTables)) })
			l.must(l.SetMode(l.ctx, cluster.NFTables))
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := sharedLab(t)
			setUp(l)
			start, foreignRulesStay := l.contents(), l.plant("w1")
			require.NotEmpty(t, l.proxyRules("w1"))
			l.connectable(func() {
				l.startReplacement()
				l.addingRules("w1", func() { l.succeeds("run", removal()...) })
			})
			l.isClean(l.Nodes()...)
			foreignRulesStay()
			l.isSettled(removal()...)
			l.connectable(func() { l.rollsBackTo(start) })
			assert.NotEmpty(t, l.proxyRules("w1"))
		})
	}
}

func (l *lab) setBackend(node string, backend cluster.Backend) {
	l.t.Helper()
	l.must(l.SetBackend(l.ctx, node, backend))
	l.must(l.AwaitProxies(l.ctx, node))
	// The reboot also ended the node's pods of web, and the API takes a moment to tell.
	l.kubectl("delete", "pods", "-l", "app=web", "--field-selector", "spec.nodeName="+node)
	l.kubectl("rollout", "status", "deployment/web", "--timeout", patience.String())
}

// addingRules keeps adding rules to a chain that kube-proxy also uses while act runs, and checks that none is lost.
func (l *lab) addingRules(node string, act func()) {
	l.t.Helper()
	var added strings.Builder
	adder := l.NodeCommand(l.ctx, node, "sh", "-c", `while [ ! -e /run/enough ]; do
		! iptables -w -t nat -A OUTPUT -d 192.0.2.3 -m comment --comment racer || echo; sleep 0.05; done`)
	adder.Stdout = &added
	l.must(adder.Start())
	func() {
		defer func() {
			l.sh(node, "touch /run/enough")
			l.must(adder.Wait())
		}()
		act()
	}()
	assert.Equal(l.t, strconv.Itoa(added.Len())+"\n", l.sh(node, "iptables-save -t nat | grep -c racer"))
	l.sh(node, "rm /run/enough; while iptables -w -t nat -D OUTPUT -d 192.0.2.3 -m comment --comment racer 2>/dev/null; do :; done")
}

// changeMode checks that the nodes run in the new mode, with nothing of another left.
func (l *lab) changeMode(mode cluster.Mode, nodes ...string) {
	l.t.Helper()
	args := []string{"-e", "kube_proxy_mode=" + string(mode), "--change-mode", "--wait-timeout", "5m", "--limit", strings.Join(nodes, ",")}
	l.succeeds("run", args...)
	for _, node := range nodes {
		assert.Equal(l.t, string(mode), l.sh(node, "curl -fsSm10 http://127.0.0.1:10249/proxyMode"))
		rules := l.proxyRules(node)
		has := func(text string) bool {
			return slices.ContainsFunc(rules, func(rule string) bool { return strings.Contains(rule, text) })
		}
		assert.Equal(l.t, mode == cluster.NFTables, has("table ip"), "nftables tables on %s", node)
		assert.Equal(l.t, mode != cluster.NFTables, has("KUBE-"), "iptables chains on %s", node)
		assert.Equal(l.t, mode == cluster.IPTables, has("KUBE-SVC-"), "the iptables mode's chains on %s", node)
	}
	l.succeeds("run", args...).says("changed: 0")
}

func TestModeChange(t *testing.T) {
	l := sharedLab(t)
	l.storesNothing(func() { l.succeeds("run", "-e", "kube_proxy_mode=nftables").says("--change-mode") })
	for _, mode := range []cluster.Mode{cluster.NFTables, cluster.IPTables} {
		l.harmless(func() { l.changeMode(mode, l.Nodes()...) })
	}
}

// The guest has what the machine's kernel may lack: cgroup v2 and IPVS.
func TestGuest(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 1})
	guest, err := l.JoinGuest(l.ctx)
	l.must(err)
	l.awaitForms(forms{guest: daemonSet})
	only := []string{"--limit", guest, "--wait-timeout", "5m"}
	ipvs := func() string {
		return l.sh(guest, "ipvsadm -Sn; ipset list -n; ip -o link show type dummy | grep -o kube-ipvs0 || :")
	}

	l.step("a cgroup v2 node moves to a static pod and back", func(l *lab) {
		l.sh(guest, "test -e /sys/fs/cgroup/cgroup.controllers")
		for _, form := range []string{static, daemonSet} {
			l.succeeds("run", append(only, "--to", form)...)
			l.runs(forms{guest: form})
			l.must(l.AwaitServices(l.ctx, guest))
		}
	})
	l.step("iptables, IPVS, nftables", func(l *lab) {
		l.connectable(func() { l.changeMode(cluster.IPVS, guest) }, guest)
		require.Contains(l.t, ipvs(), cluster.WebClusterIP)
		// There is no bridge from IPVS, so this is only counted.
		l.measure(func() { l.changeMode(cluster.NFTables, guest) }, guest)
		assert.Empty(l.t, ipvs())
	})
	const foreign = "-A -t 192.0.2.1:80 -s rr\n-a -t 192.0.2.1:80 -r 192.0.2.2:80 -m -w 1\nKUBE-PLANTED\n"
	l.step("removal from IPVS, and its rollback", func(l *lab) {
		l.succeeds("run", append(only, "-e", `{"kube_proxy_mode": "ipvs", "kube_proxy_config": {"ipvs": {"excludeCIDRs": ["192.0.2.0/24"]}}}`, "--change-mode")...)
		l.sh(guest, "ipvsadm -A -t 192.0.2.1:80 -s rr; ipvsadm -a -t 192.0.2.1:80 -r 192.0.2.2:80 -m; ipset create KUBE-PLANTED hash:ip")
		foreignRulesStay := l.plant(guest)
		l.startReplacement()
		l.succeeds("run", removal(only...)...)
		l.isClean(guest)
		foreignRulesStay()
		assert.Equal(l.t, foreign, ipvs())
		l.must(l.AwaitServices(l.ctx, guest))
		l.succeeds("rollback", only...)
		require.Contains(l.t, ipvs(), cluster.WebClusterIP)
	})
	l.step("IPVS to iptables", func(l *lab) {
		l.connectable(func() { l.changeMode(cluster.IPTables, guest) }, guest)
		assert.Equal(l.t, foreign, ipvs())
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
	out, err = l.NodeCommand(l.ctx, guest, "sh", "-ec", `modprobe -a ip_vs ip_vs_rr ip_vs_wlc dummy; chmod +x /run/netfilter.test
		TESTENV_CACHE=/opt/kubernetes /run/netfilter.test -test.v -test.timeout 30m -test.run ^TestIPVS`).CombinedOutput()
	t.Logf("%s", out)
	l.must(err)
	assert.Contains(t, string(out), "--- PASS: TestIPVSRemovalLeavesOnlyWhatIsForeign")
}
