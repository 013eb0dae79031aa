package e2e

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func kopsLab(t *testing.T) *lab {
	l := sharedLab(t)
	l.must(l.BecomeKops(l.ctx))
	return l
}

func TestKopsRoundTrip(t *testing.T) {
	l := kopsLab(t)
	start, settings := l.contents(), l.settings()
	l.runs(l.all(static))
	l.harmless(func() {
		l.succeeds("run", "--to", daemonSet).says("kubeProxy")
		l.runs(l.all(daemonSet))
		l.assertSame(settings, l.settings())
		l.isSettled("--to", daemonSet)
		l.succeeds("status").says("--installer-off")

		l.rollsBackTo(start)
		l.runs(l.all(static))
		l.assertSame(settings, l.settings())
	})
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

func TestExternalProxy(t *testing.T) {
	l := sharedLab(t)
	l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
		"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "cp1"}}}}}`)
	l.awaitForms(forms{"w2": none})
	l.must(l.WriteFile(l.ctx, "w2", "/run/proxy.conf", l.sh("cp1", `kubeadm kubeconfig user --config "$1" --client-name system:kube-proxy`, cluster.KubeadmConfig)))
	l.sh("w2", `setsid -f "/opt/kubernetes/$1/bin/kube-proxy" --kubeconfig=/run/proxy.conf --conntrack-max-per-core=0 >/var/log/kube-proxy.log 2>&1`, l.Options().Version)
	l.must(l.AwaitProxies(l.ctx, "w2"))
	proxy := l.proxies()["w2"]
	defer l.sh("w2", `kill "$1"`, strconv.Itoa(proxy[0].PID))

	assert.Equal(t, "external", l.status()["w2"].State)
	for _, form := range []string{daemonSet, static, none} {
		l.succeeds("run", "--to", form, "--limit", "w2", "--replacement=none", "--yes").says("outside Kubernetes")
		assert.Equal(t, proxy, l.proxies()["w2"])
		assert.Contains(t, l.sh("w2", "iptables-save -t nat"), "KUBE-SVC-")
	}
}
