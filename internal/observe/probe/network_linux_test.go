package probe

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

func cannotRun(t testing.TB, reason error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skipf("SKIPPED: %v", reason)
}

// machine has its own network, processes and mounts, so a script on it sees nothing of the real machine's pods.
type machine struct {
	t   testing.TB
	pid int
}

func newMachine(t testing.TB) machine {
	first := exec.Command("sh", "-ec", `mount --make-rprivate /; mount -t proc proc /proc; ip link set lo up; nft list tables
		echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; echo; exec sleep 300`)
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
	started, err := first.StdoutPipe()
	require.NoError(t, err)
	err = first.Start()
	if err == nil {
		t.Cleanup(func() { _, _ = first.Process.Kill(), first.Wait() })
		_, err = started.Read(make([]byte, 1))
	}
	if err != nil {
		cannotRun(t, fmt.Errorf("needs root, ip and nft: %w", err))
	}
	return machine{t, first.Process.Pid}
}

// shell runs scripts with only these programs, and the basic ones, in the path.
func (m machine) shell(programs ...string) remote.Runner {
	dir := m.t.TempDir()
	for _, name := range append(programs, "cat", "grep", "timeout") {
		require.NoError(m.t, os.Symlink(findProgram(m.t, name), filepath.Join(dir, name)))
	}
	return remote.RunnerFunc(func(_ context.Context, script string) ([]byte, error) { return m.run("PATH=" + dir + "\n" + script) })
}

// findProgram looks behind a version manager's shim for python3, which would need the rest of the path.
func findProgram(t testing.TB, name string) string {
	path, err := exec.LookPath(name)
	if err == nil && name == "python3" {
		var output []byte
		output, err = exec.Command(path, "-c", "import sys; print(sys.executable, end='')").Output()
		path = string(output)
	}
	if err != nil {
		cannotRun(t, err)
	}
	return path
}

func (m machine) run(script string) ([]byte, error) {
	command := exec.Command("nsenter", "-t", strconv.Itoa(m.pid), "-n", "-m", "-p", "sh", "-c", `eval "$(cat)" </dev/null`)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(script), &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w", &stderr, err)
	}
	return output, err
}

func (m machine) do(script string) string {
	m.t.Helper()
	output, err := m.run("set -e\n" + script)
	require.NoError(m.t, err)
	return strings.TrimSpace(string(output))
}

// within calls work on a thread in the machine's network, where the sockets that it opens stay.
func (m machine) within(work func()) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		namespace, err := netns.GetFromPid(m.pid)
		if err == nil {
			defer namespace.Close()
			err = netns.Set(namespace)
		}
		if err == nil {
			work()
		}
		done <- err
	}()
	require.NoError(m.t, <-done)
}

// listen opens a port with a backlog of 9.
func (m machine) listen(port int) net.Listener {
	var listener net.Listener
	var err error
	m.within(func() { listener, err = net.Listen("tcp", fmt.Sprintf("[::]:%d", port)) })
	require.NoError(m.t, err)
	m.t.Cleanup(func() { listener.Close() })
	raw, err := listener.(*net.TCPListener).SyscallConn()
	require.NoError(m.t, err)
	require.NoError(m.t, raw.Control(func(fd uintptr) { require.NoError(m.t, unix.Listen(int(fd), 9)) }))
	return listener
}

// serve counts the connections that an application on the port accepts.
func (m machine) serve(port int) *atomic.Int64 {
	listener := m.listen(port)
	accepted := new(atomic.Int64)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			accepted.Add(1)
			conn.Close()
		}
	}()
	return accepted
}

// Connect is this package's own client, as if kpmigrate ran on the machine.
func (m machine) Connect(ctx context.Context, tries []Try, _ Pace) ([]Answer, error) {
	answers := make([]Answer, len(tries))
	var all sync.WaitGroup
	for i, try := range tries {
		all.Go(func() { m.within(func() { answers[i] = connectLocally(ctx, try) }) })
	}
	all.Wait()
	return answers, nil
}

// network is a node with a pod, between a machine outside and one that has every endpoint: all of 10.9.0.0/16 and fd09::/64.
// nftables rules on the node stand in for a data plane.
type network struct {
	t                       testing.TB
	node, outside, backends machine
	podPID                  string
	accepted                *atomic.Int64 // by the applications
	api                     kube.Reader

	mutex     sync.Mutex
	services  []corev1.Service
	endpoints []discoveryv1.EndpointSlice
}

// The ports of the back ends.
const (
	applicationPort = 8080
	apiPort         = 6443
)

