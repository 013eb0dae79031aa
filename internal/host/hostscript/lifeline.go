package hostscript

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// LifelinePatience is how long a host may reach no other machine before its lifeline fires. A sound switch of Felix
// disturbs pods and Services for some seconds, but not the host's own network.
const LifelinePatience = 8 * time.Second

// ErrNoLandmark means that a host could not tell being cut off from how it is now.
var ErrNoLandmark = errors.New("it reaches neither another node's kubelet nor an API server on another machine")

// ErrCutOff means that a lifeline has fired.
var ErrCutOff = errors.New("Felix's programs cut the node off from the network, so its lifeline has detached them. " + //nolint:staticcheck // a name
	`Most likely the kernel refuses some of them: look for "Failed to load" in the log of calico-node`)

// Lifeline brings a host back that Felix has cut off, so that eBPF can be switched off again.
//
// If a kernel refuses Felix's main programs, Calico 3.30.0 to 3.32.1 loses the error (felix/bpf/hook/map.go, LoadObj). It
// attaches the small program that jumps to them all the same, and reports that it is ready. That program then drops every
// packet of every interface, ARP and loopback included, so no write to the API and no login can undo the switch.
//
// Unlike a Watchdog it does not go by the run's silence: a run may die while the switch goes well.
type Lifeline struct {
	Client    string   // a script that succeeds if the machine in its argument answers
	Landmarks []string // such arguments. The host counts as cut off while none answers
}

// StartLifeline replaces an earlier one. Unless it fires, it ends by itself after WatchdogLifetime.
func StartLifeline(ctx context.Context, host remote.Runner, l Lifeline) error {
	reply, err := scripting.Call(ctx, host, script("lifeline", scripting.Vars{
		"id":        rand.Text(),
		"client":    scripting.Encode(l.Client),
		"landmarks": strings.Join(l.Landmarks, "\n"),
		"patience":  seconds(LifelinePatience),
		"lifetime":  seconds(WatchdogLifetime),
	}, "session"))
	if err == nil && reply.Has("no-landmark") {
		return ErrNoLandmark
	}
	return err
}

// EndLifeline ends it. With unlessFired, one that has fired goes on, and the error is ErrCutOff.
func EndLifeline(ctx context.Context, host remote.Runner, unlessFired bool) (changed bool, err error) {
	vars := scripting.Vars{"unless_fired": ""}
	if unlessFired {
		vars["unless_fired"] = "yes"
	}
	reply, err := scripting.Call(ctx, host, script("release", vars))
	if err == nil && reply.Has("fired") {
		return false, ErrCutOff
	}
	return reply.Has("changed"), err
}
