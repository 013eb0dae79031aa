package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netns"
)

// network is one of the lab's network namespaces: a node's, or lan.
type network string

// lan is the operator's side. It routes between the nodes and has no way out of the machine.
const lan network = "lan"

func (n network) path() string { return "/run/netns/kplab-" + string(n) }

// enter moves this goroutine into the namespace until leave is called, which may be done more than once.
func (n network) enter() (leave func(), err error) {
	target, err := netns.GetFromPath(n.path())
	if err != nil {
		return nil, fmt.Errorf("the network of %s is down: %w", n, err)
	}
	defer target.Close()
	runtime.LockOSThread()
	home, err := netns.Get()
	if err == nil {
		err = netns.Set(target)
		if err != nil {
			home.Close()
		}
	}
	if err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf("entering the network of %s: %w", n, err)
	}
	return sync.OnceFunc(func() {
		defer home.Close()
		// A thread that cannot return stays locked, and ends with its goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
	}), nil
}

// socketSwap puts another IPv4 socket in the place of one that has not connected yet.
type socketSwap func(protocol string, fd int) error

// socketSwaps has one for each network that DialFromCgroups has reached.
var socketSwaps sync.Map

func (n network) dial(ctx context.Context, protocol, address string) (net.Conn, error) {
	// A name would be resolved, and dialled, by other goroutines: outside the lab.
	if host, _, err := net.SplitHostPort(address); err != nil || net.ParseIP(host) == nil {
		return nil, fmt.Errorf("%q is not an IP address and port: the lab has no DNS", address)
	}
	leave, err := n.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	// A socket keeps the namespace it was made in, so the thread is free again before the slow part.
	dialer := net.Dialer{KeepAlive: -1, Control: func(protocol, _ string, socket syscall.RawConn) (swapErr error) {
		leave()
		swap, swaps := socketSwaps.Load(n)
		if !swaps {
			return nil
		}
		err := socket.Control(func(fd uintptr) { swapErr = swap.(socketSwap)(protocol, int(fd)) })
		return cmp.Or(err, swapErr)
	}}
	return dialer.DialContext(ctx, protocol, address)
}

func (n network) listen(address string) (net.Listener, error) {
	leave, err := n.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}

func (n network) httpClient() *http.Client {
	return &http.Client{
		Timeout:   requestTimeout,
		Transport: &http.Transport{DialContext: n.dial, DisableKeepAlives: true, DisableCompression: true},
	}
}

// requestTimeout is when a request inside the lab counts as lost.
const requestTimeout = 3 * time.Second

// Listen opens a port inside a node, for a server that runs in the test.
func (c *Cluster) Listen(node, address string) (net.Listener, error) {
	if err := c.checkNode(node); err != nil {
		return nil, err
	}
	return network(node).listen(address)
}
