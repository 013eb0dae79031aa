//go:build calico && linux

package e2e

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// outside stands for the operator's machine, where a node's name could stand.
const outside = "outside"

// route is a plain TCP connection, which owes nothing to kpmigrate's own probe.
type route struct {
	from    string // a node, or outside
	address string
	port    int
}

func (l *lab) connects(p route) bool {
	ctx, cancel := context.WithTimeout(l.ctx, 2*time.Second)
	defer cancel()
	port := strconv.Itoa(p.port)
	if p.from != outside {
		_, err := l.Run(l.ctx, p.from, `timeout 2 bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2"`, p.address, port)
		return err == nil
	}
	conn, err := l.Dial(ctx, "tcp", net.JoinHostPort(p.address, port))
	return err == nil && conn.Close() == nil
}

// countConnections makes the tries side by side, so that their time-outs do not add up.
func (l *lab) countConnections(p route, tries int) int {
	var connected atomic.Int64
	var group sync.WaitGroup
	for range tries {
		group.Go(func() {
			if l.connects(p) {
				connected.Add(1)
			}
		})
		time.Sleep(50 * time.Millisecond) // the back ends' backlog is 9
	}
	group.Wait()
	return int(connected.Load())
}

// alwaysConnects tries often enough to meet each of three endpoints.
func (l *lab) alwaysConnects(p route) bool {
	const tries = 12
	return l.countConnections(p, tries) == tries
}

func (l *lab) awaitRoute(p route) {
	l.t.Helper()
	l.eventually(func() error {
		if !l.alwaysConnects(p) {
			return fmt.Errorf("%+v does not always connect", p)
		}
		return nil
	})
}

func TestRealCalicoKeepsEveryWayInAndNoApplicationNotices(t *testing.T) {
	l := openShop(calicoLab(t))
	web := l.webPodOnW1()
	opened := l.passiveOpens(web)
	ownPorts := l.healthChecks(10256)
	saved := filepath.Join(t.TempDir(), "before.json")
	l.succeeds("check", "--out", saved)

	// The shop has a floating address, which only the other nodes lose.
	args := switchover("--allow=broken-services=secondary-node-port")
	l.foresees("peer-addresses", switchover(), floatingAddress)
	l.keepsHealthChecks(args, func() {
		assert.Equal(t, ownPorts, l.healthChecks(10256), "port 10256 under Felix")
		l.part("status, plan and check", func(l *lab) {
			l.succeeds("status")
			l.succeeds("plan", "--detailed-exitcode")
			l.succeeds("check", "--since", saved)
		})
		assert.Zero(t, l.accepted.Load(), "connections that the back ends accepted")
		assert.Equal(t, opened, l.passiveOpens(web), "connections that a pod's kernel completed")

		assert.True(t, l.alwaysConnects(route{outside, floatingAddress, cluster.WebNodePort}), "a NodePort on the floating address")
		assert.True(t, l.connects(route{"w1", web.Status.PodIP, 8080}))
		assert.NotEqual(t, opened, l.passiveOpens(web), "a plain connection is counted")
		opened = l.passiveOpens(web)
	})
	assert.Equal(t, ownPorts, l.healthChecks(10256), "port 10256 under kube-proxy again")
	l.succeeds("check", "--since", saved)
	assert.Zero(t, l.accepted.Load(), "connections that the back ends accepted")
	assert.Equal(t, opened, l.passiveOpens(web), "connections that a pod's kernel completed")
}

// guardedPort is the NodePort of addGuardedService.
const guardedPort = 30082

// addGuardedService makes default/guarded, whose one pod is on w2 and has the label app=guarded for the policy to select.
// Outside clients must come by another node, since w2 applies the policy before it masquerades them.
func (l *lab) addGuardedService(policy string) {
	l.t.Helper()
	l.create(policy)
	l.create(`{apiVersion: v1, kind: Pod, metadata: {name: guarded, labels: {app: guarded}}, spec: {nodeName: w2,
  terminationGracePeriodSeconds: 0, containers: [{name: web, image: "example.test/busybox:1", command: [httpd, -f, -p, "8080"]}]}}`)
	l.create(serviceNamed("guarded", fmt.Sprintf("type: NodePort, selector: {app: guarded}, ports: [{port: 8080, nodePort: %d}]", guardedPort)))
}

