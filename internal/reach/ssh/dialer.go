// Package ssh runs scripts on hosts, over SSH or locally, and gains privileges with sudo.
//
// A Dialer holds what hosts have in common. A Host holds one connection and, on it, one long-lived shell, so that
// the login and sudo are paid for once and each script costs one round trip.
package ssh

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/crypto/ssh"

	"github.com/kpmigrate/kpmigrate/internal/base/memo"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/ssh/sshconfig"
)

// Options connects a Dialer to the user. Every field may be nil.
type Options struct {
	// Prompt asks for a secret: a key's passphrase, or a jump host's password or code. Calls do not overlap.
	Prompt func(question string) (string, error)
	// Warn is given each message once.
	Warn func(message string)
	// Log receives debug detail, and never a script or a secret.
	Log *slog.Logger
}

// Dialer shares keys, the agent, known_hosts, ssh_config and connections to jump hosts among its Hosts.
type Dialer struct {
	options Options
	config  *sshconfig.Resolver
	life    context.Context // every connection and process ends with it
	end     context.CancelCauseFunc

	keyFiles   memo.Map[*keyFile]         // by path
	certs      memo.Map[*ssh.Certificate] // by path
	agents     memo.Map[[]identity]       // by socket
	knownHosts memo.Map[*knownHosts]      // by path
	bastions   memo.Map[*bastion]         // by route.id
	warnings   memo.Map[struct{}]
	terminal   sync.Mutex
}

// NewDialer returns a Dialer that looks for ~/.ssh under $HOME.
func NewDialer(options Options) *Dialer {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	config := &sshconfig.Resolver{Home: os.Getenv("HOME"), LocalUser: os.Getenv("USER"), SystemFile: "/etc/ssh/ssh_config"}
	if account, err := user.Current(); err == nil {
		config.LocalUser = account.Username
		if config.Home == "" {
			config.Home = account.HomeDir
		}
	}
	d := &Dialer{options: options, config: config}
	d.life, d.end = context.WithCancelCause(context.Background())
	return d
}

// Host returns a host that connects on first use.
func (d *Dialer) Host(target remote.Target) *Host {
	return &Host{dialer: d, target: target, running: make(semaphore, 1), connecting: make(semaphore, 1)}
}

// Close drops every connection, for good.
func (d *Dialer) Close() error {
	d.end(errClosed)
	return nil
}

func (d *Dialer) warn(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	d.warnings.Get(message, func() struct{} {
		if d.options.Warn != nil {
			d.options.Warn(message)
		}
		return struct{}{}
	})
}

func (d *Dialer) prompt(question string) (string, error) {
	d.terminal.Lock()
	defer d.terminal.Unlock()
	return d.options.Prompt(question)
}

// semaphore is a lock whose waiters can give up.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	if ctx.Err() != nil {
		return stopped(ctx)
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return stopped(ctx)
	}
}

func (s semaphore) release() { <-s }

// await gives a context to a call that takes none. If the call succeeds too late, its result is discarded.
func await[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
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
		return zero, stopped(ctx)
	}
}

// passingError is remote.ErrInterrupted in more precise words.
type passingError struct{ error }

func (e passingError) Unwrap() []error { return []error{e.error, remote.ErrInterrupted} }

func interrupted(format string, args ...any) error { return passingError{fmt.Errorf(format, args...)} }

func stopped(ctx context.Context) error { return passingError{context.Cause(ctx)} }

// printable makes the end of a host's words fit into one line of a message.
func printable(text string) string {
	const limit = 600
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if len(text) > limit {
		text = "..." + text[len(text)-limit:]
	}
	return strings.ToValidUTF8(text, "")
}
