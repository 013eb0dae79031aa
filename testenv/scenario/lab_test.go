package scenario

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/cli"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // thousands of short runs on a small heap
	debug.SetMemoryLimit(3 << 30)
	os.Exit(m.Run())
}

// lab is a world and an operator's machine.
type lab struct {
	*sim.World
	t          *testing.T
	dir        string
	settings   []string // of the inventory
	inventory  string   // in place of the world's
	viaPods    bool
	terminal   io.Reader
	ownTimeout bool  // commands get no --wait-timeout but their own
	link       *link // nil where everything answers at once
}

// within runs a test on the fake clock, where a time-out costs nothing.
func within(t *testing.T, options sim.Options, test func(l *lab)) {
	t.Helper()
	t.Parallel()
	if options.Workers == 0 {
		options.Workers = 2
	}
	options.Lagging = true
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) { test(&lab{World: sim.New(options), t: t, dir: dir}) })
}

func (l *lab) clone() *lab {
	return &lab{World: l.Clone(), t: l.t, dir: l.dir, settings: l.settings, inventory: l.inventory, viaPods: l.viaPods, terminal: l.terminal, ownTimeout: l.ownTimeout}
}

type outcome struct {
	code           int
	stdout, stderr string
}

// String folds white space, so that a test need not know where lines wrap.
func (o outcome) String() string { return strings.Join(strings.Fields(o.stdout+" "+o.stderr), " ") }

func (o outcome) log() string { return o.stdout + o.stderr }

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(data)
}

func (l *lab) tryWith(ctx context.Context, hook sim.Hook, command string) outcome {
	path := filepath.Join(l.dir, "hosts.yaml")
	text := []byte(cmp.Or(l.inventory, l.Inventory(l.settings...)))
	if old, _ := os.ReadFile(path); !bytes.Equal(old, text) {
		require.NoError(l.t, os.WriteFile(path, text, 0o600))
	}
	args := strings.Fields("kpmigrate " + command)
	if !l.ownTimeout {
		args = slices.Insert(args, 2, "--wait-timeout=20s")
	}
	if l.inventory != noInventory {
		args = append(args, "-i", path)
	}
	if l.viaPods {
		args = append(args, "--via-pods", "--no-ssh")
	}
	client := l.Client(hook)
	var stdout, stderr lockedBuffer
	system := cli.System{
		Args:  args,
		Stdin: cmp.Or[io.Reader](l.terminal, strings.NewReader("")), Stdout: &stdout, Stderr: &stderr,
		Getenv: func(name string) string { return map[string]string{"USER": "ops"}[name] },
		OpenHost: func(target remote.Target) remote.Connection {
			assert.NotContains(l.t, args, "--no-ssh", "%s was dialled all the same", target.Name)
			return client.OpenHost(target)
		},
		OpenPod: client.OpenPod,
		Outside: client,
		API:     client.Config(),
	}
	if l.link != nil {
		l.link.insert(&system)
	}
	code := cli.Main(ctx, system)
	if changes := args[1] == "run" || args[1] == "rollback"; changes && hook == nil && !slices.Contains(args, "--dry-run") {
		require.Zero(l.t, l.ShellPods(), "pods are left after %s", command)
	}
	return outcome{code, stdout.String(), stderr.String()}
}

func (l *lab) try(command string) outcome { return l.tryWith(l.t.Context(), nil, command) }

func (l *lab) must(command string) outcome {
	l.t.Helper()
	o := l.try(command)
	require.Zero(l.t, o.code, "kpmigrate %s\n%s", command, o.log())
	return o
}

// refused requires a failure that says all the texts and changes nothing.
func (l *lab) refused(command string, texts ...string) {
	l.t.Helper()
	writes := len(l.Writes())
	l.fails(command, texts...)
	require.Empty(l.t, l.Writes()[writes:])
}

func (l *lab) fails(command string, texts ...string) outcome {
	l.t.Helper()
	o := l.try(command)
	require.Equal(l.t, 1, o.code, "kpmigrate %s\n%s", command, o.log())
	for _, text := range texts {
		require.Contains(l.t, o.String(), text)
	}
	return o
}

// idle requires that a command succeeds and writes nothing anywhere.
func (l *lab) idle(command string) {
	l.t.Helper()
	writes := len(l.Writes())
	o := l.must(command)
	require.Empty(l.t, l.Writes()[writes:], o.log())
}

func decode[T any](l *lab, command string) (document T) {
	l.t.Helper()
	require.NoError(l.t, json.Unmarshal([]byte(l.must(command+" -o json").stdout), &document))
	return document
}

// settled is the snapshot once every controller has caught up.
func (l *lab) settled() string {
	time.Sleep(3 * time.Second)
	return l.Snapshot()
}

func (l *lab) same(want string, context ...string) {
	l.t.Helper()
	if diff := sim.Diff(want, l.settled()); diff != "" {
		l.t.Fatalf("%s\nthe world differs:\n%s", strings.Join(context, "\n"), diff)
	}
}

// runs describes what really runs, such as "cp1=static w1=daemonset w2=".
func (l *lab) runs() string {
	time.Sleep(3 * time.Second)
	var hosts []string
	for _, host := range l.Hosts() {
		var forms []string
		for _, process := range l.Processes(host) {
			forms = append(forms, string(process.Form))
			if !process.Synced || process.Stale {
				forms = append(forms, "unsynced")
			}
		}
		hosts = append(hosts, host+"="+strings.Join(forms, "+"))
	}
	return strings.Join(hosts, " ")
}

func (l *lab) expect(runs string) {
	l.t.Helper()
	require.Equal(l.t, runs, l.runs())
}

func (l *lab) status(host string) report.NodeStatus {
	l.t.Helper()
	for _, n := range decode[report.Status](l, "status").Nodes {
		if n.Node == host {
			return n
		}
	}
	l.t.Fatalf("status lacks %s", host)
	return report.NodeStatus{}
}
