package ssh

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// withQuickAcks acknowledges data at once. Until a session starts, sshd holds back a small packet while an earlier one
// is unacknowledged, and Linux delays acknowledgements by 40 ms.
func withQuickAcks(conn *net.TCPConn) net.Conn {
	raw, err := conn.SyscallConn()
	if err != nil {
		return conn
	}
	return quickAckConn{conn, raw}
}

type quickAckConn struct {
	net.Conn
	raw syscall.RawConn
}

func (c quickAckConn) Read(p []byte) (int, error) {
	// The kernel forgets the option, so it is set before each wait.
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	return c.Conn.Read(p)
}
