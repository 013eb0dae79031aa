//go:build e2e

package e2e

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// A journey changes the proxy of every node that kpmigrate accepts, and rolls that back.

func staticAndBack(l *lab) {
	l.harmless(func() {
		want := l.all(daemonSet)
		for _, node := range l.runsWhereAccepted("--to", static) {
			want[node] = static
		}
		l.runs(want)
		l.succeeds("rollback")
	})
}

func nftablesAndBack(l *lab) {
	l.harmless(func() {
		changed := l.runsWhereAccepted("--mode", "nftables")
		l.runsMode(cluster.NFTables, changed...)
		l.hasNoCounters(changed...)
		l.succeeds("rollback")
	})
}

func removalAndBack(l *lab) {
	l.connectable(func() {
		l.startReplacement()
		changed := l.runsWhereAccepted(removal()...)
		l.isClean(changed...)
		l.hasNoCounters(changed...)
		l.succeeds("rollback")
	})
}

// runsWhereAccepted runs a change on all nodes, and returns those that it changed. If it is refused, that must have
// changed nothing and named a program that the host lacks. It is then run with consent to the counters that such a host
// keeps, and without the nodes that lack more.
func (l *lab) runsWhereAccepted(args ...string) (changed []string) {
	l.t.Helper()
	before := l.versions()
	attempt := l.start("run", slices.Concat(args, []string{"-o", "json"})...).wait()
	if attempt.code == 0 {
		return l.Nodes()
	}
	refusals := slices.DeleteFunc(decode[struct{ Findings finding.List }](attempt).Findings, func(f finding.Finding) bool {
		return f.Level != finding.Refusal
	})
	require.NotEmpty(l.t, refusals, "the run failed, and was not refused")
	l.assertSame(before, l.versions())

	changed = l.Nodes()
	for _, refusal := range refusals {
		require.NotEmpty(l.t, refusal.Hosts, "the whole cluster was refused: %s", refusal.Text)
		for _, node := range refusal.Hosts {
			host := l.HostOf(node)
			l.t.Logf("REFUSED on %s: %s", host, refusal.Text)
			require.Regexp(l.t, `\b(bash|curl|iptables|nft|perl|python3)\b`, refusal.Text, "what %s lacks", node)
			if refusal.Code == request.TrapLeftovers {
				require.True(l.t, lacksInterpreter(host), "%s can delete counters", host)
				continue
			}
			require.Equal(l.t, cluster.BusyBox, host, "no other kind of host lacks anything that a change needs")
			changed = slices.DeleteFunc(changed, func(other string) bool { return other == node })
		}
	}
	l.succeeds("run", slices.Concat(args, []string{"--allow", request.TrapLeftovers, "--limit", strings.Join(changed, ",")})...)
	return changed
}

func lacksInterpreter(host cluster.Host) bool {
	return host == cluster.Flatcar || host == cluster.BusyBox
}

// hasNoCounters checks that the nodes which can delete iptables mode's nfacct counters have done so.
func (l *lab) hasNoCounters(nodes ...string) {
	l.t.Helper()
	// This asks the kernel for all of them: NFNL_MSG_ACCT_GET, as a dump.
	const dump = `perl -e 'socket(S, 16, 3, 12) or die; send(S, pack("LSSLLL", 20, 0x701, 0x301, 1, 0, 0), 0); recv(S, $r, 65536, 0); print join " ", $r =~ /(\w+_pkts)/g'`
	for _, node := range nodes {
		counters := l.sh(node, dump)
		assert.Equal(l.t, lacksInterpreter(l.HostOf(node)), counters != "", "nfacct counters on %s: %q", node, counters)
	}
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
