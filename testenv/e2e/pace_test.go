//go:build e2e

package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
)

func TestPace(t *testing.T) {
	l := sharedLab(t)
	start, canaryOnly := l.contents(), forms{"w1": static, "w2": daemonSet, "cp1": daemonSet}
	l.step("verify", func(l *lab) {
		seen := l.file("seen", "")
		l.fails("run", "--to", static, "--verify", `echo $KPMIGRATE_NODE >>`+seen+`; [ $KPMIGRATE_NODE != w2 ]`).says("w2: run the --verify command", "put back")
		nodes, err := os.ReadFile(seen)
		l.must(err)
		assert.Equal(l.t, "w1\nw2\n", string(nodes))
		l.runs(canaryOnly)
		l.rollsBackTo(start)
	})
	l.step("soak", func(l *lab) {
		l.start("run", "--to", static, "--soak", "3s").at("watching the nodes that are done for 3s", func() {
			l.sh("w1", faultRule(dropsUDP))
		}).wait().exits(1).says("w1: check that the node is still healthy", "UDP")
		l.sh("w1", dropFaults)
		assert.Equal(l.t, daemonSet, l.formOf("w2"))
		l.rollsBackTo(start)
	})
	l.step("deadline", func(l *lab) {
		deadline := time.Now().Add(time.Minute)
		l.start("run", "--to", static, "--deadline", deadline.Format(time.RFC3339), "--verify", "sleep 20").wait().exits(1).says("past the deadline", "To go on")
		assert.True(l.t, time.Now().Before(deadline))
		l.runs(canaryOnly)
		l.rollsBackTo(start)
	})
	l.step("pause", func(l *lab) {
		keyboard, terminal, err := pty.Open()
		l.must(err)
		defer keyboard.Close()
		defer terminal.Close()
		answer := func(keys string) result {
			_, err := keyboard.WriteString(keys)
			l.must(err)
			run := l.command(append(l.access(), "run", "--to", static, "--pause", "--yes")...)
			run.cmd.Stdin = terminal
			return run.start().wait()
		}
		answer("n\n").exits(1).says("1 of 3 nodes are done. Go on?")
		l.runs(canaryOnly)
		answer("y\n").exits(0).says("1 of 2 nodes are done. Go on?")
		l.runs(l.all(static))
	})
}
