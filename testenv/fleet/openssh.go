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
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

//go:embed assets/host.sh
var hostScript string

const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS

// serveOpenSSH boots a host in namespaces of its own. Its socket stays on this machine's loopback, and each connection
// is handed to a new sshd inside, which is the fork and exec that a listening sshd would make.
func (h *host) serveOpenSSH(listener *net.TCPListener) (err error) {
	keyFile := h.fleet.path(h.name + ".key")
	if h.key, err = newSSHKey(keyFile); err != nil {
		return err
	}
	boot := exec.CommandContext(h.fleet.life, "/bin/bash", "-c", hostScript)
	boot.Dir = "/"
	boot.Env = []string{
		"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "name=" + h.name, "user=" + User, "version=" + version, "host_key=" + keyFile,
		"machine_id=" + h.machine.MachineID(), "boot_id=" + h.machine.BootID(), "ca=" + string(h.fleet.plane.CA.PEM),
		"operator=" + string(ssh.MarshalAuthorizedKey(h.fleet.operator.PublicKey())),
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
	entered := make(chan error)
	h.fleet.running.Go(func() {
		err := enter(h.init)
		for entered <- err; err == nil; {
			err = h.handOver(listener)
		}
	})
	return <-entered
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

func (h *host) handOver(listener *net.TCPListener) error {
	conn, err := listener.AcceptTCP()
	if err != nil {
		return err
	}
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
	const residents, childTimes, clockTick = 5, 15, 10 * time.Millisecond // process 1, and two for each stand-in
	err = wait.Until(ctx, 2*time.Minute, tick, func(context.Context) error {
		orphans = 0
		for _, h := range f.hosts {
			processes, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*", h.init)) // the pattern is valid
			if len(processes) > residents {
				return wait.Pendingf("%s runs %d processes", h.name, len(processes))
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
