package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
)

// watchdog is the run's end of the process that looks after a node when the run falls silent. See
// hostscript.Watchdog for what that process does.
type watchdog struct {
	orders hostscript.Watchdog
	pulses *pulseLoop // nil while no watchdog runs

	noFallback error // why the node turned out to be unable to start its fallback
	oneWrite   bool  // there is no fallback, so the node goes from one DaemonSet to the other in one write
	// needsRules is set from when we load rules until the new proxy is started. The old one must not stop without them.
	needsRules bool
	// syncedAt is when the new proxy was seen to have synced. It is zero where that proxy is the fallback, and in a put-back.
	syncedAt time.Time
}

var errFellBack = errors.New("the new proxy did not keep running, or did not sync, so the node's watchdog has started its fallback")

func (w *watchdog) hasFallback() bool { return w.orders.Fallback.Path != "" || w.orders.Unit != "" }

// arm starts the watchdog with its present orders, or starts it anew.
func (e *Env) arm(ctx context.Context) error {
	noStandby, err := hostscript.Arm(ctx, e.Host, e.watchdog.orders)
	if err != nil {
		return err
	}
	if noStandby != "" {
		e.Notice("if this node reboots in mid-handover, it will come up without a proxy: " + noStandby)
	}
	if e.watchdog.pulses == nil {
		e.watchdog.pulses = startPulses(context.WithoutCancel(ctx), e)
	}
	e.watchdog.pulses.alwaysHold.Store(e.watchdog.orders.Quiet == removalQuiet)
	return nil
}

// guardRules must come before we load any rule into the node's kernel. From then on the rules stay only while the node
// hears from us, since a bad one can cut off the very connection through which we would remove it.
func (e *Env) guardRules(ctx context.Context, withdrawScript string) error {
	w := &e.watchdog
	w.needsRules = true
	if w.orders.Rules != "" {
		return e.CheckWatchdog()
	}
	w.orders.Quiet = cmp.Or(w.orders.Quiet, hostscript.WatchdogQuiet)
	w.orders.Rules = withdrawScript
	err := e.arm(ctx)
	if err != nil {
		w.orders.Rules = ""
	}
	return err
}

// CheckWatchdog fails if the node has taken out rules of ours that the next steps rely on.
func (e *Env) CheckWatchdog() error {
	w := &e.watchdog
	if !w.needsRules || w.pulses == nil || !w.pulses.rulesWithdrawn.Load() {
		return nil
	}
	return fmt.Errorf("the node heard nothing from us for %s after we had loaded rules, so it has taken them out again; "+
		"unless the network or the API was down, those rules cut it off", hostscript.RulesQuiet)
}

// checkNotFallenBack fails if the new proxy has died since its first sync, and the fallback serves in its place. The
// checks in between cannot tell the two apart.
func (e *Env) checkNotFallenBack(ctx context.Context) error {
	w := &e.watchdog
	tooSoon := time.Since(w.syncedAt) < hostscript.WatchdogQuiet/2 // which spares a quick turn the round trip
	if !w.hasFallback() || w.syncedAt.IsZero() || tooSoon {
		return nil
	}
	beat, err := hostscript.Pulse(ctx, e.Host, false)
	if err == nil && beat.Fired {
		return errFellBack
	}
	return err
}

// holdFallback keeps the fallback from starting for so long, although we do not look at the node.
func (e *Env) holdFallback(lasts time.Duration) {
	if e.watchdog.pulses != nil {
		e.watchdog.pulses.holdUntil.Store(new(time.Now().Add(lasts)))
	}
}

// Close ends the pulses. A watchdog that still runs then acts as it would after a crash of ours.
func (e *Env) Close() {
	if e.watchdog.pulses != nil {
		e.watchdog.pulses.stop()
	}
	e.watchdog = watchdog{}
}

// pulseLoop tells a watchdog that the run is alive, whatever step the node is at.
type pulseLoop struct {
	alwaysHold     atomic.Bool // the node is meant to have no proxy
	holdUntil      atomic.Pointer[time.Time]
	rulesWithdrawn atomic.Bool
	quit, ended    chan struct{}
}

