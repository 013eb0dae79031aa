package ssh

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

const (
	sandboxVariable = "KPMIGRATE_SSH_TEST"
	password        = `s3cret 'p"$ss\`
)

// sandboxScript gives the mount namespace an /etc of its own, with the test users. Their names say how sudo treats them.
const sandboxScript = `
mount -t proc proc /proc
for dir in /run /var/log /var/lib/sudo; do mount -t tmpfs -o mode=755 tmpfs $dir; done
cp -a /etc /run/etc
mount --bind /run/etc /etc
mkdir /run/sshd /run/home
rm -rf /etc/ssh/ssh_config /etc/ssh/ssh_known_hosts /etc/hosts /etc/resolv.conf
echo "127.0.0.1 localhost $(uname -n) node.example.test" >/etc/hosts
sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf
sed -i 's,^root:.*,root:x:0:0::/run/home:/bin/sh,' /etc/passwd
sed -i '/^root:/d' /etc/shadow
echo 'root:*:19000::::::' >>/etc/shadow
hash=$(openssl passwd -6 "$PASSWORD")
uid=61000
for entry in free:/bin/sh asked:/bin/sh once:/bin/sh ttyfree:/bin/sh ttyasked:/bin/sh listed:/bin/sh noisy:/bin/bash \
	stuck:/bin/bash fishy:/usr/bin/fish cshy:/usr/bin/tcsh closed:/usr/sbin/nologin; do
	user=${entry%:*} uid=$((uid + 1))
	echo "$user:x:$uid:$uid::/run/home/$user:${entry#*:}" >>/etc/passwd
	echo "$user:x:$uid:" >>/etc/group
	echo "$user:$hash:19000::::::" >>/etc/shadow
	install -d -o $uid /run/home/$user
done
printf 'echo Welcome; printf "no newline"; echo warning >&2; set -x\n' >/run/home/noisy/.bashrc
printf 'echo "Pick a menu entry:"; read -r choice\n' >/run/home/stuck/.bashrc
for service in sshd sudo sudo-i; do
	printf 'auth required pam_unix.so nodelay\naccount required pam_unix.so\nsession required pam_permit.so\n' >/etc/pam.d/$service
done
cat >/etc/sudoers <<END
Defaults use_pty, lecture=always, timestamp_timeout=0, logfile=/var/log/sudo.log, !syslog
Defaults:ttyfree,ttyasked requiretty
Defaults:once passwd_tries=1
root,free,ttyfree ALL=(ALL) NOPASSWD: ALL
asked,once,ttyasked,noisy,fishy,cshy ALL=(ALL) ALL
listed ALL=(ALL) NOPASSWD: /usr/bin/id
END
chmod 440 /etc/sudoers
`

// TestMain runs the tests again in private mount, network and PID namespaces. There they can add users and start
// servers, reach nothing but their own loopback, and leave nothing behind.
func TestMain(m *testing.M) {
	switch state := os.Getenv(sandboxVariable); {
	case state == "":
		err := enterSandbox()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			os.Exit(exit.ExitCode())
		} else if err == nil {
			return
		}
		fmt.Println("the tests against OpenSSH and sudo cannot run:", err)
		os.Setenv(sandboxVariable, err.Error())
	case state == "inside" && os.Getpid() == 1:
		if err := furnishSandbox(); err != nil {
			fmt.Println("setting up the namespaces:", err)
			os.Exit(1)
		}
	}
	m.Run()
}

func enterSandbox() error {
	if os.Getuid() != 0 {
		return errors.New("they need root")
	}
	for _, program := range []string{"/usr/sbin/sshd", "ssh-keygen", "ssh-agent", "sudo", "openssl", "fish", "tcsh", "busybox"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("install openssh-server, openssh-client, sudo, openssl, fish, tcsh and busybox: %w", err)
		}
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), sandboxVariable+"=inside")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNS, // Go also makes every mount private
		Cloneflags:   syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		Pdeathsig:    syscall.SIGKILL,
	}
	return cmd.Run()
}

func furnishSandbox() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return err
	}
	cmd := exec.Command("/bin/sh", "-ec", sandboxScript)
	cmd.Env = append(os.Environ(), "PASSWORD="+password)
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

func needSandbox(t testing.TB) {
	t.Helper()
	if reason := os.Getenv(sandboxVariable); reason != "inside" {
		if os.Getenv("CI") != "" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
}
