package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	toNFTables  = "run --mode nftables"
	plainRemove = "run --to none --yes"

	ingressSpec = "type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 32000, ports: [{port: 443}]"
	meshedPod   = `{apiVersion: v1, kind: Pod, metadata: {name: web-1, namespace: default, labels: {app: web}},
  spec: {nodeSelector: {none: none}, containers: [{name: web, image: web}, {name: istio-proxy, image: istio}]}}`
)

// cartService is default/cart, which has no endpoints unless a test gives it some.
func cartService(spec string) string {
	return `{apiVersion: v1, kind: Service, metadata: {name: cart, namespace: default}, spec: {clusterIP: 10.96.0.90, ` + spec + `}}`
}

func applies(documents ...string) func(*lab) {
	return func(l *lab) { l.Apply(strings.Join(documents, "\n---\n")) }
}

func floats(m *machine.Machine) { m.Floating = netip.MustParseAddr("10.0.0.99") }

// servesFloating reports whether w1 has NodePorts on its floating address.
func (l *lab) servesFloating() (serves bool) {
	l.On("w1", func(m *machine.Machine) { serves = m.ServesNodePorts(m.Floating) })
	return serves
}

func ciliumConfig() kube.Ref { return kube.ConfigMaps.In(kube.System, "cilium-config") }

// foreseen returns what the plan of a command says of the table's features.
func (l *lab) foreseen(command string) finding.List {
	l.t.Helper()
	var planned struct{ Findings finding.List }
	o := l.try(command + " --dry-run -o json")
	require.NoError(l.t, json.Unmarshal([]byte(o.stdout), &planned), o.log())
	return slices.DeleteFunc(planned.Findings, func(f finding.Finding) bool {
		return !slices.ContainsFunc(dataplane.Table(), func(row dataplane.Row) bool { return string(row.Feature) == string(f.Code) })
	})
}

