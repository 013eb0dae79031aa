package tasks

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
)

const (
	// lifelineQuiet allows for a long script, behind which a pulse has to wait.
	lifelineQuiet = 30 * time.Second
	lifelinePulse = 5 * time.Second
)

// Lifeline is a watchdog for a removal over a pod. The API server may reach the kubelet through a Service, so a
// replacement that fails can cut us off from the node before we have put its proxy back.
type Lifeline struct{ Fallback hostscript.File }

// Describe implements Task.
func (Lifeline) Describe() Description {
	return Description{Action: "start a watchdog, which starts a proxy if we lose the way to the node"}
}

// Apply implements Task.
func (t Lifeline) Apply(ctx context.Context, env *Env) (bool, error) {
	if env.noFallback {
		return false, nil
	}
	env.armed, env.pulsed = true, time.Now()
	return true, hostscript.Arm(ctx, env.Host, t.Fallback, "", lifelineQuiet)
}

// HoldLifeline keeps the watchdog of a Lifeline quiet during a step, for as long as the node can be reached.
func (e *Env) HoldLifeline(ctx context.Context) (stop func()) {
	last := e.pulsed
	if last.IsZero() {
		return func() {}
	}
	done := make(chan struct{})
	var pulsing sync.WaitGroup
	pulsing.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Until(last.Add(lifelinePulse))):
				_, _ = hostscript.Pulse(ctx, e.Host, false) // without it the watchdog fires, which CutLifeline sees
				last = time.Now()
			}
		}
	})
	return func() {
		close(done)
		if pulsing.Wait(); !e.pulsed.IsZero() {
			e.pulsed = last
		}
	}
}

// CutLifeline ends the watchdog. It fails if that has fired, since the probes may then have gone through the fallback.
type CutLifeline struct{ Tidy }

// Describe implements Task.
func (CutLifeline) Describe() Description {
	return Description{Action: "stop the watchdog, unless it was needed"}
}

// Apply implements Task.
func (t CutLifeline) Apply(ctx context.Context, env *Env) (bool, error) {
	beat, err := hostscript.Pulse(ctx, env.Host, false)
	if err != nil {
		return false, err
	}
	if beat.Fired {
		return false, errors.New("we could not reach the node for " + lifelineQuiet.String() + ", so its watchdog started a proxy. " +
			"Unless the API was down, the way from it to the kubelet (konnectivity) does not work without kube-proxy")
	}
	changed, err := t.Tidy.Apply(ctx, env)
	if err == nil {
		env.armed, env.pulsed = false, time.Time{}
	}
	return changed, err
}
