package cli_test

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const ctrlC = "\x03"

// terminal is a command on a pseudo-terminal, which is also its controlling one.
type terminal struct {
	t       *testing.T
	command *exec.Cmd
	master  *os.File
	closed  chan struct{}

	mutex  sync.Mutex
	output []byte
}

func (l *lab) onTerminal(t *testing.T, columns uint16, line string) *terminal {
	term := &terminal{t: t, command: l.shell("exec env TERM=xterm " + line), closed: make(chan struct{})}
	var err error
	term.master, err = pty.StartWithSize(term.command, &pty.Winsize{Cols: columns, Rows: 24})
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = term.command.Process.Kill(), term.master.Close() })
	go func() {
		defer close(term.closed)
		for buffer := make([]byte, 4096); ; {
			n, err := term.master.Read(buffer)
			term.mutex.Lock()
			term.output = append(term.output, buffer[:n]...)
			term.mutex.Unlock()
			if err != nil {
				return
			}
		}
	}()
	return term
}

func (term *terminal) raw() string {
	term.mutex.Lock()
	defer term.mutex.Unlock()
	return string(term.output)
}

var (
	colour  = regexp.MustCompile("\x1b\\[\\d+m")
	setWrap = regexp.MustCompile("\x1b\\[\\?7[hl]")
	erase   = regexp.MustCompile("\r\x1b\\[(\\d+)A\x1b\\[J")
)

// screen is what the operator sees. It plays the few sequences that kpmigrate may send, and leaves any other in.
func (term *terminal) screen() (shown string) {
	text := strings.ReplaceAll(setWrap.ReplaceAllString(colour.ReplaceAllString(term.raw(), ""), ""), "\r\n", "\n")
	for {
		at := erase.FindStringSubmatchIndex(text)
		if at == nil {
			return shown + text
		}
		up, _ := strconv.Atoi(text[at[2]:at[3]])
		lines := strings.SplitAfter(shown+text[:at[0]], "\n")
		shown, text = strings.Join(lines[:len(lines)-1-up], ""), text[at[1]:]
	}
}

// await returns the screen once it matches.
func (term *terminal) await(pattern string) string {
	term.t.Helper()
	wanted := regexp.MustCompile("(?m)" + pattern)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		screen := term.screen()
		if wanted.MatchString(screen) {
			return screen
		}
		require.True(term.t, time.Now().Before(deadline), "the screen never showed %s:\n%s", pattern, screen)
	}
}

func (term *terminal) press(keys string) {
	_, err := term.master.WriteString(keys)
	require.NoError(term.t, err)
}

func (term *terminal) exits(code int) (screen string) {
	term.t.Helper()
	select {
	case <-term.closed:
	case <-time.After(time.Minute):
		term.t.Fatalf("it has not exited:\n%s", term.screen())
	}
	_ = term.command.Wait() // the code is checked below
	require.Equal(term.t, code, term.command.ProcessState.ExitCode(), term.screen())
	return term.screen()
}

// hold keeps a host's turn at its check of the kubelet until release is called.
func (l *lab) hold(t *testing.T, held string) (release func()) {
	released := make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	l.intercept(func(host, script string) error {
		if host == held && machine.Parse(script).Operation == "kubelet" {
			<-released
		}
		return nil
	})
	return release
}

func requireFits(t *testing.T, screen string, columns int) {
	t.Helper()
	for line := range strings.SplitSeq(screen, "\n") {
		require.LessOrEqual(t, len([]rune(line)), columns, line)
	}
}

func TestPause(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	term := l.onTerminal(t, 80, "kpmigrate run -i hosts.yaml --to static --yes --pause --soak 1s")
	term.await(`^1 of 3 nodes are done\. Go on\? \[y/n\] \z`)
	term.press("\n")
	term.await(`(?s)Go on\?.*Go on\? \[y/n\] \z`)
	require.Equal(t, "cp1=daemonset w1=static w2=daemonset", l.running())
	term.press("n\n")
	require.Contains(t, term.exits(1), "--to static --soak 1s --pause")

	term = l.onTerminal(t, 80, "kpmigrate run -i hosts.yaml --yes --pause")
	term.await(`^1 of 2 nodes are done\. Go on\? \[y/n\] \z`)
	term.press("y\n")
	term.exits(0)
	require.Equal(t, "cp1=static w1=static w2=static", l.running())
}

func TestLiveProgress(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	release := l.hold(t, "w2")
	term := l.onTerminal(t, 80, "kpmigrate run -i hosts.yaml --to static")
	term.await(`^Go ahead\? \[y/N\] \z`)
	require.Equal(t, "cp1=daemonset w1=daemonset w2=daemonset", l.running())
	term.press("y\n")

	screen := term.await(`^\[#+-+\] 1/3 hosts, \w+, about \w+ left\n  w2 +[1-9]\w+  check the kubelet\n\z`)
	require.Regexp(t, `(?m)^\d\d:\d\d:\d\d done    w1: \d+ changes$`, screen)
	require.Equal(t, 1, strings.Count(screen, "/3 hosts"), "an old bar was left behind")
	release()

	screen = term.exits(0)
	require.NotContains(t, screen, "/3 hosts")
	require.NotContains(t, screen, "\x1b")
	require.Contains(t, screen, "done    cp1")
	requireFits(t, screen, 80)
	require.Regexp(t, colour, term.raw())
	require.Equal(t, "cp1=static w1=static w2=static", l.running())
}

