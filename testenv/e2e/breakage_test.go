//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const (
	dropsUDP      = "ip daddr 10.96.0.0/12 meta l4proto udp drop"
	dropsHalf     = "ip daddr 10.96.0.0/12 tcp flags syn numgen random mod 2 == 0 drop"
	staleEndpoint = "ip daddr 10.96.0.80 tcp dport 80 dnat to 10.78.255.1:1"
	dropFaults    = "nft delete table ip fault"
)

// faultRule is a command that puts a rule before the proxy's, for the node's own connections.
func faultRule(rule string) string {
	hook := "filter hook output priority -300"
	if strings.Contains(rule, "dnat") {
		hook = "nat hook output priority -150"
	}
	return fmt.Sprintf("nft 'add table ip fault; add chain ip fault out { type %s; }; add rule ip fault out %s'", hook, rule)
}

func container(fields string) string {
	return `{"containers": [{"name": "kube-proxy", ` + fields + `}]}`
}

func withFlag(flag string) string {
	return container(`"command": ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--hostname-override=$(NODE_NAME)", "` + flag + `"]`)
}

func helper(name, script string) string {
	return fmt.Sprintf(`{"name": %q, "image": %q, "command": ["sh", "-c", %q], "securityContext": {"privileged": true}}`,
		name, cluster.ToolsImage, script)
}

// whileItRuns is a pod that has a rule in force from before its proxy starts until that stops.
func whileItRuns(rule string) string {
	return fmt.Sprintf(`{"initContainers": [%s], "containers": [{"name": "kube-proxy", "lifecycle": {"preStop": {"exec": {"command": ["nft", %q]}}}}]}`,
		helper("fault", faultRule(rule)), strings.TrimPrefix(dropFaults, "nft "))
}

func flushes(command string) string {
	return `{"terminationGracePeriodSeconds": 1, "containers": [` + helper("fault", "while :; do "+command+"; sleep 0.1; done") + `]}`
}

func patch(podSpec string) string { return `kube_proxy_patches: [{"spec": ` + podSpec + `}]` }

// breakage is one way to harm a node.
type breakage struct {
	name       string
	byHand     func(l *lab) // harms at least w1, until the test ends
	status     string       // a pattern
	byRun, run string       // a variable that causes the same, and what the run then says
	mended     bool         // by a plain run
}

func onW1(script, undo string) func(*lab) {
	return func(l *lab) {
		l.sh("w1", script)
		l.t.Cleanup(func() { l.sh("w1", undo) })
	}
}

