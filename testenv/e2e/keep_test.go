//go:build e2e || calico

package e2e

import (
	"fmt"

	"github.com/stretchr/testify/assert"
)

// The parts of the tests of predictions that run beside both the stand-ins and real Calico.

const (
	// ingress is a balancer's Service with the Local policy, in front of the pods of web.
	ingress = `{apiVersion: v1, kind: Service, metadata: {name: ingress}, spec: {type: LoadBalancer, selector: {app: web}, externalTrafficPolicy: Local,
  allocateLoadBalancerNodePorts: false, healthCheckNodePort: 32000, ports: [{port: 80, targetPort: 8080}]}}`
	// meshedPod is never scheduled: the plan goes by its sidecar's name.
	meshedPod = `{apiVersion: v1, kind: Pod, metadata: {name: meshed, labels: {app: meshed}},
  spec: {nodeSelector: {none: none}, containers: [{name: app, image: app}, {name: istio-proxy, image: istio}]}}`
)

// serviceNamed is a Service in namespace default, whose spec is given in YAML's flow style.
func serviceNamed(name, spec string) string {
	return `{apiVersion: v1, kind: Service, metadata: {name: ` + name + `}, spec: {` + spec + `}}`
}

// addAddress gives a node's eth0 one more address until the test ends, as keepalived would.
func (l *lab) addAddress(node, address string) {
	l.t.Helper()
	l.sh(node, `ip addr add "$1/24" dev eth0`, address)
	l.t.Cleanup(func() { l.sh(node, `ip addr del "$1/24" dev eth0 2>/dev/null || :`, address) })
}

// healthChecks returns what a balancer would hear from each node on a health port, at the first try.
func (l *lab) healthChecks(port int) map[string]string {
	l.t.Helper()
	statuses := map[string]string{}
	for _, node := range l.Nodes() {
		url := fmt.Sprintf("http://%s:%d/healthz", l.Address(node), port)
		// curl's failure shows as the status 000.
		status, _ := l.Command(l.ctx, "curl", "-sm5", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", url).Output()
		statuses[node] = string(status)
	}
	return statuses
}

// keepsHealthChecks switches to the replacement and back, and checks the port of ingress after each.
func (l *lab) keepsHealthChecks(args []string, whileSwitched func()) {
	l.t.Helper()
	const port = 32000
	l.create(ingress)
	var before map[string]string
	l.eventually(func() error {
		before = l.healthChecks(port)
		if before["w1"] != "200" || before["w2"] == "000" || before["cp1"] == "000" {
			return fmt.Errorf("the health checks answer %v", before)
		}
		return nil
	})
	l.succeeds("run", args...)
	assert.Equal(l.t, before, l.healthChecks(port), "under the replacement")
	whileSwitched()
	assert.NotContains(l.t, l.succeeds("rollback").stderr, "stopped working")
	assert.Equal(l.t, before, l.healthChecks(port), "under kube-proxy again")
	assert.NotContains(l.t, l.kubectl("-n", system, "get", "services"), "kpmigrate")
}

// foresees checks that the plan of a command is refused for a feature, with a text that has all the phrases.
func (l *lab) foresees(feature string, args []string, phrases ...string) {
	l.t.Helper()
	type finding struct{ Code, Level, Text string }
	planned := decode[struct{ Findings []finding }](l.fails("plan", append(args, "-o", "json")...))
	for _, f := range planned.Findings {
		if f.Code == feature && f.Level == "refusal" {
			for _, phrase := range phrases {
				assert.Contains(l.t, f.Text, phrase)
			}
			return
		}
	}
	l.t.Errorf("the plan is not refused for %s: %v", feature, planned.Findings)
}

func (l *lab) felixSpec() string {
	l.t.Helper()
	return l.kubectl("get", "felixconfiguration/default", "-o", "jsonpath={.spec}")
}
