//go:build linux

package netfilter_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const fullPath = "/usr/sbin:/usr/bin:/sbin:/bin"

// host is a network and mount namespace of the test's own, and a remote.Runner for it.
type host struct {
	t     testing.TB
	pid   int
	shell []string // runs the scripts under test
	path  string   // their PATH
}

func cannotRun(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip("SKIPPED: " + reason)
}

func lookPath(name string) string {
	for _, dir := range filepath.SplitList(fullPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}

func needPrograms(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if lookPath(name) == "" {
			cannotRun(t, "needs "+name)
		}
	}
}

func newHost(t testing.TB) *host {
	t.Helper()
	if os.Geteuid() != 0 {
		cannotRun(t, "needs root, to make network namespaces")
	}
	needPrograms(t, "unshare", "nsenter", "ip", "xtables-nft-multi", "xtables-legacy-multi", "nft", "ipset", "conntrack", "perl", "python3", "busybox")
	holder := exec.Command(lookPath("unshare"), "--net", "--mount", "--propagation", "private", "sh", "-ec", `
		mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib
		mkdir /run/etc /run/etc.work
		mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc.work overlay /etc
		rm -rf /etc/cni; mkdir -p /etc/cni/net.d
		ip link set lo up
		ip link add eth0 type veth peer name wire; ip link set eth0 up; ip link set wire up
		ip addr add 10.0.0.2/24 dev eth0; ip addr add fd00::2/64 dev eth0 nodad
		ip route add default via 10.0.0.1; ip route add default via fd00::1
		echo ready; exec cat`)
	holder.Env, holder.Stderr = []string{"PATH=" + fullPath}, os.Stderr
	lifeline, err := holder.StdinPipe()
	require.NoError(t, err)
	out, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	t.Cleanup(func() { _ = lifeline.Close(); _ = holder.Wait() })
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		cannotRun(t, "cannot set up a network and mount namespace")
	}
	return &host{t: t, pid: holder.Process.Pid, shell: []string{lookPath("sh")}, path: fullPath}
}

func (h *host) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, lookPath("nsenter"), append([]string{"-t", strconv.Itoa(h.pid), "--net", "--mount"}, args...)...)
	cmd.Env = []string{"PATH=" + path, "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func (h *host) Run(ctx context.Context, script string) ([]byte, error) {
	cmd := h.command(ctx, h.path, h.shell...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader("{\n"+script+"\n} </dev/null\n"), &stderr
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = &remote.ExitError{Status: exit.ExitCode(), Stderr: stderr.String()}
	}
	return out, err
}

// sh is the test's own access, with every program whatever the scripts under test are given.
func (h *host) sh(script string) string {
	h.t.Helper()
	out, err := (&host{pid: h.pid, shell: []string{lookPath("sh"), "-e"}, path: fullPath}).Run(context.Background(), script)
	require.NoError(h.t, err, "%.300s", script)
	return string(out)
}

// only leaves the scripts under test with busybox's basic programs and these.
func (h *host) only(programs ...string) {
	h.path, h.shell = h.t.TempDir(), []string{lookPath("busybox"), "sh"}
	for _, name := range strings.Fields("awk cat chroot grep ip mkdir mv rm rmdir sed sleep tr") {
		require.NoError(h.t, os.Symlink(lookPath("busybox"), filepath.Join(h.path, name)))
	}
	for _, name := range programs {
		require.NoError(h.t, os.Symlink(lookPath(name), filepath.Join(h.path, name)))
	}
}

// withDebian11 is only, with the iptables 1.8.7 and nft 0.9.8 of Debian 11 besides.
func (h *host) withDebian11(programs ...string) {
	root, err := cluster.HostRoot(h.t.Context(), io.Discard, cluster.Debian11)
	if err != nil {
		cannotRun(h.t, "needs Debian 11's packages: "+err.Error())
	}
	h.only(programs...)
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	require.Len(h.t, libraries, 1)
	for _, name := range []string{"xtables-nft-multi", "nft"} {
		// Another process writes the file, or one of our children might still hold it open when it is run.
		h.sh(fmt.Sprintf(`printf '#!/bin/sh\nLD_LIBRARY_PATH=%[1]s XTABLES_LIBDIR=%[1]s/xtables exec %[2]s "$@"\n' >%[3]s; chmod +x %[3]s`,
			libraries[0], root+"/usr/sbin/"+name, filepath.Join(h.path, name)))
	}
}

// inside calls f on a thread in the host's network namespace.
func (h *host) inside(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		handle, err := netns.GetFromPid(h.pid)
		if err == nil {
			err = errors.Join(netns.Set(handle), handle.Close())
			if err == nil {
				err = f()
			}
		}
		done <- err
	}()
	return <-done
}

func surveyOf(t testing.TB, output string) netfilter.Survey {
	t.Helper()
	var lines []string
	for line := range strings.Lines(output) {
		line, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "nf ")
		require.True(t, ok, "no prefix: %s", line)
		lines = append(lines, line)
	}
	survey, err := netfilter.ParseSurvey(lines)
	require.NoError(t, err)
	return survey
}

