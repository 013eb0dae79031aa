package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const wrongNodePorts = "kube_proxy_config: {nodePortAddresses: [10.78.0.0/24]}"

// allowWeb gets wrongNodePorts past the plan. The proxy's health then stops the run, since it serves no address at all.
const allowWeb = "--allow=broken-services=default/web"

// forAll returns an option that gives every host a variable, in YAML's flow style.
func (l *lab) forAll(variable string) string {
	return "--inventory=" + l.file("all.yaml", "all: {vars: {"+variable+"}}\n")
}

// stopsAtTheFirstNode checks that a run fails for the reason given, and that only w1 has noticed.
func (l *lab) stopsAtTheFirstNode(run func() result, reason string) {
	l.t.Helper()
	before := l.proxies()
	run().exits(1).says("w1", reason, "put back")
	after := l.proxies()
	assert.Equal(l.t, before["w2"], after["w2"])
	assert.Equal(l.t, before["cp1"], after["cp1"])
	l.runs(l.all(daemonSet))
	l.sh("cp1", `curl -fsSm3 "$1:30080"`, l.Address("w1"))
}

func TestVerdict(t *testing.T) {
	l := sharedLab(t)
	l.step("a typo that closes the NodePorts is put back", func(l *lab) {
		start := l.contents()
		l.fails("run", l.forAll(wrongNodePorts)).says("NodePorts stop answering", "default/web", "Nothing was changed")
		l.stopsAtTheFirstNode(func() result { return l.start("run", l.forAll(wrongNodePorts), allowWeb).wait() }, "no NodePort answers")
		l.rollsBackTo(start)
	})
	l.step("a proxy that has lost its rules is restarted", func(l *lab) {
		l.sh("w2", "iptables -t nat -F KUBE-SERVICES")
		assert.Contains(l.t, l.status()["w2"].Reason, "rules are gone")
		l.start("plan", "--detailed-exitcode").wait().exits(2)
		l.succeeds("run")
		l.runs(l.all(daemonSet))
	})
}
