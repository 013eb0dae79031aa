//go:build calico && linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// calicoAgents selects the pods of calico-node.
const calicoAgents = "k8s-app=calico-node"

// calicoLab returns the shared cluster with real Calico as its network, which it then keeps. Each test finds it with
// kube-proxy on every node and eBPF off, however the last one ended.
func calicoLab(t *testing.T) *lab {
	t.Helper()
	folder := os.Getenv(cluster.CalicoVariable)
	if folder == "" {
		t.Fatalf("NOT RUN: %s does not name a folder with Calico's programs; docs/dev/testenv.md says what it must hold", cluster.CalicoVariable)
	}
	l := defaultLab(t)
	if l.kubectl("-n", system, "get", "daemonsets", "-l", calicoAgents, "-o", "name") == "" {
		l.must(l.InstallCalico(l.ctx, folder))
	}
	l.must(l.DialFromCgroups())

	l = sharedLab(t)
	felix := l.felixSpec()
	t.Cleanup(func() {
		if t.Failed() {
			l.logFelixsComplaints()
		}
		l.kubectl("patch", "felixconfiguration/default", "--type=json", "-p", `[{"op": "replace", "path": "/spec", "value": `+felix+`}]`)
		l.awaitFelix(false)
	})
	return l
}

func (l *lab) logFelixsComplaints() {
	const most = 30
	logs, err := l.Kubectl(l.ctx, "", "-n", system, "logs", "-l", calicoAgents, "--prefix", "--tail=2000")
	complaints := slices.DeleteFunc(strings.Split(logs, "\n"), func(line string) bool { return strings.Contains(line, "[INFO]") })
	l.t.Logf("the end of calico-node's logs (error: %v):\n%s", err, strings.Join(complaints[max(0, len(complaints)-most):], "\n"))
}

// awaitFelix waits until each node's Felix is ready, in eBPF mode or out of it.
func (l *lab) awaitFelix(eBPF bool) {
	l.t.Helper()
	for _, node := range l.Nodes() {
		l.eventually(func() error {
			page, err := l.Run(l.ctx, node, "curl -fsSm3 localhost:9099/readiness")
			if err == nil && strings.Contains(page, "BPFEndpointManager") != eBPF {
				return fmt.Errorf("Felix on %s has not changed its mode:\n%s", node, page)
			}
			return err
		})
	}
	l.kubectl("-n", system, "wait", "--for=condition=Ready", "pods", "-l", calicoAgents, "--timeout=2m")
}

// usesEBPF goes by the device that Felix makes in that mode alone.
func (l *lab) usesEBPF(want bool) {
	l.t.Helper()
	for _, node := range l.Nodes() {
		assert.Equal(l.t, want, strings.Contains(l.sh(node, "ip route"), "bpfin.cali"), "eBPF on %s", node)
	}
}

// servicesWork sends traffic for a while, all of which must arrive.
func (l *lab) servicesWork() {
	l.t.Helper()
	l.harmless(func() { time.Sleep(3 * time.Second) })
}

// forgetAPIAddress makes the agents reach the API through its Service again. They keep the address that an earlier
// test's run gave them for as long as their pods last.
func (l *lab) forgetAPIAddress() {
	l.t.Helper()
	l.kubectl("-n", system, "delete", "pods", "-l", calicoAgents)
	l.kubectl("-n", system, "rollout", "status", "daemonset/calico-node", "--timeout", patience.String())
	l.awaitFelix(false)
}

// watchAgents follows the pods of calico-node until its result is called. That returns how many new pods it saw, and the
// most nodes that were without a ready one at the same moment.
func (l *lab) watchAgents() func() (started, mostUnavailable int) {
	l.t.Helper()
	pods := l.Client.CoreV1().Pods(system)
	list, err := pods.List(l.ctx, metav1.ListOptions{LabelSelector: calicoAgents})
	l.must(err)
	available := map[types.UID]bool{}
	for _, pod := range list.Items {
		available[pod.UID] = true
	}
	watcher, err := pods.Watch(l.ctx, metav1.ListOptions{LabelSelector: calicoAgents, ResourceVersion: list.ResourceVersion})
	l.must(err)
	l.t.Cleanup(watcher.Stop)

	added, fewestAvailable := 0, len(available)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for event := range watcher.ResultChan() {
			pod, isPod := event.Object.(*corev1.Pod)
			if !isPod {
				return
			}
			if event.Type == watch.Added {
				added++
			}
			delete(available, pod.UID)
			if pod.DeletionTimestamp == nil && kube.PodIsReady(pod) {
				available[pod.UID] = true
			}
			fewestAvailable = min(fewestAvailable, len(available))
		}
	}()
	return func() (started, mostUnavailable int) {
		watcher.Stop()
		<-ended
		return added, len(list.Items) - fewestAvailable
	}
}
