// Package ssh runs scripts on hosts over SSH.
package ssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/kpmigrate/kpmigrate/internal/remote"
)

// Options connects a Dialer to the user.
type Options struct {
	Prompt func(question string) (string, error)
	Warn   func(message string)
	Log    *slog.Logger
}

// Dialer makes Hosts.
type Dialer struct{}

// NewDialer returns a Dialer.
func NewDialer(Options) *Dialer { return &Dialer{} }

// Host returns a host that connects on first use.
func (*Dialer) Host(target remote.Target) *Host { return &Host{target: target} }

// Close releases what the hosts share.
func (*Dialer) Close() error { return nil }

// Host is one machine.
type Host struct {
	target remote.Target
	mu     sync.Mutex
	client *ssh.Client
}

func (h *Host) connect() (*ssh.Client, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client != nil {
		return h.client, nil
	}
	pem, err := os.ReadFile(h.target.KeyFile)
	if err != nil {
		return nil, err
	}
	key, err := ssh.ParsePrivateKey(pem)
	if err != nil {
		return nil, err
	}
	check := ssh.InsecureIgnoreHostKey()
	if !h.target.SkipHostKeyCheck {
		if check, err = knownhosts.New(os.Getenv("HOME") + "/.ssh/known_hosts"); err != nil {
			return nil, err
		}
	}
	h.client, err = ssh.Dial("tcp", net.JoinHostPort(h.target.Address, strconv.Itoa(cmp.Or(h.target.Port, 22))),
		&ssh.ClientConfig{User: h.target.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: check})
	return h.client, err
}

// Run implements remote.Runner.
func (h *Host) Run(_ context.Context, script string) ([]byte, error) {
	client, err := h.connect()
	if err != nil {
		return nil, err
	}
	session, err := client.NewSession()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", remote.ErrInterrupted, err)
	}
	defer session.Close()
	var stderr bytes.Buffer
	session.Stdin, session.Stderr = strings.NewReader("eval "+remote.Quote(script)+" </dev/null"), &stderr
	out, err := session.Output("/bin/sh")
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		err = &remote.ExitError{Status: exit.ExitStatus(), Stderr: stderr.String()}
	}
	return out, err
}

// DialContext opens a TCP connection from the host.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	client, err := h.connect()
	if err != nil {
		return nil, err
	}
	return client.DialContext(ctx, network, address)
}

// Close drops the connection.
func (h *Host) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if client := h.client; client != nil {
		h.client = nil
		return client.Close()
	}
	return nil
}
