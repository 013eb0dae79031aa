package probe

import (
	"context"
	"embed"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

//go:embed scripts
var scripts embed.FS

var code = sync.OnceValue(func() string {
	files := scripting.Load(scripts)
	return scripting.Assign("connect_pl", files["connect.pl"]) + scripting.Assign("connect_py", files["connect.py"]) + files["probe.sh"]
})

// Host is the Client of a machine that we have a shell on.
type Host struct{ remote.Runner }

// Connect implements Client.
func (h Host) Connect(ctx context.Context, tries []Try, pace Pace) ([]Answer, error) {
	reply, err := h.ask(ctx, hostRequest{fromNode: tries, pace: pace})
	return reply.node.answers, err
}

// hostRequest is all that a node does in one round trip.
type hostRequest struct {
	fromNode, fromPod []Try
	podUID            string
	pace              Pace
	wantsListeners    bool
}

type hostReply struct{ node, pod originReply }

// originReply is what was seen in one network namespace.
type originReply struct {
	answers   []Answer
	listeners []netip.AddrPort
	gone      bool // the pod has ended
	shut      bool // there is no way into the pod's network
}

// vars are the inputs of probe.sh.
func (request hostRequest) vars() scripting.Vars {
	vars := scripting.Vars{
		"node_tries": formatTries(request.fromNode),
		"pod_tries":  formatTries(request.fromPod),
		// systemd's cgroups have underscores where a UID has dashes.
		"pod":       strings.ReplaceAll(request.podUID, "-", "[-_]"),
		"pace":      fmt.Sprintf("%d %f %f", request.pace.Burst, request.pace.Every.Seconds(), tryTimeout.Seconds()),
		"listeners": "",
	}
	if request.wantsListeners {
		vars["listeners"] = "yes"
	}
	return vars
}

func (h Host) ask(ctx context.Context, request hostRequest) (hostReply, error) {
	reply, err := scripting.Call(ctx, h.Runner, scripting.Script("probe", request.vars(), code()))
	if err == nil {
		err = reply.Whole()
	}
	if err != nil {
		return hostReply{}, fmt.Errorf("probe Services: %w", err)
	}
	return hostReply{
		node: parseOrigin(reply["node"], len(request.fromNode)),
		pod:  parseOrigin(reply["pod"], len(request.fromPod)),
	}, nil
}

func formatTries(tries []Try) string {
	var text strings.Builder
	for _, try := range tries {
		fmt.Fprintf(&text, "%s %s %d\n", try.Protocol, try.To.Addr().StringExpanded(), try.To.Port())
	}
	return text.String()
}

// parseOrigin leaves untried whatever the host did not clearly answer.
func parseOrigin(lines []string, tries int) originReply {
	reply := originReply{answers: untried(tries)}
	for _, line := range lines {
		key, rest, _ := strings.Cut(line, " ")
		words := strings.Fields(rest)
		switch {
		case key == "answers" && len(words) == tries:
			for i, word := range words {
				reply.answers[i] = Answer(word)
			}
		case key == "answer" && len(words) == 2:
			i, err := strconv.Atoi(words[0])
			if err == nil && i >= 0 && i < tries {
				reply.answers[i] = Answer(words[1])
			}
		case key == "listens":
			reply.listeners = append(reply.listeners, kernelSocket(rest))
		case key == "gone":
			reply.gone = true
		case key == "shut":
			reply.shut = true
		}
	}
	return reply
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

func (r originReply) listensOn(target netip.AddrPort) bool {
	return slices.ContainsFunc(r.listeners, func(listener netip.AddrPort) bool {
		if listener.Port() != target.Port() {
			return false
		}
		// The IPv6 wildcard takes both families.
		address := listener.Addr()
		return address == target.Addr() || address.IsUnspecified() && (address.Is6() || target.Addr().Is4())
	})
}

// meshed reports whether the pod has the proxy of Istio or Linkerd, which answers every connection that the pod makes.
func (r originReply) meshed() bool {
	const istio, linkerd = 15001, 4140
	return slices.ContainsFunc(r.listeners, func(listener netip.AddrPort) bool {
		return listener.Port() == istio || listener.Port() == linkerd
	})
}
