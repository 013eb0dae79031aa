//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func newShopLab(t *testing.T) shopLab { return openShop(sharedLab(t)) }

// removalFromShop gets past the plan, which cannot know that this replacement answers on the health port.
func removalFromShop(more ...string) []string {
	return removal(append(more, "--allow=no-health-port")...)
}

func TestEachKindOfWayThatAReplacementLacksIsCaught(t *testing.T) {
	l := newShopLab(t)
	start := l.contents()
	replacement := l.startReplacement()
	for _, row := range []struct {
		name  string
		lacks cluster.Traffic
		says  string
	}{
		{"health-check-node-port", cluster.HealthChecks, "shop/ingress"},
		{"cluster-ip", "shop/plain", "shop/plain (cluster-ip"},
		{"local-cluster-ip", cluster.InternalLocal, "shop/cache (local-cluster-ip"},
		{"hairpin", cluster.Hairpins, "shop/single (hairpin"},
		{"node-port", cluster.NodePorts, "shop/ssh (node-port"},
		{"outside", cluster.FromOutside, "shop/ssh (node-port"},
		{"local-node-port", cluster.ExternalLocal, "shop/ingress (local-node-port"},
		{"secondary-node-port", cluster.SecondaryNodePorts, "shop/ssh (secondary-node-port " + floatingAddress},
		{"localhost-node-port", cluster.LocalhostNodePorts, "shop/ssh (localhost-node-port"},
		{"load-balancer", cluster.LoadBalancerIPs, "shop/cart (load-balancer 192.0.2.7:80)"},
		{"external-ip", cluster.ExternalIPs, "shop/legacy (external-ip 192.0.2.8:80)"},
		{"source-ranges", cluster.SourceRanges, "shop/admin (source-ranges 192.0.2.10:80)"},
		{"changes", cluster.Changes, "does not follow changes of Services"},
	} {
		l.step(row.name, func(step *lab) {
			step.must(replacement.Omit(step.ctx, row.lacks))
			if row.lacks == cluster.LocalhostNodePorts {
				step.sh("w1", "curl -fsSm3 127.0.0.1:30080") // only ports that somebody uses are tried there
			}
			// With --limit no other node is in the run, and outside must still be outside.
			step.stopsAtTheFirstNode(func() result { return step.start("run", removalFromShop("--limit=w1")...).wait() }, row.says)
		})
	}
	l.step("nothing", func(step *lab) {
		step.must(replacement.Omit(step.ctx, cluster.Nothing))
		saved := filepath.Join(step.t.TempDir(), "before.json")
		step.succeeds("check", "--out", saved)
		step.succeeds("run", removalFromShop("--limit=all")...).says("Ways into Services:")
		step.succeeds("check", "--since", saved)

		step.must(replacement.Omit(step.ctx, cluster.HealthPort))
		step.fails("check", "--since", saved).says("shop/cart", "health-port")
		step.must(replacement.Omit(step.ctx, cluster.LoadBalancerIPs))
		step.fails("check").says("shop/cart", "cp1, w1, w2: load-balancer 192.0.2.7:80 from the node")
		step.must(replacement.Omit(step.ctx, cluster.Nothing))
		step.rollsBackTo(start)
	})
	assert.Zero(t, l.accepted.Load(), "connections that the back ends accepted")
}

func TestEachKindOfWayThatASettingClosesIsRefused(t *testing.T) {
	l := newShopLab(t)
	for setting, says := range map[string]string{
		"nodePortAddresses: [10.244.0.0/16]":              "shop/ingress",
		"nodePortAddresses: [primary]":                    floatingAddress,
		"healthzBindAddress: '127.0.0.1:10256'":           "shop/cart",
		"iptables: {minSyncPeriod: 10m, syncPeriod: 10m}": "minSyncPeriod",
	} {
		l.storesNothing(func() { l.fails("run", l.forAll("kube_proxy_config: {"+setting+"}")).says(says) })
	}
	// Where one Service's loss is accepted, the plan or the probe still holds the run for the others.
	l.fails("run", l.forAll("kube_proxy_config: {nodePortAddresses: [primary]}"), "--allow=broken-services=default/web").says("shop/ssh")
}

