package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const commandTimeout = 10 * time.Minute

// process is one invocation of kpmigrate.
type process struct {
	l      *lab
	cmd    *exec.Cmd
	lines  *bufio.Scanner // of stderr
	stdout bytes.Buffer
	stderr strings.Builder
}

// command prepares kpmigrate as a new operator would run it: from an empty home directory and with no kubeconfig.
func (l *lab) command(args ...string) *process {
	ctx, cancel := context.WithTimeout(l.ctx, commandTimeout)
	l.t.Cleanup(cancel)
	p := &process{l: l, cmd: l.Command(ctx, suite.binary, args...)}
	p.cmd.Dir = l.t.TempDir()
	p.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.cmd.Dir, "USER=tester"}
	p.cmd.Stdout = &p.stdout
	l.t.Logf("%s $ kpmigrate %s", time.Now().Format(time.TimeOnly), strings.Join(args, " "))
	return p
}

func (p *process) start() *process {
	p.l.t.Helper()
	stderr, err := p.cmd.StderrPipe()
	p.l.must(err)
	p.lines = bufio.NewScanner(stderr)
	p.l.must(p.cmd.Start())
	return p
}

// start runs a command against the lab's inventory, and does not wait for it.
func (l *lab) start(command string, args ...string) *process {
	l.t.Helper()
	return l.command(slices.Concat([]string{command}, l.access(), args)...).start()
}

// next reads a line of progress, and reports false when the process has ended.
func (p *process) next() (line string, more bool) {
	if !p.lines.Scan() {
		return "", false
	}
	fmt.Fprintln(&p.stderr, p.lines.Text())
	return p.lines.Text(), true
}

// until returns when a line of progress matches.
func (p *process) until(pattern string) *process {
	p.l.t.Helper()
	wanted := regexp.MustCompile(pattern)
	for line, more := p.next(); more; line, more = p.next() {
		if wanted.MatchString(line) {
			return p
		}
	}
	p.l.t.Fatalf("kpmigrate exited with %d before it printed %q", p.wait().code, pattern)
	return nil
}

// at holds the process still after a line of progress, for as long as act takes.
func (p *process) at(pattern string, act func()) *process {
	p.l.t.Helper()
	p.until(pattern).signal(syscall.SIGSTOP)
	act()
	return p.signal(syscall.SIGCONT)
}

func (p *process) signal(signal syscall.Signal) *process {
	p.l.t.Helper()
	p.l.must(p.cmd.Process.Signal(signal))
	return p
}

// result is how a process ended. A signal makes the code -1.
type result struct {
	l              *lab
	code           int
	stdout, stderr string
}

func (p *process) wait() result {
	for _, more := p.next(); more; _, more = p.next() {
	}
	_ = p.cmd.Wait() // the exit code tells
	r := result{p.l, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
	if strings.HasPrefix(r.stdout, "{") {
		var compact bytes.Buffer
		p.l.must(json.Compact(&compact, p.stdout.Bytes()))
		p.l.t.Logf("exit %d\n%s%s", r.code, r.stderr, &compact)
	} else {
		p.l.t.Logf("exit %d\n%s%s", r.code, r.stderr, r.stdout)
	}
	return r
}

func (r result) exits(code int) result {
	r.l.t.Helper()
	require.Equal(r.l.t, code, r.code, "kpmigrate's exit code")
	return r
}

// says looks for each phrase in the output, wherever its lines were folded.
func (r result) says(phrases ...string) {
	r.l.t.Helper()
	text := strings.Join(strings.Fields(r.stdout+" "+r.stderr), " ")
	for _, phrase := range phrases {
		assert.True(r.l.t, strings.Contains(text, phrase), "the output lacks %q", phrase)
	}
}

func decode[T any](r result) (document T) {
	r.l.t.Helper()
	r.l.must(json.Unmarshal([]byte(r.stdout), &document))
	return document
}

func (l *lab) succeeds(command string, args ...string) result {
	l.t.Helper()
	return l.start(command, args...).wait().exits(0)
}

func (l *lab) fails(command string, args ...string) result {
	l.t.Helper()
	return l.start(command, args...).wait().exits(1)
}

// nodeStatus is the documented part of `status -o json`.
type nodeStatus struct {
	Node, State, Mode, Version, Reason string
	Leftovers                          *int
	CredentialExpires                  time.Time
}

func (l *lab) status() map[string]nodeStatus {
	l.t.Helper()
	nodes := map[string]nodeStatus{}
	for _, node := range decode[struct{ Nodes []nodeStatus }](l.succeeds("status", "-o", "json")).Nodes {
		nodes[node.Node] = node
	}
	return nodes
}

// file writes a file on the operator's side and returns its path.
func (l *lab) file(name, content string) string {
	l.t.Helper()
	path := filepath.Join(l.t.TempDir(), name)
	l.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// hostVars returns an option that adds a second inventory, with variables by host in YAML's flow style.
func (l *lab) hostVars(hosts string) string {
	l.t.Helper()
	return "--inventory=" + l.file("vars.yaml", "all: {hosts: {"+hosts+"}}\n")
}
