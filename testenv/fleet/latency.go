//go:build linux

package fleet

import (
	"bytes"
	"net"
	"sync/atomic"
	"time"
)

// slowConn is the host's end of a link with latency. It counts round trips by cause and not by the clock, so a busy
// machine does not add any: what the client sends belongs to the trip after that of the last answer it was given.
type slowConn struct {
	net.Conn
	heard, answered atomic.Int64 // the trip that each direction has last delivered
}

func delay(client net.Conn, oneWay time.Duration) net.Conn {
	near, far := net.Pipe()
	c := &slowConn{Conn: near}
	go carry(far, client, oneWay, func() int64 { return c.answered.Load() + 1 }, &c.heard)
	go carry(client, far, oneWay, c.heard.Load, &c.answered)
	return c
}

// roundTrips is 0 for a link without latency.
func roundTrips(conn net.Conn) int {
	if c, slow := conn.(*slowConn); slow {
		return int(c.heard.Load())
	}
	return 0
}

func carry(to, from net.Conn, oneWay time.Duration, trip func() int64, delivered *atomic.Int64) {
	type packet struct {
		data []byte
		due  time.Time
		trip int64
	}
	packets := make(chan packet, 256)
	defer close(packets)
	go func() {
		defer to.Close()
		for p := range packets {
			time.Sleep(time.Until(p.due))
			delivered.Store(p.trip)
			_, _ = to.Write(p.data) // the other direction notices a closed link
		}
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(oneWay), trip()}
	}
}
