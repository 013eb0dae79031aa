// Package ssh logs in to hosts as OpenSSH would. A Dialer holds what hosts have in common, and a Connection holds one
// host's link and its shell.
package ssh

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"sync"

	"golang.org/x/sync/semaphore"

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

// Dialer shares keys, the agent, known_hosts, ssh_config and connections to jump hosts among its Connections.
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

// To returns a connection that opens on first use.
func (d *Dialer) To(target remote.Target) *Connection {
	return &Connection{dialer: d, target: target, connecting: semaphore.NewWeighted(1)}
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
