package executor

import (
	"context"
	"time"

	"github.com/kpmigrate/kpmigrate/tasks"
)

// headStart is a check that began with the step before it, which saves a turn one round trip. Its result is reported in
// its own place, and not at all if that step fails.
type headStart struct {
	tasks.Task
	ended   chan struct{}
	endedAt time.Time
	err     error
	taken   bool // Apply has returned err
}

func startEarly(ctx context.Context, env *tasks.Env, check tasks.Task) *headStart {
	h := &headStart{Task: check, ended: make(chan struct{})}
	go func() {
		defer close(h.ended)
		_, h.err = check.Apply(ctx, env)
		h.endedAt = time.Now()
	}()
	return h
}

// wait returns once the check no longer uses the node's Env.
func (h *headStart) wait() { <-h.ended }

// Apply returns the result of the early look. It looks again on a retry, and where that result has gone stale, as when
// the step before had to wait for the kubelet.
func (h *headStart) Apply(ctx context.Context, env *tasks.Env) (bool, error) {
	const staleAfter = time.Second
	h.wait()
	if h.taken || time.Since(h.endedAt) > staleAfter {
		return h.Task.Apply(ctx, env)
	}
	h.taken = true
	return false, h.err
}
