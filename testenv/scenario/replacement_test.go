package scenario

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	switchOver = "run --to none --enable-replacement --yes"
	endpoint   = `{apiVersion: v1, kind: ConfigMap, metadata: {name: kubernetes-services-endpoint, namespace: kube-system}, data: {KUBERNETES_SERVICE_HOST: api.cluster.test}}`
)

func felix() kube.Ref { return sim.FelixConfigurations.In("", "default") }

// rests waits until every agent has restarted that is going to.
func (l *lab) rests() { time.Sleep(15 * time.Second) }

func installed(install func(*sim.World), commands ...string) func(*lab) {
	return func(l *lab) {
		install(l.World)
		l.rests()
		for _, command := range commands {
			l.must(command)
		}
	}
}

// switchedByHand follows Calico's own guide, with Felix's settings as given.
func switchedByHand(l *lab, spec string) {
	l.Apply(endpoint)
	installed((*sim.World).InstallCalico)(l)
	l.Patch(felix(), "spec: "+spec)
}

// agents describes what the running agents do, such as "cp1=on+port w1=off".
func (l *lab) agents() string {
	var hosts []string
	for _, host := range l.Hosts() {
		l.On(host, func(m *machine.Machine) {
			settings, port := m.Agent()
			hosts = append(hosts, host+map[bool]string{true: "=on", false: "=off"}[settings.Serves]+map[bool]string{true: "+port"}[port])
		})
	}
	return strings.Join(hosts, " ")
}

// safely runs a command, and checks at each of its writes that every node has Services and no proxy has lost its rules.
func (l *lab) safely(command string, code int) outcome {
	l.t.Helper()
	l.ResetStats()
	check := func(write sim.Write) error {
		for _, host := range l.Hosts() {
			l.On(host, func(m *machine.Machine) {
				assert.True(l.t, m.Serves(), "%s has no Services at: %s", host, write)
				assert.Zero(l.t, m.Stats.RulesDeleted, "%s at: %s", host, write)
			})
		}
		return nil
	}
	o := l.tryWith(l.t.Context(), check, command)
	require.Equal(l.t, code, o.code, "kpmigrate %s\n%s", command, o.log())
	l.rests()
	require.NoError(l.t, check(sim.Write{Description: "the end"}))
	return o
}

func TestOneCommandSwitchesAndRemoves(t *testing.T) {
	for name, c := range map[string]struct {
		install func(*sim.World)
		says    []string
	}{
		"calico":          {(*sim.World).InstallCalico, []string{"all nodes at once", "calico_bpf_enabled: true"}},
		"calico operator": {(*sim.World).InstallCalicoOperator, []string{"all nodes at once", "linuxDataplane: BPF"}},
		"cilium":          {(*sim.World).InstallIdleCilium, []string{"NAT state", "kubeProxyReplacement: true", "cilium_kube_proxy_replacement"}},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				installed(c.install)(l)
				start := l.settled()
				l.refused("run --to none --yes", "--enable-replacement")
				l.refused("run --enable-replacement", "pass --to none")
				for _, text := range c.says {
					assert.Contains(l.t, l.must(switchOver+" --dry-run").String(), text)
				}

				l.safely(switchOver, 0)
				l.expect(allNone)
				assert.Equal(l.t, "cp1=on+port w1=on+port w2=on+port", l.agents())
				assert.NotContains(l.t, l.settled(), "zz-kpmigrate")
				assert.NotContains(l.t, l.settled(), "kpmigrate.io/replacement")
				assert.NotContains(l.t, l.must("status").String(), "warning")
				l.idle(switchOver)
				l.idle("plan --detailed-exitcode")

				joined := l.clone()
				joined.Join(sim.Newcomer{Name: "w3"})
				joined.rests()
				assert.Contains(l.t, joined.agents(), "w3=on+port")
				joined.safely("rollback --yes", 0)
				joined.expect(allDaemons + " w3=daemonset")

				for _, back := range []string{"rollback --yes", "run --to daemonset --restore-proxy"} {
					l := l.clone()
					l.safely(back, 0)
					l.same(start, back)
					assert.Equal(l.t, "cp1=off w1=off w2=off", l.agents())
					l.idle("run")
				}
			})
		})
	}
}

