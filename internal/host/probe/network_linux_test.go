package probe

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
)

func cannotRun(t *testing.T, reason error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skipf("SKIPPED: %v", reason)
}

// host has its own network, processes and mounts, so a script on it sees nothing of the machine's pods.
type host struct {
	t   *testing.T
	pid int
}

func newHost(t *testing.T) host {
	first := exec.Command("sh", "-ec", "mount --make-rprivate /; mount -t proc proc /proc; ip link set lo up; nft list tables; echo; exec sleep 300")
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
	started, err := first.StdoutPipe()
	require.NoError(t, err)
	if err = first.Start(); err == nil {
		t.Cleanup(func() { _, _ = first.Process.Kill(), first.Wait() })
		_, err = started.Read(make([]byte, 1))
	}
	if err != nil {
		cannotRun(t, fmt.Errorf("needs root, ip and nft: %w", err))
	}
	return host{t, first.Process.Pid}
}

// runner runs scripts with only these programs, and the basic ones, in the path.
func (h host) runner(shell string, programs ...string) runner {
	dir := h.t.TempDir()
	for _, name := range append(programs, "grep", "cut", "sort", "readlink", "timeout") {
		path, err := exec.LookPath(name)
		if err != nil {
			cannotRun(h.t, err)
		}
		require.NoError(h.t, os.Symlink(path, filepath.Join(dir, name)))
	}
	return func(script string) ([]byte, error) { return h.run(shell, "PATH="+dir+"\n"+script) }
}

func (h host) run(shell, script string) ([]byte, error) {
	command := exec.Command("nsenter", "-t", strconv.Itoa(h.pid), "-n", "-m", "-p", shell, "-c", script)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w", &stderr, err)
	}
	return output, err
}

func (h host) do(script string) string {
	output, err := h.run("sh", "set -e\n"+script)
	require.NoError(h.t, err)
	return strings.TrimSpace(string(output))
}

// listen needs no accept: the kernel completes connections by itself.
func (h host) listen(address string) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		namespace, err := netns.GetFromPid(h.pid)
		if err == nil {
			defer namespace.Close()
			err = netns.Set(namespace)
		}
		if err == nil {
			var listener net.Listener
			if listener, err = net.Listen("tcp", address); err == nil {
				h.t.Cleanup(func() { listener.Close() })
			}
		}
		done <- err
	}()
	require.NoError(h.t, <-done)
}

const serviceRules = `nft -f - <<RULES
table inet proxy {
	chain services {
		ip daddr 10.96.0.7 tcp dport 80 dnat ip to 10.0.0.1:8080
		ip6 daddr fd96::7 tcp dport 80 dnat ip6 to [fd00::1]:8080
		ip daddr 10.0.0.1 tcp dport 30080 dnat ip to 10.0.0.1:8080
	}
	chain arriving { type nat hook prerouting priority -100; jump services; }
	chain leaving { type nat hook output priority -100; jump services; }
}
RULES`

// newCluster returns a node that serves one Service in both families, its peer, and the process of its pod.
func newCluster(t *testing.T) (node, peer host, pod string) {
	node, peer = newHost(t), newHost(t)
	output, err := exec.Command("nsenter", "-t", strconv.Itoa(node.pid), "-n",
		"ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", strconv.Itoa(peer.pid)).CombinedOutput()
	require.NoError(t, err, string(output))
	peer.do("ip addr add 10.0.0.2/24 dev eth0; ip addr add fd00::2/64 dev eth0 nodad; ip link set eth0 up")
	pod = node.do(`echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
		ip addr add 10.0.0.1/24 dev eth0; ip addr add fd00::1/64 dev eth0 nodad; ip link set eth0 up
		ip route add default via 10.0.0.2; ip -6 route add default via fd00::2
		unshare -n sleep 300 >/dev/null 2>&1 & pod=$!
		while [ /proc/$pod/ns/net -ef /proc/self/ns/net ]; do sleep 0.01; done
		echo $pod`)
	cgroup := filepath.Join(t.TempDir(), "cgroup")
	require.NoError(t, os.WriteFile(cgroup, []byte("0::/kubepods/burstable/pod1\n"), 0o600))
	node.do("pod=" + pod + "; mount --no-canonicalize --bind " + cgroup + ` /proc/$pod/cgroup
		nsenter -t $pod -n sh -c 'echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad'
		ip link add cni0 type veth peer name eth0 netns $pod
		ip addr add 10.244.0.1/24 dev cni0; ip addr add fd44::1/64 dev cni0; ip link set cni0 up
		nsenter -t $pod -n sh -ec 'ip addr add 10.244.0.2/24 dev eth0; ip addr add fd44::2/64 dev eth0; ip link set eth0 up
			ip route add default via 10.244.0.1; ip -6 route add default via fd44::1'
		` + serviceRules)
	node.listen(":8080")
	return node, peer, pod
}

func look(t *testing.T, v Vantage) Result {
	v.Addresses, v.PeerName, v.Pods = nodeAddresses(), "w2", map[string]string{"1": "app/client"}
	result, err := Run(t.Context(), v, append(web(), Target{Service: "app/web", Address: netip.MustParseAddrPort("[fd96::7]:80"), NodePort: 30080}))
	require.NoError(t, err)
	return result
}

