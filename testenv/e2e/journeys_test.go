//go:build e2e

package e2e

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// A journey changes every node's proxy, and rolls that back.

func staticAndBack(l *lab) {
	l.harmless(func() {
		l.succeeds("run", "--to", static)
		l.runs(l.all(static))
		l.succeeds("rollback")
	})
}

func nftablesAndBack(l *lab) {
	l.harmless(func() {
		l.succeeds("run", "-e", "kube_proxy_mode=nftables", "--change-mode")
		l.runsMode(cluster.NFTables, l.Nodes()...)
		l.succeeds("rollback")
	})
}

func removalAndBack(l *lab) {
	l.connectable(func() {
		l.startReplacement()
		l.succeeds("run", removal()...)
		l.isClean(l.Nodes()...)
		l.succeeds("rollback")
	})
}

// leavesNoTrace checks that a journey ends where it began: with the same objects and files, with the rules of others
// untouched, and with no rule, pod or mount of kpmigrate's.
func (l *lab) leavesNoTrace(journey func(*lab)) {
	l.t.Helper()
	start := l.contents()
	var foreignRulesStay []func()
	for _, node := range l.Nodes() {
		foreignRulesStay = append(foreignRulesStay, l.plant(node))
	}

	journey(l)

	l.runs(l.all(daemonSet))
	l.runsMode(cluster.IPTables, l.Nodes()...)
	l.assertSame(start, l.contents())
	l.leftNoPod()
	for _, check := range foreignRulesStay {
		check()
	}
	for _, node := range l.Nodes() {
		mounts := strings.Split(l.sh(node, "cat /proc/1/mounts"), "\n")
		ours := slices.DeleteFunc(mounts, func(mount string) bool { return !strings.Contains(mount, "kpmigrate") })
		assert.Empty(l.t, ours, "mounts on %s", node)
	}
}
