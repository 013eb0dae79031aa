package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"golang.org/x/crypto/ssh"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	bastionHandshakes = 64              // logins in flight through one jump host
	bastionRest       = 2 * time.Second // how long a jump host's failure answers for all the hosts behind it
	commandAttempts   = 3               // a ProxyCommand that ends at once is more likely broken than turned away
)

// errDropped is how sshd turns connections away once MaxStartups is reached.
var errDropped = errors.New("the connection was closed before the key exchange")

// clock bounds a login, leaving out the time that the user takes to answer a question.
type clock struct {
	timer   *time.Timer
	timeout time.Duration
}

func (c clock) pause() (resume func()) {
	c.timer.Stop()
	return func() { c.timer.Reset(c.timeout) }
}

// connect logs in. ctx bounds the login, and life the link that it returns.
func (d *Dialer) connect(ctx, life context.Context, r *route) (*link, error) {
	var via *link
	if r.via != nil {
		b := d.bastions.Get(r.via.id(), func() *bastion { return &bastion{handshakes: semaphore.NewWeighted(bastionHandshakes)} })
		if b.handshakes.Acquire(ctx, 1) != nil {
			return nil, remote.Stopped(ctx)
		}
		defer b.handshakes.Release(1)
		var err error
		via, err = b.connect(ctx, d, r.via)
		if err != nil {
			return nil, fmt.Errorf("jump host: %w", err)
		}
	}
	start := time.Now()
	l, err := d.loginPatiently(ctx, life, r, via)
	if err != nil {
		return nil, fmt.Errorf("ssh to %s: %w", r, err)
	}
	d.options.Log.Debug("logged in", "to", r.String(), "server", remote.Printable(string(l.conn.ServerVersion())), "took", time.Since(start))
	return l, nil
}

func (d *Dialer) loginPatiently(ctx, life context.Context, r *route, via *link) (l *link, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(r.timeout, func() {
		cancel(fmt.Errorf("no login within %s; check that the host is up and reachable, or raise ansible_ssh_timeout", r.timeout))
	})
	defer timer.Stop()
	hostKeys := d.hostKeyCheck(r)
	attempts := 0
	// The timer ends the retries, since it leaves out the time that the user takes.
	err = wait.Retry(ctx, 24*time.Hour, func(ctx context.Context) error {
		attempts++
		l, err = d.login(ctx, life, r, via, hostKeys, clock{timer, r.timeout})
		if errors.Is(err, errOtherKeyType) {
			l, err = d.login(ctx, life, r, via, hostKeys, clock{timer, r.timeout})
		}
		if !errors.Is(err, errDropped) || r.command != "" && attempts >= commandAttempts {
			return err
		}
		d.options.Log.Debug("turned away, trying again", "to", r.String(), "attempt", attempts)
		return wait.Pendingf("%w, %d times (see sshd's MaxStartups)", err, attempts)
	})
	if err != nil && ctx.Err() != nil {
		return nil, remote.Interrupted("%w", err)
	}
	return l, err
}

// login makes one attempt.
func (d *Dialer) login(ctx, life context.Context, r *route, via *link, hostKeys *hostKeyCheck, c clock) (*link, error) {
	config, err := clientConfig(r, hostKeys)
	if err != nil {
		return nil, err
	}
	stream, err := d.openStream(ctx, r, via)
	if err != nil {
		return nil, err
	}
	w := &wire{ReadWriteCloser: stream}
	auth := &authenticator{dialer: d, route: r, clock: c, wire: w, keys: hostKeys}
	config.AuthCallback = auth.next
	config.BannerCallback = func(text string) error { auth.banner = text; return nil }
	l, err := remote.Await(ctx, func() (*link, error) {
		conn, channels, requests, err := ssh.NewClientConn(w, r.address(), config)
		if err != nil {
			return nil, explainHandshake(err, auth.started, stream)
		}
		return newLink(life, r, via, w, conn, channels, requests), nil
	}, func(l *link) { l.end(errClosed) })
	if err != nil {
		go w.Close() // through a jump host, closing can block
		return nil, err
	}
	l.doubt = hostKeys.doubt
	return l, nil
}

