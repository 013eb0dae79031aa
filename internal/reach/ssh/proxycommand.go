package ssh

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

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
	return remote.Printable(string(p.stderr))
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const limit = 4096
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-limit):]
	return len(p), nil
}
