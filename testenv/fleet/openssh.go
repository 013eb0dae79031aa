//go:build linux

package fleet

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

//go:embed assets/host.sh
var hostScript string

const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS

// UseOpenSSH gives each host real namespaces, sshd, sudo, a shell and netfilter rules, with the files and the kind of
// proxy that its simulation has now. From then on the hosts can be read but not migrated, and Conditions do not apply.
func (f *Fleet) UseOpenSSH(ctx context.Context) error {
	token, err := f.client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).CreateToken(ctx, "kube-proxy", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	// Where the proxy has gone, the same rules stand for its replacement's.
	rules := f.rules()
	for name, text := range map[string]string{"proxy.rules": rules, "replacement.rules": strings.ReplaceAll(rules, "KUBE-", "OTHER-")} {
		if err := os.WriteFile(f.path(name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for _, h := range f.hosts {
		group.Go(func() error { return h.boot(token.Status.Token) })
	}
	return group.Wait()
}

// boot leaves the host's socket on this machine's loopback. Each connection is handed to a new sshd inside, which is
// the fork and exec that a listening sshd would make.
func (h *host) boot(token string) error {
	h.work.Lock()
	files, proxies := slices.Concat(h.machine.Files("/var/lib"), h.machine.Files("/etc")), h.machine.Processes()
	h.work.Unlock()
	simulated, err := hostscript.Look(h.fleet.life, remote.RunnerFunc(func(_ context.Context, script string) ([]byte, error) {
		return h.run(script)
	}))
	if err != nil {
		return err
	}
	rules, pod := h.fleet.path("replacement.rules"), ""
	if len(proxies) > 0 {
		rules, pod = h.fleet.path("proxy.rules"), proxies[0].PodUID
	}
	boot := exec.CommandContext(h.fleet.life, "/bin/bash", "-c", hostScript)
	boot.Dir = "/"
	boot.Env = []string{
		"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "name=" + h.name, "user=" + User, "version=" + version, "host_key=" + string(h.keyPEM),
		"machine_id=" + h.machine.MachineID(), "boot_id=" + h.machine.BootID(), "ca=" + string(h.fleet.plane.CA.PEM),
		"operator=" + string(ssh.MarshalAuthorizedKey(h.fleet.operator.PublicKey())),
		"rules=" + rules, "pod=" + pod, "server=" + h.fleet.plane.Config.Host, "token=" + token,
		"settings=" + string(simulated.Exam.Settings),
	}
	var complaints strings.Builder
	boot.Stderr = &complaints
	// With Unshareflags, Go also makes every mount private.
	boot.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Cloneflags: namespaces &^ unix.CLONE_NEWNS}
	// Process 1 ends when its input does, as it does when this process dies, and takes the whole host with it.
	_, inErr := boot.StdinPipe()
	stdout, outErr := boot.StdoutPipe()
	if err := cmp.Or(inErr, outErr, boot.Start()); err != nil {
		return err
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return fmt.Errorf("booting %s: %w: %s", h.name, cmp.Or(boot.Wait(), err), &complaints)
	}
	h.fleet.running.Go(func() { _ = boot.Wait() }) // it is killed
	h.init = boot.Process.Pid
	h.residents = h.processes()
	for _, file := range files {
		path := fmt.Sprintf("/proc/%d/root%s", h.init, file.Path)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, file.Data, 0o600)); err != nil {
			return err
		}
	}
	entered, logins := make(chan error), make(chan *net.TCPConn)
	h.fleet.running.Go(func() {
		err := enter(h.init)
		if err == nil {
			err = h.fleet.serveBackends()
		}
		for entered <- err; err == nil; {
			select {
			case conn := <-logins:
				h.fleet.failed(h.handOver(conn))
			case <-h.fleet.life.Done():
				return
			}
		}
	})
	h.openSSH.Store(&logins)
	return <-entered
}

func (h *host) processes() int {
	processes, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*", h.init)) // the pattern is valid
	return len(processes)
}

// enter moves this goroutine, for good, into a process's namespaces.
func enter(pid int) error {
	runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return os.NewSyscallError("setns", unix.Setns(process, namespaces))
}

func (h *host) handOver(conn *net.TCPConn) error {
	defer conn.Close()
	// Go turns Nagle's algorithm off, and sshd expects the kernel's default.
	if err := conn.SetNoDelay(false); err != nil {
		return err
	}
	socket, err := conn.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	sshd := exec.Command("/usr/sbin/sshd", "-i", "-f", "/etc/ssh/sshd_config")
	sshd.Stdin, sshd.Stdout, sshd.Env = socket, socket, []string{}
	if err := sshd.Start(); !h.fleet.failed(err) {
		h.fleet.running.Go(func() { _ = sshd.Wait() }) // the client sees how it went
	}
	return nil
}

// AwaitLogouts waits until the OpenSSH hosts run nothing that a login started. It returns the CPU time, since Start,
// of the processes that outlived their sshd. That of the others counts as this process's children's.
func (f *Fleet) AwaitLogouts(ctx context.Context) (orphans time.Duration, err error) {
	const childTimes, clockTick = 15, 10 * time.Millisecond
	err = wait.Until(ctx, 2*time.Minute, tick, func(context.Context) error {
		orphans = 0
		for _, h := range f.hosts {
			if processes := h.processes(); processes > h.residents {
				return wait.Pendingf("%s runs %d processes", h.name, processes)
			}
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", h.init))
			if err != nil {
				return err
			}
			var user, system time.Duration
			if _, err := fmt.Sscan(strings.Join(strings.Fields(string(stat))[childTimes:], " "), &user, &system); err != nil {
				return err
			}
			orphans += (user + system) * clockTick
		}
		return nil
	})
	return orphans, err
}
