package hostscript

import (
	"context"
	"crypto/rand"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	// WatchdogQuiet is how long a node goes with neither a proxy nor a Pulse before it installs its fallback. It is
	// longer than a DaemonSet pod takes to start, and short enough that few endpoints have changed meanwhile.
	WatchdogQuiet = 4 * time.Second
	// RulesQuiet is how long our rules stay in the kernel of a node that hears nothing. They may be what cut it off.
	RulesQuiet = 20 * time.Second
	// SyncQuiet is how long a node that hears nothing gives a new proxy for its first sync.
	SyncQuiet = time.Minute
	// WatchdogLifetime is the silence after which a watchdog deletes itself.
	WatchdogLifetime = 15 * time.Minute
	// longestScript is how long a script of the run counts as a sign of life.
	longestScript = 2 * time.Minute
)

// standbyPrefix sorts before "kube-proxy", so that a real manifest of the same pod hides a stand-by.
const standbyPrefix = "kpmigrate-standby-"

// IsStandby recognises the manifest with which a node came up after a reboot in mid-handover.
func IsStandby(file File) bool { return strings.HasPrefix(path.Base(file.Path), standbyPrefix) }

// Watchdog says what a node does by itself when the run falls silent. Each part is optional.
type Watchdog struct {
	// Fallback is the manifest that the node installs once it has had no proxy for Quiet, and starts after a reboot.
	Fallback File
	Unit     string // to start in place of a Fallback
	Quiet    time.Duration
	Replaces string // the path of the new proxy's manifest, which the node removes when it installs the Fallback
	Rules    string // a script that takes our rules out of the kernel
}

// Arm starts the watchdog, replacing an earlier one. noStandby says why the fallback would not outlast a reboot.
func Arm(ctx context.Context, host remote.Runner, w Watchdog) (noStandby string, err error) {
	id := strings.ToLower(rand.Text()[:8])
	vars := scripting.Vars{
		"id":          id,
		"path":        w.Fallback.Path,
		"mode":        w.Fallback.Mode,
		"owner":       w.Fallback.Owner,
		"content":     scripting.Encode(string(w.Fallback.Data)),
		"unit":        w.Unit,
		"replaces":    w.Replaces,
		"standby":     "",
		"rules":       scripting.Encode(w.Rules),
		"quiet":       seconds(w.Quiet),
		"rules_quiet": seconds(RulesQuiet),
		"sync_quiet":  seconds(SyncQuiet),
		"script_time": seconds(longestScript),
		"lifetime":    seconds(WatchdogLifetime),
	}
	if w.Fallback.Path != "" {
		vars["standby"] = path.Join(path.Dir(w.Fallback.Path), standbyPrefix+id+".yaml")
	}
	reply, err := scripting.Call(ctx, host, script("arm", vars, "proxies", "units", "backoff", "standby", "session"))
	if err != nil {
		return "", err
	}
	reason, err := scripting.Decode(reply.Last("no-standby"))
	return string(reason), err
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }

// Heartbeat tells the watchdog that the run is alive, which keeps our rules in the kernel. With hold it also keeps the
// fallback from starting, as a Pulse does. It reports whether the watchdog has taken the rules out since it was armed.
func Heartbeat(ctx context.Context, host remote.Runner, hold bool) (rulesWithdrawn bool, err error) {
	signal := "alive"
	if hold {
		signal = "beat"
	}
	reply, err := scripting.Call(ctx, host, script("heartbeat", scripting.Vars{"signal": signal}))
	return reply.Has("rules-withdrawn"), err
}

// Withdraw removes the fallback if the watchdog has installed it.
func Withdraw(ctx context.Context, host remote.Runner) error {
	_, err := host.Run(ctx, script("withdraw", nil, "units"))
	return err
}
