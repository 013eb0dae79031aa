// Package wait polls with a deadline and, when that expires, says what it last saw.
package wait

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// pending is a condition that does not hold yet.
type pending struct{ seen error }

func (p pending) Error() string { return p.seen.Error() }
func (p pending) Unwrap() error { return p.seen }

// Pending tells Until to look again, and what to report if time runs out.
func Pending(seen error) error { return pending{seen} }

// Pendingf is Pending with a formatted message.
func Pendingf(format string, args ...any) error { return pending{fmt.Errorf(format, args...)} }

// ErrTimeout is wrapped by the error of a wait that ran out of time.
var ErrTimeout = errors.New("gave up")

// Until calls check at a steady pace until it returns nil, or an error that is not Pending.
func Until(ctx context.Context, timeout, interval time.Duration, check func(context.Context) error) error {
	return poll(ctx, timeout, func() time.Duration { return interval }, check)
}

// Paced is Until with pauses that follow from how long the last check took, and all of them so far.
func Paced(ctx context.Context, timeout time.Duration, pause func(last, waited time.Duration) time.Duration, check func(context.Context) error) error {
	start := time.Now()
	var checked time.Time
	return poll(ctx, timeout, func() time.Duration { return pause(time.Since(checked), time.Since(start)) }, func(ctx context.Context) error {
		checked = time.Now()
		return check(ctx)
	})
}

// Soon is Until for what a controller usually does within milliseconds. Its pauses start short and then double.
func Soon(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	pause := 5 * time.Millisecond
	return poll(ctx, timeout, func() time.Duration {
		pause = min(2*pause, 200*time.Millisecond)
		return pause
	}, check)
}

// Retry is Until with a jittered back-off, for faults that may pass.
func Retry(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	pause := 50 * time.Millisecond
	return poll(ctx, timeout, func() time.Duration {
		pause = min(2*pause, 2*time.Second)
		return pause/2 + rand.N(pause/2)
	}, try)
}

func poll(ctx context.Context, timeout time.Duration, pause func() time.Duration, check func(context.Context) error) error {
	deadline := time.Now().Add(timeout)
	for {
		err := check(ctx)
		var last pending
		if !errors.As(err, &last) {
			return err
		}
		if !time.Now().Before(deadline) {
			// The cause is flattened on purpose: an outer retry must not start the wait again.
			return fmt.Errorf("%w after %s: %s", ErrTimeout, timeout, last.Error())
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last seen: %s", context.Cause(ctx), last.Error())
		case <-time.After(pause()):
		}
	}
}