func TestALossIsRefusedUntilItIsNamed(t *testing.T) {
	calico, idleCilium, cilium := installed((*sim.World).InstallCalico), installed((*sim.World).InstallIdleCilium), ran()
	nothing := func(*lab) {}
	onW1 := func(change func(*machine.Machine)) func(*lab) { return func(l *lab) { l.On("w1", change) } }
	behindFirewall := func(l *lab) {
		l.Apply(cartService(ingressSpec))
		l.On("w1", func(m *machine.Machine) {
			m.FilterRules = "-P INPUT DROP\n-A INPUT -p tcp -m tcp --dport 22 -j ACCEPT\n"
		})
	}
	usesLocalhost := onW1(func(m *machine.Machine) { m.LocalhostConnections = 4 })
	for name, c := range map[string]struct {
		plugin, arrange func(*lab)
		command         string
		feature         dataplane.Feature
		names, allow    string
	}{
		"the pod range for NodePorts":      {nothing, nothing, "run --set nodePortAddresses=[10.244.0.0/16]", dataplane.NodePorts, "default/web", "broken-services=default/web"},
		"a floating address, by a setting": {nothing, onW1(floats), "run --set nodePortAddresses=[primary]", dataplane.SecondaryNodePorts, "10.0.0.99", "broken-services=secondary-node-port"},
		"a second address under Calico":    {calico, onW1(floats), switchOver, dataplane.PeerAddresses, "10.0.0.99", "broken-services=secondary-node-port"},
		"a long pause between syncs":       {nothing, nothing, "run --set iptables.minSyncPeriod=10m --set iptables.syncPeriod=10m", dataplane.PromptSyncs, "minSyncPeriod", "slow-sync"},
		"the health port on loopback": {nothing, applies(cartService("type: LoadBalancer, ports: [{port: 80}]")), "run --set healthzBindAddress=127.0.0.1:10256",
			dataplane.HealthPort, "default/cart", "no-health-port"},
		"localhost, by a setting":  {nothing, usesLocalhost, "run --set iptables.localhostNodePorts=false", dataplane.LocalhostNodePorts, "4 connections", "localhost-nodeports"},
		"localhost, by the mode":   {nothing, usesLocalhost, toNFTables, dataplane.LocalhostNodePorts, "default/web", "localhost-nodeports"},
		"localhost, by a removal":  {calico, usesLocalhost, switchOver, dataplane.LocalhostNodePorts, "default/web", "localhost-nodeports"},
		"a firewall, by the mode":  {nothing, behindFirewall, toNFTables, dataplane.FirewallHoles, "port 32000", "broken-services=default/cart"},
		"a firewall, by a removal": {cilium, behindFirewall, plainRemove, dataplane.FirewallHoles, "default/cart", "broken-services=default/cart"},
		"SCTP under Cilium":        {idleCilium, applies(cartService("ports: [{port: 9, protocol: SCTP}]")), switchOver, dataplane.SCTP, "default/cart", "broken-services=default/cart"},
		"a mesh, switched by hand": {cilium, applies(meshedPod), plainRemove, dataplane.Mesh, "pass --enable-replacement", "mesh-bypass"},
		"a DNS cache under Calico": {calico, applies(neighbour("cache", `{name: c, image: cache, args: [-localip, "169.254.20.10,10.96.0.80"]}`, "")), switchOver,
			dataplane.DNSCache, "natExcludeService", "node-local-dns"},
		"an internally Local NodePort": {calico, applies(cartService("type: NodePort, internalTrafficPolicy: Local, ports: [{port: 80, nodePort: 30090}]")), switchOver,
			dataplane.InternalLocalPorts, "default/cart", "broken-services=default/cart"},
		"an endpoint outside the cluster": {calico, applies(cartService("type: NodePort, ports: [{port: 80, nodePort: 30090}]"),
			`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: cart, namespace: default, labels: {kubernetes.io/service-name: cart}},
  addressType: IPv4, endpoints: [{addresses: [198.51.100.5]}], ports: [{port: 80}]}`), switchOver, dataplane.OutsideEndpoints, "default/cart", "broken-services=default/cart"},
		"a policy for nodes and pods": {calico, applies(strings.Replace(meshedPod, "istio-proxy", "helper", 1),
			`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: inside, namespace: default},
  spec: {podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}}`), switchOver, dataplane.NodeAsSource, "default/web", "broken-services=default/web"},
		"the proxy is monitored": {cilium, applies(`{apiVersion: v1, kind: Service, metadata: {name: metrics, namespace: kube-system},
  spec: {clusterIP: None, selector: {k8s-app: kube-proxy}, ports: [{port: 10249}]}}`), plainRemove, dataplane.ProxyPods, "KubeProxyDown", "broken-services=kube-system/metrics"},
		"source ranges under Antrea": {antrea, func(l *lab) {
			l.Apply(cartService("type: LoadBalancer, loadBalancerSourceRanges: [10.0.0.0/8], ports: [{port: 80}]"))
			l.Patch(kube.Services.In("default", "cart"), "{status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}}")
		}, plainRemove, dataplane.SourceRanges, "every source", "broken-services=default/cart"},
		"saved rules": {cilium, onW1(func(m *machine.Machine) {
			m.Put(hostscript.Private("/etc/iptables/rules.v4", []byte("*nat\n:KUBE-SERVICES - [0:0]\nCOMMIT\n")))
		}), plainRemove, dataplane.SavedRules, "/etc/iptables/rules.v4", "saved-rules"},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 1}, func(l *lab) {
				c.plugin(l)
				c.arrange(l)
				found := l.foreseen(c.command)
				require.Len(l.t, found, 1)
				assert.Equal(l.t, finding.Code(c.feature), found[0].Code)
				assert.Contains(l.t, found[0].Text, c.names)
				l.refused(c.command, "--allow="+c.allow)
				assert.True(l.t, l.foreseen(c.command+" --allow=broken-services=other/service").Refused())
				l.must(c.command + " --dry-run --allow=" + c.allow)
			})
		})
	}
}

