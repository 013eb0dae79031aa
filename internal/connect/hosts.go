// Package connect holds the connections of one command: one to each host, and one to the API.
package connect

import (
	"slices"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// maxIdle bounds file descriptors, memory and a bastion's channels. Past it, the connection that has rested longest
// is closed.
const maxIdle = 256

// Hosts lends out connections.
type Hosts struct {
	open func(remote.Target) remote.Connection

	mutex sync.Mutex
	hosts map[string]*lent
	idle  []string // the longest at rest first
}

type lent struct {
	remote.Connection
	users int
}

// NewHosts makes connections with open.
func NewHosts(open func(remote.Target) remote.Connection) *Hosts {
	return &Hosts{open: open, hosts: map[string]*lent{}}
}

func (h *Hosts) borrow(host inventory.Host) (connection remote.Connection, giveBack func()) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	l := h.hosts[host.Name]
	if l == nil {
		l = &lent{Connection: h.open(host.Login)}
		h.hosts[host.Name] = l
	}
	l.users++
	h.idle = slices.DeleteFunc(h.idle, func(name string) bool { return name == host.Name })
	return l.Connection, func() {
		if surplus := h.giveBack(host.Name); surplus != nil {
			_ = surplus.Close() // nothing is in flight
		}
	}
}

func (h *Hosts) giveBack(name string) (surplus remote.Connection) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.hosts[name].users--
	if h.hosts[name].users == 0 {
		h.idle = append(h.idle, name)
	}
	if len(h.idle) > maxIdle {
		surplus = h.hosts[h.idle[0]].Connection
		delete(h.hosts, h.idle[0])
		h.idle = h.idle[1:]
	}
	return surplus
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