func TestSwitchWithACanary(t *testing.T) {
	for canary, install := range map[string]func(*sim.World){
		"cp1=on w1=on+port w2=on":   (*sim.World).InstallCalico,
		"cp1=off w1=on+port w2=off": (*sim.World).InstallIdleCilium,
	} {
		t.Run(canary, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				installed(install)(l)
				start := l.settled()
				first := switchOver + " --limit w1"
				if strings.Contains(canary, "cp1=on") { // Calico switches as a whole, which no --limit can cover
					path := filepath.Join(l.dir, "canary.yaml")
					require.NoError(l.t, os.WriteFile(path, []byte("all: {hosts: {w1: {kube_proxy_state: none}}}"), 0o600))
					first = "run --enable-replacement --yes -i " + path
				}
				l.safely(first, 0)
				l.expect("cp1=daemonset w1= w2=daemonset")
				assert.Equal(l.t, canary, l.agents())
				l.idle(first)
				l.safely(switchOver, 0)
				runs := decode[report.History](l, "history").Runs
				require.Len(l.t, runs, 2)

				l.safely("rollback --yes "+runs[1].ID, 0)
				l.expect("cp1=daemonset w1= w2=daemonset")
				assert.Equal(l.t, strings.ReplaceAll(canary, "+port", ""), strings.ReplaceAll(l.agents(), "+port", ""))
				l.safely("rollback --yes "+runs[0].ID, 0)
				l.same(start)
			})
		})
	}
}

func TestIPVSGoesToCalicoThroughIPTables(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs"}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		start := l.settled()
		l.refused(switchOver+" --limit w1", "runs in IPVS mode")
		assert.Contains(l.t, l.must(switchOver+" --dry-run").String(), "iptables mode first")
		o := l.tryWith(l.t.Context(), func(write sim.Write) error {
			for _, host := range l.Hosts() {
				assert.True(l.t, write.Ref != felix() || !strings.Contains(strings.Join(l.modes(host), " "), "ipvs"), "%s still has IPVS", host)
			}
			return nil
		}, switchOver)
		require.Zero(l.t, o.code, o.log())
		l.expect(allNone)
		l.must("rollback --yes")
		l.same(start)
	})
}

func TestFailedSwitchIsUndone(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		start := l.settled()
		l.On("w2", func(m *machine.Machine) { m.AgentHangs = true })
		assert.Contains(l.t, l.safely(switchOver, 1).String(), "ready pod on w2, but its own endpoint says that it is not ready")
		l.expect(allDaemons)
		assert.Equal(l.t, "cp1=off w1=off w2=off", l.agents())
		l.safely("rollback --yes", 0)
		l.same(start)
	})
}

func TestAnInterruptLeavesNoSwitchUnproved(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		interrupted := func(l *lab) {
			ctx, interrupt := context.WithCancel(l.t.Context())
			o := l.tryWith(ctx, once(felix().String(), interrupt), switchOver)
			require.Equal(l.t, 1, o.code, o.log())
			l.rests()
			l.expect(allDaemons)
		}
		l.settled()
		sound := l.clone()
		interrupted(sound)
		assert.Equal(l.t, "cp1=on w1=on w2=on", sound.agents())

		l.On("w2", func(m *machine.Machine) { m.AgentHangs = true })
		interrupted(l)
		assert.Equal(l.t, "cp1=off w1=off w2=off", l.agents())
	})
}

func TestCiliumNodeThatFailsIsSwitchedBack(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallIdleCilium)(l)
		l.SetReplacement("w2", machine.BrokenReplacement)
		l.fails(switchOver, "stopped working", "put back")
		l.expect("cp1=daemonset w1= w2=daemonset")
		assert.Equal(l.t, "cp1=off w1=on+port w2=off", l.agents())
	})
}

func TestCiliumMoveBegunByHandIsFinished(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		const label = "io.cilium.migration/kube-proxy-replacement"
		installed((*sim.World).InstallIdleCilium)(l)
		l.Patch(installers(), `spec: {template: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms:
  [{matchExpressions: [{key: `+label+`, operator: NotIn, values: ["true"]}]}]}}}}}}`)
		l.Apply(`{apiVersion: cilium.io/v2, kind: CiliumNodeConfig, metadata: {name: by-hand, namespace: kube-system}, spec: {
  nodeSelector: {matchLabels: {` + label + `: "true"}}, defaults: {kube-proxy-replacement: "true", kube-proxy-replacement-healthz-bind-address: "0.0.0.0:10256"}}}`)
		byHand := func(host string) {
			l.Patch(kube.Node(host), `metadata: {labels: {`+label+`: "true"}}`)
			l.rests()
			l.Reboot(host)
			l.rests()
		}
		byHand("w1")
		l.safely(switchOver+" --limit w2", 0)
		byHand("cp1")
		l.expect(allNone)
		l.safely(switchOver, 0)
		assert.Equal(l.t, "cp1=on+port w1=on+port w2=on+port", l.agents())
		assert.Contains(l.t, string(l.Object(kube.ConfigMaps.In(kube.System, "cilium-config"))), `"kube-proxy-replacement":"true"`)
		assert.Contains(l.t, string(l.Object(kube.Node("w1"))), label)
		assert.NotNil(l.t, l.Object(sim.CiliumNodeConfigs.In(kube.System, "by-hand")))
		l.idle("run")
	})
}

