package sim_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// Plain files stand in for Felix's pins here. The tests of real Calico have real ones.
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

func TestALifelineDeletesFelixsFiltersWhereverTCIs(t *testing.T) {
	t.Parallel()
	// The agent keeps a view of the files in which tc is there, as a container does.
	const startAgent = `ln -s "$(command -v sleep)" /run/calico-node; unshare -m /run/calico-node 600 >/dev/null 2>&1 &
		until grep -qx calico-node /proc/$!/comm; do sleep 0.02; done; cp "$(command -v tc)" /run/real-tc; `
	for name, prepare := range map[string]string{
		"on the host":               startAgent + "kill $!",
		"only in calico-node":       startAgent + `mount --bind /dev/null "$(command -v tc)"`,
		"the host's cannot see BPF": startAgent + `mount --bind /bin/true "$(command -v tc)"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newRealHost(t)
			h.sh("mount -t sysfs sysfs /sys && ip addr add 192.0.2.2/32 dev lo && ip link add eth0 type veth peer name cali123")
			h.attachFilter("eth0", "cali_tc_preambl:[1]")
			h.attachFilter("eth0", "another:[2]")
			h.attachFilter("cali123", "cali_tc_preambl:[3]")
			h.sh(prepare)
			filters := func() string {
				return h.sh(`for link in eth0 cali123; do /run/real-tc filter show dev $link ingress; done | grep -o '[a-z_]*:\[.\]' | sort | xargs`)
			}
			require.Equal(t, "another:[2] cali_tc_preambl:[1] cali_tc_preambl:[3]", filters())

			landmark := probe.Try{Protocol: probe.TCP, To: netip.MustParseAddrPort("192.0.2.2:10250")}
			require.NoError(t, hostscript.StartLifeline(t.Context(), h, probe.Lifeline([]probe.Try{landmark})))
			h.sh("ip addr del 192.0.2.2/32 dev lo")
			assert.Eventually(t, func() bool { return filters() == "another:[2] cali_tc_preambl:[3]" }, 6*hostscript.LifelinePatience, time.Second/2)
			_, err := hostscript.EndLifeline(t.Context(), h, true)
			require.ErrorIs(t, err, hostscript.ErrCutOff)
		})
	}
}

// attachFilter puts a program that passes every packet on one of the host's interfaces, as Felix does before Linux 6.6.
func (h *realHost) attachFilter(device, name string) {
	h.sh("tc qdisc replace dev " + device + " clsact")
	namespace, err := netns.GetFromPath("/proc/" + h.unshare + "/ns/net")
	require.NoError(h.t, err)
	defer namespace.Close()
	kernel, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	require.NoError(h.t, err)
	defer kernel.Close()
	link, err := kernel.LinkByName(device)
	require.NoError(h.t, err)

	program := loadPassingProgram(h.t)
	defer unix.Close(program)
	place := netlink.FilterAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_MIN_INGRESS, Protocol: unix.ETH_P_ALL}
	require.NoError(h.t, kernel.FilterAdd(&netlink.BpfFilter{FilterAttrs: place, Fd: program, Name: name, DirectAction: true}))
}

// loadPassingProgram returns a file descriptor.
func loadPassingProgram(t *testing.T) int {
	returnZero := &[2]uint64{unix.BPF_ALU64 | unix.BPF_MOV, unix.BPF_JMP | unix.BPF_EXIT}
	request := struct {
		kind, length          uint32
		instructions, licence unsafe.Pointer
	}{unix.BPF_PROG_TYPE_SCHED_CLS, uint32(len(returnZero)), unsafe.Pointer(returnZero), unsafe.Pointer(new(byte))}
	program, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request))
	if errno != 0 {
		unavailable(t, "needs to load a BPF program: %v", errno)
	}
	return int(program)
}
