//go:build e2e && linux

package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

func TestMigrationOverFailingLinks(t *testing.T) {
	const hosts = 20
	require.Greater(t, thereAndBack(t, hosts, fleet.Conditions{FailureRate: 0.1}).Logins, 2*hosts, "no connection was dropped")
}
