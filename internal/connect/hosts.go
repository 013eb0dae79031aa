// Package connect holds the connections of one command: one to each host, and one to the API.
package connect

import (
	"slices"
	"sync"
	"syscall"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
)

const (
	// maxKept is the most hosts whose connections all stay open until the command ends. Memory sets it.
	maxKept = 1200
	// maxIdle bounds the connections at rest that are not kept. Past it, the one that has rested longest is closed.
	maxIdle = 256
)

// Relay is a remote.Connection that may go through a jump host or a ProxyCommand. Such a one is never kept: it holds a
// process here, or one of the 1,024 files that the jump host's sshd may usually open.
type Relay interface {
	Relayed() bool
}

// Hosts lends out connections.
type Hosts struct {
	open  func(remote.Target) remote.Connection
	keeps bool // no direct connection is closed before Close, so that no host is logged in to twice

	mutex sync.Mutex
	hosts map[string]*lent
	idle  []string // the longest at rest first
}

type lent struct {
	remote.Connection
	users int
}

// NewHosts makes connections with open, to about so many hosts.
func NewHosts(open func(remote.Target) remote.Connection, count int) *Hosts {
	return &Hosts{open: open, keeps: count <= maxKept && mayOpenFiles(2*count), hosts: map[string]*lent{}}
}

func mayOpenFiles(count int) bool {
	var files syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return err == nil && files.Cur >= uint64(count)
}

func (l *lent) isRelayed() bool {
	relay, mayBe := l.Connection.(Relay)
	return mayBe && relay.Relayed()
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
	l := h.hosts[name]
	l.users--
	kept := h.keeps && !l.isRelayed()
	if l.users == 0 && !kept {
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
