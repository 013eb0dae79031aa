//go:build !linux

package ssh

import "net"

func withQuickAcks(conn *net.TCPConn) net.Conn { return conn }