func TestAPlanIsSilentAboutWhatDoesNotApply(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		assert.NotContains(l.t, l.must(toNFTables+" --dry-run").String(), "warning")
		installed((*sim.World).InstallCalico)(l)
		assert.Empty(l.t, l.foreseen(switchOver))

		l.Patch(kube.Node("w1"), "status: {nodeInfo: {kernelVersion: 5.15.0-91-generic}}")
		l.On("cp1", func(m *machine.Machine) { m.FilterRules = "-P FORWARD DROP\n" })
		found := l.foreseen(toNFTables)
		assert.Equal(l.t, []string{"cp1"}, found.HostsOf(finding.Code(dataplane.Forwarding)))
		assert.False(l.t, found.Refused())
	})
}

func TestAChangeOfModeKeepsBehaviourAndItsRollbackUndoesThat(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --set iptables.masqueradeAll=true --set iptables.minSyncPeriod=5s")
		l.On("w1", floats)
		start := l.settled()
		assert.Empty(l.t, l.foreseen(toNFTables))
		assert.Regexp(l.t, `nftables.masqueradeAll.*nftables.minSyncPeriod.*5s.*nodePortAddresses.*0.0.0.0/0`, l.must(toNFTables+" --dry-run -o json").String())
		assert.Contains(l.t, l.must(toNFTables).String(), "(10.0.0.99), for default/web: kept")
		assert.True(l.t, l.servesFloating())
		config := *kube.MustAs[string](l.Object(kube.ConfigMaps.In(kube.System, "kube-proxy")).Field("data", "config.conf"))
		assert.Regexp(l.t, `nftables:\n  masqueradeAll: true\n(.*\n)?  minSyncPeriod: 5s`, config)
		l.idle(toNFTables)
		l.must("rollback --yes")
		l.same(start)
	})
}

// agentsHave requires that every running agent has the option.
func (l *lab) agentsHave(option string) {
	l.t.Helper()
	for _, host := range l.Hosts() {
		l.On(host, func(m *machine.Machine) {
			settings, _ := m.Agent()
			assert.Contains(l.t, settings.Options, option, host)
		})
	}
}

func TestAMoveKeepsAMesh(t *testing.T) {
	const felixOption, ciliumOption = "bpfConnectTimeLoadBalancing=Disabled", "bpf-lb-sock-hostns-only=true"
	for name, c := range map[string]struct {
		install func(*lab)
		option  string
	}{
		"Calico":            {installed((*sim.World).InstallCalico), felixOption},
		"Calico's operator": {installed((*sim.World).InstallCalicoOperator), felixOption},
		"Cilium":            {installed((*sim.World).InstallIdleCilium), ciliumOption},
		"Calico that serves already": {func(l *lab) {
			switchedByHand(l, "{bpfEnabled: true, bpfKubeProxyIptablesCleanupEnabled: false}")
			l.rests()
		}, felixOption},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 1}, func(l *lab) {
				c.install(l)
				l.Apply(meshedPod)
				start := l.settled()
				assert.Empty(l.t, l.foreseen(switchOver))
				o := l.tryWith(l.t.Context(), func(write sim.Write) error {
					if write.Host == "w1" && write.Verb == "netfilter change" {
						l.On("w1", func(m *machine.Machine) {
							settings, _ := m.Agent()
							assert.Contains(l.t, settings.Options, c.option, "when its rules go")
						})
					}
					return nil
				}, switchOver)
				require.Zero(l.t, o.code, o.log())
				l.agentsHave(c.option)
				assert.Contains(l.t, o.String(), "(Istio), for default/web: kept")
				l.idle(switchOver)
				l.safely("rollback --yes", 0)
				l.same(start)
			})
		})
	}
}

func TestCalicoIsGivenANICOfAnyName(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		l.On("w1", func(m *machine.Machine) { m.NIC = "lan0" })
		start := l.settled()
		l.must(switchOver)
		l.agentsHave("|^lan0$")
		l.must("rollback --yes")
		l.same(start)

		keepsItsProxy := l.clone()
		keepsItsProxy.settings = []string{"cp1 kube_proxy_state: none"}
		keepsItsProxy.must("run --enable-replacement --yes")
		keepsItsProxy.agentsHave("|^lan0$")

		l.Apply(`{apiVersion: crd.projectcalico.org/v1, kind: FelixConfiguration, metadata: {name: node.w1}, spec: {bpfDataIfacePattern: eth0}}`)
		l.refused(switchOver, "lan0", "bpfDataIfacePattern")
	})
}

