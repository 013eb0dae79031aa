package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// removal is the options that remove the proxy in favour of the stand-in.
func removal(more ...string) []string {
	return append([]string{"--to", none, "--replacement=other", "--yes"}, more...)
}

func (l *lab) startReplacement() *cluster.Replacement {
	l.t.Helper()
	replacement, err := l.StartReplacement(l.ctx)
	l.must(err)
	l.t.Cleanup(func() { l.must(replacement.Stop()) })
	return replacement
}

// connectable checks that act fails no new connection. Open ones may break, and are only counted.
func (l *lab) connectable(act func(), nodes ...string) {
	l.t.Helper()
	for node, seen := range l.measure(act, nodes...) {
		assert.Zero(l.t, seen.Failures(), "failed requests from %s, the first at %s", node, seen.FirstFailure)
	}
}

// awaitRefusal waits until the DaemonSet kube-proxy has tried to make a pod, and was refused.
func (l *lab) awaitRefusal() {
	l.t.Helper()
	uid := l.kubectl("-n", system, "get", "daemonset/kube-proxy", "-o", "jsonpath={.metadata.uid}")
	l.eventually(func() error {
		events := l.kubectl("-n", system, "get", "events", "--field-selector", "involvedObject.uid="+uid)
		require.NotContains(l.t, events, "SuccessfulCreate")
		if !strings.Contains(events, "kpmigrate has retired") {
			return fmt.Errorf("its events are %s", events)
		}
		return nil
	})
}

// startsNoProxy checks that no kube-proxy process appears on the nodes while act runs.
func (l *lab) startsNoProxy(act func(), nodes ...string) {
	l.t.Helper()
	for node, seen := range l.measure(act, nodes...) {
		assert.Zero(l.t, seen.MostProxies, "proxies on %s", node)
	}
}

func TestRemoval(t *testing.T) {
	l := sharedLab(t)
	start, foreignRulesStay := l.contents(), l.plant("w1")
	require.NotEmpty(t, l.proxyRules("w1"))
	l.storesNothing(func() {
		l.fails("run", "--to", none, "--yes").says("found nothing to replace kube-proxy")
		l.fails("run", "--to", none, "--replacement=other").says("--yes")
	})

	// The probe starts first, so that its open connections go through kube-proxy's rules.
	l.connectable(func() {
		l.startReplacement()
		l.succeeds("run", removal()...)
	})
	l.isClean(l.Nodes()...)
	foreignRulesStay()
	l.storesNothing(func() {
		for range 10 {
			l.succeeds("run", removal()...).says("changed: 0")
		}
		l.fails("run", l.hostVars("w1: {kube_proxy_state: daemonset}")).says("tester@", "--restore-proxy")
	})

	l.connectable(func() { l.rollsBackTo(start) })
	l.runs(l.all(daemonSet))
	foreignRulesStay()
}

func TestBrokenReplacement(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.must(l.startReplacement().Break(l.ctx, "w2"))
	l.measure(func() { l.fails("run", removal()...).says("w2", "stopped working", "put back") }, "w2")
	l.runs(forms{"cp1": daemonSet, "w1": none, "w2": daemonSet})
	l.sh("w2", `curl -fsSm3 "$1"`, cluster.WebClusterIP)
	l.rollsBackTo(start)
}

func TestStaysRemoved(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.startReplacement()
	l.succeeds("run", "--to", static, "--limit", "w1")
	manifest := l.saveStaticProxy("w1")
	l.succeeds("run", removal()...)
	foundAndRemoved := func(l *lab) {
		l.start("plan", "--replacement=other", "--detailed-exitcode").wait().exits(2)
		l.succeeds("run", "--replacement=other", "--yes")
		l.isClean(l.Nodes()...)
		l.succeeds("plan", "--detailed-exitcode")
	}

	l.step("kubeadm puts the add-on back and a node joins", func(l *lab) {
		l.startsNoProxy(func() {
			l.must(l.InstallAddon(l.ctx))
			l.awaitRefusal()
			node := l.join()
			l.must(l.AwaitServices(l.ctx, node))
			assert.Empty(l.t, l.proxyPods(node))
		})
		foundAndRemoved(l)
		assert.Empty(l.t, l.kubectl("-n", system, "get", "daemonsets", "-o", "name"))
	})
	l.step("a manifest is put back by hand", func(l *lab) {
		l.putStaticProxyBack("w1", manifest)
		foundAndRemoved(l)
	})
	l.step("the proxy is restored", func(l *lab) {
		l.succeeds("run", "--to", daemonSet, "--restore-proxy")
		l.runs(l.all(daemonSet))
		l.assertSame(start, l.contents())
	})
}

func (l *lab) saveStaticProxy(node string) (archive string) {
	l.t.Helper()
	return l.sh(node, "tar -cC / etc/kubernetes/manifests var/lib/kpmigrate | base64")
}

// putStaticProxyBack gives it a new token, since a removal revokes the one in the archive.
func (l *lab) putStaticProxyBack(node, archive string) {
	l.t.Helper()
	l.must(l.WriteFile(l.ctx, node, "/run/copy", archive))
	l.sh(node, "base64 -d /run/copy | tar -xC / var")
	l.must(l.WriteFile(l.ctx, node, "/var/lib/kpmigrate/credential/token", l.kubectl("-n", system, "create", "token", "kube-proxy")))
	l.sh(node, "base64 -d /run/copy | tar -xC / etc")
	l.awaitForms(forms{node: static})
}