func startPulses(ctx context.Context, e *Env) *pulseLoop {
	const aliveEvery = hostscript.RulesQuiet / 5
	p := &pulseLoop{quit: make(chan struct{}), ended: make(chan struct{})}
	p.holdUntil.Store(&time.Time{})
	fenced, unfenced := e.Host, e.Vantage.Node
	go func() {
		defer close(p.ended)
		sent := time.Now()
		for p.rest() {
			hold := p.alwaysHold.Load() || time.Now().Before(*p.holdUntil.Load())
			if !hold && time.Since(sent) < aliveEvery {
				continue
			}
			// Only the holder of the lock may keep a node without a proxy. But a fenced script waits for the API when
			// that is down, and the node would take a bridge out although we can still reach it.
			host := unfenced
			if hold {
				host = fenced
			}
			withdrawn, err := hostscript.Heartbeat(ctx, host, hold)
			if err == nil { // otherwise the watchdog acts, which is what it is for
				sent = time.Now()
			}
			if withdrawn {
				p.rulesWithdrawn.Store(true)
			}
		}
	}()
	return p
}

// rest reports whether the loop goes on.
func (p *pulseLoop) rest() bool {
	select {
	case <-p.quit:
		return false
	case <-time.After(time.Second):
		return true
	}
}

// stop lets a pulse that is under way finish, since cancelling a script would cost the connection.
func (p *pulseLoop) stop() {
	close(p.quit)
	<-p.ended
}

// removalQuiet is how long a node goes unheard in a removal. It allows for a long script, behind which a pulse waits.
const removalQuiet = 30 * time.Second

// Arm gives the node a fallback, which its watchdog starts if the run dies while the node has no proxy.
type Arm struct {
	Fallback hostscript.File
	Unit     string // to start, in place of a fallback
	Replaces string // the path of the new proxy's manifest, if it is another than the fallback's
	// Removal is set where the node is meant to have no proxy, and we reach it through a pod. The API server may reach
	// the kubelet through a Service, so a replacement that fails can cut us off before we have put the proxy back.
	Removal bool
	// Otherwise applies if the fallback has turned out to be impossible.
	Otherwise WithoutFallback
}

// Describe implements Task.
func (t Arm) Describe() Description {
	if t.Removal {
		return Description{Action: "start a watchdog, which starts a proxy if we lose the way to the node"}
	}
	return Description{Action: "start a watchdog, which starts a proxy if this run dies"}
}

// Apply implements Task.
func (t Arm) Apply(ctx context.Context, env *Env) (bool, error) {
	if env.watchdog.noFallback != nil {
		return t.Otherwise.Apply(ctx, env)
	}
	orders := &env.watchdog.orders
	orders.Fallback = t.Fallback
	orders.Unit = t.Unit
	orders.Replaces = t.Replaces
	orders.Quiet = hostscript.WatchdogQuiet
	if t.Removal {
		orders.Quiet = removalQuiet
	}
	return true, env.arm(ctx)
}

// Rearm begins a put-back. The proxy that runs now is about to be stopped, so the node needs its stand-by again.
type Rearm struct{}

// Describe implements Task.
func (Rearm) Describe() Description { return Description{Action: "start the watchdog again"} }

// Apply implements Task.
func (Rearm) Apply(ctx context.Context, env *Env) (bool, error) {
	if !env.watchdog.hasFallback() {
		return false, nil
	}
	return true, env.arm(ctx)
}

// Disarm ends the watchdog of a removal. It fails if that has fired, since the probes may then have gone through the
// fallback.
type Disarm struct{ Tidy }

// Describe implements Task.
func (Disarm) Describe() Description {
	return Description{Action: "stop the watchdog, unless it was needed"}
}

// Apply implements Task.
func (t Disarm) Apply(ctx context.Context, env *Env) (bool, error) {
	beat, err := hostscript.Pulse(ctx, env.Host, false)
	if err != nil {
		return false, err
	}
	if beat.Fired {
		return false, errors.New("we could not reach the node for " + removalQuiet.String() + ", so its watchdog started a proxy. " +
			"Unless the API was down, the way from it to the kubelet (konnectivity) does not work without kube-proxy")
	}
	return t.Tidy.Apply(ctx, env)
}
