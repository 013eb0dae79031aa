package scenario

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/cli"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// link puts the hosts and the API at a distance, on the fake clock.
type link struct {
	roundTrip time.Duration
	// locked is set once the run has asked for the lock. Until then the link adds nothing, because the hosts wait for the
	// reading of the API in a sync.Once, during which the fake clock stands still.
	locked atomic.Bool
}

// cross does the work at the far end.
func (l *link) cross(work func()) {
	var oneWay time.Duration
	if l.locked.Load() {
		oneWay = l.roundTrip / 2
	}
	time.Sleep(oneWay)
	work()
	time.Sleep(oneWay)
}

func (l *link) insert(system *cli.System) {
	system.API.Transport = distantAPI{l, system.API.Transport}
	open := system.OpenHost
	system.OpenHost = func(target remote.Target) remote.Connection { return distantHost{l, open(target)} }
}

type distantAPI struct {
	link *link
	near http.RoundTripper
}

func (d distantAPI) RoundTrip(request *http.Request) (response *http.Response, err error) {
	if request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/leases") {
		d.link.locked.Store(true)
	}
	d.link.cross(func() { response, err = d.near.RoundTrip(request) }) //nolint:bodyclose // the caller closes it
	return response, err
}

type distantHost struct {
	link *link
	remote.Connection
}

func (d distantHost) Run(ctx context.Context, script string) (output []byte, err error) {
	d.link.cross(func() { output, err = d.Connection.Run(ctx, script) })
	return output, err
}

// turns runs a command, and returns when each host's watchdog was first armed, and when it was stopped.
func (l *lab) turns(command string) (armed, tidied map[string]time.Time) {
	var mutex sync.Mutex
	armed, tidied = map[string]time.Time{}, map[string]time.Time{}
	o := l.tryWith(l.t.Context(), func(w sim.Write) error {
		mutex.Lock()
		defer mutex.Unlock()
		switch {
		case w.Verb == "arm" && armed[w.Host].IsZero():
			armed[w.Host] = time.Now()
		case w.Verb == "tidy":
			tidied[w.Host] = time.Now()
		}
		return nil
	}, command)
	require.Zero(l.t, o.code, o.log())
	return armed, tidied
}

func TestAFullWindowWaitsOnlyForWhatMustBeFresh(t *testing.T) {
	within(t, sim.Options{Workers: 3}, func(l *lab) {
		const roundTrip = 50 * time.Millisecond
		const handover = 1200 * time.Millisecond // see sim.Options.Lagging
		l.link = &link{roundTrip: roundTrip}
		armed, tidied := l.turns("run --to static --forks 1")
		assert.Equal(l.t, 2*roundTrip, armed["w3"].Sub(tidied["w2"]), "from one turn to the next, with one look at the host and the API between")
		assert.LessOrEqual(l.t, tidied["w3"].Sub(armed["w3"]), handover+9*roundTrip)
	})
}

func TestALookThatASlowKubeletHasMadeStaleIsRepeated(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		var once sync.Once
		o := l.tryWith(l.t.Context(), func(w sim.Write) error {
			if w.Host == "w1" {
				once.Do(func() {
					l.SetKubelet("w1", machine.Frozen)
					time.AfterFunc(3*time.Second, func() {
						l.SetKubelet("w1", machine.Running)
						l.FillNode("w1", true)
					})
				})
			}
			return nil
		}, "run --to static --limit w1")
		require.Zero(l.t, o.code, o.log())
		assert.Contains(l.t, o.String(), "changed w1: cordon the node")
		assert.Zero(l.t, l.Stats("w1").Evictions)
	})
}
