package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
)

// localMachine serves ansible_connection: local.
type localMachine struct {
	life    context.Context
	user    string
	timeout time.Duration
}

func (m localMachine) login() (string, time.Duration) { return m.user, m.timeout }

func (m localMachine) start(_ context.Context, command string, tty bool) (*process, error) {
	cmd := exec.Command("/bin/sh", "-c", "exec "+command) //nolint:noctx // the shell ends with its input
	// In a session of its own, a script is not cut short by a Ctrl-C that asks us to finish what is in flight.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p := &process{life: m.life, reachable: func() error { return nil }}
	if tty {
		terminal, err := pty.Start(cmd)
		if err != nil {
			return nil, err
		}
		p.stdin, p.stdout, p.stderr = terminal, terminal, strings.NewReader("")
		p.close = func() {
			_ = terminal.Close()
			_ = cmd.Process.Signal(syscall.SIGHUP) // a blocked read keeps the terminal from hanging up
			_ = cmd.Wait()
		}
		return p, nil
	}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	if err := errors.Join(inErr, outErr, errErr, cmd.Start()); err != nil {
		return nil, err
	}
	p.stdin, p.stdout, p.stderr = stdin, stdout, stderr
	p.close = func() {
		_, _, _ = stdin.Close(), stdout.Close(), stderr.Close()
		_ = cmd.Wait()
	}
	return p, nil
}

// proxyCommand is a running ProxyCommand.
type proxyCommand struct {
	io.Reader
	io.Writer
	stop   func()
	stderr tail
}

func startProxyCommand(command string) (*proxyCommand, error) {
	// It keeps the terminal, where it may ask questions, but must outlast a first Ctrl-C.
	cmd := exec.Command("/bin/sh", "-c", "trap '' INT; exec "+command) //nolint:noctx // Close ends it
	p := &proxyCommand{}
	cmd.Stderr, cmd.WaitDelay = &p.stderr, time.Second
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("starting ProxyCommand: %w", err)
	}
	p.Reader, p.Writer = stdout, stdin
	p.stop = sync.OnceFunc(func() {
		_, _ = stdin.Close(), stdout.Close()
		_ = cmd.Process.Signal(syscall.SIGHUP)
		defer time.AfterFunc(time.Second, func() { _ = cmd.Process.Signal(os.Kill) }).Stop()
		_ = cmd.Wait()
	})
	return p, nil
}

func (p *proxyCommand) Close() error {
	p.stop()
	return nil
}

// complaint ends the command and returns what it wrote to standard error.
func (p *proxyCommand) complaint() string {
	p.stop()
	return printable(string(p.stderr))
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const limit = 4096
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-limit):]
	return len(p), nil
}
