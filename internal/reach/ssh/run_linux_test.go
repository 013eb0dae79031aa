package ssh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/shell"
)

// checkRunner is what remote.Runner promises, whichever way the shell was reached.
func checkRunner(t *testing.T, host *Connection, user string) {
	t.Helper()
	o := &operator{TB: t}
	assert.Equal(t, user+"\n", o.run(host, "id -un"))
	assert.Empty(t, o.run(host, ""))
	assert.Equal(t, "C after", o.run(host, `command -v nologin >/dev/null && cat && printf '%s after' "$LC_ALL" # no newline`))
	assert.Equal(t, "a\x00b\r\n\n", o.run(host, `printf 'a\0b\r\n\n'; echo noise >&2`))

	out, err := host.Run(t.Context(), "set -e; leak=1; cd /proc; trap 'echo bye' EXIT; echo why >&2; (exit 7); echo unreached")
	exit, ok := errors.AsType[*remote.ExitError](err)
	require.True(t, ok, "%v", err)
	assert.Equal(t, []any{7, "why", "bye\n"}, []any{exit.Status, strings.TrimSpace(exit.Stderr), string(out)})
	assert.Equal(t, "clean\n", o.run(host, `false; [ -z "$leak" ] && [ "$PWD" != /proc ] && echo clean`))
	_, err = host.Run(t.Context(), "echo 'unclosed")
	require.ErrorAs(t, err, &exit)

	var every []byte
	for b := 1; b < 256; b++ {
		every = append(every, byte(b))
	}
	data := strings.Repeat(string(every), 1000) + strings.Repeat("long line ", 2000)
	assert.True(t, data == o.run(host, "printf %s "+remote.Quote(data)), "the bytes were changed on the way")
	assert.Equal(t, "started\n", o.run(host, "setsid sleep 600 >/dev/null 2>&1 </dev/null & echo started"))
}

func become(target remote.Target, secret remote.Secret) remote.Target {
	target.Become = remote.Become{Enabled: true, Password: secret}
	return target
}

func TestRunner(t *testing.T) {
	o := newOperator(t)
	o.write("banner", "Authorised use only\n")
	s := o.sshd("MaxSessions 1", "Banner ~/banner")
	for name, target := range map[string]remote.Target{
		"root":                        become(s.target("root"), ""),
		"sudo":                        become(s.target("free"), ""),
		"sudo with a needless secret": become(s.target("free"), password),
		"sudo with a password":        become(s.target("asked"), password),
		"requiretty":                  become(s.target("ttyfree"), ""),
		"requiretty with a password":  become(s.target("ttyasked"), password),
		"noisy profile":               become(s.target("noisy"), password),
		"fish":                        become(s.target("fishy"), password),
		"tcsh":                        become(s.target("cshy"), password),
		"local":                       {Local: true},
	} {
		t.Run(name, func(t *testing.T) { checkRunner(t, o.dialer().To(target), "root") })
	}
	t.Run("no sudo", func(t *testing.T) { checkRunner(t, o.dialer().To(s.target("asked")), "asked") })
	t.Run("the shell dies", func(t *testing.T) {
		for _, user := range []string{"free", "ttyfree"} {
			host := o.dialer().To(become(s.target(user), ""))
			_, err := host.Run(t.Context(), "kill -9 $$")
			require.ErrorIs(t, err, remote.ErrInterrupted)
			assert.Equal(t, "back\n", o.run(host, "echo back"))
		}
	})
	for _, sh := range []string{"bash", "busybox"} {
		t.Run("/bin/sh is "+sh, func(t *testing.T) {
			path, err := exec.LookPath(sh)
			require.NoError(t, err)
			require.NoError(t, syscall.Mount(path, "/bin/sh", "", syscall.MS_BIND, ""))
			defer func() { require.NoError(t, syscall.Unmount("/bin/sh", syscall.MNT_DETACH)) }()
			checkRunner(t, o.dialer().To(become(s.target("free"), "")), "root")
			checkRunner(t, o.dialer().To(become(s.target("ttyfree"), "")), "root")
		})
	}
}

func TestLocalSudo(t *testing.T) {
	if os.Getenv(sandboxVariable) == "user" {
		d := NewDialer(Options{})
		defer d.Close()
		checkRunner(t, d.To(become(remote.Target{Local: true}, password)), "root")
		(&operator{TB: t}).refused(d.To(become(remote.Target{Local: true}, "wrong")), "did not accept the password")
		return
	}
	o := newOperator(t)
	o.sh("install -m 755 /proc/%d/exe test", os.Getpid())
	for _, user := range []string{"asked", "ttyasked"} {
		assert.Contains(t, o.sh("setpriv --reuid %s --regid %[1]s --clear-groups env %s=user ./test -test.v -test.run '^TestLocalSudo$'",
			user, sandboxVariable), "--- PASS")
	}
}

