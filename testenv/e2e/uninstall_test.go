package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

// everything is the contents with all that a rollback may leave.
func (l *lab) everything() snapshot {
	l.t.Helper()
	s := l.contents()
	for key := range l.objects() {
		s[key.String()] += "(exists)"
	}
	s["events"] = l.kubectl("get", "events", "--all-namespaces", "--field-selector", "source=kpmigrate", "-o", "name")
	for _, node := range l.Nodes() {
		s[node+" directories"] = l.sh(node, "ls -d /run/kpmigrate /var/lib/kpmigrate 2>/dev/null || :")
		for _, pod := range l.proxyPods(node) {
			s[node+" pod"] += fmt.Sprint(slices.Sorted(maps.Keys(pod.Labels)))
		}
	}
	return s
}

func TestUninstallLeavesNoTrace(t *testing.T) {
	l := sharedLab(t)
	l.kubectl("delete", "events", "-l", "kpmigrate.io/run") // of earlier tests
	start := l.everything()
	l.succeeds("run", l.hostVars("w1: {kube_proxy_state: static}"))
	l.fails("uninstall", "--yes").says("w1: runs a static proxy", "--hand-back")
	l.succeeds("run", "--to", daemonSet, "--hand-back")
	l.succeeds("uninstall", "--yes")
	l.assertSame(start, l.everything())
	l.storesNothing(func() { l.succeeds("uninstall").says("Nothing of kpmigrate") })
}
