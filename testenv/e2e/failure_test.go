package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

// cutOffW2 makes w2's next proxy start, and then find nothing at the address through which it reaches the API.
func (l *lab) cutOffW2() string {
	return l.hostVars(fmt.Sprintf(`w1: {}, w2: {kube_proxy_patches: [{spec: {containers: [
		{name: kube-proxy, env: [{name: HTTPS_PROXY, value: "http://%s:1"}]}]}}]}`, l.Address("cp1")))
}

func TestProxyThatCannotReachTheAPI(t *testing.T) {
	l := sharedLab(t)
	start, fault := l.contents(), l.cutOffW2()
	l.harmless(func() {
		for range 2 {
			l.fails("run", "--to", static, fault).says("w2", "cannot use the API server", "put back", "kpmigrate rollback -i")
			l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
		}
		l.rollsBackTo(start)
	}, "cp1", "w1")
	l.runs(l.all(daemonSet))
	l.storesNothing(func() { l.succeeds("rollback").says("Nothing to roll back") })
}

// setKubelet changes a field of a node's kubelet configuration until the test ends.
func (l *lab) setKubelet(node, field, value string) {
	l.t.Helper()
	const path = "/var/lib/kubelet/config.yaml"
	restart := func() {
		l.must(l.StopKubelet(l.ctx, node))
		l.must(l.StartKubelet(l.ctx, node))
	}
	original := l.sh(node, `cat "$1"`, path)
	l.t.Cleanup(func() {
		l.sh(node, `printf %s "$2" >"$1"`, path, original)
		restart()
	})
	l.sh(node, `sed -i "/^$2:/d" "$1"; echo "$2: $3" >>"$1"`, path, field, value)
	restart()
}

func TestStaticPodsSwitchedOff(t *testing.T) {
	l := sharedLab(t)
	l.setKubelet("w2", "staticPodPath", `""`)
	l.storesNothing(func() { l.fails("run", "--to", static).says("w2", "static pods") })
}

func TestFullNode(t *testing.T) {
	l := sharedLab(t)
	const maxPods = 4
	l.setKubelet("w1", "maxPods", fmt.Sprint(maxPods))
	l.kubectl("wait", "node/w1", fmt.Sprintf("--for=jsonpath={.status.allocatable.pods}=%d", maxPods), "--timeout", patience.String())
	// Some of these stay pending, and would take any room that came free.
	l.create(`apiVersion: apps/v1
kind: Deployment
metadata: {name: filler}
spec:
  replicas: 5
  selector: {matchLabels: {app: filler}}
  template:
    metadata: {labels: {app: filler}}
    spec:
      nodeSelector: {kubernetes.io/hostname: w1}
      terminationGracePeriodSeconds: 1
      containers: [{name: filler, image: "example.test/busybox:1"}]
`)
	workloads := func() map[string]corev1.PodPhase {
		phases := map[string]corev1.PodPhase{}
		for _, pod := range l.pods("default", "w1") {
			if pod.DeletionTimestamp == nil {
				phases[pod.Name] = pod.Status.Phase
			}
		}
		return phases
	}
	l.eventually(func() error {
		running := 0
		for _, phase := range workloads() {
			if phase == corev1.PodRunning {
				running++
			}
		}
		if running != maxPods-1 {
			return fmt.Errorf("w1 has %v", workloads())
		}
		return nil
	})
	before := workloads()
	l.harmless(func() {
		for _, form := range []string{static, daemonSet} {
			l.succeeds("run", "--to", form, "--limit", "w1")
			l.runs(forms{"w1": form})
			assert.Equal(t, before, workloads(), "after the move to %s", form)
		}
	})
}

func TestRepair(t *testing.T) {
	l := sharedLab(t)
	const manifest = "/etc/kubernetes/manifests/kube-proxy.yaml"
	l.succeeds("run", "--to", static, "--limit", "kube_node")
	l.kubectl("label", "node", "w1", "kpmigrate.io/proxy-")
	l.sh("w2", `rm "$1"`, manifest)
	l.awaitForms(forms{"w2": none})
	l.awaitTwoProxyPods("w1")
	status := l.status()
	assert.Equal(t, "both", status["w1"].State)
	assert.Equal(t, "broken", status["w2"].State)

	l.succeeds("run", "--limit", "kube_node")
	l.runs(forms{"cp1": daemonSet, "w1": static, "w2": static})
}