func TestSudoSettings(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	for _, flags := range [][]string{{"-H", "-S", "-n"}, {"-HSn"}, {"-i"}, {"-s"}, {"-E", "--non-interactive"}} {
		target := become(s.target("asked"), password)
		target.Become.User, target.Become.Program, target.Become.Flags = "free", "/usr/bin/sudo", flags
		assert.Equal(t, "free", o.whoami(target), flags)
	}
	for _, user := range []string{"asked", "fishy", "cshy"} {
		const awkward = `a'b\\c!d $e "f" *\`
		target := become(s.target(user), password)
		target.Become.Flags = []string{"--preserve-env=WORD"}
		target.Become.Program = "WORD=" + remote.Quote(awkward) + " sudo"
		assert.Equal(t, awkward, o.run(o.dialer().To(target), `printf %s "$WORD"`), user)
	}
}

func TestNoShell(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	d := o.dialer()
	o.refused(d.To(become(s.target("asked"), "")), "for asked", "wants a password", "-K")
	o.refused(d.To(become(s.target("ttyasked"), "")), "wants a password")
	o.refused(d.To(become(s.target("listed"), password)), "not allowed", "run /bin/sh as root")
	o.refused(d.To(become(s.target("asked"), "two\nlines")), "line break")
	o.refused(d.To(s.target("closed")), "not available")
	noTTY := o.sshd("PermitTTY no")
	o.refused(o.dialer().To(become(noTTY.target("ttyfree"), "")), "PermitTTY")
	missing := become(s.target("free"), "")
	missing.Become.Program = "/opt/sudo"
	o.refused(d.To(missing), "sudo was not found")

	stuck := s.target("stuck")
	stuck.Timeout = 2 * time.Second
	_, err := d.To(stuck).Run(t.Context(), "true")
	require.ErrorIs(t, err, remote.ErrInterrupted)
	assert.ErrorContains(t, err, "Pick a menu entry")
}

func TestWrongSudoPasswordIsSentOnce(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	for _, user := range []string{"asked", "once", "ttyasked"} {
		host := o.dialer().To(become(s.target(user), "wrong"))
		o.refused(host, "did not accept the password")
		sessions := s.logged("Starting session")
		o.refused(host, "did not accept the password")
		assert.Equal(t, sessions, s.logged("Starting session"))
	}
	assert.NotContains(t, o.sh("cat /var/log/sudo.log"), "2 incorrect")
}

func TestSecretsStayOutOfLogsAndProcessLists(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	var log bytes.Buffer
	d := NewDialer(Options{Log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	defer d.Close()
	target := become(s.target("asked", "-o", "PubkeyAuthentication=no"), password)
	target.Password = password
	seen := o.run(d.To(target), "token=s3cret; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /var/log/sudo.log || true")
	assert.Contains(t, seen, "sudo")
	assert.Contains(t, log.String(), "ran a script")
	assert.NotContains(t, seen+log.String(), "s3cret")
}

func TestLimits(t *testing.T) {
	o := newOperator(t)
	host := o.dialer().To(o.sshd("MaxSessions 1").target("free"))
	data := strings.Repeat("it's 16 bytes..\n", 8<<16)
	assert.Equal(t, "8388608\n", o.run(host, "wc -c <<'END'\n"+data+"END"))
	assert.Len(t, o.run(host, fmt.Sprintf("head -c %d /dev/zero", shell.MaxOutput)), shell.MaxOutput)
	for _, script := range []string{"yes", "yes >&2"} {
		_, err := host.Run(t.Context(), script)
		require.ErrorIs(t, err, shell.ErrTooMuchOutput)
	}
	_, err := host.Run(t.Context(), "echo \x00")
	require.ErrorContains(t, err, "NUL")
	assert.Equal(t, "ok\n", o.run(host, "echo ok"))
}

func TestScriptsTakeTurnsOnOneLoginAndOneSudo(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	host := o.dialer().To(become(s.target("free"), ""))
	var group sync.WaitGroup
	for i := range 20 {
		group.Go(func() {
			out, err := host.Run(t.Context(), fmt.Sprintf("mkdir /run/turn && echo %d && rmdir /run/turn", i))
			assert.NoError(t, err)
			assert.Equal(t, fmt.Sprintln(i), string(out))
		})
	}
	group.Wait()
	assert.Equal(t, []int{1, 1}, []int{s.logged("Accepted publickey for"), s.logged("Starting session")})
	require.NoError(t, host.Close())
	o.run(host, "true")
	assert.Equal(t, 2, s.logged("Accepted publickey for"))
}

func TestCutScriptDoesNotStart(t *testing.T) {
	o := newOperator(t)
	r := o.sshd().relay(0)
	host := o.dialer().To(r.target("root"))
	pid := strings.TrimSpace(o.run(host, "echo $$"))
	r.cutAfter.Store(200 << 10)
	_, err := host.Run(t.Context(), "touch "+o.dir+"/ran\n"+strings.Repeat(": filler\n", 100<<10))
	require.ErrorIs(t, err, remote.ErrInterrupted)
	o.run(host, "while [ -e /proc/"+pid+"/fd/0 ]; do sleep 0.01; done")
	assert.NoFileExists(t, o.dir+"/ran")
}

func TestInterruptions(t *testing.T) {
	o := newOperator(t)
	r := o.sshd("MaxSessions 1").relay(0)
	d := o.dialer()
	host := d.To(r.target("root", "-o", "ServerAliveInterval=1", "-o", "ServerAliveCountMax=1"))
	for name, c := range map[string]struct {
		fault func(cancel func())
		want  string
	}{
		"cancelled": {func(cancel func()) { cancel() }, "context canceled"},
		"closed":    {func(func()) { _ = host.Close() }, "was closed"},
		"cut":       {func(func()) { r.cutAfter.Store(1) }, "outcome is unknown"},
		"silent":    {func(func()) { r.frozen.Store(true) }, "no answer to keep-alives"},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			assert.Eventually(t, func() bool { _, err := os.Stat(o.dir + "/" + name); return err == nil }, time.Minute, time.Millisecond)
			c.fault(cancel)
		}()
		_, err := host.Run(ctx, fmt.Sprintf("echo ran >>%s/%s; sleep 600", o.dir, name))
		require.ErrorIs(t, err, remote.ErrInterrupted, name)
		require.ErrorContains(t, err, c.want, name)
		r.frozen.Store(false)
		assert.Equal(t, "ran\n", o.run(host, "cat "+o.dir+"/"+name), name)
		cancel()
	}
	o.run(host, "sleep 2.5") // answered keep-alives keep a quiet link up
	require.NoError(t, d.Close())
	_, err := host.Run(t.Context(), "true")
	assert.ErrorContains(t, err, "closed")
}

func TestUnreachableHosts(t *testing.T) {
	o := newOperator(t)
	hanging, refusing := listen(t), listen(t)
	require.NoError(t, refusing.Close())
	for port, want := range map[int]string{portOf(hanging): "no login within 300ms", portOf(refusing): "connection refused"} {
		_, err := o.dialer().To(remote.Target{Name: "node1", Address: "127.0.0.1", Port: port, Timeout: 300 * time.Millisecond}).Run(t.Context(), "true")
		require.ErrorIs(t, err, remote.ErrInterrupted)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, fmt.Sprint("127.0.0.1:", port))
	}
}

func TestMaxStartups(t *testing.T) {
	o := newOperator(t)
	s := o.sshd("MaxStartups 2")
	require.NoError(t, errors.Join(o.together(o.dialer(), 12, s.target("free"))...))
	assert.Positive(t, s.logged("past MaxStartups"))
}

func TestDialContext(t *testing.T) {
	o := newOperator(t)
	s := o.sshd("MaxSessions 1")
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { o.sh("touch asked"); fmt.Fprint(w, "pong") }))
	defer api.Close()
	for _, target := range []remote.Target{s.target("root"), {Local: true}} {
		host := o.dialer().To(target)
		o.run(host, "rm -f "+o.dir+"/asked")
		var group sync.WaitGroup
		group.Go(func() { o.run(host, "until [ -e "+o.dir+"/asked ]; do sleep 0.01; done") })
		transport := api.Client().Transport.(*http.Transport).Clone()
		transport.DialContext = host.DialContext
		response, err := (&http.Client{Transport: transport}).Get(api.URL)
		require.NoError(t, err)
		body, _ := io.ReadAll(response.Body)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, "pong", string(body))
		group.Wait()
	}
	assert.Equal(t, []int{1, 0}, []int{s.logged("Accepted publickey for"), s.logged("refused")})

	host := o.dialer().To(s.target("free"))
	quiet := listen(t)
	conn, err := host.DialContext(t.Context(), "tcp", quiet.Addr().String())
	require.NoError(t, err)
	require.NoError(t, conn.SetReadDeadline(time.Now()))
	_, err = conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, errors.Join(conn.SetReadDeadline(time.Time{}), host.Close(), quiet.Close()))
	_, err = conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)

	_, err = host.DialContext(t.Context(), "tcp", quiet.Addr().String())
	require.ErrorIs(t, err, remote.ErrInterrupted)
	_, err = host.DialContext(t.Context(), "udp", quiet.Addr().String())
	require.ErrorIs(t, err, net.UnknownNetworkError("udp"))
	_, err = o.dialer().To(o.sshd("AllowTcpForwarding no").target("free")).DialContext(t.Context(), "tcp", quiet.Addr().String())
	assert.ErrorContains(t, err, "AllowTcpForwarding")
}
