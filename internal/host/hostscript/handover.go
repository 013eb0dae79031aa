package hostscript

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Beat is a quick look at a node during a handover.
type Beat struct {
	Proxies
	Fired bool   // the watchdog has installed the fallback
	Log   string // the last lines of the newest proxy container, when asked for
	// NameTaken is set by PulseForName while the kubelet still has a static proxy's pod.
	NameTaken bool
}

// Pulse looks at the proxies, and keeps the watchdog from starting its fallback.
func Pulse(ctx context.Context, host remote.Runner, withLog bool) (Beat, error) {
	vars := scripting.Vars{"logs": "", "names": ""}
	if withLog {
		vars["logs"] = "yes"
	}
	return pulse(ctx, host, vars)
}

// PulseForName is Pulse for one who waits to start a static pod.
func PulseForName(ctx context.Context, host remote.Runner) (Beat, error) {
	return pulse(ctx, host, scripting.Vars{"logs": "", "names": "yes"})
}

func pulse(ctx context.Context, host remote.Runner, vars scripting.Vars) (Beat, error) {
	r, err := scripting.Call(ctx, host, script("pulse", vars, "proxies"))
	if err != nil {
		return Beat{}, err
	}
	log, err := scripting.Decode(r.Last("log"))
	return Beat{Proxies: parseProxies(r), Fired: r.Has("fired"), NameTaken: r.Has("name-taken"), Log: strings.TrimSpace(string(log))}, err
}

// Readiness is whether the kubelet would act on a handover at once.
type Readiness struct {
	Now       time.Time // by the clock that dates its events
	Trouble   string    // why it cannot act at all
	Unwatched bool      // it would see a new manifest only at its next rescan
	BackOff   bool      // it has a dead container, and so may delay a static proxy that has run before
}

// CheckKubelet looks at static pods only when it is given their directory.
func CheckKubelet(ctx context.Context, host remote.Runner, manifestDir string) (Readiness, error) {
	r, err := scripting.Call(ctx, host, script("kubelet", scripting.Vars{"dir": manifestDir}, "proxies", "backoff"))
	seconds, _ := strconv.ParseInt(r.Last("now"), 10, 64) // zero makes every event look new
	return Readiness{Now: time.Unix(seconds, 0), Trouble: r.Last("trouble"), Unwatched: r.Has("unwatched"), BackOff: r.Has("back-off")}, err
}

// ForgetDead removes the containers of static proxies that have ended, so that the kubelet starts the same manifest at
// once and not after its crash back-off. It reports false where one stays, as on a host with neither crictl nor curl.
func ForgetDead(ctx context.Context, host remote.Runner) (forgotten bool, err error) {
	reply, err := scripting.Call(ctx, host, script("forget", nil, "proxies", "backoff"))
	return !reply.Has("remembered"), err
}

// Pull fetches an image unless the host has it.
func Pull(ctx context.Context, host remote.Runner, image string) (changed bool, err error) {
	r, err := scripting.Call(ctx, host, script("pull", scripting.Vars{"image": image}))
	return r.Has("changed"), err
}
