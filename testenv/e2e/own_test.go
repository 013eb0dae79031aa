//go:build e2e

package e2e

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// ownLab starts a cluster for one test, which need not leave it as it was.
func ownLab(t *testing.T, opts cluster.Options) *lab {
	t.Helper()
	prepare(t)
	require.NoError(t, closeShared())
	if _, err := cluster.Attach(); err == nil {
		t.Fatal("this test needs a cluster of its own: run `testenv down` first")
	}
	opts.Log = os.Stderr
	c, err := cluster.Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return &lab{c, t, context.WithoutCancel(t.Context())}
}

// upgradeAll runs kubeadm's upgrade on every node.
func (l *lab) upgradeAll() {
	l.t.Helper()
	for _, node := range l.Nodes() {
		l.must(l.Upgrade(l.ctx, node, cluster.NextVersion))
	}
	assert.Contains(l.t, l.kubectl("get", "--raw", "/version"), cluster.NextVersion)
}