// unforeseeable is a variable that gives the proxy a flag whose value the plan cannot know: the kubelet takes it from the pod.
func unforeseeable(flag, value string) string {
	return fmt.Sprintf(`kube_proxy_patches: [{"metadata": {"annotations": {"example.test/value": %q}}, "spec": {"containers": [{"name": "kube-proxy",
		"env": [{"name": "VALUE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['example.test/value']"}}}],
		"command": ["/usr/local/bin/kube-proxy", "--hostname-override=$(NODE_NAME)", "--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf",
			"--cluster-cidr=10.244.0.0/16", "--iptables-sync-period=10m", "--%s=$(VALUE)",
			"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"]}]}}]`, value, flag)
}

func TestEachKindOfWayThatASettingClosesIsCaught(t *testing.T) {
	l := newShopLab(t)
	start := l.contents()
	for _, row := range []struct{ name, flag, value, says string }{
		{"node-port", "nodeport-addresses", floatingAddress + "/32", "shop/ssh (node-port"},
		{"local-node-port", "nodeport-addresses", "10.244.0.0/16", "shop/ingress"},
		{"secondary-node-port", "nodeport-addresses", "10.77.0.0/26,127.0.0.0/8", "shop/ssh (secondary-node-port " + floatingAddress},
		{"localhost-node-port", "iptables-localhost-nodeports", "false", "shop/ssh (localhost-node-port"},
		{"health-port", "healthz-bind-address", "127.0.0.1:10256", "shop/cart (health-port"},
		{"changes", "iptables-min-sync-period", "10m", "does not follow changes of Services"},
	} {
		l.part(row.name, func(part *lab) {
			part.sh("w1", "curl -fsSm3 127.0.0.1:30080") // only ports that somebody uses are tried there
			defer part.rollsBackTo(start)
			part.stopsAtTheFirstNode(func() result { return part.start("run", part.forAll(unforeseeable(row.flag, row.value))).wait() }, row.says)
		})
	}
	l.step("nothing", func(step *lab) {
		step.succeeds("run", step.forAll(unforeseeable("iptables-min-sync-period", "1s")))
		step.rollsBackTo(start)
	})
	assert.Zero(t, l.accepted.Load(), "connections that the back ends accepted")
}

func TestOutsideIsStillTriedWhenThePeersPodsAreDeleted(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.withoutSSH()
	l.must(l.startReplacement().Omit(l.ctx, cluster.FromOutside))
	l.stopsAtTheFirstNode(func() result {
		return l.start("run", removal()...).at("w1: probe Services", func() {
			deleted := l.kubectl("-n", system, "delete", "pods", "-l", pods.Label, "--field-selector", "spec.nodeName!=w1", "--grace-period=1")
			assert.Contains(t, deleted, "deleted")
		}).wait()
	}, "default/web (node-port")
	l.rollsBackTo(start)
}

func TestOneServiceOfAThousandIsNamed(t *testing.T) {
	l := newShopLab(t)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range 1000 {
		group.Go(func() error { return l.addService(fmt.Sprintf("s%03d", i), "", l.onEachNode()[:1]) })
	}
	l.must(group.Wait())
	l.awaitCheck()
	l.must(l.startReplacement().Omit(l.ctx, "shop/s777"))
	l.stopsAtTheFirstNode(func() result { return l.start("run", removalFromShop()...).wait() }, "--allow=broken-services=shop/s777")
	assert.Zero(t, l.accepted.Load(), "connections that the back ends accepted")
}

func TestNoApplicationAcceptsAConnection(t *testing.T) {
	l := newShopLab(t)
	web := l.webPodOnW1()
	opened := l.passiveOpens(web)
	l.succeeds("status")
	l.succeeds("plan", "--to", static)
	l.succeeds("check")
	l.succeeds("run", "--to", static)
	t.Cleanup(func() {
		for _, node := range l.Nodes() {
			l.sh(node, "nft delete table ip kube-proxy || :; nft delete table ip6 kube-proxy || :")
		}
	})
	l.succeeds("run", "--mode", "nftables")
	l.startReplacement()
	l.succeeds("run", removalFromShop()...)
	assert.Zero(t, l.accepted.Load(), "connections that the back ends accepted")
	assert.Equal(t, opened, l.passiveOpens(web), "connections that a pod's kernel completed")

	l.sh("w1", `curl -fsSm3 "$1:8080"; curl -sm3 "$2" || :`, web.Status.PodIP, "192.0.2.7")
	assert.NotEqual(t, opened, l.passiveOpens(web), "a plain connection is counted")
	assert.EqualValues(t, 1, l.accepted.Load(), "a plain connection is counted")
}