// edited changes kubeadm's DaemonSet, and restarts only w1's pod.
func edited(podSpec string) func(*lab) {
	return func(l *lab) {
		l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"spec": `+podSpec+`}}}`)
		l.kubectl("-n", system, "delete", "pod", l.proxyPods("w1")[0].Name)
	}
}

func (l *lab) editConfigMap(old, new string) {
	text := l.kubectl("-n", system, "get", "configmap/kube-proxy", "-o", "yaml")
	assert.Contains(l.t, text, old)
	_, err := l.Kubectl(l.ctx, strings.Replace(text, old, new, 1), "replace", "-f", "-")
	l.must(err)
}

func breakages() []breakage {
	const unhook = "iptables -t nat -F OUTPUT"
	liveness := func(delay, period int) string {
		return container(fmt.Sprintf(`"livenessProbe": {"httpGet": {"port": 1}, "initialDelaySeconds": %d, "periodSeconds": %d}`, delay, period))
	}
	wrongAccount, wrongServer, wrongName := `{"serviceAccountName": "default"}`, withFlag("--master=https://10.77.0.11:1"), withFlag("--hostname-override=w2")
	wrongCA := container(`"volumeMounts": [{"name": "ca", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]`)
	wrongCA = strings.Replace(wrongCA, "{", `{"volumes": [{"name": "ca", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}, `+
		`{"configMap": {"name": "extension-apiserver-authentication", "items": [{"key": "requestheader-client-ca-file", "path": "ca.crt"}]}}]}}], `, 1)
	const noAPI = "cannot use the API server"
	return []breakage{
		{"NodePorts on no address", func(l *lab) {
			l.editConfigMap("nodePortAddresses: null", "nodePortAddresses: [10.78.0.0/24]")
			edited("{}")(l)
		}, "no NodePort answers", "", "", false}, // TestVerdict tries it by a run,
		{"an account with no role", edited(wrongAccount), "may not list Services", patch(wrongAccount), noAPI, false},
		{"a wrong port of the API", edited(wrongServer), "cannot connect to the API at https://10.77.0.11:1", patch(wrongServer), noAPI, false},
		{"another CA", edited(wrongCA), "does not trust|unknown authority", patch(wrongCA), noAPI, false},
		{"the name of another node", edited(wrongName), `takes itself for node "w2"`, patch(wrongName), "takes itself for node", false},
		{"a probe that kills it", edited(liveness(1, 1)), "restarts in a loop|CrashLoopBackOff", patch(liveness(10, 5)), "restart", false},
		{"flushed rules", onW1("iptables -t nat -F KUBE-SERVICES", ":"), "rules are gone", patch(flushes("iptables -t nat -F KUBE-SERVICES")), "rules are gone", true},
		{"rules that nothing jumps to", onW1(unhook, ":"), "OUTPUT no longer leads to KUBE-SERVICES", patch(flushes(unhook)), "OUTPUT no longer leads to KUBE-SERVICES", true},
		{"frozen endpoints", onW1(faultRule(staleEndpoint), dropFaults), "default/web .* does not answer", patch(whileItRuns(staleEndpoint)), "stopped working", false},
		{"no UDP", onW1(faultRule(dropsUDP), dropFaults), `kube-dns \(cluster-ip 10.96.0.10:53/UDP\)`, patch(whileItRuns(dropsUDP)), "UDP", false},
		{"half of all connections", onW1(faultRule(dropsHalf), dropFaults), "answers only some connections", patch(whileItRuns(dropsHalf)), "stopped working", false},
		{"a firewall before the API", onW1(faultRule("tcp dport 6443 tcp flags syn reject with tcp reset"), dropFaults), "cannot connect to the API",
			patch(whileItRuns("tcp dport 6443 tcp flags syn reject with tcp reset")), noAPI, false},
		{name: "a frozen process", byHand: onW1("kill -STOP $(pgrep -x kube-proxy)", "kill -CONT $(pgrep -x kube-proxy)"), status: "metrics port does not answer"},
		{name: "a revoked token", byHand: func(l *lab) {
			l.kubectl("-n", system, "delete", "serviceaccount", "kube-proxy")
			l.kubectl("-n", system, "create", "serviceaccount", "kube-proxy")
		}, status: "refuses kube-proxy's credential", mended: true},
	}
}

func (l *lab) awaitBroken(node, pattern string) {
	l.t.Helper()
	l.eventually(func() error {
		if status := l.status()[node]; status.State != "broken" || !regexp.MustCompile(pattern).MatchString(status.Reason) {
			return fmt.Errorf("%s is %s: %s", node, status.State, status.Reason)
		}
		return nil
	})
	assert.NotZero(l.t, l.start("plan", "--detailed-exitcode").wait().code)
}

func TestEachBreakageIsNamedAndStopsARun(t *testing.T) {
	for _, b := range breakages() {
		t.Run(b.name, func(t *testing.T) {
			l := sharedLab(t)
			if b.byRun != "" {
				start := l.contents()
				args := []string{l.forAll(b.byRun)}
				if b.byRun == wrongNodePorts {
					args = append(args, allowWeb)
				}
				l.stopsAtTheFirstNode(func() result { return l.start("run", args...).wait() }, b.run)
				l.rollsBackTo(start)
			}
			b.byHand(l)
			l.awaitBroken("w1", b.status)
			if b.mended {
				l.succeeds("run")
				l.runs(l.all(daemonSet))
			}
		})
	}
}

func TestAHarmfulChangeThroughTheAPIAlone(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	command := func(name, variable string) result {
		inventory := l.file("nodes.yaml", `all: {hosts: {nodes: {kube_node_selector: "*", `+variable+`}}}`)
		return l.command(name, "-i", inventory, "--kubeconfig", l.Kubeconfig()).start().wait()
	}
	command("run", wrongNodePorts).exits(1).says("default/web", "Nothing was changed")
	for _, b := range breakages()[1:3] {
		l.stopsAtTheFirstNode(func() result { return command("run", b.byRun) }, b.run)
		command("rollback", "").exits(0)
	}
	before := l.proxies()
	command("run", "kube_proxy_version: v1.33.1").exits(1).says("cannot get the image")
	assert.Equal(t, before, l.proxies())
	command("rollback", "").exits(0)
	l.assertSame(start, l.contents())

	breakages()[1].byHand(l)
	l.eventually(func() error {
		if status := command("status", ""); !strings.Contains(strings.Join(strings.Fields(status.stdout), " "), "forbidden") {
			return fmt.Errorf("status says %s", status.stdout)
		}
		return nil
	})
}

func TestNoFalseAlarmOnABusyMachine(t *testing.T) {
	l := sharedLab(t)
	busy, rest := context.WithCancel(t.Context())
	defer rest()
	for range 2 {
		go func() {
			for n := 0; busy.Err() == nil; n++ {
				_ = strconv.Itoa(n)
			}
		}()
	}
	l.measure(func() {
		for move := range 20 {
			l.succeeds("run", "--to", []string{static, daemonSet}[move%2])
		}
	})
	l.runs(l.all(daemonSet))
}
