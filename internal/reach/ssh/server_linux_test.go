package ssh

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// operator is a home directory with a key that every server accepts.
type operator struct {
	testing.TB
	dir string // ~/.ssh

	mu        sync.Mutex
	warnings  []string
	questions []string
}

func newOperator(t testing.TB) *operator {
	t.Helper()
	needSandbox(t)
	home, err := os.MkdirTemp("/run", "operator")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(home, 0o755)) // sshd reads authorized_keys as the user
	t.Setenv("HOME", home)
	t.Setenv("SSH_AUTH_SOCK", "")
	o := &operator{TB: t, dir: filepath.Join(home, ".ssh")}
	require.NoError(t, os.Mkdir(o.dir, 0o755))
	o.sh("ssh-keygen -qt ed25519 -N '' -f id_ed25519; ssh-keygen -qt ed25519 -N '' -f host; cp id_ed25519.pub authorized_keys")
	return o
}

// sh runs a script in ~/.ssh.
func (o *operator) sh(format string, args ...any) string {
	o.Helper()
	cmd := exec.Command("/bin/sh", "-ec", fmt.Sprintf(format, args...))
	cmd.Dir = o.dir
	out, err := cmd.CombinedOutput()
	require.NoError(o, err, "%s", out)
	return string(out)
}

func (o *operator) write(name, content string) {
	require.NoError(o, os.WriteFile(filepath.Join(o.dir, name), []byte(content), 0o600))
}

func (o *operator) background(program string, args ...string) {
	cmd := exec.Command(program, args...)
	require.NoError(o, cmd.Start())
	o.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
}

// dialer has a terminal if there is an answer to give.
func (o *operator) dialer(answers ...string) *Dialer {
	options := Options{Warn: func(message string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.warnings = append(o.warnings, message)
	}}
	if len(answers) > 0 {
		options.Prompt = func(question string) (string, error) {
			o.questions = append(o.questions, question)
			return answers[min(len(o.questions), len(answers))-1], nil
		}
	}
	d := NewDialer(options)
	o.Cleanup(func() { _ = d.Close() })
	return d
}

func (o *operator) run(host *Connection, script string) string {
	o.Helper()
	out, err := host.Run(o.Context(), script)
	require.NoError(o, err)
	return string(out)
}

func (o *operator) whoami(target remote.Target) string {
	o.Helper()
	return strings.TrimSpace(o.run(o.dialer().To(target), "id -un"))
}

// refused expects a final error.
func (o *operator) refused(host *Connection, phrases ...string) {
	o.Helper()
	_, err := host.Run(o.Context(), "true")
	require.Error(o, err)
	assert.NotErrorIs(o, err, remote.ErrInterrupted)
	assert.NotContains(o, err.Error(), password)
	for _, phrase := range phrases {
		assert.ErrorContains(o, err, phrase)
	}
}

// together runs a script on many hosts at once.
func (o *operator) together(d *Dialer, count int, target remote.Target) []error {
	errs := make([]error, count)
	var group sync.WaitGroup
	for i := range errs {
		group.Go(func() { _, errs[i] = d.To(target).Run(o.Context(), "true") })
	}
	group.Wait()
	return errs
}

// server is a real sshd whose host key is known.
type server struct {
	*operator
	port int
}

func (o *operator) sshd(settings ...string) *server {
	o.Helper()
	listener := listen(o)
	s := &server{o, portOf(listener)}
	require.NoError(o, listener.Close())
	settings = append(settings, "HostKey ~/host", "AuthorizedKeysFile ~/authorized_keys", "StrictModes no", "UsePAM yes",
		"KbdInteractiveAuthentication no", "PidFile none", "LogLevel VERBOSE", "ListenAddress 0.0.0.0:"+strconv.Itoa(s.port))
	if help, _ := exec.Command("/usr/sbin/sshd", "-T", "-f", "/dev/null", "-h", o.dir+"/host").Output(); strings.Contains(string(help), "persourcepenalties") {
		settings = append(settings, "PerSourcePenalties no")
	}
	name := fmt.Sprintf("sshd%d", s.port)
	o.write(name, strings.ReplaceAll(strings.Join(settings, "\n"), "~", o.dir)+"\n")
	o.background("/usr/sbin/sshd", "-D", "-f", filepath.Join(o.dir, name), "-E", filepath.Join(o.dir, name+".log"))
	require.Eventually(o, func() bool { return s.logged("Server listening") > 0 }, 20*time.Second, 5*time.Millisecond)
	o.trust(s.port)
	return s
}

func (o *operator) trust(port int) {
	o.sh(`echo "[127.0.0.1]:%d $(cat host.pub)" >>known_hosts`, port)
}

func (s *server) logged(phrase string) int {
	log, _ := os.ReadFile(fmt.Sprintf("%s/sshd%d.log", s.dir, s.port))
	return strings.Count(string(log), phrase)
}

func (s *server) target(user string, args ...string) remote.Target {
	return remote.Target{Name: "node1", Address: "127.0.0.1", Port: s.port, User: user, SSHArgs: args, Timeout: 30 * time.Second}
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// relay is a bad network in front of a server.
type relay struct {
	*server
	delay    time.Duration // each way
	frozen   atomic.Bool
	cutAfter atomic.Int64 // bytes from the client; 0 is never
}

func (s *server) relay(delay time.Duration) *relay {
	listener := listen(s)
	r := &relay{server: &server{s.operator, portOf(listener)}, delay: delay}
	s.trust(r.port)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if upstream, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", s.port)); err == nil {
				go r.carry(upstream, client, true)
				go r.carry(client, upstream, false)
			}
		}
	}()
	return r
}

func (r *relay) carry(to, from net.Conn, fromClient bool) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	defer close(packets)
	go func() {
		defer to.Close()
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	}()
	for {
		data := make([]byte, 16<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		if fromClient && r.cutAfter.Load() > 0 && r.cutAfter.Add(-int64(n)) <= 0 {
			return
		}
		if !r.frozen.Load() {
			packets <- packet{data[:n], time.Now().Add(r.delay)}
		}
	}
}