// From 9.8, sshd locks out a source that connects and does not log in.
func TestOpenSSHLocksNobodyOut(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 1, Hosts: map[string]cluster.Host{"cp1": cluster.Debian13}})
	const address = "10.96.0.22"
	l.create(`{apiVersion: v1, kind: Service, metadata: {name: ssh}, spec: {type: NodePort, clusterIP: ` + address + `, ports: [{port: 22, nodePort: 30022}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: ssh, labels: {kubernetes.io/service-name: ssh}},
  addressType: IPv4, ports: [{port: 22}], endpoints: [{addresses: [` + l.Address("cp1") + `], nodeName: cp1}]}`)
	greeting := func() string {
		out, _ := l.Run(l.ctx, "w1", `timeout 5 bash -c "head -n 1 </dev/tcp/$1/22"`, address) // a refusal is an answer too
		return out
	}
	l.eventually(func() error {
		if got := greeting(); !strings.HasPrefix(got, "SSH-2.0-OpenSSH_10") {
			return fmt.Errorf("sshd says %q", got)
		}
		return nil
	})
	for range 15 {
		l.succeeds("status")
		l.succeeds("check")
	}
	assert.Contains(l.t, greeting(), "SSH-2.0")

	for range 25 {
		greeting()
	}
	assert.NotContains(l.t, greeting(), "SSH-2.0", "the control: as many plain connections lock the node out")
}

// TestTroubledBackEndsRaiseNoAlarm makes twenty moves. Each node has a back end with a backlog of 9, on many addresses.
func TestTroubledBackEndsRaiseNoAlarm(t *testing.T) {
	l := newShopLab(t)
	const port = shopPort + 1
	l.sh("cp1", "echo 9 >/proc/sys/net/core/somaxconn") // of the node's own network namespace
	l.serve("cp1", port)
	l.sh("cp1", "echo 4096 >/proc/sys/net/core/somaxconn")
	// 10.244.11.240/28 is at the far end of cp1's pod network, where the lab routes it.
	l.sh("cp1", `ip route add local 10.244.11.240/28 dev lo; nft -f - <<RULES
table ip troubled {
	set sources { type ipv4_addr; flags dynamic; }
	chain input {
		type filter hook input priority 0;
		ip daddr 10.244.11.240 tcp dport $1 drop
		ip daddr 10.244.11.248 tcp dport $1 tcp flags syn add @sources { ip saddr limit rate over 1/second burst 3 packets } drop
	}
}
RULES`, fmt.Sprint(port))
	t.Cleanup(func() { l.sh("cp1", "ip route del local 10.244.11.240/28 dev lo; nft delete table ip troubled") })
	at := func(last ...byte) (endpoints []discoveryv1.Endpoint) {
		for _, octet := range last {
			endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{netip.AddrFrom4([4]byte{10, 244, 11, octet}).String()}})
		}
		return endpoints
	}
	l.must(l.addServiceTo("one-dead", "type: NodePort", port, at(240, 241, 242, 243, 244, 245, 246, 247)))
	l.must(l.addServiceTo("limited", "type: NodePort", port, at(248)))

	busy, rest := context.WithCancel(t.Context())
	defer rest()
	for range 2 {
		go func() {
			for busy.Err() == nil {
				_ = strings.Repeat("busy", 100)
			}
		}()
	}
	// The lab's own traffic probe has a Service whose back ends are replaced every two seconds.
	l.measure(func() {
		for move := range 20 {
			l.succeeds("run", "--to", []string{static, daemonSet}[move%2])
		}
	})
	assert.Zero(t, l.accepted.Load(), "connections that the back ends accepted")
}