func TestWaitForTheAPIIsShown(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	world, _ := l.now()
	world.SetAPIDown(true)
	term := l.onTerminal(t, 80, "kpmigrate plan -i hosts.yaml")
	term.await(`\A  \(cluster\) +\d+s  read the lock from the API\n\z`)
	world.SetAPIDown(false)
	require.Regexp(t, `\ACluster `, term.exits(0))
}

func TestNarrowTerminalWithoutColour(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	release := l.hold(t, "w1")
	term := l.onTerminal(t, 24, "NO_COLOR=1 kpmigrate run -i hosts.yaml --to static --yes -v")
	screen := term.await(`^  w1 +\d+s  check the ~\n\z`)
	requireFits(t, screen[strings.LastIndex(screen, "\n["):], 23)
	release()
	require.NotContains(t, term.exits(0), "~\n", "log lines left some of the footer behind")
	require.NotRegexp(t, colour, term.raw())
}

func TestDumbTerminalGetsPlainLines(t *testing.T) {
	t.Parallel()
	term := newLab(t).onTerminal(t, 80, "TERM=dumb kpmigrate run -i hosts.yaml --to static --yes --limit w1")
	require.Regexp(t, `(?m)^\d\d:\d\d:\d\d changed w1: write `, term.exits(0))
	require.NotContains(t, term.raw(), "\x1b")
}

func TestAnythingButYesCancels(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for _, keys := range []string{"\n", "no\n", "yesterday\n", ctrlC, "\x04"} {
		term := l.onTerminal(t, 80, "kpmigrate run -i hosts.yaml --to static")
		term.await(`\[y/N\] \z`)
		term.press(keys)
		require.Regexp(t, `(?m)^error: cancelled; nothing was changed$`, term.exits(1))
	}
	world, _ := l.now()
	require.Empty(t, world.Writes())
}

func TestPasswordIsNotEchoed(t *testing.T) {
	t.Parallel()
	term := newLab(t).onTerminal(t, 80, "kpmigrate status -i hosts.yaml -k -vvv")
	term.await(`^SSH password: \z`)
	require.Eventually(t, func() bool {
		stty := exec.Command("stty", "-a")
		stty.Stdin = term.master
		settings, _ := stty.Output()
		return slices.Contains(strings.Fields(string(settings)), "-echo")
	}, time.Minute, 20*time.Millisecond)
	term.press("hunter2\n")
	require.NotContains(t, term.exits(0), "hunter2")
}

func interrupted(t *testing.T) (l *lab, term *terminal, release func()) {
	t.Parallel()
	l = newLab(t)
	release = l.hold(t, "w1")
	term = l.onTerminal(t, 80, "kpmigrate run -i hosts.yaml --to static --yes")
	term.await(`^  w1 +\w+  check the kubelet\n\z`)
	term.press(ctrlC)
	term.await(`Press Ctrl-C again to exit at once\.\n\[.*\n  w1 `)
	return l, term, release
}

func TestFirstCtrlCFinishesTheNodesInFlight(t *testing.T) {
	l, term, release := interrupted(t)
	release()
	require.Regexp(t, `(?s)failed: 0\n\nStopped, as asked.*To go on:\n  kpmigrate run -i hosts.yaml --to static\nTo undo run \S+\n  kpmigrate rollback -i hosts.yaml \S+\n$`, term.exits(1))
	require.Equal(t, "cp1=daemonset w1=static w2=daemonset", l.running())
	require.NoError(t, l.shell("kpmigrate run -i hosts.yaml --to static").Run())
	require.Equal(t, "cp1=static w1=static w2=static", l.running())
}

func TestSecondCtrlCExitsAtOnce(t *testing.T) {
	l, term, _ := interrupted(t)
	term.press(ctrlC)
	term.exits(-1)
	require.Equal(t, syscall.SIGINT, term.command.ProcessState.Sys().(syscall.WaitStatus).Signal())
	require.Equal(t, "cp1=daemonset w1=daemonset w2=daemonset", l.running())
	require.Equal(t, strings.Count(term.raw(), "\x1b[?7l"), strings.Count(term.raw(), "\x1b[?7h"), "wrapping was left off")
}

func TestTextFromOutsideCannotDriveTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "EVIL\x1b]0;title\a\u009b2J\u202e\x7f\rEND"
	l := newLab(t)
	require.NoError(t, l.write("host_vars/w1.yml", `note: "EVIL\e]0;title\a\x9b2J\u202e\x7f\rEND"`))
	check := func(code int, command string) {
		t.Helper()
		for _, format := range []string{"text", "json"} {
			screen := l.onTerminal(t, 80, "kpmigrate "+command+" -i hosts.yaml -vvv --log-file log -o "+format).exits(code)
			require.Contains(t, screen, "EVIL", command)
			require.NotRegexp(t, "[\x1b\a\u009b\u202e\x7f\r]", screen, command)
		}
	}
	check(0, "inventory --list")

	l.intercept(func(_, script string) error {
		if machine.Parse(script).Operation == "kubelet" {
			return &remote.ExitError{Status: 1, Stderr: hostile + "\n" + hostile}
		}
		return nil
	})
	check(1, "run --to static --yes --wait-timeout 200ms")

	l.intercept(func(string, string) error { return errors.New(hostile) })
	check(0, "status")
	check(1, "plan")
	require.NoError(t, l.arrange("lock", hostile))
	check(1, "unlock </dev/null")

	log, err := os.ReadFile(l.dir + "/log")
	require.NoError(t, err)
	require.Contains(t, string(log), "EVIL")
	require.NotRegexp(t, "[\x1b\a\u009b\u202e\x7f\r]", string(log))
}