func TestEachToolSeesServicesStop(t *testing.T) {
	for tool, shell := range map[string]string{"bash": "sh", "perl": "bash", "curl": "sh", "nc": "sh", "socat": "sh"} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			node, peer, _ := newCluster(t)
			v := Vantage{Node: node.runner(shell, tool, "nsenter", "ip"), Peer: peer.runner(shell, tool)}
			before := look(t, v)
			require.Equal(t, 7, before.Worked(), "%v", before)

			node.do("nft delete table inet proxy")
			assert.Equal(t, []string{
				"app/web (10.0.0.1:30080) from pod app/client does not answer",
				"app/web (10.0.0.1:30080) from the node does not answer",
				"app/web (10.0.0.1:30080) from w2 does not answer",
				"app/web (10.96.0.7:80) from pod app/client does not answer",
				"app/web (10.96.0.7:80) from the node does not answer",
				"app/web ([fd96::7]:80) from pod app/client does not answer",
				"app/web ([fd96::7]:80) from the node does not answer",
			}, before.lost(look(t, v)).lines())
		})
	}
}

func TestToolsShowWhereAConnectionWent(t *testing.T) {
	node, target := newHost(t), netip.MustParseAddrPort("127.0.0.1:8080")
	node.listen(target.String())
	for _, tool := range []string{"bash", "perl"} {
		r, err := connect(t.Context(), node.runner("sh", tool), request{sockets: []socket{{AddrPort: target}}, tries: 3, show: true})
		require.NoError(t, err)
		assert.Equal(t, []attempt{{fromHost, socket{AddrPort: target}, target, 3, 0}}, r.attempts, tool)
	}
}

func TestNoToolProvesNothing(t *testing.T) {
	result := look(t, Vantage{Node: newHost(t).runner("sh")})
	assert.Zero(t, result.Worked())
	assert.Contains(t, result.Unproven()[0], "none of bash, perl, curl, nc and socat")
}

func TestHalfOfAllConnectionsAndUDPAloneAreSeen(t *testing.T) {
	dns := []Target{{Service: "kube-system/dns", Address: netip.MustParseAddrPort("10.96.0.10:53"), UDP: true}, web()[0]}
	for _, tool := range []string{"bash", "perl"} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			node, _, _ := newCluster(t)
			node.do(`perl -MSocket -e 'socket S, AF_INET, SOCK_DGRAM, 0; bind S, pack_sockaddr_in 5353, INADDR_ANY; fork and exit;
				while ($from = recv S, $question, 512, 0) { send S, $question, 0, $from }' >/dev/null 2>&1
				nft add rule inet proxy services ip daddr 10.96.0.10 udp dport 53 dnat ip to 10.0.0.1:5353`)
			run := func() Result {
				result, err := Run(t.Context(), Vantage{Node: node.runner("sh", tool)}, dns)
				require.NoError(t, err)
				return result
			}
			before := run()
			require.Equal(t, 2, before.Worked(), "%v", before)
			node.do(`nft add chain inet proxy lossy '{ type filter hook input priority 0; }'
				nft add rule inet proxy lossy tcp dport 8080 ct state new numgen inc mod 1000 == 3 drop`)
			assert.Empty(t, before.lost(run()).lines(), "one packet")
			node.do(`nft add rule inet proxy lossy udp dport 5353 drop
				nft add rule inet proxy lossy tcp dport 8080 ct state new numgen inc mod 2 == 1 reject with tcp reset`)
			assert.Equal(t, []string{
				"app/web (10.96.0.7:80) from the node answers only some connections",
				"kube-system/dns (10.96.0.10:53, UDP) from the node does not answer",
			}, before.lost(run()).lines())
		})
	}
}

func TestLocalListenersAreNotServices(t *testing.T) {
	node, peer, _ := newCluster(t)
	v := Vantage{Node: node.runner("sh", "bash", "nsenter", "ip"), Peer: peer.runner("sh", "bash")}
	node.listen(":80")
	before := look(t, v)
	require.Equal(t, 7, before.Worked(), "a listener does not matter while the ClusterIP is not the node's own address")

	node.listen(":30080")
	node.do(`nft delete table inet proxy; ip link add kube-ipvs0 type veth
		ip addr add 10.96.0.7/32 dev kube-ipvs0; ip addr add fd96::7/128 dev kube-ipvs0 nodad`)
	for _, v.Node = range []runner{node.runner("sh", "bash", "nsenter", "ip"), node.runner("sh", "bash", "nsenter")} {
		after := look(t, v)
		assert.Zero(t, after.Worked())
		assert.Len(t, after.Unproven(), 7)
		assert.Len(t, before.lost(after).lines(), 7)
		assert.Empty(t, after.lost(after).lines())
	}
}

func TestPodsAreAVantageOfTheirOwn(t *testing.T) {
	node, _, pod := newCluster(t)
	v := Vantage{Node: node.runner("sh", "bash", "nsenter", "ip")}
	before := look(t, v)

	require.Contains(t, look(t, Vantage{Node: node.runner("sh", "bash")}).Unproven(), "Services from a pod (the node lacks nsenter)")

	node.do("nft flush chain inet proxy arriving")
	lost := before.lost(look(t, v)).lines()
	require.Len(t, lost, 3)
	assert.Contains(t, lost[0], "from pod app/client")

	node.do("kill " + pod + "; while [ -e /proc/" + pod + "/ns/net ]; do sleep 0.01; done")
	after := look(t, v)
	assert.Equal(t, 3, after.Worked())
	assert.Empty(t, before.lost(after).lines(), "a pod that ended is no loss")
}

func TestAMeshedPodIsPassedOver(t *testing.T) {
	node, _, pod := newCluster(t)
	node.do("nsenter -t " + pod + ` -n socat TCP-LISTEN:15001,fork /dev/null >/dev/null 2>&1 &
		for _ in $(seq 500); do ! grep -q :3A99 /proc/` + pod + `/net/tcp || break; sleep 0.01; done`)
	assert.Equal(t, 3, look(t, Vantage{Node: node.runner("sh", "bash", "nsenter")}).Worked(), "only the node's own connections")
}
