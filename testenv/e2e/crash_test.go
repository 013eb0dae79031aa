package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

// inTheGap is the line of progress between the end of w1's old proxy and the start of its new one.
const inTheGap = "ok +w1: wait until the old proxy has exited"

// Nobody comes back to the node, so it starts a proxy by itself. The rollback waits for the dead run's lock to expire,
// and like every command here starts from an empty home directory.
func TestKilledInTheGap(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.harmless(func() {
		l.start("run", "--to", static).until("w1: label the node kpmigrate.io/proxy=off").signal(syscall.SIGKILL).wait().exits(-1)
		l.awaitForms(forms{"w1": static})
		l.rollsBackTo(start)
	})
	l.runs(l.all(daemonSet))
}

func TestFrozenPastItsLease(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.harmless(func() {
		sleeper := l.start("run", "--to", static).until(inTheGap).signal(syscall.SIGSTOP)
		l.rollsBackTo(start)
		l.storesNothing(func() { sleeper.signal(syscall.SIGCONT).wait().exits(1) })
	})
	l.runs(l.all(daemonSet))
}

func TestTwoRunsTogether(t *testing.T) {
	l := sharedLab(t)
	l.harmless(func() {
		first, second := l.start("run", "--to", static), l.start("run", "--to", static)
		winner, loser := first.wait(), second.wait()
		if winner.code != 0 {
			winner, loser = loser, winner
		}
		winner.exits(0)
		loser.exits(1).says("lock")
	})
	l.runs(l.all(static))
	assert.Len(t, decode[struct{ Runs []struct{} }](l.succeeds("history", "-o", "json")).Runs, 1)
}
