// Package connect holds the connections of one command: one to each host, and one to the API.
package connect

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
)

const (
	// maxIdle bounds file descriptors, memory and a bastion's channels. Past it, a host that a run changes is dialled
	// a second time.
	maxIdle = 256
	// scriptTimeout allows for pulling an image, or cleaning a large rule set.
	scriptTimeout = 10 * time.Minute
)

// Host is a connection that opens when it is first used.
type Host interface {
	remote.Runner
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	Close() error
}

// Hosts lends out connections.
type Hosts struct {
	open func(remote.Target) Host

	mutex sync.Mutex
	hosts map[string]*lent
}

type lent struct {
	Host
	users int
}

// NewHosts makes connections with open.
func NewHosts(open func(remote.Target) Host) *Hosts {
	return &Hosts{open: open, hosts: map[string]*lent{}}
}

func (h *Hosts) borrow(host inventory.Host) (connection Host, giveBack func()) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	l := h.hosts[host.Name]
	if l == nil {
		l = &lent{Host: h.open(host.Login)}
		h.hosts[host.Name] = l
	}
	l.users++
	return l.Host, func() {
		h.mutex.Lock()
		l.users--
		surplus := l.users == 0 && len(h.hosts) > maxIdle
		if surplus {
			delete(h.hosts, host.Name)
		}
		h.mutex.Unlock()
		if surplus {
			_ = l.Close() // nothing is in flight
		}
	}
}

// Visit calls use with the host's one connection.
func (h *Hosts) Visit(host inventory.Host, use func(remote.Runner)) {
	connection, giveBack := h.borrow(host)
	defer giveBack()
	use(remote.RunnerFunc(func(ctx context.Context, script string) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, scriptTimeout)
		defer cancel()
		return connection.Run(ctx, script)
	}))
}

// Close ends every connection.
func (h *Hosts) Close() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, l := range h.hosts {
		_ = l.Close() // the work is over
	}
}
