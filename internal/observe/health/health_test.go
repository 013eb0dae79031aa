package health

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
)

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func healthy() Evidence {
	return Evidence{Node: "w1", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")}, Host: &hostscript.Facts{
		Hostname: "W1",
		Proxies:  hostscript.Proxies{Processes: []hostscript.Process{{PID: 1}}, Mode: "iptables", Synced: true, Families: []corev1.IPFamily{"IPv4"}},
		Exam: hostscript.Exam{
			Login: hostscript.Login{Server: "https://api", Status: 200}, Now: now,
			Links: netfilter.Links{Families: map[corev1.IPFamily]netfilter.FamilyLinks{"IPv4": {Present: 4}}},
		},
		Addresses: addresses("127.0.0.1/8", "::1/128", "10.0.0.1/24", "fd00::1/64", "192.168.0.1/24"),
	}}
}

func addresses(prefixes ...string) (all []hostscript.Address) {
	for _, prefix := range prefixes {
		all = append(all, hostscript.Address{Prefix: netip.MustParsePrefix(prefix)})
	}
	return all
}

func lose(h *hostscript.Facts, family corev1.IPFamily, present int) {
	h.Exam.Links.Families[family] = netfilter.FamilyLinks{Present: present, Lost: []string{"chain services no longer leads to service-ips"}}
}

func failures(cause string, secondsAgo ...int) (log string) {
	for _, ago := range secondsAgo {
		log += fmt.Sprintf("%s stderr F \"Failed to watch\" err=%q\n", now.Add(-time.Duration(ago)*time.Second).Format(time.RFC3339Nano), cause)
	}
	return log
}

func nodePorts(text string) func(*hostscript.Facts) {
	return func(h *hostscript.Facts) {
		h.Exam.Settings = []byte(`{"kubeproxy.config.k8s.io": {"NodePortAddresses": ["` + text + `"]}}`)
	}
}

func TestJudge(t *testing.T) {
	type host = *hostscript.Facts
	for name, test := range map[string]struct {
		change func(host)
		kind   Kind
		says   string
	}{
		"nothing":                     {change: func(host) {}},
		"no process":                  {func(h host) { h.Proxies = hostscript.Proxies{} }, Process, "no kube-proxy process"},
		"no sync":                     {func(h host) { h.Proxies.Synced = false }, Process, "no sync"},
		"a sync of the other family":  {func(h host) { h.Proxies.Families[0] = "IPv6" }, Process, "no sync"},
		"a revoked credential":        {func(h host) { h.Exam.Login.Status = 401 }, Process, "refuses kube-proxy's credential"},
		"no role":                     {func(h host) { h.Exam.Login.Status = 403 }, Permission, "system:node-proxier"},
		"a busy API":                  {change: func(h host) { h.Exam.Login.Status = 429 }},
		"no way to the API":           {func(h host) { h.Exam.Login = hostscript.Login{Server: "https://api", Unreachable: true} }, Connection, "cannot connect to the API at https://api"},
		"another CA":                  {func(h host) { h.Exam.Login, h.Exam.Disconnected = hostscript.Login{Untrusted: true}, true }, Process, "does not trust"},
		"a CA that only curl refuses": {change: func(h host) { h.Exam.Login = hostscript.Login{Untrusted: true} }},
		"an API that has restarted": {change: func(h host) {
			h.Exam.Disconnected, h.Exam.Log = true, failures("connection refused", 50, 30, 10)+failures("forbidden", 9, 7)
		}},
		"no connection, and no login": {func(h host) { h.Exam.Login, h.Exam.Disconnected = hostscript.Login{}, true }, Connection, "no connection"},
		"an old CA in its memory":     {func(h host) { h.Exam.Log = failures("x509: certificate signed by unknown authority", 60, 20) }, Process, "unknown authority"},
		"failures that are over":      {change: func(h host) { h.Exam.Log = failures("Unauthorized", 200, 150, 100) }},
		"two failures far apart":      {change: func(h host) { h.Exam.Log = failures("Unauthorized", 3000, 5) }},
		"a firewall for it alone":     {func(h host) { h.Exam.Log = failures("i/o timeout", 150, 100, 50, 5) }, Connection, "i/o timeout"},
		"another name":                {func(h host) { h.Proxies.Processes[0].NodeName = "w2" }, Settings, `"w2", not "w1"`},
		"flushed rules":               {func(h host) { lose(h, "IPv4", 0) }, Process, "kube-proxy's IPv4 rules are gone"},
		"one lost rule":               {func(h host) { lose(h, "IPv4", 4) }, Process, "chain services no longer leads to service-ips"},
		"a family that it never had":  {change: func(h host) { lose(h, "IPv6", 0) }},
		"its second family": {func(h host) {
			lose(h, "IPv6", 0)
			h.Proxies.Families = []corev1.IPFamily{"IPv4", "IPv6"}
		}, Process, "IPv6 rules are gone"},
		"writes that fail":             {func(h host) { h.Exam.Stuck = true }, Process, "cannot write its rules"},
		"NodePorts on no address":      {nodePorts("10.1.0.0/24"), Settings, "no NodePort answers"},
		"NodePorts on another network": {change: nodePorts("192.168.0.0/24")},
		"NodePorts on loopback":        {change: nodePorts("127.0.0.0/8")},
		"NodePorts on the primary":     {change: nodePorts("primary")},
	} {
		t.Run(name, func(t *testing.T) {
			e := healthy()
			test.change(e.Host)
			verdict := Judge(e)
			assert.Equal(t, test.kind, verdict.Kind, verdict.Fault)
			assert.Contains(t, verdict.Fault, test.says)
		})
	}
}

func TestWhatCouldNotBeCheckedIsSaid(t *testing.T) {
	e := healthy()
	assert.Empty(t, Unchecked(e))
	e.Host.Exam = hostscript.Exam{}
	assert.True(t, Judge(e).Healthy())
	assert.Len(t, Unchecked(e), 2)
}

func TestRestartLoop(t *testing.T) {
	for name, test := range map[string]struct {
		count       int32
		reason      string
		life, since time.Duration
		loops       bool
	}{
		"killed every 25 s":         {3, "Error", 25 * time.Second, 10 * time.Second, true},
		"one crash":                 {1, "Error", 25 * time.Second, 10 * time.Second, false},
		"it has outlived the cause": {3, "Error", 25 * time.Second, 5 * time.Minute, false},
		"a crash after months":      {2, "OOMKilled", 2000 * time.Hour, 10 * time.Second, false},
		"reboots":                   {3, "Unknown", time.Minute, 10 * time.Second, false},
	} {
		started := now.Add(-test.since)
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			RestartCount: test.count, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(started)}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				Reason: test.reason, StartedAt: metav1.NewTime(started.Add(-test.life)), FinishedAt: metav1.NewTime(started),
			}},
		}}}}
		assert.Equal(t, test.loops, RestartLoop(pod, now) != "", name)
	}
}

func TestOnlyBothCachesShowASync(t *testing.T) {
	for _, wording := range []string{"%s for %s", `"%s" controller="%s"`, `{"msg":"%s","controller":"%s"}`, "%s%.0s"} {
		lines := []string{"Starting service config controller", "Starting endpoint slice config controller"}
		for _, event := range []string{"Waiting for caches to sync", "Caches are synced"} {
			for _, cache := range []string{"service config", "endpoint slice config"} {
				assert.False(t, showsSync(strings.Join(lines, "\n")), lines)
				lines = append(lines, fmt.Sprintf(wording, event, cache))
			}
		}
		assert.True(t, showsSync(strings.Join(lines, "\n")), wording)
	}
}
