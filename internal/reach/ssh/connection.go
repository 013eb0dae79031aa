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
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/shell"
)

const defaultTimeout = 10 * time.Second // Ansible's

// Connection leads to one host. It is safe for concurrent use.
type Connection struct {
	dialer     *Dialer
	target     remote.Target
	connecting *semaphore.Weighted
	relayed    atomic.Bool

	mu    sync.Mutex
	visit *visit
}

// visit is the state of a Connection between its first use and Close.
type visit struct {
	life    context.Context
	end     context.CancelCauseFunc
	session *shell.Session

	// Guarded by Connection.connecting. A refusal is remembered because trying again gets accounts and addresses locked out.
	link         *link
	loginRefusal error
}

// enter returns the current visit and a context that also ends with it.
func (c *Connection) enter(ctx context.Context) (*visit, context.Context, func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.visit == nil {
		v := &visit{}
		v.life, v.end = context.WithCancelCause(c.dialer.life)
		machine := func(ctx context.Context) (shell.Machine, error) { return c.machine(ctx, v) }
		v.session, c.visit = shell.NewSession(machine, c.target.Become, c.dialer.options.Log.With("host", c.target.Name)), v
	}
	ctx, cancel := context.WithCancelCause(ctx)
	closed := func() { cancel(errClosed) }
	if c.visit.life.Err() != nil {
		closed()
	}
	stop := context.AfterFunc(c.visit.life, closed)
	return c.visit, ctx, func() { stop(); cancel(nil) }
}

// Close drops the connection, interrupts what uses it and forgets refusals. A later call connects again.
func (c *Connection) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.visit != nil {
		c.visit.end(errClosed)
		c.visit = nil
	}
	return nil
}

// Run implements remote.Runner, as shell.Session does.
func (c *Connection) Run(ctx context.Context, script string) ([]byte, error) {
	v, ctx, leave := c.enter(ctx)
	defer leave()
	return v.session.Run(ctx, script)
}

func (c *Connection) machine(ctx context.Context, v *visit) (shell.Machine, error) {
	if c.target.Local {
		return shell.Local{Life: v.life, User: c.dialer.config.LocalUser, Timeout: cmp.Or(c.target.Timeout, defaultTimeout)}, nil
	}
	return c.connect(ctx, v)
}

func (c *Connection) connect(ctx context.Context, v *visit) (*link, error) {
	if c.connecting.Acquire(ctx, 1) != nil {
		return nil, remote.Stopped(ctx)
	}
	defer c.connecting.Release(1)
	if v.loginRefusal != nil {
		return nil, v.loginRefusal
	}
	if v.link != nil && v.link.alive() {
		return v.link, nil
	}
	r, err := remote.Await(ctx, func() (*route, error) { return c.dialer.route(ctx, c.target, 0) }, nil)
	if err != nil {
		return nil, err
	}
	c.relayed.Store(r.via != nil || r.command != "")
	v.link, err = c.dialer.connect(ctx, v.life, r)
	if err != nil && !errors.Is(err, remote.ErrInterrupted) {
		v.loginRefusal = err
	}
	return v.link, err
}

// Relayed reports whether the last login went through a jump host or a ProxyCommand.
func (c *Connection) Relayed() bool { return c.relayed.Load() }

// DialContext opens a TCP connection from the host. It does not wait for Run.
func (c *Connection) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !strings.HasPrefix(network, "tcp") {
		return nil, net.UnknownNetworkError(network)
	}
	v, ctx, leave := c.enter(ctx)
	defer leave()
	if c.target.Local {
		dialer := net.Dialer{Timeout: cmp.Or(c.target.Timeout, defaultTimeout)}
		return dialer.DialContext(ctx, network, address)
	}
	l, err := c.connect(ctx, v)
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
