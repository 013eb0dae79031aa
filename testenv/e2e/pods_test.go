package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
)

// withoutSSH stops every sshd, and gives the test's commands a kubeconfig and --via-pods in place of the inventory.
func (l *lab) withoutSSH() {
	l.t.Helper()
	for _, node := range l.Nodes() {
		l.must(l.StopSSH(l.ctx, node))
		l.t.Cleanup(func() { l.must(l.StartSSH(l.ctx, node)) })
	}
	suite.viaPods = true
	l.t.Cleanup(func() {
		suite.viaPods = false
		l.kubectl("-n", system, "delete", "pods", "-l", pods.Label)
	})
}

// access is the options with which commands reach the cluster.
func (l *lab) access() []string {
	if suite.viaPods {
		return []string{"--via-pods", "--kubeconfig", l.Kubeconfig()}
	}
	return []string{"-i", l.Inventory()}
}

func (l *lab) leftNoPod() {
	l.t.Helper()
	assert.Empty(l.t, l.kubectl("-n", system, "get", "pods", "-l", pods.Label, "-o", "name"))
}

func TestStaticAndBackViaPods(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.withoutSSH()
	l.harmless(func() {
		l.succeeds("run", "--to", static)
		l.runs(l.all(static))
		l.leftNoPod()
		l.rollsBackTo(start)
	})
	l.runs(l.all(daemonSet))
	l.leftNoPod()
}
