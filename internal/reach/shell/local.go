package shell

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
)

// Local is this machine, for ansible_connection: local.
type Local struct {
	Life    context.Context // every shell ends with it
	User    string
	Timeout time.Duration
}

// Login implements Machine.
func (m Local) Login() Login { return Login{User: m.User, Timeout: m.Timeout} }

// Start implements Machine.
func (m Local) Start(_ context.Context, command string, tty bool) (*Process, error) {
	cmd := exec.Command("/bin/sh", "-c", "exec "+command) //nolint:noctx // the shell ends with its input
	// In a session of its own, a script is not cut short by a Ctrl-C that asks us to finish what is in flight.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p := &Process{Life: m.Life}
	if tty {
		terminal, err := pty.Start(cmd)
		if err != nil {
			return nil, err
		}
		p.Stdin, p.Stdout, p.Stderr = terminal, terminal, strings.NewReader("")
		p.Close = func() {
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
	p.Stdin, p.Stdout, p.Stderr = stdin, stdout, stderr
	p.Close = func() {
		_, _, _ = stdin.Close(), stdout.Close(), stderr.Close()
		_ = cmd.Wait()
	}
	return p, nil
}