func clientConfig(r *route, hostKeys *hostKeyCheck) (*ssh.ClientConfig, error) {
	config := &ssh.ClientConfig{User: r.User(), HostKeyCallback: hostKeys.verify}
	config.SetDefaults()
	good, weak := ssh.SupportedAlgorithms(), ssh.InsecureAlgorithms()
	config.HostKeyAlgorithms = hostKeyAlgorithms()
	for _, kind := range []struct {
		keyword    string
		list       *[]string
		good, weak []string
	}{
		{"KexAlgorithms", &config.KeyExchanges, append(good.KeyExchanges, "curve25519-sha256@libssh.org"), weak.KeyExchanges},
		{"Ciphers", &config.Ciphers, good.Ciphers, weak.Ciphers},
		{"MACs", &config.MACs, good.MACs, weak.MACs},
		{"HostKeyAlgorithms", &config.HostKeyAlgorithms, good.HostKeys, weak.HostKeys},
	} {
		*kind.list = r.Algorithms(kind.keyword, *kind.list, slices.Concat(kind.good, kind.weak))
		if len(*kind.list) == 0 {
			return nil, fmt.Errorf("%s allows nothing that is supported; add one of %s", kind.keyword, strings.Join(kind.good, ", "))
		}
	}
	hostKeys.putKnownFirst(config.HostKeyAlgorithms)
	return config, nil
}

// refusal is a handshake error that trying again would not cure.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refused(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

func explainHandshake(err error, authenticating bool, stream io.Closer) error {
	if final, ok := errors.AsType[refusal](err); ok {
		return final
	}
	if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
		return fmt.Errorf("%w; allow one of the host's in ssh_config", mismatch)
	}
	cause := remote.Printable(strings.TrimPrefix(err.Error(), "ssh: handshake failed: "))
	switch command, proxied := stream.(*proxyCommand); {
	case authenticating && strings.Contains(cause, "ssh: disconnect"): // the library does not export this error
		return fmt.Errorf("the login was refused (%s); name the right key with ansible_ssh_private_key_file or IdentityFile", cause)
	case authenticating:
		return remote.Interrupted("the connection was lost during the login: %s", cause)
	case proxied:
		return remote.Interrupted("%w; ProxyCommand said: %q", errDropped, command.complaint())
	}
	return remote.Interrupted("%w (%s)", errDropped, cause)
}

func (d *Dialer) openStream(ctx context.Context, r *route, via *link) (io.ReadWriteCloser, error) {
	switch {
	case via != nil:
		stream, err := via.forward(ctx, r.address())
		if err != nil {
			return nil, fmt.Errorf("through %s: %w", r.via, err)
		}
		return stream, nil
	case r.command != "":
		return startProxyCommand(r.command)
	}
	var dialer net.Dialer
	if ip := net.ParseIP(r.Get("BindAddress")); ip != nil {
		dialer.LocalAddr = &net.TCPAddr{IP: ip}
	}
	network := "tcp"
	switch r.Get("AddressFamily") {
	case "inet":
		network = "tcp4"
	case "inet6":
		network = "tcp6"
	}
	conn, err := dialer.DialContext(ctx, network, r.address())
	dns, _ := errors.AsType[*net.DNSError](err)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, remote.Stopped(ctx)
	case dns != nil && dns.IsNotFound:
		return nil, fmt.Errorf("%w; correct the name or set ansible_host", dns)
	}
	return nil, remote.Interrupted("%w; check the address and port, and that sshd is running", err)
}

// bastion is the one connection to a jump host.
type bastion struct {
	handshakes *semaphore.Weighted

	mu     sync.Mutex
	latest *bastionLogin
}

type bastionLogin struct {
	done  chan struct{} // closed once the other fields are set
	link  *link
	err   error
	ended time.Time
}

func (b *bastion) connect(ctx context.Context, d *Dialer, r *route) (*link, error) {
	b.mu.Lock()
	if b.latest == nil || b.latest.stale() {
		login := &bastionLogin{done: make(chan struct{})}
		b.latest = login
		go func() { // others wait for it too, so it outlives ctx
			login.link, login.err = d.connect(d.life, d.life, r)
			login.ended = time.Now()
			close(login.done)
		}()
	}
	login := b.latest
	b.mu.Unlock()
	select {
	case <-login.done:
		return login.link, login.err
	case <-ctx.Done():
		return nil, remote.Stopped(ctx)
	}
}

func (b *bastionLogin) stale() bool {
	select {
	case <-b.done:
	default:
		return false
	}
	if b.err != nil {
		return errors.Is(b.err, remote.ErrInterrupted) && time.Since(b.ended) > bastionRest
	}
	return !b.link.alive()
}
