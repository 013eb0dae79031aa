// Package shell runs scripts in one long-lived /bin/sh on any machine, and gains privileges with sudo. The login and
// sudo are paid for once, and each script costs one round trip.
package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// scriptTimeout allows for pulling an image, or cleaning a large rule set.
const scriptTimeout = 10 * time.Minute

// ErrNoSession is wrapped by a Machine that has dropped a connection on which it could start nothing.
var ErrNoSession = errors.New("no session could be opened")

// Machine is where a shell can be started: at the other end of an SSH link, in a pod, or here.
type Machine interface {
	// Start runs a command line, as a login shell would.
	Start(ctx context.Context, command string, tty bool) (*Process, error)
	Login() Login
}

// Login says how commands start on a Machine.
type Login struct {
	User    string
	Timeout time.Duration // for starting one
	// Doubt is why the machine may not be the one that was meant, such as a changed host key. It then gets no password.
	Doubt error
}

// Process is a command that a Machine has started.
type Process struct {
	Life           context.Context // of the connection
	Stdin          io.Writer
	Stdout, Stderr io.Reader
	Close          func() // may block
	// Lost is asked when the output ends before the shell is ready. It returns an error if the way to the machine is to
	// blame rather than the command. It may be nil.
	Lost func(context.Context) error
}

// Session is a remote.Runner that starts a shell when it needs one. It is safe for concurrent use.
type Session struct {
	connect func(context.Context) (Machine, error)
	become  remote.Become
	log     *slog.Logger

	running     *semaphore.Weighted // one script at a time; guards the rest
	shell       *shell
	needsTTY    bool
	sudoRefusal error // remembered, because trying again gets accounts locked out
}

// NewSession calls connect each time that it needs a new shell. The log never gets a script or a secret.
func NewSession(connect func(context.Context) (Machine, error), become remote.Become, log *slog.Logger) *Session {
	return &Session{connect: connect, become: become, log: log, running: semaphore.NewWeighted(1)}
}

// Run returns a *remote.ExitError, beside the output, for a script that failed, and an error that wraps
// remote.ErrInterrupted if the outcome is unknown or the fault may pass. It never sends a script twice. A script that
// has started is not killed when ctx ends.
func (s *Session) Run(ctx context.Context, script string) ([]byte, error) {
	if strings.Contains(script, "\x00") {
		return nil, errors.New("a script cannot hold a NUL byte")
	}
	if s.running.Acquire(ctx, 1) != nil {
		return nil, remote.Stopped(ctx)
	}
	defer s.running.Release(1)
	if s.shell == nil || !s.shell.alive() {
		if err := s.open(ctx); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, scriptTimeout, fmt.Errorf("no result within %s", scriptTimeout))
	defer cancel()
	start := time.Now()
	out, err := s.shell.run(ctx, script)
	s.log.Debug("ran a script", "sent", len(script), "received", len(out), "took", time.Since(start), "ok", err == nil)
	return out, err
}

func (s *Session) open(ctx context.Context) error {
	if s.sudoRefusal != nil {
		return s.sudoRefusal
	}
	for mayReconnect := s.shell != nil; ; {
		m, err := s.connect(ctx)
		if err != nil {
			return err
		}
		started, err := startShell(ctx, m, s.become, s.needsTTY)
		switch {
		case err == nil:
			s.shell = started
			return nil
		case errors.Is(err, errNeedsTTY) && !s.needsTTY:
			s.needsTTY, mayReconnect = true, true
		case errors.Is(err, ErrNoSession) && mayReconnect:
			// The last shell may still fill the only place that MaxSessions allows, or the link died unnoticed.
			mayReconnect = false
		case errors.Is(err, errSudoPassword):
			s.sudoRefusal = err
			return err
		default:
			return err
		}
	}
}
