//go:build e2e && linux

package fleet_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

func TestMigrationOverFailingLinks(t *testing.T) {
	const hosts = 20
	require.Greater(t, thereAndBack(t, hosts, fleet.Conditions{FailureRate: 0.1}).Logins, 2*hosts, "no connection was dropped")
}

func TestALargeClusterGetsThreePodsForEachFork(t *testing.T) {
	const hosts, forks = 1250, 50
	f, command := start(t, fleet.Options{Hosts: hosts})
	code, output := command(fmt.Sprint("run --to static --via-pods --no-ssh --forks ", forks))
	require.Zero(t, code, output)
	require.NoError(t, f.Settle(t.Context()))
	census := f.Census()
	require.Equal(t, hosts, census.Static)
	require.Zero(t, census.Logins)
	require.Zero(t, census.ShellPods)
	require.Equal(t, 3*forks, census.MostShellPods)
}
