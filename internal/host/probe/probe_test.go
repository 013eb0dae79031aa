package probe

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/apitest"
)

type runner func(script string) ([]byte, error)

func (r runner) Run(_ context.Context, script string) ([]byte, error) { return r(script) }

func prints(output string) runner {
	return func(string) ([]byte, error) { return []byte("protocols tcp udp\n" + output), nil }
}

func web() []Target {
	return []Target{{Service: "app/web", Address: netip.MustParseAddrPort("10.96.0.7:80"), NodePort: 30080}}
}

func TestANodePortBalancedAtThePeerProvesNothing(t *testing.T) {
	run := func(socket string) Result {
		v := Vantage{Node: prints("tried host tcp/10.96.0.7:80 0 2\ntried host tcp/10.0.0.1:30080 0 2\n"), Addresses: nodeAddresses(), PeerName: "w2", Peer: prints("tried host tcp/10.0.0.1:30080 16 0 " + socket + "\n")}
		result, err := Run(t.Context(), v, web())
		require.NoError(t, err)
		return result
	}
	direct, balanced := run("0100000A:7580"), run("0501F40A:1F90")
	assert.Equal(t, 1, direct.Worked())
	assert.Zero(t, balanced.Worked())
	assert.Contains(t, balanced.Unproven(), "app/web (10.0.0.1:30080) from w2 "+string(diverted))
	assert.Empty(t, direct.lost(balanced).lines())
}

func TestAHostThatCannotTryIsAnError(t *testing.T) {
	_, err := Run(t.Context(), Vantage{Node: prints("Welcome!\n")}, web())
	assert.ErrorContains(t, err, "did not say whether 10.96.0.7:80 answers")

	gone := runner(func(string) ([]byte, error) { return nil, remote.ErrInterrupted })
	_, err = Run(t.Context(), Vantage{Node: gone}, web())
	assert.ErrorIs(t, err, remote.ErrInterrupted)
}

func TestAPeerThatCannotTryIsSaid(t *testing.T) {
	gone := runner(func(string) ([]byte, error) { return nil, remote.ErrInterrupted })
	result, err := Run(t.Context(), Vantage{Node: prints(both("16 0")), Addresses: nodeAddresses(), Peer: gone, PeerName: "w2"}, web())
	require.NoError(t, err)
	assert.Contains(t, result.Unproven(), "NodePorts from outside the node (the connection was interrupted)")
}

func nodeAddresses() []netip.Addr { return []netip.Addr{netip.MustParseAddr("10.0.0.1")} }

func both(counts string) string {
	return "tried host tcp/10.96.0.7:80 " + counts + "\ntried host tcp/10.0.0.1:30080 16 0\n"
}

// looking answers each look with the next counts of the ClusterIP, or the last, and the endpoint with its own.
func looking(endpoint string, counts ...string) runner {
	return func(script string) ([]byte, error) {
		if strings.Contains(script, "10.244.0.5") {
			return prints("tried host tcp/10.244.0.5:8080 " + endpoint + "\n")(script)
		}
		next := counts[0]
		counts = counts[min(1, len(counts)-1):]
		return prints(both(next))(script)
	}
}

func TestOnlyAFailureThatLastsAndIsTheNodesCounts(t *testing.T) {
	const half = "app/web (10.96.0.7:80) from the node answers only some connections"
	for name, test := range map[string]struct {
		ready, endpoint string
		looks           []string
		lost, failing   []string
	}{
		"one lost packet":                {"true", "2 0", []string{"15 1"}, nil, nil},
		"an endpoint that is leaving":    {"true", "2 0", []string{"3 2", "3 2", "16 0"}, nil, nil},
		"half of all connections":        {"true", "2 0", []string{"3 2"}, []string{half}, []string{half}},
		"a network policy":               {"true", "0 2", []string{"3 2"}, []string{half}, nil},
		"a back end that is overloaded":  {"true", "9 2", []string{"3 2"}, nil, nil},
		"a Service that was scaled down": {"false", "2 0", []string{"0 2"}, nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api, _ := apitest.Serve(t, Reads(), apitest.Objects{kube.EndpointSlices: {`{metadata: {namespace: app, labels: {kubernetes.io/service-name: web}},
				addressType: IPv4, ports: [{port: 8080}], endpoints: [{addresses: [10.244.0.5], conditions: {ready: ` + test.ready + `}}]}`}})
			before, err := Run(t.Context(), Vantage{Node: prints(both("16 0")), Addresses: nodeAddresses()}, web())
			require.NoError(t, err)
			lost, _, err := before.Lost(t.Context(), api, Vantage{Node: looking(test.endpoint, test.looks...), Addresses: nodeAddresses()})
			require.NoError(t, err)
			assert.Equal(t, test.lost, lost)
			failing, err := Failing(t.Context(), api, Vantage{Node: looking(test.endpoint, test.looks...), Addresses: nodeAddresses()}, web())
			require.NoError(t, err)
			assert.Equal(t, test.failing, failing)
		})
	}
}
