package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
)

// ErrInterrupted marks a connection that was lost or refused for a reason that may pass. The script may or may not
// have run, so the caller must look before it acts again.
var ErrInterrupted = errors.New("the connection was interrupted")

type passingError struct{ error }

func (e passingError) Unwrap() []error { return []error{e.error, ErrInterrupted} }

// Interrupted is ErrInterrupted in more precise words.
func Interrupted(format string, args ...any) error { return passingError{fmt.Errorf(format, args...)} }

// Stopped is ErrInterrupted for a context that has ended.
func Stopped(ctx context.Context) error { return passingError{context.Cause(ctx)} }

// Await gives a context to a call that takes none. If the call succeeds too late, its result is discarded.
func Await[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		value, err := call()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, Stopped(ctx)
	}
}

// Printable makes the end of a host's words fit into one line of a message.
func Printable(words string) string {
	const limit = 600
	line := display.OneLine(words)
	if len(line) > limit {
		line = "..." + line[len(line)-limit:]
	}
	return strings.ToValidUTF8(line, "")
}
