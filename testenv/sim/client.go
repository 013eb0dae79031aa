package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// Write is one request that is meant to change the API or a host.
type Write struct {
	N           int      // counts this client's writes from 1
	Host        string   // empty for the API
	Ref         kube.Ref // zero for a host
	Verb        string   // the API's verb, or the script's operation
	Description string
	Done        bool // false before the write, true after
}

func (w Write) String() string { return w.Description }

// Record reports whether the write is to the lock or the record.
func (w Write) Record() bool { return isRecord(w.Ref) }

// Hook is called before and after every write. An error from before prevents the write, and one from after loses its
// reply. An error of package apierrors is sent as the API's answer. A hook may sleep, and may call the World.
type Hook func(Write) error

// ErrKilled, when a Hook returns it, makes every later call of that client fail.
var ErrKilled = errors.New("the process was killed")

// KillAt returns a hook that kills its client before or after its nth write.
func KillAt(n int, after bool) Hook {
	return func(w Write) error {
		if w.N == n && w.Done == after {
			return ErrKilled
		}
		return nil
	}
}

// Client is the access that one process has to the world.
type Client struct {
	world  *World
	hook   Hook
	writes atomic.Int64
	killed atomic.Bool
}

// Client returns a new client. The hook may be nil.
func (w *World) Client(hook Hook) *Client { return &Client{world: w, hook: hook} }

// Kill makes every later call fail with ErrKilled.
func (c *Client) Kill() { c.killed.Store(true) }

// Killed reports whether Kill or the hook has ended the client.
func (c *Client) Killed() bool { return c.killed.Load() }

// Writes counts the writes that the client has tried.
func (c *Client) Writes() int { return int(c.writes.Load()) }

// Config is for kube.NewClient.
func (c *Client) Config() *rest.Config { return &rest.Config{Host: Server, Transport: c} }

func (c *Client) notify(write *Write) error {
	if c.Killed() {
		return ErrKilled
	}
	if write == nil || c.hook == nil {
		return nil
	}
	err := c.hook(*write)
	if errors.Is(err, ErrKilled) {
		c.Kill()
	}
	return err
}

// call runs one request between the hooks. For a read, write is nil.
func (c *Client) call(ctx context.Context, write *Write, reachable func() error, act func() ([]byte, error)) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if write != nil && !c.Killed() {
		write.N = int(c.writes.Add(1))
	}
	if err := c.notify(write); err != nil {
		return nil, err
	}
	reply, err := func() ([]byte, error) {
		defer c.world.enter()()
		if c.Killed() {
			return nil, ErrKilled
		}
		if err := reachable(); err != nil {
			return nil, err
		}
		reply, err := act()
		if write != nil {
			write.Done = true
			c.world.mostShellPods = max(c.world.mostShellPods, c.world.shellPods())
			if !isShellPod(write.Ref) {
				c.world.writes = append(c.world.writes, *write)
			}
			if !write.Record() {
				c.world.settle()
			}
		}
		return reply, err
	}()
	if write != nil && write.Done {
		if err := c.notify(write); err != nil {
			return nil, err
		}
	}
	return reply, err
}

// RoundTrip serves the Kubernetes API.
func (c *Client) RoundTrip(in *http.Request) (*http.Response, error) {
	var body []byte
	if in.Body != nil {
		defer in.Body.Close()
		var err error
		body, err = io.ReadAll(in.Body)
		if err != nil {
			return nil, err
		}
	}
	r := parseRequest(in.Method, in.URL, body)
	var write *Write
	if r.writes() {
		write = &Write{Ref: r.ref, Verb: r.verb}
		if r.ref.Name == "" {
			meta := kube.Object(body).Meta()
			write.Ref.Name = meta.Name + meta.GenerateName
		}
		write.Description = r.verb + " " + write.Ref.String()
		if r.subresource != "" {
			write.Description += " " + r.subresource
		}
	}
	reply, err := c.call(in.Context(), write, func() error {
		if c.world.apiDown {
			return errors.New("dial tcp " + apiHost + ":6443: connect: connection refused")
		}
		return nil
	}, func() ([]byte, error) { return c.world.serve(r) })
	code := http.StatusOK
	if failure := apierrors.APIStatus(nil); errors.As(err, &failure) {
		code, reply = statusJSON(failure)
	} else if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: code, Request: in, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(reply)),
	}, nil
}

// Host returns the runner of the host with this name or address. An unknown host is unreachable.
func (c *Client) Host(name string) remote.Runner { return runner{c, name} }

// OpenHost stands in for SSH.
func (c *Client) OpenHost(target remote.Target) remote.Connection {
	defer c.world.enter()()
	if h := c.world.findHost(target.Address); h != nil {
		return runner{c, h.Machine.Name}
	}
	return runner{c, target.Name}
}

// OpenPod stands in for exec.
func (c *Client) OpenPod(pod string) remote.Connection { return podRunner{c, pod} }

type runner struct {
	*Client
	name string
}

func (runner) Close() error { return nil }

func (r runner) Run(ctx context.Context, text string) ([]byte, error) {
	return r.runOn(ctx, r.name, text, func(h *host) error {
		if h == nil || h.unreachable {
			return fmt.Errorf("dial tcp %s:22: connect: no route to host", r.name)
		}
		if h.Windows {
			return &remote.ExitError{Status: 1, Stderr: "'sh' is not recognized as an internal or external command\n"}
		}
		return nil
	})
}

func (c *Client) runOn(ctx context.Context, name, text string, reachable func(*host) error) ([]byte, error) {
	script := machine.Parse(text)
	var write *Write
	if script.Writes() {
		write = &Write{Host: name, Verb: script.Operation, Description: name + ": " + script.String()}
	}
	var h *host
	return c.call(ctx, write, func() error {
		h = c.world.findHost(name)
		return reachable(h)
	}, func() ([]byte, error) {
		h.Sync(cluster{c.world}, c.world.clock)
		return h.Run(ctx, cluster{c.world}, script)
	})
}
