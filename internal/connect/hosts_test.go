package connect

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
)

type counted struct {
	remote.Runner
	open    *int
	relayed bool
}

func (c counted) Relayed() bool { return c.relayed }

func (c counted) Close() error {
	*c.open--
	return nil
}

func TestOnlyDirectConnectionsAreAllKept(t *testing.T) {
	const nodes = maxIdle + 100
	for relayed, wantedLogins := range map[bool]int{false: nodes, true: 2 * nodes} {
		logins, open := 0, 0
		hosts := NewHosts(func(remote.Target) remote.Connection {
			logins++
			return counted{open: &open, relayed: relayed}
		}, nodes)
		for i := range 2 * nodes {
			hosts.Visit(inventory.Host{Name: fmt.Sprint("n", i%nodes)}, func(remote.Runner) {})
		}
		require.Equal(t, wantedLogins, logins, "relayed: %t", relayed)
	}
}

func TestConnectionsInUseOutlastThoseAtRest(t *testing.T) {
	logins, open := 0, 0
	hosts := NewHosts(func(remote.Target) remote.Connection {
		logins, open = logins+1, open+1
		return counted{open: &open}
	}, maxKept+1)
	visit := func(name string) { hosts.Visit(inventory.Host{Name: name}, func(remote.Runner) {}) }
	const nodes = 4 * maxIdle
	hosts.Visit(inventory.Host{Name: "held"}, func(remote.Runner) {
		for i := range nodes {
			visit(fmt.Sprint("n", i))
			if i > nodes/2 {
				visit("peer")
			}
		}
		visit("held")
		require.Equal(t, maxIdle+1, open)
	})
	require.Equal(t, nodes+2, logins)
	hosts.Close()
	require.Zero(t, open)
}
