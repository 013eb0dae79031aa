package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// addService declares shop/NAME with one endpoint. spec is the inside of its YAML object.
func (l *lab) addService(name, spec string) {
	l.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %[1]s, namespace: shop}, spec: {%[2]s}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s, namespace: shop, labels: {kubernetes.io/service-name: %[1]s}},
 addressType: IPv4, endpoints: [{addresses: [10.244.1.7]}], ports: [{port: 8080}]}`, name, spec))
}

// withBalancer has a LoadBalancer Service among plain ones, and a replacement on every host that lacks its address.
func (l *lab) withBalancer(plainServices int) {
	for i := range plainServices {
		l.addService(fmt.Sprintf("a%03d", i), fmt.Sprintf("clusterIP: 10.96.%d.%d, ports: [{port: 80}]", 1+i/200, i%200))
	}
	l.addService("cart", "type: LoadBalancer, clusterIP: 10.96.0.7, ports: [{port: 80}]")
	l.Patch(kube.Services.In("shop", "cart"), "{status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}}")
	for _, host := range l.Hosts() {
		l.SetReplacement(host, machine.WorkingReplacement)
		l.On(host, func(m *machine.Machine) { m.Loss = machine.ReplacementLacksBalancers })
	}
}

const removalBesideOther = "run --to none --yes --replacement=other --allow=no-health-port"

func TestALostServiceIsNamedAtTheFirstNode(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.withBalancer(150)
		l.fails(removalBesideOther, "w1", "shop/cart (load-balancer 192.0.2.7:80) from the node does not answer", "--allow=broken-services=shop/cart", "put back")
		l.expect(allDaemons)
		l.fails(removalBesideOther+" --allow=broken-services=shop/a001", "shop/cart")
		assert.Contains(l.t, l.clone().must(removalBesideOther+" --allow=broken-services=shop/cart").String(), "as allowed")
		assert.Contains(l.t, l.clone().must(removalBesideOther+" --allow=broken-services=load-balancer").String(), "as allowed")
	})
}

func TestEachLaterNodeGetsEveryKind(t *testing.T) {
	within(t, sim.Options{Workers: 4}, func(l *lab) {
		l.withBalancer(300)
		for _, host := range []string{"w1", "w3", "w4", "cp1"} {
			l.On(host, func(m *machine.Machine) { m.Loss = machine.LosesNothing })
		}
		l.fails(removalBesideOther+" --serial=1", "w2: ", "shop/cart (load-balancer", "put back")
	})
}

func TestAnAnnotatedServiceIsNotProbed(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.withBalancer(0)
		l.Patch(kube.Services.In("shop", "cart"), `{metadata: {annotations: {kpmigrate.io/probe: "false"}}}`)
		assert.Contains(l.t, l.must(removalBesideOther).String(), "annotated kpmigrate.io/probe=false (such as shop/cart)")
	})
}

func TestPlanRecapAndHistoryGiveTheCoverage(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.addService("syslog", "clusterIP: 10.96.0.9, ports: [{port: 514, protocol: UDP}]")
		planned := decode[report.Run](l, "plan --to static").Coverage
		require.NotNil(l.t, planned)
		assert.Equal(l.t, 7, planned.Proved)
		assert.Contains(l.t, planned.Gaps, ways.Gap{Ways: 2, Reason: ways.NotTCP, Example: "shop/syslog"})

		const counts = "7 proved, 3 only predicted, 0 neither"
		assert.Contains(l.t, l.must("run --to static").String(), "Ways into Services: "+counts)
		id := decode[report.History](l, "history").Runs[0].ID
		assert.Contains(l.t, l.must("history "+id).String(), "ways in: "+counts)
	})
}

func TestCheckNamesADeadWayAndChangesNothing(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.withBalancer(0)
		l.idle("check")
		l.must(removalBesideOther + " --limit=w2 --allow=broken-services")
		l.refused("check", "shop/cart w2: load-balancer 192.0.2.7:80 from the node does not answer", "Dead: 2 ways.")
		l.refused("check -o markdown", "## Dead ways - shop/cart - w2: load-balancer")
		l.idle("check --limit=w1")

		var check report.Check
		require.NoError(l.t, json.Unmarshal([]byte(l.fails("check -o json").stdout), &check))
		assert.Equal(l.t, 2, check.Dead)
		assert.Equal(l.t, ways.LoadBalancer, check.Nodes[2].Dead[0].Kind)

		l.SetUnreachable("w1", true)
		l.refused("check --limit=w1", "w1: could not be checked", "no route to host")
	})
}

func TestCheckComparesWithAnEarlierOne(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		saved := filepath.Join(l.dir, "before.json")
		l.idle("check --out " + saved)
		l.idle("check --since " + saved)

		// The proxy is set to serve no NodePort, so only the earlier check shows that as a loss.
		l.settings = []string{wrongNodePorts}
		l.must("run --allow=broken-services")
		l.idle("check")
		l.refused("check --since "+saved, "default/web", "node-port 10.0.0.12:30080 from outside does not answer")
		l.Delete(kube.Services.In("default", "web"))
		l.idle("check --since " + saved)

		text, err := os.ReadFile(saved)
		require.NoError(l.t, err)
		for says, content := range map[string]string{
			"is no saved check":    `{"version": 1}`,
			"has format version 2": strings.Replace(string(text), `"version":1`, `"version":2`, 1),
			"is no range":          strings.Replace(string(text), `"open":"`, `"open":"99,`, 1),
			"of another cluster":   strings.Replace(string(text), `"id":"`, `"id":"0`, 1),
		} {
			require.NoError(l.t, os.WriteFile(saved, []byte(content), 0o600))
			l.refused("check --since "+saved, says)
		}
		l.refused("check --out "+filepath.Join(l.dir, "hosts.yaml"), "exists and is no saved check")
	})
}

func TestWithoutAShellNodePortsAreTriedFromThisMachine(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.bySelector(wrongNodePorts)
		l.refused("run", "default/web")
		assert.Contains(l.t, l.must("run --allow=broken-services=default/web").String(),
			"as allowed: these have stopped working: default/web (node-port 10.0.0.12:30080) from outside does not answer")
	})
}
