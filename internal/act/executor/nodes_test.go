package executor

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPeersAreFewAndOutsideTheWindow(t *testing.T) {
	const forks = 50
	for _, hosts := range []int{2, 3, 24, 101, 333, 1000, 5000} {
		peers := map[int]bool{}
		for host := range hosts {
			peer := peerOf(host, hosts, forks) % hosts
			peers[peer] = true
			require.GreaterOrEqual(t, max(peer-host, host-peer), max(1, min(forks, hosts/10)), "host %d of %d", host, hosts)
		}
		require.LessOrEqual(t, len(peers), 2*forks+1)
	}
}
