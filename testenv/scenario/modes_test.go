package scenario

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func (l *lab) changeRules(change func(*netfiltertest.Node), hosts ...string) {
	for _, host := range hosts {
		l.On(host, func(m *machine.Machine) { m.ChangeRules(change) })
	}
}

func (l *lab) holdConnections(count int, hosts ...string) {
	l.changeRules(func(n *netfiltertest.Node) { n.SetOpenConnections(count) }, hosts...)
}

func (l *lab) rules(host string) (rules string) {
	l.On(host, func(m *machine.Machine) { rules = m.Rules() })
	return rules
}

// runsMode requires that every host has the rules of this mode, and no others.
func (l *lab) runsMode(mode string) {
	l.t.Helper()
	for _, host := range l.Hosts() {
		require.Equal(l.t, []string{mode}, l.modes(host), host)
		require.NotRegexp(l.t, "kpmigrate-bridge|KPMIG", l.rules(host), host)
	}
}

// neighbour makes a DaemonSet of one container, which no node runs.
func neighbour(name, container, volumes string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %[1]s, namespace: kube-system}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {nodeSelector: {none: none}, containers: [%s], volumes: [%s]}}}}`, name, container, volumes)
}

func TestIPVSIsLeftInOneRunWithOneRollback(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs"}, func(l *lab) {
		assert.Regexp(l.t, `IPVS mode is deprecated.*kpmigrate run .*--mode nftables`, l.must("status").String())
		start, bridged := l.settled(), map[string]bool{}
		for _, host := range l.Hosts() {
			l.BreakProxies(host, machine.Healthy, nil)
		}
		var mutex sync.Mutex
		o := l.tryWith(l.t.Context(), func(sim.Write) error {
			mutex.Lock()
			defer mutex.Unlock()
			for _, host := range l.Hosts() {
				rules := l.rules(host)
				bridged[host] = bridged[host] || strings.Contains(rules, "nftable ip kube-proxy") && strings.Contains(rules, "kpmigrate-bridge")
			}
			return nil
		}, "run -e kube_proxy_mode=nftables --change-mode")
		require.Zero(l.t, o.code, o.log())
		assert.Equal(l.t, map[string]bool{"cp1": true, "w1": true, "w2": true}, bridged)
		assert.NotContains(l.t, o.String(), "cutting")
		l.runsMode("nftables")
		assert.NotContains(l.t, l.must("status").String(), "deprecated")
		l.must("rollback")
		l.runsMode("ipvs")
		l.same(start)
	})
}

func TestOpenConnectionsGetToEnd(t *testing.T) {
	for _, mode := range []string{"nftables", "iptables"} {
		t.Run(mode, func(t *testing.T) {
			within(t, sim.Options{Mode: "ipvs", Workers: 1}, func(l *lab) {
				l.holdConnections(7, "w1")
				time.AfterFunc(3*time.Minute, func() {
					assert.Contains(l.t, l.modes("w1"), "ipvs")
					l.holdConnections(0, "w1")
				})
				began := time.Now()
				o := l.must("run --change-mode -e kube_proxy_mode=" + mode)
				assert.Contains(l.t, o.String(), "for 7 open connections through IPVS")
				assert.NotContains(l.t, o.String(), "cutting")
				assert.InDelta(l.t, 4, time.Since(began).Minutes(), 1, "it waits for them, and no longer")
				l.runsMode(mode)
			})
		})
	}
}

func TestManyNodesWaitAtOnce(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs", Workers: 5}, func(l *lab) {
		l.holdConnections(2, l.Hosts()...)
		began := time.Now()
		o := l.must("run --change-mode -e kube_proxy_mode=nftables --ipvs-drain-timeout 2m")
		assert.Equal(l.t, 6, strings.Count(o.String(), "cutting 2 open connections"), o.log())
		assert.InDelta(l.t, 5, time.Since(began).Minutes(), 1, "the canary's wait, and one for all the others")
		l.runsMode("nftables")
	})
}

func TestNoMoreNodesThanForksLeaveIPVSAtOnce(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs", Workers: 4}, func(l *lab) {
		l.holdConnections(2, l.Hosts()...)
		armed, tidied := l.turns("run --change-mode -e kube_proxy_mode=nftables --ipvs-drain-timeout 20s --forks 2")
		assert.True(l.t, armed["w3"].Before(tidied["w2"]))
		assert.False(l.t, armed["w4"].Before(tidied["w2"]))
	})
}

func TestAFailureEndsTheWaitingElsewhere(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs", Workers: 4}, func(l *lab) {
		l.holdConnections(2, l.Hosts()...)
		for _, inTheWindow := range []string{"w2", "w3"} {
			l.BreakProxies(inTheWindow, machine.Crash, func(p machine.Process) bool { return p.Mode == "nftables" })
		}
		l.fails("run --change-mode -e kube_proxy_mode=nftables --ipvs-drain-timeout 20s", "w2")
		for _, host := range []string{"w2", "w3", "w4", "cp1"} {
			assert.Equal(l.t, []string{"ipvs"}, l.modes(host), host)
			assert.NotContains(l.t, l.rules(host), "kpmigrate-bridge", host)
		}
	})
}

func TestAForeignVirtualServerThatAppearsLateIsKept(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs", Workers: 1}, func(l *lab) {
		l.holdConnections(1, "w1")
		time.AfterFunc(30*time.Second, func() {
			l.changeRules(func(n *netfiltertest.Node) { n.AddForeignVirtualServer("192.0.2.9", 80) }, "w1")
		})
		const leave = "run --change-mode -e kube_proxy_mode=nftables --ipvs-drain-timeout 1m"
		l.fails(leave, "192.0.2.9:80")
		assert.Contains(l.t, l.rules("w1"), "192.0.2.9")
		l.runsMode("ipvs")
		l.refused(leave, "192.0.2.9:80", "--allow=wipe-foreign-ipvs")
	})
}

func TestStaleRulesAreDrift(t *testing.T) {
	for name, lines := range map[string][]string{
		"the other back end": {"proxy-backend nft", "tool iptables-legacy host", "chain iptables-legacy nat KUBE-SERVICES 1 1"},
		"an old mode":        {"nftable ip kube-proxy"},
		"IPVS":               {"link", "set KUBE-CLUSTER-IP"},
		"a bridge":           {"nftable ip kpmigrate-bridge"},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.changeRules(func(n *netfiltertest.Node) { n.Add(lines...) }, "w1")
				assert.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
				assert.NotContains(l.t, l.must("status").String(), "--change-mode")
				l.must("run")
				assert.NotContains(l.t, l.rules("w1"), lines[len(lines)-1])
				assert.Zero(l.t, l.Stats("w1").Starts)
				l.must("plan --detailed-exitcode")
			})
		})
	}
}

func TestAModeOnSomeNodesIsDrift(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_mode: nftables"}
		l.must("plan --detailed-exitcode")
		l.must("run --change-mode --limit w1")
		for _, command := range []string{"plan --detailed-exitcode", "plan --detailed-exitcode --limit w2"} {
			o := l.try(command)
			assert.Equal(l.t, 2, o.code, command)
			assert.Contains(l.t, o.String(), "--change-mode to finish")
		}
		l.must("run")
		assert.Equal(l.t, []string{"iptables"}, l.modes("w2"), "a canary does not spread unasked")
		l.must("run --change-mode")
		l.must("plan --detailed-exitcode")
	})
}

func TestNeighboursThatWouldBreak(t *testing.T) {
	const dns = "{apiVersion: v1, kind: Service, metadata: {name: dns, namespace: kube-system}, spec: {clusterIP: 10.96.0.53, ports: [{port: 53}]}}\n---\n"
	cache := func(addresses string) string {
		return dns + neighbour("cache", `{name: node-cache, image: "k8s-dns-node-cache:1.26.4", args: [-localip, "`+addresses+`", -conf, /etc/Corefile]}`, "")
	}
	calico := func(version, mode string) string {
		return neighbour("calico", `{name: calico-node, image: "calico/node:`+version+`", env: [{name: FELIX_NFTABLESMODE, value: "`+mode+`"}]}`, "")
	}
	flannel := func(nftables bool) string {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: cfg, namespace: kube-system}, data: {net-conf.json: '{\"EnableNFTables\": %t}'}}\n---\n", nftables) +
			neighbour("flannel", `{name: f, image: flannel, command: [/opt/bin/flanneld], volumeMounts: [{name: cfg, mountPath: /etc/kube-flannel/}]}`, "{name: cfg, configMap: {name: cfg}}")
	}
	for _, c := range []struct{ name, from, to, objects, trap, says string }{
		{"a cache on the Service's address", "iptables", "ipvs", cache("169.254.20.10,10.96.0.53"), "node-local-dns", "for kube-system/dns"},
		{"a cache on its own address", "iptables", "ipvs", cache("169.254.25.10"), "", ""},
		{"a cache, to nftables", "iptables", "nftables", cache("169.254.20.10,10.96.0.53"), "", ""},
		{"Calico by default on iptables", "ipvs", "nftables", calico("v3.31.0", ""), "plugin-mode", "Calico writes iptables rules"},
		{"Calico pinned to nftables", "nftables", "iptables", calico("v3.32.0", "Enabled"), "plugin-mode", "FELIX_NFTABLESMODE of calico-node is Enabled"},
		{"Calico that follows", "ipvs", "nftables", calico("v3.32.0", ""), "", "Calico restarts into its other data plane"},
		{"Calico that fears nftables", "ipvs", "iptables", calico("v3.26.4", ""), "", "give connections through IPVS 5m0s to end"},
		{"flannel on iptables", "ipvs", "nftables", flannel(false), "plugin-mode", "EnableNFTables is false in configmap kube-system/cfg"},
		{"flannel on nftables", "ipvs", "nftables", flannel(true), "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			within(t, sim.Options{Mode: c.from, Workers: 1}, func(l *lab) {
				l.Apply(c.objects)
				arguments := " --change-mode -e kube_proxy_mode=" + c.to
				if c.trap != "" {
					l.refused("run"+arguments, c.says, "--allow="+c.trap)
					arguments += " --allow " + c.trap
				}
				assert.Contains(l.t, l.must("plan -o json"+arguments).String(), c.says)
			})
		})
	}
}

func TestSettingsGoWithTheMode(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		const toIPVS = "plan --change-mode -e kube_proxy_mode=ipvs"
		assert.NotContains(l.t, l.must(toIPVS).String(), "strictARP")
		l.settings = []string{"kube_proxy_strict_arp: true", "kube_proxy_scheduler: lc", "kube_proxy_exclude_cidrs: [192.0.2.0/24]"}
		assert.Regexp(l.t, `ipvs.excludeCIDRs.*192.0.2.0/24.*ipvs.scheduler.*lc.*ipvs.strictARP`, l.must(toIPVS).String())
		l.idle("run")

		l.settings = nil
		l.Apply("{apiVersion: v1, kind: Service, metadata: {name: shop, namespace: default}, spec: {type: LoadBalancer, clusterIP: 10.96.0.99, ports: [{port: 80}]}}")
		assert.Regexp(l.t, `ipvs.strictARP\W.{0,20}true`, l.must(toIPVS).String())
		l.settings = []string{"kube_proxy_strict_arp: false"}
		assert.Contains(l.t, l.must(toIPVS).String(), "every node answers ARP for the addresses of LoadBalancer Services (such as default/shop)")
	})
}

func TestASchedulerNeedsItsModule(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs", Workers: 1}, func(l *lab) {
		l.changeRules(func(n *netfiltertest.Node) { n.Add("module-index", "module ip_vs") }, "w1")
		l.settings = []string{"kube_proxy_config: {ipvs: {scheduler: lc}}"}
		l.refused("run", "w1", "ip_vs_lc")
	})
}

func TestAnUpgradePastTheEndOfIPVSIsRefused(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs", Workers: 1}, func(l *lab) {
		l.refused("run -e kube_proxy_version=v1.43.0 --allow version-skew", "v1.43.0 has no IPVS mode", "--mode nftables")
	})
}
