//go:build e2e

package e2e

import (
	"encoding/json"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func (l *lab) reportsMode(mode string, nodes ...string) {
	l.t.Helper()
	status := l.status()
	for _, node := range nodes {
		assert.Equal(l.t, mode, status[node].Mode, node)
	}
}

func TestACanaryIsFinishedByWhatStatusPrints(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.succeeds("run", "--mode", "nftables", "--limit", "w1")
	l.isSettled()
	status := l.succeeds("status")
	status.says("1 of 3 done")
	status.obey().exits(0)
	l.reportsMode("nftables", l.Nodes()...)
	l.isKubeadms()
	l.succeeds("status").says("Nothing to do")
	l.rollsBackTo(start)
}

func TestADeadNodeIsPassedOverAndCaughtUp(t *testing.T) {
	l := sharedLab(t)
	l.must(l.PowerOff(l.ctx, "w2"))
	l.part("while it is dead", func(l *lab) {
		l.kubectl("wait", "node/w2", "--for=condition=Ready=Unknown", "--timeout", patience.String())
		l.succeeds("status").says("w2: is passed over")
		l.succeeds("run", "--mode", "nftables").says("Left for later: w2")
		l.reportsMode("nftables", "cp1", "w1")
		l.succeeds("run").says("changed: 0, failed: 0")
	})
	l.must(l.Reboot(l.ctx, "w2"))
	l.kubectl("wait", "node/w2", "--for=condition=Ready", "--timeout", patience.String())
	l.awaitState("w2", daemonSet)
	l.reportsMode("iptables", "w2")

	l.succeeds("run")
	l.reportsMode("nftables", l.Nodes()...)
	l.isKubeadms()
	l.succeeds("rollback")
	l.reportsMode("iptables", l.Nodes()...)
}

func TestANewAPIAddressIsNotInForce(t *testing.T) {
	l := sharedLab(t)
	l.succeeds("plan", "--detailed-exitcode")
	kubeconfig := l.kubectl("-n", system, "get", "configmap/kube-proxy", "-o", `jsonpath={.data.kubeconfig\.conf}`)
	write := func(text string) {
		patch, err := json.Marshal(map[string]map[string]string{"data": {"kubeconfig.conf": text}})
		l.must(err)
		l.kubectl("-n", system, "patch", "configmap/kube-proxy", "-p", string(patch))
	}
	// Another address of the same server, so that the proxy's credential still works when the kubelet updates the file.
	write(regexp.MustCompile(`server: .*`).ReplaceAllString(kubeconfig, "server: https://10.96.0.1:443"))
	defer write(kubeconfig)
	l.start("plan", "--detailed-exitcode").wait().exits(2).says("the edit is not in force", "the API is set to https://10.96.0.1:443")
}

func TestStatusTellsALiveRunFromAKilledOne(t *testing.T) {
	l := sharedLab(t)
	run := l.start("run", "--to", static, "--soak", "5m").until("w1: uncordon")
	l.succeeds("status").says("is under way")
	run.signal(syscall.SIGKILL).wait()
	l.succeeds("status").says("was killed")
	l.succeeds("rollback")
	l.runs(l.all(daemonSet))
}

func TestARollbackReturnsToAProxyWithoutMetrics(t *testing.T) {
	l := sharedLab(t)
	// As in the cluster's own configuration, it leaves the machine's connection tracking alone.
	l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec": {"template": {"spec": {"containers": [{"name": "kube-proxy", "command": [
		"/usr/local/bin/kube-proxy", "--hostname-override=$(NODE_NAME)", "--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf", "--metrics-bind-address=",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"]}]}}}}`)
	l.kubectl("-n", system, "rollout", "status", "daemonset/kube-proxy", "--timeout", patience.String())
	l.fails("run", "--to", static).says("serves no metrics")
	l.succeeds("run", "--set", "metricsBindAddress=127.0.0.1:10249", "--set", "conntrack.maxPerCore=0", "--limit", "w1")
	l.succeeds("rollback").says("goes back to a proxy that serves no metrics")
	assert.Equal(t, "kube-proxy", l.proxyPods("w1")[0].OwnerReferences[0].Name)
	l.followsServices()
}

func TestALaterFaultIsNotBlamedOnTheRun(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.succeeds("run", "--to", static, "--limit", "w1")
	l.sh("w1", "iptables -t nat -F KUBE-SERVICES")
	status := l.succeeds("status")
	status.says("was healthy at the end of run")
	assert.NotContains(t, status.stdout, "since run")
	l.rollsBackTo(start)
}

func TestRulesThatAreLoadedAgainAreNoProxyThatCameBack(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	l.sh("w1", "iptables-save | grep -v nfacct >/run/saved-rules") // a rule with a counter loads only where that exists
	l.succeeds("run", removal()...)
	l.sh("w1", "iptables-restore </run/saved-rules")
	for _, said := range []result{l.succeeds("status"), l.succeeds("plan", "--replacement=other")} {
		assert.NotRegexp(t, `come\s+back|cordoned|interrupted`, said.stdout+said.stderr)
	}
	l.succeeds("run", "--replacement=other").says("No proxy stops or starts", "On w1: remove kube-proxy's rules")
	l.isClean("w1")
	l.succeeds("run", "--restore-proxy")
	l.runs(l.all(daemonSet))
}

func (l *lab) lastOutcome() record.Outcome {
	l.t.Helper()
	return decode[report.History](l.succeeds("history", "-o", "json")).Runs[0].Outcome
}

func TestARunThatFailedItsLastLookStaysFailedUntilItIsChecked(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	replacement := l.startReplacement()
	l.start("run", removal()...).
		at("cp1: uncordon", func() { l.must(replacement.Omit(l.ctx, cluster.FromOutside)) }). // which no plain look at a node shows
		wait().exits(1).says("check that the node is still healthy", "default/web")
	l.runs(l.all(none))

	l.start("plan", "--detailed-exitcode").wait().exits(2)
	l.fails("run").says("default/web")
	assert.Equal(t, record.Failed, l.lastOutcome())

	l.must(replacement.Omit(l.ctx, cluster.Nothing))
	l.succeeds("run")
	assert.Equal(t, record.Succeeded, l.lastOutcome())
	l.succeeds("plan", "--detailed-exitcode")
	l.rollsBackTo(start)
}

func TestAKilledRestoreLeavesNodesThatAreNotHealthy(t *testing.T) {
	l := sharedLab(t)
	l.succeeds("run", "--to", none, "--replacement=none", "--yes")
	l.start("run", "--restore-proxy").until("w1: uncordon").signal(syscall.SIGKILL).wait()
	status := l.succeeds("status")
	status.says("Not healthy: cp1")
	assert.NotEmpty(t, l.status()["cp1"].Reason)
	l.start("plan", "--detailed-exitcode").wait().exits(2)
	status.obey().exits(0)
	l.runs(l.all(daemonSet))
	l.followsServices()
}

func TestAPlanForAModeFitsAScreenAndItsDiffIsNet(t *testing.T) {
	const screen = 50
	l := sharedLab(t)
	l.storesNothing(func() {
		ticket := l.succeeds("plan", "--mode", "nftables")
		ticket.says(l.RESTConfig().Host, "iptables -> nftables", "First the canary w1", "kpmigrate rollback")
		assert.LessOrEqual(t, strings.Count(ticket.stdout, "\n"), screen)

		diff := l.succeeds("plan", "--mode", "nftables", "--diff")
		assert.Regexp(t, `(?m)^ +\+ +mode: nftables$`, diff.stdout)
		assert.NotRegexp(t, `(?m)not shown|^~ .*(daemonset|serviceaccount|the rules)`, diff.stdout)
	})
}

func TestAVersionReachesAnInitContainerWithTheProxysImage(t *testing.T) {
	l := sharedLab(t)
	images := func() string {
		return l.kubectl("-n", system, "get", "daemonset/kube-proxy", "-o", "jsonpath={..image}")
	}
	image := images()
	repository, _, _ := strings.Cut(image, ":v")
	older := repository + ":v1.33.2"
	for _, node := range l.Nodes() {
		l.sh(node, `ctr -n k8s.io images tag --force "$1" "$2"`, image, older)
	}
	l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec": {"template": {"spec": {"initContainers": [{
		"name": "init", "image": "`+image+`", "securityContext": {"privileged": true},
		"command": ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--init-only"],
		"volumeMounts": [{"name": "kube-proxy", "mountPath": "/var/lib/kube-proxy"}]}]}}}}`)
	l.kubectl("-n", system, "rollout", "status", "daemonset/kube-proxy", "--timeout", patience.String())

	l.succeeds("run", "--proxy-version", "v1.33.2", "--limit", "w1")
	pod := l.proxyPods("w1")[0]
	assert.Equal(t, older, pod.Spec.Containers[0].Image)
	assert.Equal(t, older, pod.Spec.InitContainers[0].Image)
	l.succeeds("rollback")
	assert.Equal(t, image, l.proxyPods("w1")[0].Spec.InitContainers[0].Image)
}
