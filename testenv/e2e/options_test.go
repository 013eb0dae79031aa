//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestSavedPlanGoesStale(t *testing.T) {
	l := sharedLab(t)
	plan := filepath.Join(t.TempDir(), "plan.json")
	l.succeeds("plan", "--to", static, "--out", plan)
	l.succeeds("run", "--to", static, "--limit", "w2")
	l.storesNothing(func() { l.fails("run", plan).says("w2") })
}

func TestRollbackOverAnEdit(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.succeeds("run", "--to", static, "--limit", "w1")
	l.kubectl("-n", system, "label", "daemonset/kube-proxy", "edited=by-hand")
	l.storesNothing(func() { l.fails("rollback").says("by-hand", "--force") })
	l.rollsBackTo(start, "--force")
}

func TestHalfFinishedRemoval(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	l.kubectl("-n", system, "delete", "daemonset/kube-proxy", "--cascade=foreground")
	for node, status := range l.status() {
		assert.Equal(t, none, status.State, node)
		assert.Positive(t, *status.Leftovers, node)
	}
	l.connectable(func() { l.succeeds("run", removal()...) })
	l.isClean(l.Nodes()...)
	assert.NotContains(t, l.kubectl("-n", system, "get", "configmaps", "-o", "name"), "configmap/kube-proxy\n")
}

func TestDrainAndHook(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	calls := filepath.Join(t.TempDir(), "calls")
	args := removal("--limit", "w1", "--drain", "--node-hook", `echo "$KPMIGRATE_NODE" >>`+calls)
	// A pod on w1, wherever earlier tests have left those of web.
	l.kubectl("create", "deployment", "guarded", "--image", "example.test/busybox:1", "--replicas", "0")
	t.Cleanup(func() { l.kubectl("delete", "deployment/guarded") })
	l.kubectl("patch", "deployment/guarded", "-p", `{"spec": {"replicas": 1, "template": {"spec": {
		"terminationGracePeriodSeconds": 1, "nodeSelector": {"kubernetes.io/hostname": "w1"}}}}}`)
	l.kubectl("rollout", "status", "deployment/guarded", "--timeout", patience.String())
	l.step("a disruption budget holds the drain", func(l *lab) {
		l.create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}`)
		l.fails("run", append(args, "--drain-timeout", "15s")...).says("disruption budget")
		l.runs(forms{"w1": daemonSet})
		assert.NoFileExists(l.t, calls)
	})
	drained := l.pods("default", "w1")
	l.succeeds("run", args...)
	l.isClean("w1")
	for _, pod := range drained {
		assert.NotContains(t, l.kubectl("get", "pods", "-o", "name"), pod.Name)
	}
	called, err := os.ReadFile(calls)
	l.must(err)
	assert.Equal(t, []string{"w1"}, strings.Fields(string(called)))
	assert.Empty(t, l.kubectl("get", "node", "w1", "-o", "jsonpath={.spec.unschedulable}"))
}

func TestPoolsWithoutSSH(t *testing.T) {
	l := sharedLab(t)
	l.kubectl("label", "node", "w1", "pool=slow")
	t.Cleanup(func() { l.kubectl("label", "node", "w1", "pool-") })
	for _, node := range l.Nodes() {
		l.refuseSSH(node)
	}
	start := l.contents()
	inventory := l.file("pools.yaml", `all: {hosts: {
  slow: {kube_node_selector: pool=slow, kube_proxy_config: {iptables: {syncPeriod: 41s}}}, rest: {kube_node_selector: "*"}}}`)
	succeeds := func(command string) result {
		return l.command(command, "-i", inventory, "--kubeconfig", l.Kubeconfig()).start().wait().exits(0)
	}
	period := func(node string) string {
		l.must(l.AwaitProxies(l.ctx, node))
		return string(l.configz(node)["SyncPeriod"])
	}
	// One write to the label makes the swap, so the two proxies may overlap.
	l.harmless(func() { succeeds("run") })
	assert.Equal(t, `"41s"`, period("w1"))
	assert.Equal(t, `"30s"`, period("w2"))
	l.storesNothing(func() { succeeds("run").says("changed: 0") })
	l.step("a new node falls into its pool", func(l *lab) {
		node := l.join()
		l.kubectl("label", "node", node, "pool=slow")
		l.eventually(func() error {
			if pods := l.proxyPods(node); len(pods) != 1 || pods[0].GenerateName != l.proxyPods("w1")[0].GenerateName || pods[0].Status.Phase != corev1.PodRunning {
				return fmt.Errorf("%s does not run its pool's pod alone", node)
			}
			return nil
		})
		assert.Equal(l.t, `"41s"`, period(node))
	})
	l.harmless(func() { succeeds("rollback") })
	l.assertSame(start, l.contents())
}