func TestCiliumGetsTheHealthPortThatItMissed(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallIdleCilium)(l)
		l.Patch(kube.ConfigMaps.In(kube.System, "cilium-config"), `data: {kube-proxy-replacement: "true", kube-proxy-replacement-healthz-bind-address: "0.0.0.0:10256"}`)
		l.refused("run --to none --yes", "before its configuration last changed")
		l.Patch(kube.DaemonSets.In(kube.System, "cilium"), `spec: {template: {metadata: {annotations: {restarted: now}}}}`)
		l.rests()
		require.Equal(l.t, "cp1=on w1=on w2=on", l.agents())
		l.safely("run --to none --yes", 0)
		assert.Equal(l.t, "cp1=on+port w1=on+port w2=on+port", l.agents())
	})
}

func TestRemovalWaitsForFelixInsideAReadyPod(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		switchedByHand(l, "{bpfEnabled: true, bpfKubeProxyIptablesCleanupEnabled: false}")
		l.safely("run --to none --yes", 0)
		l.expect(allNone)
	})
}

func TestAPIAddressCountsOnceTheContainerHasIt(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		installed((*sim.World).InstallCalico)(l)
		l.Patch(felix(), "spec: {bpfEnabled: true, bpfKubeProxyIptablesCleanupEnabled: false}")
		l.rests()
		o := l.fails("run --to none --yes", "kubernetes-services-endpoint", "api-via-cluster-ip")
		assert.Equal(l.t, 1, strings.Count(o.String(), "through the kubernetes Service"))
		l.Apply(endpoint)
		l.refused("run --to none --yes", "rollout restart daemonset/calico-node")
		l.safely(switchOver, 0)
	})
}

func TestFirstRemovalIsAlwaysPutBack(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_network_plugin: calico", "calico_bpf_enabled: true"}
		switchedByHand(l, "{bpfEnabled: true}")
		assert.Contains(l.t, l.must("plan --to none -o json").stdout, "if what worked has stopped, the old proxy is put back")
		l.rests()
		// Felix has deleted the proxy's rules and serves alone, until the proxy's end takes it down as well.
		o := l.tryWith(l.t.Context(), func(write sim.Write) error {
			if write.Ref == kube.Node("w1") {
				l.SetReplacement("w1", machine.BrokenReplacement)
			}
			return nil
		}, "run --to none --yes")
		require.Contains(l.t, o.String(), "put back")
		l.rests()
		l.On("w1", func(m *machine.Machine) {
			assert.True(l.t, m.Serves(), "Felix must spare the rules of the proxy that was put back")
		})
	})
}

func TestAnAgentThatCannotBeSetBarsNoPutBack(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		switchedByHand(l, "{bpfEnabled: true}")
		l.rests()
		breakAgent := once("patch node w1", func() {
			l.SetReplacement("w1", machine.BrokenReplacement)
			l.Deny("patch", "felixconfigurations")
			l.Deny("update", "felixconfigurations")
		})
		o := l.tryWith(l.t.Context(), breakAgent, "run --to none --yes")
		assert.Contains(l.t, o.String(), "going on with the put-back")
		assert.Len(l.t, l.Processes("w1"), 1, o.log())
	})
}

func TestRemovalAfterARestoreIsPutBack(t *testing.T) {
	for _, back := range []string{"rollback --yes", "run --to daemonset --restore-proxy"} {
		t.Run(back, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				switchedByHand(l, "{bpfEnabled: true}")
				l.must("run --to none --yes")
				l.safely(back, 0)
				assert.Contains(l.t, l.agents(), "w1=on", "we did not switch it on")
				l.SetReplacement("w1", machine.BrokenReplacement)
				l.fails("run --to none --yes", "put back")
				l.expect(allDaemons)
			})
		})
	}
}

