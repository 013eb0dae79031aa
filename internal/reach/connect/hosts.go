// Package connect holds the connections of one command: one to each host, and one to the API.
package connect

import (
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// maxIdle bounds file descriptors, memory and a bastion's channels. Past it, a host that a run changes is dialled a
// second time.
const maxIdle = 256

// Connection leads to one host, and opens when it is first used.
type Connection interface {
	remote.Runner
	Close() error
}

// Hosts lends out connections.
type Hosts struct {
	open func(remote.Target) Connection

	mutex sync.Mutex
	hosts map[string]*lent
}

type lent struct {
	Connection
	users int
}

// NewHosts makes connections with open.
func NewHosts(open func(remote.Target) Connection) *Hosts {
	return &Hosts{open: open, hosts: map[string]*lent{}}
}

func (h *Hosts) borrow(host inventory.Host) (connection Connection, giveBack func()) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	l := h.hosts[host.Name]
	if l == nil {
		l = &lent{Connection: h.open(host.Login)}
		h.hosts[host.Name] = l
	}
	l.users++
	return l.Connection, func() {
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
	use(connection)
}

// Close ends every connection.
func (h *Hosts) Close() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, l := range h.hosts {
		_ = l.Close() // the work is over
	}
}