func TestCiliumIsGivenAFloatingAddress(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		installed((*sim.World).InstallIdleCilium)(l)
		l.On("w1", floats)
		l.must(switchOver)
		assert.True(l.t, l.servesFloating())
	})
}

func TestCiliumLeavesTheDNSCacheItsAddress(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		installed((*sim.World).InstallIdleCilium)(l)
		const cache = `{name: c, image: cache, args: [-localip, "169.254.20.10,10.96.0.80"%s]}`
		l.Apply(neighbour("cache", fmt.Sprintf(cache, ", -setupinterface=false"), ""))
		assert.NotContains(l.t, l.must(switchOver+" --dry-run").String(), "NodeLocal", "behind a redirect policy")
		l.Apply(neighbour("cache", fmt.Sprintf(cache, ""), ""))
		l.must(switchOver)
		l.agentsHave("bpf-lb-sock-hostns-only=true")
	})
}

func TestCiliumsOptionsReachOnlyTheCanaryAndThenLast(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallIdleCilium)(l)
		l.Apply(meshedPod)
		start := l.settled()
		l.must(switchOver + " --limit w1")
		assert.NotContains(l.t, string(l.Object(ciliumConfig())), "hostns-only")
		l.idle(switchOver + " --limit w1")

		l.must(switchOver)
		assert.Contains(l.t, string(l.Object(ciliumConfig())), `"bpf-lb-sock-hostns-only":"true"`)
		l.agentsHave("bpf-lb-sock-hostns-only=true")
		l.safely("run --restore-proxy", 0)
		l.same(start)
	})
}

// healthChecks says who answers on the healthCheckNodePorts of each host.
func (l *lab) healthChecks() string {
	var hosts []string
	for _, host := range l.Hosts() {
		l.On(host, func(m *machine.Machine) { hosts = append(hosts, host+"="+m.HealthCheckHolder()) })
	}
	return strings.Join(hosts, " ")
}