// TestRealCalicoLosesWhatThePlanForesees holds each refusal against the real loss: a plan that cries wolf is wrong too.
func TestRealCalicoLosesWhatThePlanForesees(t *testing.T) {
	const localPort, second = 30083, "10.77.0.99"
	l := calicoLab(t)
	probe, err := l.StartProbe(l.ctx, "cp1") // for its Service, whose endpoints are outside the cluster
	l.must(err)
	defer probe.Stop()
	l.addGuardedService(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: inside}, spec: {podSelector: {matchLabels: {app: guarded}},
  ingress: [{from: [{ipBlock: {cidr: 10.244.0.0/16}}, {ipBlock: {cidr: 10.77.0.0/24, except: [10.77.0.1/32]}}]}]}}`)
	l.create(serviceNamed("local", fmt.Sprintf("type: NodePort, internalTrafficPolicy: Local, ports: [{port: 8080, nodePort: %d}]", localPort)))
	l.create(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: local, labels: {kubernetes.io/service-name: local}},
  addressType: IPv4, endpoints: [{addresses: [` + l.webPodOnW1().Status.PodIP + `], nodeName: w1}], ports: [{port: 8080}]}`)
	l.addAddress("w2", second)
	// The kernel's count of connections to 127.0.0.1 outlives the proxy, and would have the next test's plan refused.
	// This is NFNL_MSG_ACCT_GET_CTRZERO, as a dump.
	const zeroCounters = `perl -e 'socket(S, 16, 3, 12) or die; send(S, pack("LSSLLL", 20, 0x702, 0x301, 1, 0, 0), 0); recv(S, $r, 65536, 0)'`
	t.Cleanup(func() { l.sh("w1", zeroCounters) })

	losses := []struct {
		feature, names string
		route          route
	}{
		{"node-as-source", "default/guarded", route{outside, l.Address("w1"), guardedPort}},
		{"internal-local-node-ports", "default/local", route{outside, l.Address("w2"), localPort}},
		{"outside-endpoints", "default/" + cluster.ProbeService, route{outside, l.Address("w1"), cluster.ProbeNodePort}},
		{"peer-addresses", second, route{"w1", second, cluster.WebNodePort}},
		{"localhost-node-ports", "default/web", route{"w1", "127.0.0.1", cluster.WebNodePort}},
	}
	for _, loss := range losses {
		l.awaitRoute(loss.route)
		l.foresees(loss.feature, switchover(), loss.names)
	}

	saved := filepath.Join(t.TempDir(), "before.json")
	l.succeeds("check", "--out", saved)
	l.succeeds("run", switchover(allowProbe, "--allow=broken-services=default/guarded,default/local,secondary-node-port", "--allow=localhost-nodeports")...)
	for _, loss := range losses {
		const tries = 30
		connected := l.countConnections(loss.route, tries)
		t.Logf("%s: %d of %d connections", loss.feature, connected, tries)
		if loss.feature == "peer-addresses" { // some endpoints are still reached
			assert.Less(t, connected, tries, "%s is not lost", loss.feature)
		} else {
			assert.Zero(t, connected, "%s is not lost", loss.feature)
		}
	}
	for _, kept := range []route{{"cp1", l.Address("w1"), guardedPort}, {outside, l.Address("w1"), localPort}, {outside, second, cluster.WebNodePort}} {
		assert.True(t, l.alwaysConnects(kept), "%+v", kept)
	}

	l.part("check sees them too, although the nodes balance their own connections", func(l *lab) {
		l.fails("check", "--since", saved).says(
			"node-port "+l.Address("w1")+":30082 from outside", "node-port "+l.Address("cp1")+":30083 from outside")
	})

	l.succeeds("rollback")
	for _, loss := range losses {
		assert.True(t, l.alwaysConnects(loss.route), "%s is not back", loss.feature)
	}
}

// renameNIC lasts until the test ends.
func (l *lab) renameNIC(node, name string) {
	l.t.Helper()
	// The routes of a link go when it is taken down.
	const rename = `routes=$(ip route show dev "$1" | grep via); ip link set "$1" down && ip link set "$1" name "$2" up &&
		echo "$routes" | while read -r route; do ip route replace $route dev "$2"; done`
	l.sh(node, rename, "eth0", name)
	l.t.Cleanup(func() { l.sh(node, rename, name, "eth0") })
	l.awaitRoute(route{outside, l.Address(node), cluster.WebNodePort})
}

func TestRealCalicoIsGivenANICOfAnyNameAndSparesAMesh(t *testing.T) {
	l := calicoLab(t)
	l.renameNIC("w1", "lan0")
	l.create(meshedPod)
	start := l.felixSpec()
	probe, err := l.StartProbe(l.ctx)
	l.must(err)
	defer probe.Stop()
	l.succeeds("run", switchover(allowProbe)...)
	assert.Contains(t, l.felixSpec(), `|^lan0$`)
	assert.Contains(t, l.felixSpec(), `"bpfConnectTimeLoadBalancing":"Disabled"`)
	for _, node := range l.Nodes() {
		for _, from := range []string{outside, "w1", "w2"} {
			const tries = 24
			connected := l.countConnections(route{from, l.Address(node), cluster.WebNodePort}, tries)
			assert.Equal(t, tries, connected, "connections to the NodePort of %s from %s", node, from)
		}
	}
	// Without the balancer in connect, the nodes too lose the probe's NodePort, whose endpoints are outside the cluster.
	switched := probe.Report()
	time.Sleep(5 * time.Second)
	for node, seen := range probe.Stop() {
		before := switched[node]
		assert.Greater(t, seen.ClusterIP.Requests, before.ClusterIP.Requests, node)
		assert.Equal(t, before.Failures()-before.NodePort.Failures, seen.Failures()-seen.NodePort.Failures, "failures of ClusterIPs from %s", node)
	}
	l.succeeds("rollback")
	assert.Equal(t, start, l.felixSpec())
	l.servicesWork()
}

// TestRealCalicoFoolsNoProbeFromOutside has a loss that no plan foresees, since the policy is of Calico's own kind. Only
// a client that is really outside meets it: another node balances its own connections, and is admitted.
func TestRealCalicoFoolsNoProbeFromOutside(t *testing.T) {
	l := calicoLab(t)
	l.addGuardedService(`{apiVersion: crd.projectcalico.org/v1, kind: NetworkPolicy, metadata: {name: default.inside}, spec: {tier: default,
  selector: "app == 'guarded'", types: [Ingress], ingress: [{action: Allow, source: {notNets: [10.77.0.1/32]}}]}}`)
	fromOutside := route{outside, l.Address("w1"), guardedPort}
	l.awaitRoute(fromOutside)
	felix, proxies := l.felixSpec(), l.proxies()

	l.fails("run", switchover()...).says("stopped working: default/guarded (node-port", ":30082) from outside does not answer")
	assert.Equal(t, proxies, l.proxies())
	l.usesEBPF(false)
	assert.True(t, l.alwaysConnects(fromOutside))
	l.succeeds("rollback")
	assert.Equal(t, felix, l.felixSpec())
}
