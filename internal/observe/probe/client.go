// Package probe proves the ways into Services with connections that no application sees.
//
// A client that sets TCP_QUICKACK to 0 and SO_LINGER to {1, 0} holds back the handshake's last ACK, and closes with a
// reset. The server's kernel has answered the SYN by then, so the path is proved in both directions, but nothing reaches
// accept. HAProxy checks its servers' health in the same way.
//
// Take sweeps the ways through one node. Sweep.Faults says which are dead now, and Sweep.Compare which a change has cost.
// Both blame the node only for what its back ends cannot explain; blame.go has the rules.
package probe

import (
	"context"
	"net/netip"
	"time"
)

// Protocol is how a Try is made.
type Protocol string

// The protocols, as the host's scripts name them.
const (
	TCP    Protocol = "tcp"    // unseen, or else not at all
	Sturdy Protocol = "sturdy" // TCP to the API or DNS, which may see the connection where it cannot be hidden
	DNS    Protocol = "dns"    // one question over UDP
	HTTP   Protocol = "http"   // GET /healthz, of a port that the data plane itself answers
)

// Try is one connection.
type Try struct {
	Protocol Protocol
	To       netip.AddrPort
}

// Answer is what came of a Try: one of the constants, or for HTTP a status such as "200".
type Answer string

// The answers, as the host's scripts print them.
const (
	Untried   Answer = "untried"
	Connected Answer = "ok"
	Own       Answer = "own"      // connected, and the address is the client's own
	Diverted  Answer = "diverted" // connected, but a balancer on the client had changed the address in connect
	Refused   Answer = "refused"
	Silent    Answer = "silent" // no answer in time, or no route
)

func (a Answer) connected() bool { return a != Untried && a != Refused && a != Silent }

// Pace is how fast a client starts its tries.
type Pace struct {
	Burst int // tries at once
	Every time.Duration
}

// tryTimeout ends a try at about the time when the kernel sends its SYN again.
const tryTimeout = time.Second

// brisk is 10,000 tries a second. A burst is too small to fill even a short backlog.
func brisk() Pace { return Pace{Burst: 8, Every: 800 * time.Microsecond} }

// gentle spreads tries over about half a second, for when many go to one back end.
func gentle(tries int) Pace {
	every := 500 * time.Millisecond / time.Duration(max(tries, 10))
	return Pace{Burst: 1, Every: max(every, 200*time.Microsecond)}
}

// Client makes connections from one place.
type Client interface {
	// Connect returns an Answer for each Try. An error means that the client itself could not be used.
	Connect(ctx context.Context, tries []Try, pace Pace) ([]Answer, error)
}

func untried(count int) []Answer {
	answers := make([]Answer, count)
	for i := range answers {
		answers[i] = Untried
	}
	return answers
}
