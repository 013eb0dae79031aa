package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/kpmigrate/kpmigrate/internal/cli" // so that go test's cache knows when the binary has changed
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// suite is what outlives a test. The tests run one at a time.
var suite struct {
	dir     string
	binary  string
	cluster *cluster.Cluster
	viaPods bool // see withoutSSH
}

func TestMain(m *testing.M) {
	var err error
	suite.dir, err = os.MkdirTemp("", "kpmigrate-e2e")
	if err == nil {
		m.Run()
		err = errors.Join(closeShared(), os.RemoveAll(suite.dir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func closeShared() error {
	c := suite.cluster
	suite.cluster = nil
	if c == nil {
		return nil
	}
	return c.Close()
}

// lab is a cluster in the hands of one test. Its methods end the test when they fail.
type lab struct {
	*cluster.Cluster
	t *testing.T
	// ctx outlasts the test, for its clean-ups.
	ctx context.Context
}

func prepare(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the real cluster")
	}
	cluster.Require(t)
	if suite.binary != "" {
		return
	}
	binary := os.Getenv("KPMIGRATE_BINARY")
	if binary == "" {
		binary = filepath.Join(suite.dir, "kpmigrate")
		out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../../cmd/kpmigrate").CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	suite.binary = binary
}

// defaultLab returns the cluster that runs already, or else starts it.
func defaultLab(t *testing.T) *lab {
	t.Helper()
	prepare(t)
	if suite.cluster == nil {
		c, err := cluster.Attach()
		if errors.Is(err, cluster.ErrNotRunning) {
			c, err = cluster.Start(context.Background(), cluster.Options{Log: os.Stderr})
		}
		require.NoError(t, err)
		suite.cluster = c
	}
	return &lab{suite.cluster, t, context.WithoutCancel(t.Context())}
}

// sharedLab returns the default cluster, and restores it when the test ends.
func sharedLab(t *testing.T) *lab {
	t.Helper()
	l := defaultLab(t)
	start := l.objects()
	t.Cleanup(func() {
		restored := false
		defer func() {
			if !restored { // the next test gets a new cluster
				assert.NoError(t, closeShared())
			}
		}()
		l.restore(start)
		restored = true
	})
	return l
}

// part runs a subtest on the same cluster, and reports whether it passed.
func (l *lab) part(name string, test func(l *lab)) bool {
	l.t.Helper()
	return l.t.Run(name, func(t *testing.T) { test(&lab{l.Cluster, t, l.ctx}) })
}

// step runs a part of a test, and ends the test if that fails, since the next part builds on it.
func (l *lab) step(name string, test func(l *lab)) {
	l.t.Helper()
	if !l.part(name, test) {
		l.t.FailNow()
	}
}

func (l *lab) must(err error) {
	l.t.Helper()
	require.NoError(l.t, err)
}
