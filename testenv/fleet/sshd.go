//go:build linux

package fleet

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"golang.org/x/crypto/ssh"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/shell"
)

// Conditions are the state of the network and of the simulated hosts.
type Conditions struct {
	Latency time.Duration // of one round trip to a host
	// FailureRate is the share of scripts whose connection drops: half of them before they run, half after.
	FailureRate float64
	Silent      []string // hosts that take a connection and never speak
	Stuck       []string // hosts that let a user in and never finish a script
}

// Set changes the conditions for new connections.
func (f *Fleet) Set(conditions Conditions) { f.conditions.Store(&conditions) }

func (h *host) listen(listener net.Listener) (err error) {
	h.key, h.keyPEM, err = newSSHKey()
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{PublicKeyCallback: func(client ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if client.User() != User || !bytes.Equal(key.Marshal(), h.fleet.operator.PublicKey().Marshal()) {
			return nil, errors.New("not the operator")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(h.key)
	h.fleet.accept(listener, func(conn net.Conn) {
		if real := h.openSSH.Load(); real == nil {
			h.serve(conn, config)
		} else {
			select {
			case *real <- conn.(*net.TCPConn):
			case <-h.fleet.life.Done():
			}
		}
	})
	return nil
}

// accept serves each connection until the fleet ends.
func (f *Fleet) accept(listener net.Listener, serve func(net.Conn)) {
	context.AfterFunc(f.life, func() { _ = listener.Close() })
	f.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			f.running.Go(func() { serve(conn) })
		}
	})
}

// connection is one client's visit.
type connection struct {
	*host
	*Conditions
	wire     net.Conn
	loggedIn int // the wire's round trips at that moment
}

func (h *host) serve(conn net.Conn, config *ssh.ServerConfig) {
	c := &connection{host: h, Conditions: h.fleet.conditions.Load(), wire: conn}
	defer context.AfterFunc(h.fleet.life, func() { _ = conn.Close() })()
	if c.Latency > 0 {
		c.wire = delay(conn, c.Latency/2)
	}
	defer c.wire.Close()
	if slices.Contains(c.Silent, h.name) {
		_, _ = io.Copy(io.Discard, c.wire)
		return
	}
	_, channels, requests, err := ssh.NewServerConn(c.wire, config)
	if err != nil {
		return
	}
	c.loggedIn = roundTrips(c.wire)
	h.work.Lock()
	h.logins++
	h.work.Unlock()
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		if offer.ChannelType() != "session" {
			_ = offer.Reject(ssh.Prohibited, "a simulated host has only sessions")
		} else if channel, requests, err := offer.Accept(); err == nil {
			go c.session(channel, requests)
		}
	}
}

// A simulated host has no shell. It knows the command that starts one, and the frame around each script.
var (
	greeting             = regexp.MustCompile(`sudo .*printf %s-ready (\w+);`)
	frameStart, frameEnd = framePatterns()
)

func framePatterns() (start string, end *regexp.Regexp) {
	start, rest, _ := strings.Cut(string(shell.Frame("SCRIPT", "MARKER", false)), remote.Quote("SCRIPT"))
	_, start, _ = strings.Cut(start, "\n") // the first line is only for bash
	return start, regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(rest), "MARKER", `(\w+)`) + "$")
}

func (c *connection) session(channel ssh.Channel, requests <-chan *ssh.Request) {
	defer channel.Close()
	request := <-requests
	go ssh.DiscardRequests(requests)
	if request == nil || request.Reply(request.Type == "exec", nil) != nil {
		return
	}
	token := greeting.FindSubmatch(request.Payload)
	if token == nil {
		fmt.Fprintln(channel.Stderr(), "a simulated host runs only kpmigrate's shell, through sudo")
		return
	}
	fmt.Fprintf(channel, "%s-ready", token[1])
	for input := bufio.NewReader(channel); ; {
		script, marker, err := readFrame(input)
		if err != nil {
			return
		}
		if !slices.Contains(c.Stuck, c.name) {
			c.answer(channel, script, marker)
		}
	}
}

func (c *connection) answer(channel ssh.Channel, script, marker string) {
	luck := rand.Float64()
	var output []byte
	var err error
	if luck >= c.FailureRate/2 {
		output, err = c.run(script)
	}
	if luck < c.FailureRate {
		_ = c.wire.Close()
		return
	}
	exit := &remote.ExitError{}
	if err != nil && !errors.As(err, &exit) {
		exit = &remote.ExitError{Status: 1, Stderr: err.Error()}
	}
	c.work.Lock()
	c.roundTrips = max(c.roundTrips, roundTrips(c.wire)-c.loggedIn)
	c.work.Unlock()
	fmt.Fprintf(channel, "%s%s%d%[2]s", output, marker, exit.Status)
	fmt.Fprint(channel.Stderr(), exit.Stderr, marker)
}

// readFrame returns the next script, and the marker that is to end its output.
func readFrame(input *bufio.Reader) (script, marker string, err error) {
	var frame strings.Builder
	for {
		line, err := input.ReadString('\n')
		if err != nil {
			return "", "", err
		}
		frame.WriteString(line)
		if end := frameEnd.FindStringSubmatch(line); end != nil {
			_, quoted, _ := strings.Cut(frame.String(), frameStart)
			words, err := shellquote.Split(strings.TrimSuffix(quoted, end[0]))
			return strings.Join(words, ""), end[1], err
		}
	}
}
