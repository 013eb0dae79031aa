package probe

import (
	"context"
	_ "embed"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

//go:embed probe.sh
var code string

// request is what one host is asked to try.
type request struct {
	sockets    []socket
	tries      int
	pods, show bool
	gently     bool
}

// attempt is the tries on one path.
type attempt struct {
	from      string
	to        socket
	reached   netip.AddrPort // the kernel's view of the far end, where the tool can show it
	good, bad int
}

// report is what one host's script printed.
type report struct {
	tcp, udp  bool // it has a tool for them
	attempts  []attempt
	listeners []netip.AddrPort
	local     map[socket]bool // targets whose address is the host's own, as on kube-ipvs0
	shutOut   bool            // there is a pod, and no way into its network
}

func (r report) listensOn(target netip.AddrPort) bool {
	return slices.ContainsFunc(r.listeners, func(l netip.AddrPort) bool {
		// The IPv6 wildcard takes both families.
		return l == target || l.Port() == target.Port() && l.Addr().IsUnspecified() && (l.Addr().Is6() || target.Addr().Is4())
	})
}

func connect(ctx context.Context, host remote.Runner, asked request) (report, error) {
	if host == nil || len(asked.sockets) == 0 {
		return report{}, nil
	}
	known := map[string]socket{}
	for _, to := range asked.sockets {
		known[to.String()] = to
	}
	yes := map[bool]string{true: "yes"}
	output, err := host.Run(ctx, fmt.Sprintf("# kpmigrate: probe\npause='%s'\npods='%s'\nshow='%s'\ntargets=%s\ntries='%d'\n\n%s",
		map[bool]string{true: "0.05"}[asked.gently], yes[asked.pods], yes[asked.show], remote.Quote(strings.Join(slices.Sorted(maps.Keys(known)), " ")), asked.tries, remote.Compact(code)))
	if err != nil {
		return report{}, err
	}
	r, answered := parse(string(output), known)
	for _, to := range asked.sockets {
		tried := slices.ContainsFunc(r.attempts, func(a attempt) bool { return a.from == fromHost && a.to == to })
		if able := r.udp || r.tcp && !to.udp; !answered || able && !tried {
			return report{}, fmt.Errorf("the host did not say whether %s answers", to.AddrPort)
		}
	}
	return r, nil
}

func parse(output string, known map[string]socket) (r report, answered bool) {
	r.local = map[socket]bool{}
	for line := range strings.Lines(output) {
		words := append(strings.Fields(line), "", "", "", "", "", "")
		switch words[0] {
		case "protocols":
			answered, r.tcp, r.udp = true, slices.Contains(words, "tcp"), slices.Contains(words, "udp")
		case "tried":
			a := attempt{from: words[1], to: known[words[2]], reached: kernelSocket(words[5])}
			if _, err := fmt.Sscan(words[3]+" "+words[4], &a.good, &a.bad); err == nil && a.to.IsValid() {
				r.attempts = append(r.attempts, a)
			}
		case "shut-out":
			r.shutOut = true
		case "listens":
			r.listeners = append(r.listeners, kernelSocket(words[1]))
		case "local":
			r.local[known[words[1]]] = true
		}
	}
	return r, answered
}

// kernelSocket reads an address of /proc/net/tcp, which is hexadecimal in little-endian words. On a big-endian host
// the port and the wildcard still come out right.
func kernelSocket(text string) netip.AddrPort {
	addressText, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(addressText)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	address, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