func TestHealthPortsPassToTheirNewHolder(t *testing.T) {
	for name, install := range map[string]func(*lab){
		"Calico": installed((*sim.World).InstallCalico),
		"Cilium": installed((*sim.World).InstallIdleCilium),
		"Cilium with them off": func(l *lab) {
			installed((*sim.World).InstallIdleCilium)(l)
			l.Patch(ciliumConfig(), `data: {enable-health-check-nodeport: "false"}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 1}, func(l *lab) {
				install(l)
				l.Apply(cartService(ingressSpec))
				start := l.settled()
				require.Equal(l.t, "cp1=proxy w1=proxy", l.healthChecks())
				l.must(switchOver)
				assert.Equal(l.t, "cp1=agent w1=agent", l.healthChecks())
				l.idle(switchOver)
				for _, back := range []string{"rollback --yes", "run --restore-proxy"} {
					l := l.clone()
					l.must(back)
					assert.Equal(l.t, "cp1=proxy w1=proxy", l.healthChecks(), back)
					l.same(start, back)
				}
			})
		})
	}
}

func TestARollbackWaitsForTheProxysOwnHealthPort(t *testing.T) {
	for name, install := range map[string]func(*sim.World){"Calico": (*sim.World).InstallCalico, "Cilium": (*sim.World).InstallIdleCilium} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 1}, func(l *lab) {
				installed(install)(l)
				l.Apply(cartService("type: LoadBalancer, ports: [{port: 443}]"))
				l.must(switchOver)
				back := l.must("rollback --yes")
				assert.Contains(l.t, back.log(), "pass each health port")
				assert.NotContains(l.t, back.log(), "10256")
				for _, node := range []string{"cp1", "w1"} {
					l.On(node, func(m *machine.Machine) { assert.True(l.t, m.AnswersHealthPort(), node) })
				}
			})
		})
	}
}

func TestAKillLeavesNoServiceOfOurs(t *testing.T) {
	killAtTheService := func(l *lab, command string) {
		o := l.tryWith(l.t.Context(), func(write sim.Write) error {
			if write.Ref.Kind == kube.Services && write.Done {
				return sim.ErrKilled
			}
			return nil
		}, command)
		require.NotZero(l.t, o.code)
		require.Contains(l.t, l.settled(), "kpmigrate-sync")
		time.Sleep(time.Minute)
	}
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		l.Apply(cartService(ingressSpec))
		start := l.settled()
		killAtTheService(l, switchOver)
		undone := l.clone()
		undone.must("rollback --yes")
		undone.same(start)

		l.must(switchOver)
		assert.NotContains(l.t, l.settled(), "kpmigrate-sync")
		killAtTheService(l, "rollback --yes")
		l.must("rollback --yes")
		assert.Equal(l.t, "cp1=proxy w1=proxy", l.healthChecks())
		l.same(start)
		l.idle("rollback --yes")
	})
}

// servedBy installs a plugin that has no objects of its own, and that serves already.
func servedBy(container string) func(*lab) {
	return func(l *lab) {
		l.Apply(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: plugin, namespace: kube-system}, spec: {selector: {matchLabels: {app: plugin}},
  template: {metadata: {labels: {app: plugin}}, spec: {hostNetwork: true, tolerations: [{operator: Exists}], containers: [` + container + `]}}}}`)
		for _, host := range l.Hosts() {
			l.SetReplacement(host, machine.WorkingReplacement)
		}
		l.rests()
	}
}

func antrea(l *lab) {
	l.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: antrea-config, namespace: kube-system},
  data: {antrea-agent.conf: "{kubeAPIServerOverride: api.cluster.test, antreaProxy: {proxyAll: true}}"}}`)
	servedBy(`{name: antrea-agent, image: "antrea:v2.5.0"}`)(l)
}

func TestKubeRouterRestartsToTakeHealthPorts(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		servedBy(`{name: kube-router, image: router, args: ["--master=https://api.cluster.test:6443"]}`)(l)
		l.Apply(cartService(ingressSpec))
		l.must(plainRemove)
		evicted := slices.DeleteFunc(l.Writes(), func(write sim.Write) bool { return !strings.HasPrefix(write.Ref.Name, "plugin-") })
		assert.Len(l.t, evicted, 2)
		assert.Equal(l.t, "cp1=agent w1=agent", l.healthChecks())
	})
}

func TestASwitchThatStopsTrafficIsUndoneAtOnce(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		l.On("w2", func(m *machine.Machine) { m.AgentCannotLoad = true })
		var switched []time.Time
		o := l.tryWith(l.t.Context(), func(write sim.Write) error {
			if write.Ref == felix() {
				switched = append(switched, time.Now())
			}
			return nil
		}, switchOver+" --wait-timeout=2m")
		require.Equal(l.t, 1, o.code, o.log())
		assert.Contains(l.t, o.String(), "traffic has failed")
		assert.Less(l.t, switched[len(switched)-1].Sub(switched[0]), 20*time.Second)
		l.expect(allDaemons)
		assert.Equal(l.t, "cp1=off w1=off w2=off", l.agents())
	})
}

func TestASwitchThatCutsANodeOffIsUndone(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		l.On("w2", func(m *machine.Machine) { m.AgentCutsOff = true })
		o := l.tryWith(l.t.Context(), func(sim.Write) error { return nil }, switchOver)
		require.Equal(l.t, 1, o.code, o.log())
		assert.Contains(l.t, o.String(), "w2: Felix's programs cut the node off")
		l.expect(allDaemons)
		assert.Equal(l.t, "cp1=off w1=off w2=off", l.agents())
		for _, node := range []string{"cp1", "w1", "w2"} {
			l.On(node, func(m *machine.Machine) { assert.False(l.t, m.HasLifeline(), node) })
		}
	})
}

func TestAFelixThatLosesItsTunnelIsRestarted(t *testing.T) {
	const pods = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{port: 8080}],
  metadata: {name: cart, namespace: default, labels: {kubernetes.io/service-name: cart}},
  endpoints: [{addresses: [10.244.1.9], nodeName: w1}, {addresses: [10.244.2.9], nodeName: w2}]}`
	losesTunnel := func(m *machine.Machine) { m.AgentLosesTunnel = true }
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		applies(cartService("ports: [{port: 80}]"), pods)(l)
		l.On("w2", losesTunnel)

		everywhere := l.clone()
		everywhere.On("w1", losesTunnel)
		everywhere.On("cp1", losesTunnel)
		everywhere.fails(switchOver, "no longer answer w1, w2, cp1")
		everywhere.expect(allDaemons)

		mended := func(l *lab, o outcome) {
			assert.Contains(l.t, o.log(), "no longer answer w2, so")
			l.On("w2", func(m *machine.Machine) { assert.True(l.t, m.HasTunnel(), o.log()) })
		}
		mended(l, l.must(switchOver))
		interrupted := l.clone()
		mended(l, l.must("rollback --yes"))

		// The next run could not know that the tunnel worked.
		ctx, interrupt := context.WithCancel(l.t.Context())
		mended(interrupted, interrupted.tryWith(ctx, once(felix().String(), interrupt), "rollback --yes"))
	})
}

