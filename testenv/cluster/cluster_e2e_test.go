//go:build e2e

package cluster

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// cluster returns the cluster that `testenv up` left, or else one for this test.
func cluster(t *testing.T) *Cluster {
	Require(t)
	c, err := Attach()
	if errors.Is(err, ErrNotRunning) {
		c, err = Start(t.Context(), Options{Log: os.Stderr})
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func TestCluster(t *testing.T) {
	c := cluster(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *Cluster)
	}{
		{"probe", testProbe}, {"hosts", testHosts}, {"kubelet", testKubelet}, {"join", testJoin}, {"api", testAPIRestart},
		{"kops", testKops}, {"mode", testMode}, {"replacement", testReplacement},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c) })
	}
}

func assertClean(t *testing.T, report Report, nodes ...string) {
	t.Helper()
	t.Log("\n", report)
	for _, node := range nodes {
		assert.Positive(t, report[node].Requests(), node)
		assert.Zero(t, report[node].Failures(), node)
		assert.Zero(t, report[node].Broken, node)
	}
}

// The proxy of w2 is stopped from the start, and the other nodes are the undisturbed control.
func testProbe(t *testing.T, c *Cluster) {
	ctx := t.Context()
	probe, err := c.StartProbe(ctx)
	require.NoError(t, err)
	defer probe.Stop()
	began := time.Now()
	proxies, err := c.Proxies(ctx, "w2")
	require.NoError(t, err)
	require.Len(t, proxies, 1)
	pid := strconv.Itoa(proxies[0].PID)
	require.NoError(t, c.do(ctx, "w2", `kill -STOP "$1"`, pid))
	time.Sleep(lingerFor + 4*churnEvery)
	require.NoError(t, c.do(ctx, "w2", `kill -CONT "$1"`, pid))
	seconds := int(time.Since(began).Seconds())
	report := probe.Stop()

	assertClean(t, report, "cp1", "w1")
	assert.GreaterOrEqual(t, report["w1"].ClusterIP.Requests, 50*seconds)
	assert.GreaterOrEqual(t, report["w1"].NodePort.Requests, 50*seconds)
	assert.Zero(t, report["w1"].LongestUnsynced)
	assert.Equal(t, 1, report["w1"].MostProxies)
	assert.Positive(t, report["w2"].ClusterIP.Failures)
	assert.Positive(t, report["w2"].NodePort.Failures)
	assert.Zero(t, report["w2"].Broken, "open connections outlive their back end's listener")
	assert.Greater(t, report["w2"].LongestUnsynced, lingerFor)
}

