//go:build e2e

package cluster

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bareLab is a lab with no nodes and no Kubernetes. It waits for any other cluster to end.
func bareLab(t *testing.T) *Cluster {
	Require(t)
	opts, err := Options{}.withDefaults()
	require.NoError(t, err)
	c, _, err := startLab(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func install(t *testing.T) {
	Require(t)
	require.NoError(t, Install(t.Context(), os.Stderr, DefaultVersion))
}

func TestCrashLeavesNothing(t *testing.T) {
	if os.Getenv("TESTENV_ROLE") == "victim" {
		require.NoError(t, bareLab(t).addHost(t.Context(), "w1"))
		fmt.Println("up")
		time.Sleep(patience)
		return
	}
	install(t)
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestCrashLeavesNothing$")
	victim.Env = append(os.Environ(), "TESTENV_ROLE=victim")
	stdout, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	require.Equal(t, "up\n", line)

	pid, err := (&Cluster{dir: labDir()}).initPID("w1")
	require.NoError(t, err)
	cgroups, err := os.ReadFile(filepath.Join(labDir(), "cgroups"))
	require.NoError(t, err)
	traces := append(strings.Fields(string(cgroups)), labDir(), lan.path(), network("w1").path(), fmt.Sprint("/proc/", pid))
	for _, path := range traces {
		require.True(t, exists(path), path)
	}
	short, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = Start(short, Options{})
	require.ErrorIs(t, err, errLocked, "a second cluster waits")

	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	held, err := lock(t.Context(), lockPath, func() {})
	require.NoError(t, err)
	defer held.Close()
	for _, path := range traces {
		// An ended process stays in /proc until the machine's init has reaped it.
		assert.Eventually(t, func() bool { return !exists(path) }, 10*time.Second, 50*time.Millisecond, path)
	}
}

// The test runs itself inside the guest, whose kernel has only cgroup v2, and there boots a node that runs a pod.
func TestNodeOnCgroupV2(t *testing.T) {
	ctx := t.Context()
	if os.Getenv("TESTENV_ROLE") == "guest" {
		require.FileExists(t, "/sys/fs/cgroup/cgroup.controllers")
		runStandalonePod(t, bareLab(t))
		return
	}
	install(t)
	c := bareLab(t)
	self, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	require.NoError(t, writeFile(c.path("shared/test"), self, 0o755))
	guest, err := c.BootGuest(ctx)
	require.NoError(t, err)
	out, err := c.Run(ctx, guest, `ipvsadm -Ln; cp /opt/lab/test /tmp/test
		TESTENV_ROLE=guest TESTENV_CACHE=/opt/kubernetes /tmp/test -test.v -test.run='^TestNodeOnCgroupV2$'
		test ! -e /sys/fs/cgroup/kplab`)
	require.NoError(t, err)
	assert.Contains(t, out, "IP Virtual Server")
	assert.Contains(t, out, "--- PASS")
}

func runStandalonePod(t *testing.T, c *Cluster) {
	ctx := t.Context()
	require.NoError(t, c.addHost(ctx, "w1"))
	require.NoError(t, c.do(ctx, "w1", `ctr -n k8s.io images import "/opt/kubernetes/$1/busybox.tar"`, imageDir(DefaultVersion)))
	require.NoError(t, c.WriteFile(ctx, "w1", "/etc/kubernetes/manifests/pod.yaml", `apiVersion: v1
kind: Pod
metadata: {name: pod}
spec: {hostNetwork: true, containers: [{name: pod, image: "example.test/busybox:1", resources: {limits: {memory: 64Mi}},
  command: [sh, -c, "cat /sys/fs/cgroup/memory.max >/tmp/limit; exec httpd -f -p 8080 -h /tmp"]}]}`))
	kubelet := strings.Split(kubeadmConfig(c.Options()), "---\n")[2]
	require.NoError(t, c.WriteFile(ctx, "w1", "/var/lib/kubelet/config.yaml", kubelet+`staticPodPath: /etc/kubernetes/manifests
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
`))
	require.NoError(t, c.WriteFile(ctx, "w1", "/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="--kubeconfig= --bootstrap-kubeconfig="`))
	var limit strings.Builder
	err := await(ctx, "the pod", func(ctx context.Context) error {
		return get(ctx, lan.httpClient(), "http://"+c.Address("w1")+":8080/limit", &limit)
	})
	log, _ := c.Run(ctx, "w1", "tail /var/log/kubelet.log")
	require.NoError(t, err, log)
	assert.Equal(t, fmt.Sprintln(64<<20), limit.String())
}

func TestGuestJoins(t *testing.T) {
	c, ctx := cluster(t), t.Context()
	guest, err := c.JoinGuest(ctx)
	require.NoError(t, err)
	assert.NoError(t, c.AwaitProxies(ctx, guest))
	assert.NoError(t, c.AwaitServices(ctx, guest))
	assert.NoError(t, c.Remove(ctx, guest))
}

func start(t *testing.T, opts Options) *Cluster {
	Require(t)
	opts.Log = os.Stderr
	c, err := Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func TestOldestVersion(t *testing.T) {
	c := start(t, Options{Version: OldestVersion, Backend: Legacy, Workers: 1})
	assert.Contains(t, apiVersion(t, c, "cp1"), OldestVersion)
	assert.NoError(t, c.do(t.Context(), "w1", "iptables-legacy-save | grep -q KUBE-SVC"))
}

func TestUpgradeOneControlPlaneAtATime(t *testing.T) {
	c, ctx := start(t, Options{ControlPlanes: 2, Workers: 1, Mode: NFTables}), t.Context()
	require.NoError(t, c.Upgrade(ctx, "cp1", NextVersion))
	assert.Contains(t, apiVersion(t, c, "cp1"), NextVersion)
	assert.Contains(t, apiVersion(t, c, "cp2"), DefaultVersion)
	t.Log("cp1 is upgraded")
	require.NoError(t, c.Upgrade(ctx, "w1", NextVersion))
	require.NoError(t, c.UpgradeKubelet(ctx, "w1", NextVersion))
	t.Log("w1 is upgraded")
	require.NoError(t, c.Upgrade(ctx, "cp2", NextVersion))
	assert.Contains(t, apiVersion(t, c, "cp2"), NextVersion)
}

func apiVersion(t *testing.T, c *Cluster, node string) string {
	out, err := c.Run(t.Context(), node, "curl -fsS --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:6443/version")
	require.NoError(t, err)
	return out
}
