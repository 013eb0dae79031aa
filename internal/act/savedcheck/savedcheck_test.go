package savedcheck

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

func TestVersion1Opens(t *testing.T) {
	f, err := Read("testdata/check-v1.json")
	require.NoError(t, err)
	id := func(kind ways.Kind, address string, from ways.Origin) ways.ID {
		return ways.ID{Service: "shop/cart", Kind: kind, Protocol: "TCP", To: netip.MustParseAddrPort(address), From: from}
	}
	primary := []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	nodePort := id(ways.NodePort, "10.0.0.1:30080", ways.FromOutside)

	w1 := f.Earlier("w1", primary)
	assert.Equal(t, "a-b", w1.Pod)
	assert.Equal(t, probe.Open, w1.State(nodePort))
	assert.Equal(t, probe.Shut, w1.State(id(ways.SourceRanges, "192.0.2.7:80", ways.FromPod)))
	assert.Equal(t, probe.Skipped, w1.State(id(ways.ClusterIP, "10.96.0.7:443", ways.FromNode)))
	assert.Equal(t, probe.Skipped, f.Earlier("w2", primary).State(nodePort))
	assert.Equal(t, probe.Skipped, f.Earlier("joined", primary).State(nodePort))
}

func TestRangesKeepEveryNumber(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		want := make([]probe.State, 12)
		var numbers []int
		for range random.IntN(20) {
			number := random.IntN(len(want))
			want[number] = probe.Open
			numbers = append(numbers, number)
		}
		got := make([]probe.State, len(want))
		require.NoError(t, fillRanges(got, formatRanges(numbers), probe.Open))
		require.Equal(t, want, got)
	}
	for _, damaged := range []string{"-1", "3-2", "12", "a", "1,,2", "1-"} {
		assert.Error(t, fillRanges(make([]probe.State, 12), damaged, probe.Open), damaged)
	}
}
