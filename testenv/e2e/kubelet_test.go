//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestFrozenKubelet(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	thaw := func() { l.must(l.ThawKubelet(l.ctx, "w2")) }
	t.Cleanup(thaw)
	l.harmless(func() {
		l.start("run", "--to", static, "--wait-timeout", "15s").
			at("ok +w2: check the kubelet", func() { l.must(l.FreezeKubelet(l.ctx, "w2")) }).
			wait().exits(1).says("error: w2", "kubelet", "kpmigrate rollback -i")
		l.runs(forms{"cp1": daemonSet, "w1": static})

		// The retry notices before it stops anything.
		l.fails("run", "--to", static).says("frozen")
		l.runs(forms{"cp1": daemonSet, "w1": static})
		thaw()
		l.rollsBackTo(start)
	}, "cp1", "w1")
	l.awaitForms(l.all(daemonSet))
}

// refuseProxy makes a kubelet turn kops' pod down for lack of room. It never tries again, although the room returns.
func (l *lab) refuseProxy(node string) {
	l.t.Helper()
	l.sh(node, `mv "$1" /run/manifest`, cluster.KopsManifest)
	l.eventually(func() error {
		if pods := l.proxyPods(node); len(pods) > 0 {
			return fmt.Errorf("%s is still there", pods[0].Name)
		}
		return nil
	})
	l.create(fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: hog, namespace: kube-system}
spec:
  nodeName: %s
  priorityClassName: system-node-critical
  terminationGracePeriodSeconds: 1
  containers: [{name: hog, image: "example.test/busybox:1", resources: {requests: {cpu: %q}}}]
`, node, l.kubectl("get", "node", node, "-o", "jsonpath={.status.allocatable.cpu}")))
	l.kubectl("-n", system, "wait", "pod/hog", "--for=condition=Ready", "--timeout", patience.String())
	warnings := func() string {
		return l.kubectl("-n", system, "get", "events", "--field-selector=type=Warning,involvedObject.name=kube-proxy-"+node,
			"-o", `jsonpath={.items[?(@.reason=="UnexpectedAdmissionError")].metadata.resourceVersion}`)
	}
	earlier := warnings()
	// An unchanged manifest could be taken for the pod that is still ending, and skip admission.
	l.sh(node, `sed s/--v=2/--v=1/ /run/manifest >/etc/kubernetes/manifest; mv /etc/kubernetes/manifest "$1"`, cluster.KopsManifest)
	l.eventually(func() error {
		if warnings() == earlier {
			return fmt.Errorf("the kubelet of %s has refused nothing", node)
		}
		return nil
	})
	l.kubectl("-n", system, "delete", "pod/hog")
}

func TestRefusedStaticPod(t *testing.T) {
	for _, form := range []string{static, daemonSet} {
		t.Run("repaired as "+form, func(t *testing.T) {
			l := kopsLab(t)
			l.refuseProxy("w2")
			status := l.status()["w2"]
			assert.Equal(l.t, "broken", status.State)
			assert.Contains(l.t, status.Reason, "cpu", "the kubelet's reason")
			l.succeeds("run", "--to", form, "--limit", "w2")
			l.runs(forms{"w2": form})
		})
	}
}
