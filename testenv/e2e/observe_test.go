package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const (
	daemonSet = "daemonset"
	static    = "static"
	none      = "none"

	patience = 3 * time.Minute
	// longestGap is how long a handover may leave a node without a synced proxy.
	longestGap = 5 * time.Second
)

func (l *lab) kubectl(args ...string) string {
	l.t.Helper()
	out, err := l.Kubectl(l.ctx, "", args...)
	l.must(err)
	return out
}

// create makes objects that last until the test ends.
func (l *lab) create(manifest string) {
	l.t.Helper()
	path := l.file("objects.yaml", manifest)
	l.t.Cleanup(func() { l.kubectl("delete", "--ignore-not-found", "--cascade=foreground", "-f", path) })
	l.kubectl("create", "-f", path)
}

func (l *lab) sh(node, script string, args ...string) string {
	l.t.Helper()
	out, err := l.Run(l.ctx, node, script, args...)
	l.must(err)
	return out
}

// eventually polls until check passes, and otherwise ends the test with what it last saw.
func (l *lab) eventually(check func() error) {
	l.t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			l.t.Fatalf("after %s: %v", patience, err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func (l *lab) pods(namespace, node string) []corev1.Pod {
	l.t.Helper()
	list, err := l.Client.CoreV1().Pods(namespace).List(l.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	l.must(err)
	return list.Items
}

func (l *lab) proxyPods(node string) (pods []corev1.Pod) {
	l.t.Helper()
	for _, pod := range l.pods(system, node) {
		if strings.HasPrefix(pod.Name, "kube-proxy") {
			pods = append(pods, pod)
		}
	}
	return pods
}

// forms gives each node's form of proxy.
type forms map[string]string

func (l *lab) all(form string) forms {
	all := forms{}
	for _, node := range l.Nodes() {
		all[node] = form
	}
	return all
}

// unit is the form of a proxy that systemd runs.
const unit = "unit"

// formOf goes by the node's processes, not by what kpmigrate says. A static pod's UID is a hash, with no dashes.
func (l *lab) formOf(node string) string {
	l.t.Helper()
	processes, err := l.Proxies(l.ctx, node)
	l.must(err)
	if len(processes) == 0 {
		return none
	}
	if len(processes) > 1 {
		return fmt.Sprint(len(processes), " proxies")
	}
	cgroup, err := l.Run(l.ctx, node, `cat "/proc/$1/cgroup"`, strconv.Itoa(processes[0].PID))
	switch {
	case err != nil || l.Synced(l.ctx, node) != nil:
		return "not synced"
	case strings.Contains(cgroup, "/kube-proxy.service"):
		return unit
	case regexp.MustCompile(`/pod[0-9a-f]{32}/`).MatchString(cgroup):
		return static
	}
	return daemonSet
}

func (l *lab) awaitForms(want forms) {
	l.t.Helper()
	for node, form := range want {
		l.eventually(func() error {
			if got := l.formOf(node); got != form {
				return fmt.Errorf("%s runs %s, not %s", node, got, form)
			}
			return nil
		})
	}
}

func (l *lab) awaitTwoProxyPods(node string) {
	l.t.Helper()
	l.eventually(func() error {
		if pods := l.proxyPods(node); len(pods) != 2 {
			return fmt.Errorf("%s has %d proxy pods", node, len(pods))
		}
		return nil
	})
}

// runs checks that the nodes run these proxies right now, and that status agrees.
func (l *lab) runs(want forms) {
	l.t.Helper()
	status, seen, said := l.status(), forms{}, forms{}
	for node := range want {
		seen[node], said[node] = l.formOf(node), status[node].State
	}
	require.Equal(l.t, want, seen, "the processes")
	require.Equal(l.t, want, said, "status")
}

// configz returns the settings that a node's proxy really uses, but for its way to the API.
func (l *lab) configz(node string) map[string]json.RawMessage {
	l.t.Helper()
	var document map[string]map[string]json.RawMessage
	l.must(json.Unmarshal([]byte(l.sh(node, `curl -fsSm10 "$1"`, l.MetricsURL("/configz"))), &document))
	settings := document["kubeproxy.config.k8s.io"]
	require.NotEmpty(l.t, settings)
	if string(settings["HostnameOverride"]) == `""` { // the host's name, which is the node's
		settings["HostnameOverride"] = json.RawMessage(strconv.Quote(node))
	}
	settings["ClientConnection"] = regexp.MustCompile(`"Kubeconfig":"[^"]*",`).ReplaceAll(settings["ClientConnection"], nil)
	return settings
}

func (l *lab) settings() snapshot {
	l.t.Helper()
	s := snapshot{}
	for _, node := range l.Nodes() {
		for name, value := range l.configz(node) {
			s[node+" "+name] = string(value)
		}
	}
	return s
}

// join adds a worker until the test ends.
func (l *lab) join() string {
	l.t.Helper()
	node, err := l.Join(l.ctx)
	l.must(err)
	l.t.Cleanup(func() { l.must(l.Remove(l.ctx, node)) })
	return node
}

// measure returns what the traffic probe saw on the nodes, or on all, while act ran.
func (l *lab) measure(act func(), nodes ...string) cluster.Report {
	l.t.Helper()
	probe, err := l.StartProbe(l.ctx, nodes...)
	l.must(err)
	defer func() { l.t.Logf("traffic:\n%s", probe.Stop()) }()
	act()
	report := probe.Stop()
	for node, seen := range report {
		require.Positive(l.t, seen.Requests(), node)
		require.Equal(l.t, l.Options().Family != cluster.IPv4, seen.OverIPv6.Requests > 0, "whether %s was probed over IPv6", node)
	}
	return report
}

// harmless checks that act fails no request and breaks no connection on the nodes, or on any.
func (l *lab) harmless(act func(), nodes ...string) cluster.Report {
	l.t.Helper()
	report := l.measure(act, nodes...)
	for node, seen := range report {
		assert.Zero(l.t, seen.Failures(), "failed requests from %s, the first at %s", node, seen.FirstFailure)
		assert.Zero(l.t, seen.Broken, "broken connections from %s", node)
	}
	return report
}

// seamless also checks that each node had one proxy at a time, and never went long without.
func (l *lab) seamless(act func()) {
	l.t.Helper()
	for node, seen := range l.harmless(act) {
		assert.LessOrEqual(l.t, seen.LongestUnsynced, longestGap, "%s without a synced proxy", node)
		assert.Equal(l.t, 1, seen.MostProxies, "proxies at once on %s", node)
	}
}
