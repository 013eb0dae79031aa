package hostscript

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/shell"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	// WatchdogQuiet is how long a node goes with neither a proxy nor a Pulse before it installs its fallback. It is
	// longer than a DaemonSet pod takes to start, and short enough that few endpoints have changed meanwhile.
	WatchdogQuiet = 4 * time.Second
	// WatchdogLifetime is when an abandoned watchdog deletes itself.
	WatchdogLifetime = 15 * time.Minute
)

// Beat is a quick look at a node during a handover.
type Beat struct {
	Proxies
	Fired bool   // the watchdog has installed the fallback
	Log   string // the last lines of the newest proxy container, when asked for
	// NameTaken is set by PulseForName while the kubelet still has a static proxy's pod.
	NameTaken bool
}

// Pulse looks at the proxies, and keeps the watchdog from firing.
func Pulse(ctx context.Context, host remote.Runner, withLog bool) (Beat, error) {
	vars := shell.Vars{"logs": "", "names": ""}
	if withLog {
		vars["logs"] = "yes"
	}
	return pulse(ctx, host, vars)
}

// PulseForName is Pulse for one who waits to start a static pod.
func PulseForName(ctx context.Context, host remote.Runner) (Beat, error) {
	return pulse(ctx, host, shell.Vars{"logs": "", "names": "yes"})
}

func pulse(ctx context.Context, host remote.Runner, vars shell.Vars) (Beat, error) {
	r, err := shell.Call(ctx, host, script("pulse", vars, "proxies"))
	if err != nil {
		return Beat{}, err
	}
	log, err := shell.Decode(r.Last("log"))
	return Beat{Proxies: parseProxies(r), Fired: r.Has("fired"), NameTaken: r.Has("name-taken"), Log: strings.TrimSpace(string(log))}, err
}

// Readiness is whether the kubelet would act on a handover at once.
type Readiness struct {
	Now       time.Time // by the clock that dates its events
	Trouble   string    // why it cannot act at all
	Unwatched bool      // it would see a new manifest only at its next rescan
	BackOff   bool      // it would delay a static proxy that has run before
}

// CheckKubelet looks at static pods only when it is given their directory.
func CheckKubelet(ctx context.Context, host remote.Runner, manifestDir string) (Readiness, error) {
	r, err := shell.Call(ctx, host, script("kubelet", shell.Vars{"dir": manifestDir}, "proxies"))
	seconds, _ := strconv.ParseInt(r.Last("now"), 10, 64) // zero makes every event look new
	return Readiness{Now: time.Unix(seconds, 0), Trouble: r.Last("trouble"), Unwatched: r.Has("unwatched"), BackOff: r.Has("back-off")}, err
}

// Arm starts the watchdog, replacing an earlier one. Given a unit, it starts that and installs no fallback.
func Arm(ctx context.Context, host remote.Runner, fallback File, unit string, quiet time.Duration) error {
	_, err := host.Run(ctx, script("arm", shell.Vars{
		"path": fallback.Path, "mode": fallback.Mode, "owner": fallback.Owner, "content": shell.Encode(string(fallback.Data)),
		"unit":     unit,
		"id":       rand.Text(),
		"quiet":    strconv.Itoa(int(quiet.Seconds())),
		"lifetime": strconv.Itoa(int(WatchdogLifetime.Seconds())),
	}, "units"))
	return err
}

// Withdraw removes the fallback if the watchdog has installed it.
func Withdraw(ctx context.Context, host remote.Runner) error {
	_, err := host.Run(ctx, script("withdraw", nil, "units"))
	return err
}

// Pull fetches an image unless the host has it.
func Pull(ctx context.Context, host remote.Runner, image string) (changed bool, err error) {
	r, err := shell.Call(ctx, host, script("pull", shell.Vars{"image": image}))
	return r.Has("changed"), err
}