func TestCalicoIsNotSwitchedUnderALimit(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		l.refused(switchOver+" --limit w1", "all nodes at once", "cp1, w2")
		l.must(switchOver + " --limit w1,w2,cp1")
		l.must("run --restore-proxy --limit w1,w2")
		l.refused("run --restore-proxy --limit cp1", "all nodes at once", "w1, w2")
		l.must("run --restore-proxy")
		assert.Equal(l.t, "cp1=off w1=off w2=off", l.agents())
	})
}

func TestAgentsRestartAsTheirDaemonSetAllows(t *testing.T) {
	for daemonSet, install := range map[string]func(*sim.World){"calico-node": (*sim.World).InstallCalico, "cilium": (*sim.World).InstallIdleCilium} {
		for _, limit := range []int{1, 2} {
			t.Run(fmt.Sprint(daemonSet, " ", limit), func(t *testing.T) {
				within(t, sim.Options{Workers: 4}, func(l *lab) {
					installed(install)(l)
					l.Patch(kube.DaemonSets.In(kube.System, daemonSet), fmt.Sprintf("spec: {updateStrategy: {rollingUpdate: {maxUnavailable: %d}}}", limit))
					var mutex sync.Mutex
					evictions := map[time.Time]int{}
					most := 0
					o := l.tryWith(l.t.Context(), func(write sim.Write) error {
						mutex.Lock()
						defer mutex.Unlock()
						if strings.HasPrefix(write.Ref.Name, daemonSet+"-") && !write.Done {
							second := time.Now().Truncate(time.Second)
							evictions[second]++
							most = max(most, evictions[second])
						}
						return nil
					}, switchOver+" --serial 100%")
					require.Zero(l.t, o.code, o.log())
					assert.Equal(l.t, limit, most, "agents that were ended in one second")
				})
			})
		}
	}
}

func TestTigerasOperatorMustLeaveTheProxyAlone(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		installed((*sim.World).InstallCalicoOperator)(l)
		l.refused(toNFTables, "linuxDataplane: Nftables")
		installation := sim.Installations.In("", "default")
		l.Patch(installation, "spec: {calicoNetwork: {kubeProxyManagement: Enabled}}")
		l.refused(switchOver, "kubeProxyManagement", "Disabled")
		l.must("plan --to static")
		l.Patch(installation, "spec: {calicoNetwork: {kubeProxyManagement: Disabled}}")
		l.must(switchOver + " --dry-run")
	})
}

func TestCalicoGetsTheAddressThatTheProxyUses(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		l.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-info, namespace: kube-public},
  data: {kubeconfig: "{clusters: [{name: '', cluster: {server: 'https://first-control-plane.test:6443'}}]}"}}`)
		l.must(switchOver)
		assert.Contains(l.t, string(l.Object(kube.ConfigMaps.In(kube.System, "kubernetes-services-endpoint"))), `"KUBERNETES_SERVICE_HOST":"api.cluster.test"`)
	})
}
