package probe

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// ThisMachine is the Client of the machine that kpmigrate runs on.
func ThisMachine() Client { return localClient{} }

type localClient struct{}

// Connect implements Client.
func (localClient) Connect(ctx context.Context, tries []Try, pace Pace) ([]Answer, error) {
	const mostOpen = 500
	answers := untried(len(tries))
	ticker := time.NewTicker(pace.Every)
	defer ticker.Stop()
	var group errgroup.Group // and not parallel.ForEach, which cannot start its items at a pace
	group.SetLimit(mostOpen)
	for i, try := range tries {
		if i > 0 && i%pace.Burst == 0 {
			<-ticker.C
		}
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			answers[i] = connectLocally(ctx, try)
			return nil
		})
	}
	_ = group.Wait() // a failure is an answer
	return answers, context.Cause(ctx)
}

func connectLocally(ctx context.Context, try Try) Answer {
	dialer := net.Dialer{Timeout: tryTimeout, KeepAlive: -1}
	switch try.Protocol {
	case DNS:
		return Untried
	case TCP, Sturdy:
		dialer.Control = stayUnseen
	}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, try.To)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	case errors.Is(err, errCannotHide), errors.Is(err, syscall.EMFILE):
		return Untried
	case err != nil:
		return Silent
	}
	defer conn.Close()
	switch {
	case try.Protocol == HTTP:
		return askHealth(conn)
	case farPort(conn) != try.To.Port():
		return Diverted
	case conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap() == try.To.Addr():
		return Own
	}
	return Connected
}

var errCannotHide = errors.New("this kernel cannot hold back an ACK")

func stayUnseen(_, _ string, raw syscall.RawConn) error {
	var failure error
	err := raw.Control(func(fd uintptr) {
		failure = errors.Join(
			unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0),
			unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	})
	if err != nil || failure != nil {
		return errCannotHide
	}
	return nil
}

// farPort is the port that the connection really went to. It asks conntrack first, since Cilium, in whose pod we may
// run, also rewrites what getpeername says.
func farPort(conn *net.TCPConn) uint16 {
	far := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	level := unix.SOL_IPV6
	if far.Addr().Unmap().Is4() {
		level = unix.SOL_IP
	}
	port := far.Port()
	raw, err := conn.SyscallConn()
	if err != nil {
		return port
	}
	_ = raw.Control(func(fd uintptr) { // it fails only on a closed socket
		// x/sys has no getter for this option. That of the MTU also reads a value that begins with a socket address.
		original, err := unix.GetsockoptIPv6MTUInfo(int(fd), level, unix.SO_ORIGINAL_DST)
		if err == nil {
			port = fromNetworkOrder(original.Addr.Port)
		}
	})
	return port
}

func fromNetworkOrder(port uint16) uint16 {
	return binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, port))
}

func askHealth(conn net.Conn) Answer {
	_ = conn.SetDeadline(time.Now().Add(tryTimeout)) // the read would fail too
	fmt.Fprint(conn, "GET /healthz HTTP/1.0\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return Silent
	}
	defer response.Body.Close()
	return Answer(strconv.Itoa(response.StatusCode))
}
