package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/shell"
)

const (
	defaultAliveInterval = 10 * time.Second
	defaultAliveCount    = 3
)

var (
	errClosed = errors.New("the connection was closed")
	errLost   = errors.New("the connection was lost")
)

// wire makes any stream the net.Conn that the SSH library asks for, and notes its signs of life.
type wire struct {
	io.ReadWriteCloser
	heard, broken atomic.Bool
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.ReadWriteCloser.Read(p)
	w.heard.Store(true)
	if err != nil {
		w.broken.Store(true)
	}
	return n, err
}

func (w *wire) Write(p []byte) (int, error) {
	n, err := w.ReadWriteCloser.Write(p)
	if err != nil {
		w.broken.Store(true)
	}
	return n, err
}

func (*wire) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*wire) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*wire) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*wire) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*wire) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// link is an SSH connection that has logged in.
type link struct {
	conn    ssh.Conn
	wire    *wire
	timeout time.Duration
	doubt   error           // see hostKeyCheck
	life    context.Context // its cause says why the link ended
	end     context.CancelCauseFunc
}

func newLink(life context.Context, r *route, via *link, w *wire, conn ssh.Conn, channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) *link {
	l := &link{conn: conn, wire: w, timeout: r.timeout}
	l.life, l.end = context.WithCancelCause(life)
	context.AfterFunc(l.life, func() { _ = conn.Close() })
	interval := cmp.Or(r.Duration("ServerAliveInterval"), defaultAliveInterval)
	count := cmp.Or(r.Int("ServerAliveCountMax", 0), defaultAliveCount)
	go func() {
		if via != nil {
			defer context.AfterFunc(via.life, func() { l.end(fmt.Errorf("jump host: %w", context.Cause(via.life))) })()
		}
		l.serve(channels, requests, interval, count)
	}()
	return l
}

// serve declines what the host asks for, and ends the link when the host has gone or fallen silent.
func (l *link) serve(channels <-chan ssh.NewChannel, requests <-chan *ssh.Request, interval time.Duration, count int) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for silent := 0; ; {
		// Whatever writes gets a goroutine, because on a dead link a write can block.
		select {
		case channel, open := <-channels:
			if !open {
				l.end(errLost)
				return
			}
			go channel.Reject(ssh.Prohibited, "") //nolint:errcheck // a loss is noticed above
		case request, open := <-requests:
			if !open {
				requests = nil
			} else if request.WantReply {
				go request.Reply(false, nil) //nolint:errcheck // as above
			}
		case <-ticker.C:
			silent++
			if l.wire.heard.Swap(false) {
				silent = 0
			}
			if silent >= count {
				l.end(fmt.Errorf("%w: no answer to keep-alives for %s", errLost, time.Duration(count)*interval))
				ticker.Stop()
			} else {
				go l.conn.SendRequest("keepalive@openssh.com", true, nil) //nolint:errcheck // any answer counts
			}
		}
	}
}

// alive also asks the wire, which knows of a loss before any channel does; serve learns of it last.
func (l *link) alive() bool { return l.life.Err() == nil && !l.wire.broken.Load() }

// Login implements shell.Machine.
func (l *link) Login() shell.Login {
	return shell.Login{User: l.conn.User(), Timeout: l.timeout, Doubt: l.doubt}
}

func (l *link) open(ctx context.Context, kind string, payload []byte) (ssh.Channel, error) {
	return remote.Await(ctx, func() (ssh.Channel, error) {
		channel, requests, err := l.conn.OpenChannel(kind, payload)
		if err == nil {
			go ssh.DiscardRequests(requests)
		} else if _, answered := errors.AsType[*ssh.OpenChannelError](err); !answered {
			l.end(errLost)
			err = context.Cause(l.life)
		}
		return channel, err
	}, func(channel ssh.Channel) { _ = channel.Close() })
}

// forward opens a TCP connection from the host.
func (l *link) forward(ctx context.Context, address string) (ssh.Channel, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("the port of %q is not a number from 0 to 65535", address)
	}
	channel, err := l.open(ctx, "direct-tcpip", ssh.Marshal(struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}{host, uint32(port), "127.0.0.1", 0}))
	if rejection, ok := errors.AsType[*ssh.OpenChannelError](err); ok && rejection.Reason == ssh.Prohibited {
		return nil, fmt.Errorf("sshd does not allow forwarding to %s; see its AllowTcpForwarding and PermitOpen", address)
	}
	if err != nil {
		return nil, remote.Interrupted("connecting to %s: %w", address, err)
	}
	return channel, nil
}

// Start implements shell.Machine.
func (l *link) Start(ctx context.Context, command string, tty bool) (*shell.Process, error) {
	channel, err := l.open(ctx, "session", nil)
	if err != nil && ctx.Err() != nil {
		return nil, err
	}
	if err != nil {
		l.end(errLost)
		return nil, remote.Interrupted("%w: %w", shell.ErrNoSession, err)
	}
	go func() {
		if tty {
			// Should sshd refuse, sudo will say that there is still no terminal.
			_, _ = channel.SendRequest("pty-req", false, ssh.Marshal(struct {
				Term                         string
				Columns, Rows, Width, Height uint32
				Modes                        []byte
			}{Term: "dumb", Columns: 80, Rows: 24, Modes: []byte{ssh.ECHO, 0, 0, 0, 0, 0}}))
		}
		if ok, _ := channel.SendRequest("exec", true, ssh.Marshal(struct{ Command string }{command})); !ok {
			_ = channel.Close()
		}
	}()
	return &shell.Process{
		Life: l.life, Stdin: channel, Stdout: channel, Stderr: channel.Stderr(),
		Close: func() { _ = channel.Close() },
		// The host ends a session in the same way whether sudo refused or the link is going down. Only a round trip tells.
		Lost: func(ctx context.Context) error {
			_, err := remote.Await(ctx, func() (bool, error) {
				ok, _, err := l.conn.SendRequest("keepalive@openssh.com", true, nil)
				return ok, err
			}, nil)
			if err != nil {
				return remote.Interrupted("%w before the shell was ready", errLost)
			}
			return nil
		},
	}, nil
}