// surveyScript is the part of a host's facts that is this package's.
func surveyScript(expectedMode string) string {
	return scripting.Script("test", nil, netfilter.LinkFunctions(), netfilter.SurveyFunctions(), "find_proxy; glance '"+expectedMode+"' || survey ''")
}

func (h *host) surveyOutput() string {
	h.t.Helper()
	out, err := h.Run(h.t.Context(), surveyScript(""))
	require.NoError(h.t, err)
	return string(out)
}

func (h *host) survey() netfilter.Survey { return surveyOf(h.t, h.surveyOutput()) }

// state lists everything in the kernel, one object a line, as the usual programs see it. Packet counters, and the
// empty built-in chains that come with any use of a table, are left out.
func (h *host) state() []string {
	h.t.Helper()
	out := h.sh(`
		for c in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do
			$c-save 2>/dev/null | awk -v c=$c '/^\*/ {t = substr($1, 2)} /^-A/ || (/^:/ && $2 != "ACCEPT") {print c, t, $0}'
		done
		nft list tables | grep -Ev ' (nat|filter|mangle|raw)$' | while read -r _ family name; do
			echo "nft $family $name $([ $name = kube-proxy ] || nft -s list table $family $name | tr -s ' \t\n' ' ')"
		done
		ipset save | sed 's/^/ipset /'
		if [ -e /proc/net/ip_vs ]; then ipvsadm -Sn | sed 's/^/ipvs /'; fi
		ip -o addr | awk '$4 !~ /^fe80/ {print "address", $2, $4}'
		ip -o link | awk '{print "link", $2}'
		find /var/lib/kpmigrate 2>/dev/null | sed 's/^/file /'`)
	lines := strings.Split(strings.TrimSpace(regexp.MustCompile(` \[\d+:\d+\]| initval \w+`).ReplaceAllString(out, "")), "\n")
	lines = append(lines, h.counters()...)
	// The order of rules within a chain matters, and no other.
	key := func(line string) string {
		if words := strings.Fields(line); len(words) > 3 && words[2] == "-A" {
			return strings.Join(words[:4], " ")
		}
		return line
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(key(a), key(b)) })
	return lines
}

func (h *host) counters() []string {
	var names []string
	require.NoError(h.t, h.inside(func() error {
		const get = 1
		request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_ACCT<<8|get, unix.NLM_F_DUMP)
		request.AddData(&nl.Nfgenmsg{})
		replies, err := request.Execute(unix.NETLINK_NETFILTER, 0)
		for _, reply := range replies {
			names = append(names, "nfacct "+unix.ByteSliceToString(reply[nl.SizeofNfgenmsg+unix.SizeofNlAttr:]))
		}
		if errors.Is(err, unix.EINVAL) { // a kernel without nfacct
			return nil
		}
		return err
	}))
	return names
}

// plantForeign adds what the kubelet, a CNI, Docker and an administrator might have.
func (h *host) plantForeign(backend string) {
	h.sh(fmt.Sprintf(`
		ipset create KUBE-DST-FOREIGN hash:ip; ipset add KUBE-DST-FOREIGN 10.244.9.9
		ipset create KUBE-CLUSTER-IP-ADMIN hash:ip
		nft 'add table inet kube-proxy; add table ip kube-proxy-admin; add chain ip kube-proxy-admin c; add rule ip kube-proxy-admin c drop'
		for c in iptables ip6tables; do $c-%[1]s-restore --noflush <<'END'
*mangle
:KUBE-IPTABLES-HINT - [0:0]
:KUBE-KUBELET-CANARY - [0:0]
:KUBE-SERVICES - [0:0]
COMMIT
*filter
:FORWARD DROP [0:0]
:KUBE-ROUTER-INPUT - [0:0]
:KUBE-FIREWALL - [0:0]
-A INPUT -j KUBE-FIREWALL
-A OUTPUT -j KUBE-FIREWALL
-A INPUT -j KUBE-ROUTER-INPUT
-A INPUT -p tcp --dport 2379 -m comment --comment "it's \"not\" $(ours) -j KUBE-SERVICES" -j DROP
-A FORWARD -m comment --comment "before -j KUBE-FORWARD"
-A KUBE-ROUTER-INPUT -j RETURN
COMMIT
*nat
:DOCKER - [0:0]
:KUBE-HP-AAAAAAAAAAAAAAAA - [0:0]
:KUBE-SERVICES-ADMIN - [0:0]
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
COMMIT
END
		done
		iptables-%[1]s-restore --noflush <<'END'
*filter
-A KUBE-FIREWALL ! -s 127.0.0.0/8 -d 127.0.0.0/8 -m comment --comment "block incoming localnet connections" -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP
-A KUBE-ROUTER-INPUT -m set --match-set KUBE-DST-FOREIGN dst -j ACCEPT
COMMIT
*nat
-A OUTPUT -d 192.0.2.53 -p udp -j DNAT --to-destination 10.244.9.9:53
COMMIT
END`, backend))
}

type runnerFunc func(script string) ([]byte, error)

func (f runnerFunc) Run(_ context.Context, script string) ([]byte, error) { return f(script) }

// without lists the lines of a that are not in b.
func without(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(line string) bool { return slices.Contains(b, line) })
}
