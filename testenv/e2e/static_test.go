package e2e

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Nothing but the inventory is passed, so the API is reached through SSH.
func TestRoundTrip(t *testing.T) {
	l := sharedLab(t)
	start, settings := l.contents(), l.settings()

	l.step("a dry run stores nothing", func(l *lab) {
		l.storesNothing(func() {
			l.succeeds("run", "--to", static, "--dry-run", "--diff")
			l.start("plan", "--to", static, "--detailed-exitcode").wait().exits(2)
			l.succeeds("plan", "--detailed-exitcode")
			l.runs(l.all(daemonSet))
		})
	})
	l.step("one node, then the rest", func(l *lab) {
		l.seamless(func() {
			before := l.proxies()
			l.succeeds("run", "--to", static, "--limit", "w1")
			l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
			l.isSettled("--to", static, "--limit", "w1")
			between := l.proxies()
			assert.Equal(l.t, before["cp1"], between["cp1"])
			assert.Equal(l.t, before["w2"], between["w2"])

			l.succeeds("run", "--to", static)
			l.runs(l.all(static))
			assert.Equal(l.t, between["w1"], l.proxies()["w1"])
		})
		l.assertSame(settings, l.settings())
		l.isSettled("--to", static)
		l.isSettled()
	})
	l.step("each node has a credential of its own", func(l *lab) {
		for node, status := range l.status() {
			assert.Zero(l.t, status.CredentialExpires, node)
			assert.Equal(l.t, "600 root\n", l.sh(node, `stat -c '%a %U' "$1"`, tokenFile))
		}
		token := l.sh("w1", `cat "$1"`, tokenFile)
		assert.NotEqual(l.t, token, l.sh("w2", `cat "$1"`, tokenFile))
		assert.Equal(l.t, "200 403", l.answer(token, "services")+" "+l.answer(token, "secrets"))
	})
	l.step("a node joins the static pods", joinsWithOneProxy)
	l.step("back", func(l *lab) {
		l.seamless(func() { l.succeeds("run", "--to", daemonSet) })
		l.runs(l.all(daemonSet))
		l.assertSame(start, l.contents())
		l.assertSame(settings, l.settings())
		l.isSettled("--to", daemonSet)
	})
	l.step("a node joins the DaemonSet", joinsWithOneProxy)
}

func joinsWithOneProxy(l *lab) { l.hasOneProxy(l.join()) }

// hasOneProxy waits for a node's proxy, and checks that no second one is on its way.
func (l *lab) hasOneProxy(node string) {
	l.t.Helper()
	l.must(l.AwaitProxies(l.ctx, node))
	l.must(l.AwaitServices(l.ctx, node))
	assert.Contains(l.t, []string{daemonSet, static}, l.status()[node].State)
	assert.Len(l.t, l.proxies()[node], 1)
}

// The control: the probe that sees no harm in a migration does see a proxy that has stopped.
func TestProbeNoticesAStoppedProxy(t *testing.T) {
	l := sharedLab(t)
	probe, err := l.StartProbe(l.ctx, "w2")
	l.must(err)
	defer probe.Stop()
	pid := strconv.Itoa(l.proxies()["w2"][0].PID)
	l.sh("w2", `kill -STOP "$1"`, pid)
	defer l.sh("w2", `kill -CONT "$1"`, pid)
	l.eventually(func() error {
		if seen := probe.Report()["w2"]; seen.Failures() == 0 || seen.LongestUnsynced <= longestGap {
			return fmt.Errorf("the probe saw only %+v", seen)
		}
		return nil
	})
	t.Logf("traffic:\n%s", probe.Report())
}

func TestCordon(t *testing.T) {
	l := sharedLab(t)
	cordoned := func(node string) bool {
		return l.kubectl("get", "node", node, "-o", "jsonpath={.spec.unschedulable}") == "true"
	}
	l.kubectl("cordon", "w2")
	start := l.contents()
	l.start("run", "--to", static, "--cordon", "--limit", "kube_node", "--kubeconfig", l.Kubeconfig()).
		at(inTheGap, func() { assert.True(t, cordoned("w1"), "in mid-handover") }).
		wait().exits(0)
	assert.False(t, cordoned("w1"))
	require.True(t, cordoned("w2"), "the operator's own cordon stays")
	l.rollsBackTo(start, "--cordon")
}