func TestProxyWhoseRulesFelixDeletedIsRepaired(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		switchedByHand(l, "{bpfEnabled: true}")
		l.rests()
		assert.Contains(l.t, l.try("status").String(), "rules are gone")
		outage := l.clone()
		l.safely("run", 0)
		l.idle("plan --detailed-exitcode")

		outage.Patch(felix(), "spec: {bpfEnabled: false}")
		outage.rests()
		outage.must("run --to daemonset")
		outage.safely("run", 0)
	})
}

func TestReplacementIsWatchedAfterARemoval(t *testing.T) {
	for name, c := range map[string]struct {
		install func(*sim.World)
		ref     kube.Ref
		off     string
	}{
		"calico": {(*sim.World).InstallCalico, felix(), "spec: {bpfEnabled: false}"},
		// Its Services still work, until each agent's next start.
		"cilium": {(*sim.World).InstallIdleCilium, kube.ConfigMaps.In(kube.System, "cilium-config"), `data: {kube-proxy-replacement: "false"}`},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				installed(c.install, switchOver)(l)
				l.Patch(c.ref, c.off)
				l.rests()
				status := l.try("status").String()
				assert.Contains(l.t, status, "does not serve Services")
				assert.Regexp(l.t, `\$ kpmigrate run .*--restore-proxy`, status)
				assert.NotZero(l.t, l.try("plan --detailed-exitcode").code)
				l.refused("run", "--restore-proxy")

				again := l.clone()
				again.must(switchOver)
				again.safely("plan --detailed-exitcode", 0)
				l.must("run --restore-proxy")
				l.safely("plan --detailed-exitcode", 0)
			})
		})
	}
}

func TestKubesprayBringsIPVSBackBesideCalico(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs"}, func(l *lab) {
		l.settings = []string{"kube_network_plugin: calico", "calico_bpf_enabled: true"}
		switchedByHand(l, "{bpfEnabled: true}")
		l.Delete(installers())
		l.rests()
		l.KubesprayUpgrade("")
		l.expect(allDaemons)
		l.must("run --to none --yes")
		l.KubesprayUpgrade("")
		l.expect(allNone)
		assert.Empty(l.t, l.modes("w1"))
	})
}

func TestNodeHookBesideTheSwitch(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		hook := filepath.Join(l.dir, "hook")
		require.NoError(l.t, os.WriteFile(hook, []byte("#!/bin/sh\n"), 0o700))
		calico := l.clone()
		installed((*sim.World).InstallCalico)(calico)
		calico.refused("run --to none --yes --node-hook="+hook, "a --node-hook cannot switch Calico eBPF on")
		installed((*sim.World).InstallIdleCilium)(l)
		l.fails("run --to none --yes --node-hook="+hook, "put back", "what the --node-hook did")
	})
}

func TestCostIsSaidOnlyInAPlanThatCanRun(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		l.settings = []string{"kube_proxy_state: none"}
		assert.Contains(l.t, l.must("plan").String(), "NAT state")
		assert.NotContains(l.t, l.must("status").String(), "NAT state")
		l.On("w1", func(m *machine.Machine) { m.Kubelet = machine.Stopped })
		assert.NotContains(l.t, l.fails("plan").String(), "NAT state")
	})
}

func TestSwitchThatCouldNotWorkIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		install    func(*sim.World)
		daemonSet  string
		containers string
		says       string
	}{
		"felix by variable": {(*sim.World).InstallCalico, "calico-node", `containers: [{name: calico-node, image: c, env: [{name: FELIX_BPFENABLED, value: "false"}]}]`, "FELIX_BPFENABLED"},
		"clean-up by variable": {(*sim.World).InstallCalico, "calico-node",
			`containers: [{name: calico-node, image: c, env: [{name: FELIX_BPFKUBEPROXYIPTABLESCLEANUPENABLED, value: "true"}]}]`, "would delete kube-proxy's rules"},
		"calico without the ConfigMap": {(*sim.World).InstallCalico, "calico-node", `containers: [{name: calico-node, image: c}]`, "api-via-cluster-ip"},
		"cilium without the address":   {(*sim.World).InstallIdleCilium, "cilium", `initContainers: [{name: config, image: c}]`, "k8sServiceHost"},
		"cilium without overrides": {(*sim.World).InstallIdleCilium, "cilium",
			`initContainers: [{name: config, image: c, command: [cilium-dbg, build-config, "--deny-config-keys=debug,kube-proxy-replacement"]}]`, "blockedConfigOverrides"},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				c.install(l.World)
				l.Patch(kube.DaemonSets.In(kube.System, c.daemonSet), "spec: {template: {spec: {"+c.containers+"}}}")
				l.rests()
				l.refused(switchOver, c.says)
			})
		})
	}
}