func testHosts(t *testing.T, c *Cluster) {
	ctx := t.Context()
	before, err := c.Files("w1")
	require.NoError(t, err)
	ids := map[string]bool{}
	for _, node := range c.Nodes() {
		id, err := output(c.Command(ctx, "ssh", "-F", "none", "-i", c.SSHKey(), "-o", "UserKnownHostsFile="+c.KnownHosts(),
			"-o", "BatchMode=yes", "root@"+c.Address(node), "cat /etc/machine-id"))
		require.NoError(t, err)
		ids[id] = true
	}
	assert.Len(t, ids, len(c.Nodes()))
	after, err := c.Files("w1")
	require.NoError(t, err)
	assert.Equal(t, before, after, "logging in writes nothing")

	require.NoError(t, c.WriteFile(ctx, "w1", "/etc/written", "abc"))
	after, err = c.Files("w1")
	require.NoError(t, err)
	assert.Contains(t, after, File{"/etc/written", 0o600, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"})
	require.NoError(t, c.do(ctx, "w1", "rm /etc/written"))

	_, err = c.Run(ctx, "w9", "true")
	assert.ErrorContains(t, err, `no node "w9"`)
}

func testKubelet(t *testing.T, c *Cluster) {
	ctx := t.Context()
	const healthy = "curl -fsm1 http://127.0.0.1:10248/healthz"
	require.NoError(t, c.FreezeKubelet(ctx, "w1"))
	assert.Error(t, c.do(ctx, "w1", healthy))
	require.NoError(t, c.ThawKubelet(ctx, "w1"))
	require.NoError(t, c.StopKubelet(ctx, "w1"))
	assert.Error(t, c.do(ctx, "w1", "sleep 1; pgrep -x kubelet"))
	require.NoError(t, c.StartKubelet(ctx, "w1"))
	assert.NoError(t, c.do(ctx, "w1", healthy))
}

func testJoin(t *testing.T, c *Cluster) {
	ctx := t.Context()
	inInventory := func(node string) bool {
		inventory, err := os.ReadFile(c.Inventory())
		require.NoError(t, err)
		return strings.Contains(string(inventory), c.Address(node))
	}
	node, err := c.Join(ctx)
	require.NoError(t, err)
	assert.True(t, inInventory(node))
	require.NoError(t, c.AwaitProxies(ctx, node))

	require.NoError(t, c.do(ctx, node, "touch /etc/kept /run/lost; nft add table ip lost"))
	require.NoError(t, c.Reboot(ctx, node))
	assert.NoError(t, c.do(ctx, node, "test -e /etc/kept; test ! -e /run/lost; ! nft list table ip lost"))
	require.NoError(t, c.AwaitServices(ctx, node))

	require.NoError(t, c.Remove(ctx, node))
	assert.False(t, inInventory(node) || slices.Contains(c.Nodes(), node))
}

func testAPIRestart(t *testing.T, c *Cluster) {
	before, err := c.Run(t.Context(), "cp1", "pgrep -x kube-apiserver")
	require.NoError(t, err)
	require.NoError(t, c.RestartAPIServer(t.Context()))
	after, err := c.Run(t.Context(), "cp1", "pgrep -x kube-apiserver")
	require.NoError(t, err)
	assert.NotEqual(t, before, after)
}

func testKops(t *testing.T, c *Cluster) {
	ctx := t.Context()
	require.NoError(t, c.BecomeKops(ctx))
	assert.NoError(t, c.do(ctx, "cp1", "pgrep -x go-runner; test -s /var/log/kube-proxy.log"))
	for _, on := range []bool{false, true} {
		require.NoError(t, c.SetKopsWriter(on))
		require.NoError(t, c.do(ctx, "w1", `rm -f "$1"`, KopsManifest))
		require.NoError(t, c.Reboot(ctx, "w1"))
		assert.Equal(t, on, c.do(ctx, "w1", `test -e "$1"`, KopsManifest) == nil)
	}
	require.NoError(t, c.AwaitProxies(ctx))
	require.NoError(t, c.BecomeKubeadm(ctx))
	assert.Error(t, c.do(ctx, "cp1", "pgrep -x go-runner"))
}

func testMode(t *testing.T, c *Cluster) {
	ctx := t.Context()
	require.NoError(t, c.SetMode(ctx, NFTables))
	assert.NoError(t, c.do(ctx, "w1", "nft list table ip kube-proxy"))
	require.NoError(t, c.SetMode(ctx, IPTables))
	for _, backend := range []Backend{Legacy, NFT} {
		require.NoError(t, c.SetBackend(ctx, "w2", backend))
		require.NoError(t, c.AwaitProxies(ctx, "w2"))
		assert.NoError(t, c.do(ctx, "w2", `"iptables-$1-save" | grep -q KUBE-SVC`, string(backend)))
	}
}

func testReplacement(t *testing.T, c *Cluster) {
	ctx := t.Context()
	_, err := c.Kubectl(ctx, "", "rollout", "status", "deployment/web")
	require.NoError(t, err)
	replacement, err := c.StartReplacement(ctx)
	require.NoError(t, err)
	defer func() { assert.NoError(t, replacement.Stop()) }()
	probe, err := c.StartProbe(ctx)
	require.NoError(t, err)
	defer probe.Stop()
	_, err = c.Kubectl(ctx, "", "-n", "kube-system", "delete", "daemonset/kube-proxy")
	require.NoError(t, err)
	for _, node := range c.Nodes() {
		require.NoError(t, c.awaitNoProxy(ctx, node))
		require.NoError(t, c.do(ctx, node, "iptables -t nat -F"))
	}
	time.Sleep(lingerFor + 2*churnEvery)
	assertClean(t, probe.Report(), c.Nodes()...)

	require.NoError(t, replacement.Break(ctx, "w1"))
	assert.Error(t, c.requestWeb(ctx, "w1"))
	assert.NoError(t, c.requestWeb(ctx, "w2"))
	require.NoError(t, replacement.Repair(ctx, "w1"))
	assert.NoError(t, c.requestWeb(ctx, "w1"))
	require.NoError(t, replacement.Stop())
	assert.Error(t, c.requestWeb(ctx, "w2"))
	require.NoError(t, c.BecomeKubeadm(ctx))
}
