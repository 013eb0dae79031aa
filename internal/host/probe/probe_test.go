package probe

import (
	"context"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

type runner func(script string) ([]byte, error)

func (r runner) Run(_ context.Context, script string) ([]byte, error) { return r(script) }

func prints(output string) runner {
	return func(string) ([]byte, error) { return []byte(output), nil }
}

func web() []Target {
	return []Target{{Service: "app/web", Address: netip.MustParseAddrPort("10.96.0.7:80"), NodePort: 30080}}
}

func TestANodePortBalancedAtThePeerProvesNothing(t *testing.T) {
	run := func(socket string) Result {
		v := Vantage{Node: prints("fail host 10.96.0.7:80\n"), NodeAddress: "10.0.0.1", PeerName: "w2", Peer: prints("ok host 10.0.0.1:30080 " + socket + "\n")}
		result, err := Run(t.Context(), v, web())
		require.NoError(t, err)
		return result
	}
	direct, balanced := run("0100000A:7580"), run("0501F40A:1F90")
	assert.Equal(t, 1, direct.Worked())
	assert.Zero(t, balanced.Worked())
	assert.Equal(t, []string{"app/web (10.0.0.1:30080) from w2 " + string(diverted)}, balanced.Unproven())
	assert.Empty(t, direct.Lost(balanced))
}

func TestAHostThatCannotTryIsAnError(t *testing.T) {
	_, err := Run(t.Context(), Vantage{Node: prints("Welcome!\n")}, web())
	assert.ErrorContains(t, err, "did not say whether 10.96.0.7:80 answers")

	gone := runner(func(string) ([]byte, error) { return nil, remote.ErrInterrupted })
	_, err = Run(t.Context(), Vantage{Node: prints("ok host 10.96.0.7:80\n"), NodeAddress: "10.0.0.1", Peer: gone, PeerName: "w2"}, web())
	assert.ErrorIs(t, err, remote.ErrInterrupted)
	assert.ErrorContains(t, err, "from w2")
}
