package tasks

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Arm stages a fallback and starts the node's watchdog.
type Arm struct {
	Fallback hostscript.File
	Unit     string // to start, in place of a fallback
}

// Describe implements Task.
func (Arm) Describe() Description {
	return Description{Action: "start a watchdog, which starts a proxy if this run dies"}
}

// Apply implements Task.
func (t Arm) Apply(ctx context.Context, env *Env) (bool, error) {
	if env.noFallback {
		return false, nil
	}
	env.armed = true
	return true, hostscript.Arm(ctx, env.Host, t.Fallback, t.Unit, hostscript.WatchdogQuiet)
}

// keepPulsing holds the watchdog off while we wait for a slow API, where its fallback would run beside the pod to come.
func (e *Env) keepPulsing(ctx context.Context) (stop func()) {
	const patience = 30 * time.Second
	done := make(chan struct{})
	var pulsing sync.WaitGroup
	pulsing.Go(func() {
		for deadline := time.Now().Add(patience); e.armed && time.Now().Before(deadline); {
			select {
			case <-done:
				return
			case <-time.After(time.Second):
				_, _ = hostscript.Pulse(ctx, e.Host, false) // without it the watchdog fires, which is safe
			}
		}
	})
	return func() { close(done); pulsing.Wait() }
}

// ForFallback is a task that only the fallback needs. If it fails, as where nothing issues tokens, the handover
// goes on without a watchdog.
type ForFallback struct{ Task }

// Apply implements Task.
func (t ForFallback) Apply(ctx context.Context, env *Env) (bool, error) {
	if env.noFallback {
		return false, nil
	}
	impatient := *env
	impatient.Timeout = min(env.Timeout, 15*time.Second)
	changed, err := t.Task.Apply(ctx, &impatient)
	if errors.Is(err, wait.ErrTimeout) && !errors.Is(err, kube.ErrUnavailable) {
		env.noFallback = true
		env.Notice("there is no fallback if this run is killed in mid-handover: " + err.Error())
		return changed, nil
	}
	return changed, err
}
