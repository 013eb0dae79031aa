package pods

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/shell"
)

const (
	// maxSilence is several of the signs of life that enter.sh gives.
	maxSilence = 20 * time.Second
	signOfLife = "\x1e"
)

//go:embed enter.sh
var enterScript string

// Exec returns a way to open a shell in a running pod, through the API's exec.
func Exec(config *rest.Config, log *slog.Logger) func(pod string) remote.Connection {
	return func(pod string) remote.Connection {
		m := &machine{config: config, pod: pod}
		m.life, m.end = context.WithCancel(context.Background())
		m.Session = shell.NewSession(func(context.Context) (shell.Machine, error) { return m, nil }, remote.Become{}, log.With("pod", pod))
		return m
	}
}

type machine struct {
	*shell.Session
	config *rest.Config
	pod    string
	life   context.Context
	end    context.CancelFunc
}

func (m *machine) Close() error {
	m.end()
	return nil
}

// Login implements shell.Machine. The stream's own limit on silence comes sooner.
func (*machine) Login() shell.Login { return shell.Login{User: "root", Timeout: 2 * maxSilence} }

// Start implements shell.Machine.
func (m *machine) Start(_ context.Context, command string, _ bool) (*shell.Process, error) {
	executor, err := m.executor(hostShell, "-c", remote.Compact(enterScript), "-", command)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancelCause(m.life)
	silence := time.AfterFunc(maxSilence, func() { end(fmt.Errorf("no answer from pod %s for %s", m.pod, maxSilence)) })
	stdinFar, stdin := io.Pipe()
	stdout, stdoutFar := io.Pipe()
	stderr, stderrFar := io.Pipe()
	var ended error // set before the output ends
	go func() {
		// client-go would print a stream that breaks, which we report ourselves.
		ended = executor.StreamWithContext(logr.NewContext(life, logr.Discard()), remotecommand.StreamOptions{
			Stdin: stdinFar, Stdout: stdoutFar, Stderr: listener{stderrFar, silence},
		})
		silence.Stop()
		_, _, _ = stdinFar.Close(), stdoutFar.Close(), stderrFar.Close()
	}()
	return &shell.Process{
		Life: life, Stdin: stdin, Stdout: stdout, Stderr: stderr,
		Close: func() { end(nil); _, _, _ = stdin.Close(), stdout.Close(), stderr.Close() },
		Lost:  func(context.Context) error { return m.explain(ended) },
	}, nil
}

// executor speaks WebSocket, and like kubectl falls back on SPDY for servers before 1.30.
func (m *machine) executor(command ...string) (remotecommand.Executor, error) {
	server, _, err := rest.DefaultServerUrlFor(m.config)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(strings.TrimSuffix(server.String(), "/") + "/api/v1/namespaces/" + kube.System + "/pods/" + m.pod + "/exec")
	if err != nil {
		return nil, err
	}
	address.RawQuery = url.Values{"container": {container}, "command": command, "stdin": {"true"}, "stdout": {"true"}, "stderr": {"true"}}.Encode()
	modern, errModern := remotecommand.NewWebSocketExecutor(m.config, http.MethodGet, address.String())
	older, errOlder := remotecommand.NewSPDYExecutor(m.config, http.MethodPost, address)
	if err := errors.Join(errModern, errOlder); err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(modern, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

// explain returns nil where the command is to blame, and has said why.
func (m *machine) explain(ended error) error {
	if exit, ran := errors.AsType[exec.CodeExitError](ended); ran && exit.Code < 128 {
		return nil
	}
	if apierrors.IsForbidden(ended) {
		return fmt.Errorf("%w; %s", ended, rightsAdvice)
	}
	if ended == nil {
		ended = io.ErrUnexpectedEOF
	}
	return remote.Interrupted("exec in pod %s: %w; the API server must be able to reach the node's kubelet", m.pod, ended)
}

// listener takes the signs of life out of standard error.
type listener struct {
	io.Writer
	silence *time.Timer
}

func (l listener) Write(data []byte) (int, error) {
	l.silence.Reset(maxSilence)
	_, err := l.Writer.Write(bytes.ReplaceAll(data, []byte(signOfLife), nil))
	return len(data), err
}
