package sim_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// Plain files stand in for Felix's pins here. The tests of real Calico have real ones, and filters of tc.
func TestALifelineDetachesFelixOnlyFromAHostThatIsCutOff(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	const allPins = "cali123_ingress eth0_egress eth0_ingress"
	h.sh("mount -t sysfs sysfs /sys && mount -t tmpfs bpf /sys/fs && mkdir -p /sys/fs/bpf/tcx && cd /sys/fs/bpf/tcx && touch " + allPins)
	pins := func() string { return strings.Join(strings.Fields(h.sh("ls /sys/fs/bpf/tcx")), " ") }
	// The host has no route to the first. The second refuses the connection, which is an answer.
	lost := probe.Try{Protocol: probe.TCP, To: netip.MustParseAddrPort("192.0.2.1:10250")}
	refusing := probe.Try{Protocol: probe.TCP, To: netip.MustParseAddrPort("192.0.2.2:10250")}
	h.sh("ip addr add 192.0.2.2/32 dev lo")

	require.ErrorIs(t, hostscript.StartLifeline(t.Context(), h, probe.Lifeline([]probe.Try{lost})), hostscript.ErrNoLandmark)
	require.NoError(t, hostscript.StartLifeline(t.Context(), fenced(h, "a", 1), probe.Lifeline([]probe.Try{lost, refusing})))
	time.Sleep(hostscript.LifelinePatience + 3*time.Second)
	assert.Equal(t, allPins, pins(), "while one landmark answers")

	h.sh("ip addr del 192.0.2.2/32 dev lo")
	assert.Equal(t, allPins, pins(), "at once")
	assert.Eventually(t, func() bool { return pins() == "cali123_ingress" }, 6*hostscript.LifelinePatience, time.Second/2)

	_, err := hostscript.EndLifeline(t.Context(), h, true)
	require.ErrorIs(t, err, hostscript.ErrCutOff)
	changed, err := hostscript.EndLifeline(t.Context(), h, false)
	require.NoError(t, err)
	assert.True(t, changed)
	assert.NotContains(t, h.sh("ls /run/kpmigrate"), "lifeline")
}