func newNetwork(t testing.TB) *network {
	n := &network{t: t, node: newMachine(t), outside: newMachine(t), backends: newMachine(t)}
	for name, other := range map[string]machine{"eth0": n.outside, "eth1": n.backends} {
		output, err := exec.Command("nsenter", "-t", strconv.Itoa(n.node.pid), "-n",
			"ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", strconv.Itoa(other.pid)).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	n.outside.do(`ip addr add 10.0.0.2/24 dev eth0; ip addr add fd00::2/64 dev eth0; ip link set eth0 up
		ip route add 192.0.2.0/24 via 10.0.0.1`)
	n.backends.do(`ip addr add 10.1.0.2/24 dev eth0; ip addr add fd01::2/64 dev eth0; ip link set eth0 up
		ip route add default via 10.1.0.1; ip -6 route add default via fd01::1
		ip route add local 10.9.0.0/16 dev lo; ip addr add fd09::1/128 dev lo`)
	n.podPID = n.node.do(`echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
		ip addr add 10.0.0.1/24 dev eth0; ip addr add 10.0.0.100/24 dev eth0; ip addr add fd00::1/64 dev eth0; ip link set eth0 up
		ip addr add 10.1.0.1/24 dev eth1; ip addr add fd01::1/64 dev eth1; ip link set eth1 up
		ip route add default via 10.1.0.2; ip -6 route add default via fd01::2
		unshare -n sleep 300 >/dev/null 2>&1 & pod=$!
		while [ /proc/$pod/ns/net -ef /proc/self/ns/net ]; do sleep 0.01; done
		echo $pod`)
	cgroup := filepath.Join(t.TempDir(), "cgroup")
	require.NoError(t, os.WriteFile(cgroup, []byte("0::/kubepods.slice/kubepods-podab_cd.slice\n"), 0o600))
	n.node.do("pod=" + n.podPID + "; mount --no-canonicalize --bind " + cgroup + ` /proc/$pod/cgroup
		nsenter -t $pod -n sh -c 'echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad'
		ip link add cni0 type veth peer name eth0 netns $pod
		ip addr add 10.244.0.1/24 dev cni0; ip addr add fd44::1/64 dev cni0; ip link set cni0 up
		nsenter -t $pod -n sh -ec 'ip addr add 10.244.0.2/24 dev eth0; ip addr add fd44::2/64 dev eth0; ip link set eth0 up
			ip route add default via 10.244.0.1; ip -6 route add default via fd44::1'
		nft -f - <<RULES
table inet proxy {
	chain services {}
	chain firewall { type filter hook prerouting priority -300; }
	chain arriving { type nat hook prerouting priority -100; jump services; }
	chain leaving { type nat hook output priority -100; jump services; }
}
RULES`)
	n.accepted = n.backends.serve(applicationPort)
	n.serveAPI()
	return n
}

// serveAPI lists the Services and their endpoints, and ignores selectors.
func (n *network) serveAPI() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		w.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "/services") {
			_ = json.NewEncoder(w).Encode(corev1.ServiceList{Items: n.services})
		} else {
			_ = json.NewEncoder(w).Encode(discoveryv1.EndpointSliceList{Items: n.endpoints})
		}
	}))
	n.t.Cleanup(server.Close)
	client, err := kube.NewClient(&rest.Config{Host: server.URL}, time.Second, slog.New(slog.DiscardHandler))
	require.NoError(n.t, err)
	n.api = client.Reader
}

// declare adds a Service with one port to the API, but no rule.
func (n *network) declare(fullName string, service corev1.Service, endpoints ...string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	service.Namespace, service.Name, _ = strings.Cut(fullName, "/")
	n.services = append(n.services, service)
	for _, text := range endpoints {
		endpoint := netip.MustParseAddrPort(text)
		n.endpoints = append(n.endpoints, discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Labels: map[string]string{discoveryv1.LabelServiceName: service.Name}},
			Ports:      []discoveryv1.EndpointPort{{Port: new(int32(endpoint.Port()))}},
			Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{endpoint.Addr().String()}}},
		})
	}
}

func clusterIP(port int32, addresses ...string) corev1.Service {
	return corev1.Service{Spec: corev1.ServiceSpec{ClusterIPs: addresses, Ports: []corev1.ServicePort{{Port: port}}}}
}

// program replaces the node's rules for Services.
func (n *network) program(rules ...string) {
	n.t.Helper()
	script := "flush chain inet proxy services\n"
	for _, rule := range rules {
		script += "add rule inet proxy services " + rule + "\n"
	}
	n.node.do("nft -f - <<RULES\n" + script + "RULES")
}

func (n *network) list() ways.List {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return ways.New(n.services, n.endpoints)
}

func addresses(texts ...string) (parsed []netip.Addr) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

// vantage has the node with these programs, and kpmigrate on the machine outside.
func (n *network) vantage(programs ...string) Vantage {
	return Vantage{
		Name:      "w1",
		Node:      n.node.shell(append(programs, "nsenter")...),
		Addresses: addresses("10.0.0.1", "fd00::1"),
		Secondary: addresses("10.0.0.100"),
		Pods:      []Pod{{UID: "ab-cd", Addresses: addresses("10.244.0.2", "fd44::2")}},
		Outsiders: []Outsider{{Client: n.outside, Name: "this machine", Role: Stranger}},
	}
}

func (n *network) take(v Vantage) Sweep {
	n.t.Helper()
	sweep, err := Take(n.t.Context(), v, n.list())
	require.NoError(n.t, err)
	return sweep
}

func (n *network) compare(before Sweep, v Vantage) Comparison {
	n.t.Helper()
	comparison, err := before.Compare(n.t.Context(), n.api, v, ways.Losses{}, func(Finding) {})
	require.NoError(n.t, err)
	return comparison
}

func (n *network) lost(before Sweep, v Vantage) []string {
	n.t.Helper()
	return Lines(n.compare(before, v).Lost)
}

// faults is what `check` would report.
func (n *network) faults(v Vantage) []string {
	n.t.Helper()
	faults, err := n.take(v).Faults(n.t.Context(), n.api, v, func(ways.Way) bool { return true }, Earlier{})
	require.NoError(n.t, err)
	return Lines(faults)
}

// requireUnseen waits for longer than the kernel holds back an ACK.
func (n *network) requireUnseen() {
	n.t.Helper()
	time.Sleep(300 * time.Millisecond)
	require.Zero(n.t, n.accepted.Load(), "connections that the application accepted")
}

func count(sweep Sweep) map[State]int {
	counts := map[State]int{}
	for finding := range sweep.Findings() {
		counts[finding.State]++
	}
	return counts
}
