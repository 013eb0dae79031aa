package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	defaultTimeout = 10 * time.Second // Ansible's
	scriptTimeout  = 10 * time.Minute // for a context without a deadline
)

// Host is one machine. It is safe for concurrent use.
type Host struct {
	dialer *Dialer
	target remote.Target

	running    semaphore // one script at a time; guards needsTTY
	connecting semaphore
	needsTTY   bool

	mu    sync.Mutex
	visit *visit
}

// visit is the state of a Host between its first use and Close.
type visit struct {
	life context.Context
	end  context.CancelCauseFunc

	// Guarded by Host.connecting. A refusal is remembered because trying again gets accounts and addresses locked out.
	link         *link
	loginRefusal error

	// Guarded by Host.running.
	shell       *shell
	sudoRefusal error
}

// enter returns the current visit and a context that also ends with it.
func (h *Host) enter(ctx context.Context) (*visit, context.Context, func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.visit == nil {
		h.visit = &visit{}
		h.visit.life, h.visit.end = context.WithCancelCause(h.dialer.life)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	closed := func() { cancel(errClosed) }
	if h.visit.life.Err() != nil {
		closed()
	}
	stop := context.AfterFunc(h.visit.life, closed)
	return h.visit, ctx, func() { stop(); cancel(nil) }
}

// Close drops the connection, interrupts what uses it and forgets refusals. A later call connects again.
func (h *Host) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.visit != nil {
		h.visit.end(errClosed)
		h.visit = nil
	}
	return nil
}

// Run implements remote.Runner. It returns a *remote.ExitError, beside the output, for a script that failed, and an
// error that wraps remote.ErrInterrupted if the outcome is unknown or the fault may pass. It never sends a script
// twice. A script that has started is not killed when ctx ends.
func (h *Host) Run(ctx context.Context, script string) ([]byte, error) {
	out, err := h.run(ctx, script)
	if _, failed := errors.AsType[*remote.ExitError](err); err != nil && !failed {
		err = h.named(err)
	}
	return out, err
}

func (h *Host) named(err error) error {
	return fmt.Errorf("%s: %w", cmp.Or(h.target.Name, h.target.Address), err)
}

func (h *Host) run(ctx context.Context, script string) ([]byte, error) {
	if strings.Contains(script, "\x00") {
		return nil, errors.New("a script cannot hold a NUL byte")
	}
	v, ctx, leave := h.enter(ctx)
	defer leave()
	if err := h.running.acquire(ctx); err != nil {
		return nil, err
	}
	defer h.running.release()
	if v.shell == nil || !v.shell.alive() {
		if err := h.openShell(ctx, v); err != nil {
			return nil, err
		}
	}
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, scriptTimeout, fmt.Errorf("no result within %s", scriptTimeout))
		defer cancel()
	}
	start := time.Now()
	out, err := v.shell.run(ctx, script)
	h.dialer.options.Log.Debug("ran a script", "host", h.target.Name, "sent", len(script), "received", len(out),
		"took", time.Since(start), "ok", err == nil)
	return out, err
}

// machine is where a shell can be started: at the other end of a link, or here.
type machine interface {
	start(ctx context.Context, command string, tty bool) (*process, error)
	login() (user string, timeout time.Duration)
}

func (h *Host) openShell(ctx context.Context, v *visit) error {
	if v.sudoRefusal != nil {
		return v.sudoRefusal
	}
	for mayReconnect := v.shell != nil; ; {
		m, err := h.machine(ctx, v)
		if err != nil {
			return err
		}
		s, err := startShell(ctx, m, h.target.Become, h.needsTTY)
		switch {
		case err == nil:
			v.shell = s
			return nil
		case errors.Is(err, errNeedsTTY) && !h.needsTTY:
			h.needsTTY, mayReconnect = true, true
		case errors.Is(err, errNoSession) && mayReconnect:
			// The last shell may still fill the only place that MaxSessions allows, or the link died unnoticed.
			mayReconnect = false
		case errors.Is(err, errSudoPassword):
			v.sudoRefusal = err
			return err
		default:
			return err
		}
	}
}

func (h *Host) machine(ctx context.Context, v *visit) (machine, error) {
	if h.target.Local {
		return localMachine{v.life, h.dialer.config.LocalUser, cmp.Or(h.target.Timeout, defaultTimeout)}, nil
	}
	return h.connect(ctx, v)
}

func (h *Host) connect(ctx context.Context, v *visit) (*link, error) {
	if err := h.connecting.acquire(ctx); err != nil {
		return nil, err
	}
	defer h.connecting.release()
	if v.loginRefusal != nil {
		return nil, v.loginRefusal
	}
	if v.link != nil && v.link.alive() {
		return v.link, nil
	}
	r, err := await(ctx, func() (*route, error) { return h.dialer.route(ctx, h.target, 0) }, nil)
	if err != nil {
		return nil, err
	}
	v.link, err = h.dialer.connect(ctx, v.life, r)
	if err != nil && !errors.Is(err, remote.ErrInterrupted) {
		v.loginRefusal = err
	}
	return v.link, err
}

// DialContext opens a TCP connection from the host. It does not wait for Run.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := h.dial(ctx, network, address)
	if err != nil {
		return nil, h.named(err)
	}
	return conn, nil
}

func (h *Host) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if !strings.HasPrefix(network, "tcp") {
		return nil, net.UnknownNetworkError(network)
	}
	v, ctx, leave := h.enter(ctx)
	defer leave()
	if h.target.Local {
		dialer := net.Dialer{Timeout: cmp.Or(h.target.Timeout, defaultTimeout)}
		return dialer.DialContext(ctx, network, address)
	}
	l, err := h.connect(ctx, v)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, l.timeout, fmt.Errorf("no answer from %s within %s", address, l.timeout))
	defer cancel()
	channel, err := l.forward(ctx, address)
	if err != nil {
		return nil, err
	}
	// An SSH channel has no deadlines, and closing it does not wake its reader. A pipe in front of it has both.
	near, far := net.Pipe()
	stop := context.AfterFunc(l.life, func() { _ = far.Close() })
	go func() {
		_, _ = io.Copy(far, channel)
		_ = far.Close()
	}()
	go func() {
		_, _ = io.Copy(channel, far)
		stop()
		_ = channel.Close()
	}()
	return near, nil
}
