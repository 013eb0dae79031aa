package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	wrongNodePorts = "kube_proxy_config: {nodePortAddresses: [10.78.0.0/24]}"
	wrongAccount   = "kube_proxy_patches: [{spec: {serviceAccountName: default}}]"
	wrongLiveness  = "kube_proxy_patches: [{spec: {containers: [{name: kube-proxy, livenessProbe: {httpGet: {port: 1}, initialDelaySeconds: 10, periodSeconds: 5}}]}}]"
)

func (l *lab) pids() (pids []int) {
	for _, host := range l.Hosts() {
		for _, process := range l.Processes(host) {
			pids = append(pids, process.PID)
		}
	}
	return pids
}

// bySelector replaces the inventory with one that has no SSH.
func (l *lab) bySelector(setting string) {
	l.inventory = "all: {hosts: {nodes: {kube_node_selector: '*', " + setting + "}}}"
}

func TestAHarmfulChangeStopsAtItsFirstNode(t *testing.T) {
	for name, test := range map[string]struct{ setting, overSSH, throughAPI string }{
		"NodePorts on no address": {setting: wrongNodePorts, overSSH: "no NodePort answers"},
		"an account with no role": {wrongAccount, "cannot use the API server", "cannot use the API server"},
		"a probe that kills it":   {wrongLiveness, "would restart in a loop", "has restarted"},
	} {
		for way, says := range map[string]string{"over SSH": test.overSSH, "through the API": test.throughAPI} {
			if says == "" {
				continue
			}
			t.Run(name+" "+way, func(t *testing.T) {
				within(t, sim.Options{}, func(l *lab) {
					l.settings = []string{test.setting}
					if way != "over SSH" {
						l.bySelector(test.setting)
					}
					l.ResetStats()
					// The plan foresees the loss of the NodePorts. With that accepted, the proxy's health must still stop the run.
					l.fails("run --allow=broken-services=default/web", "w1", says, "put back")
					l.expect(allDaemons)
					assert.Zero(l.t, l.Stats("w2").Starts+l.Stats("cp1").Starts)
					assert.Equal(l.t, layout.DaemonSet, l.status("w1").State)
				})
			})
		}
	}
}

func TestALossThatIsIntendedIsAccepted(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{wrongNodePorts}
		l.must("run --allow=broken-services")
		assert.Contains(l.t, l.status("w1").Reason, "no NodePort answers")
		l.refused("run", "a restart would not mend this", "--allow=broken-services")
		l.idle("run --allow=broken-services")
		l.must("rollback --yes")
		assert.Equal(l.t, layout.DaemonSet, l.status("w1").State)
	})
}

func TestOnlyTheCanaryIsWatched(t *testing.T) {
	within(t, sim.Options{Workers: 4}, func(l *lab) {
		l.settings = []string{strings.Replace(wrongLiveness, "port: 1}", "port: 10256}", 1)}
		start := time.Now()
		l.must("run --serial 1")
		assert.InDelta(l.t, 45, time.Since(start).Seconds(), 14, "one watch of 30 s, and five handovers")
	})
}

func TestANodeThatFailsLaterStopsTheRun(t *testing.T) {
	for name, test := range map[string]struct{ at, runs string }{
		"before the window widens": {"w1: tidy", "cp1=daemonset w1=static w2=daemonset w3=daemonset"},
		"before the run ends":      {"cp1: tidy", "cp1=static w1=static w2=static w3=static"},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 3}, func(l *lab) {
				o := l.tryWith(l.t.Context(), func(write sim.Write) error {
					if write.Description == test.at {
						l.On("w1", func(m *machine.Machine) { m.Loss = machine.LosesHalf })
					}
					return nil
				}, "run --to static")
				require.Equal(l.t, 1, o.code, o.log())
				assert.Contains(l.t, o.String(), "w1: check that the node is still healthy: these have stopped working")
				l.expect(test.runs)
			})
		})
	}
}

func TestARunRestartsAProxyThatHasLostItsRules(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.On("w2", func(m *machine.Machine) { m.ChangeRules((*netfiltertest.Node).Flush) })
		assert.Contains(l.t, l.status("w2").Reason, "rules are gone")
		assert.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
		l.must("run")
		assert.Equal(l.t, []string{"iptables"}, l.modes("w2"))
		l.must("rollback --yes")
		assert.Equal(l.t, layout.DaemonSet, l.status("w2").State, "a rollback does not aim at a broken proxy")
	})
}

func TestAnAccountThatLostItsRoleIsNotRestarted(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Delete(kube.ClusterRoleBindings.In("", "kubeadm:node-proxier"))
		l.refused("run", "system:node-proxier")
	})
}

func TestAnEditOfTheConfigMapIsNotInForce(t *testing.T) {
	within(t, sim.Options{Mode: "iptables"}, func(l *lab) {
		ref := kube.ConfigMaps.In(kube.System, "kube-proxy")
		config := kube.MustAs[corev1.ConfigMap](l.Object(ref)).Data["config.conf"]
		edited := strings.Replace(strings.Replace(config, `mode: "iptables"`, "mode: nftables", 1), "mode: iptables", "mode: nftables", 1)
		require.NotEqual(l.t, config, edited)
		l.Patch(ref, string(kube.Object(nil).With(edited, "data", "config.conf")))
		assert.Contains(l.t, l.must("status").String(), "mode is set to nftables, and runs as iptables")
		l.idle("run")

		static := l.clone()
		static.must("run --to static")
		assert.Equal(l.t, []string{"iptables"}, static.modes("w1"))

		repair := l.clone()
		repair.On("w2", func(m *machine.Machine) { m.ChangeRules((*netfiltertest.Node).Flush) })
		repair.refused("run", "from iptables to nftables", "--change-mode")

		l.settings = []string{"kube_proxy_mode: nftables"}
		l.must("run --change-mode")
		assert.Equal(l.t, []string{"nftables"}, l.modes("w1"))
		assert.NotContains(l.t, l.must("status").String(), "not in force")

		l.settings = []string{"kube_proxy_config: {configSyncPeriod: 9m}"}
		l.must("run")
		l.settings = nil
		l.Patch(ref, string(kube.Object(nil).With(config, "data", "config.conf")))
		assert.Contains(l.t, l.must("status").String(), "mode is set to iptables, and runs as nftables")
		l.idle("run")
	})
}

func TestAProxyUnderAnotherNameIsNeverCleaned(t *testing.T) {
	within(t, sim.Options{Installer: sim.Bare}, func(l *lab) {
		l.Join(sim.Newcomer{Name: "k3s", External: machine.K3s})
		l.settled()
		l.Patch(kube.Node("k3s"), `{metadata: {annotations: {k3s.io/node-args: '["server","--disable-kube-proxy"]'}}}`)
		assert.Equal(l.t, layout.External, l.status("k3s").State, "it has not been restarted, and still answers")
		l.must("run --to none --yes --replacement=none")
		assert.Equal(l.t, []string{"iptables"}, l.modes("k3s"))
	})
}

func TestServicesThatDieAfterARemovalAreNoticed(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran("run --to none --yes")(l)
		l.SetReplacement("w2", machine.BrokenReplacement)
		assert.Contains(l.t, l.status("w2").Reason, "Services fail")
		l.refused("run", "w2", "--restore-proxy")
	})
}

func TestAMissingImageStopsNoProxy(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.BreakProxies("w1", machine.NoImage, func(p machine.Process) bool { return p.Version == "v1.33.1" })
		before := l.pids()
		l.settings = []string{"kube_proxy_version: v1.33.1"}
		l.fails("run", "cannot get the image")
		l.bySelector(l.settings[0])
		l.fails("run", "cannot get the image")
		assert.Equal(l.t, before, l.pids())
		assert.NotContains(l.t, l.settled(), "kpmigrate-trial")
	})
}

func TestPodSecurityIsRefusedBeforehand(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Patch(kube.Kind("v1/namespaces").In("", kube.System), `{metadata: {labels: {pod-security.kubernetes.io/enforce: baseline}}}`)
		l.refused("run --to static", "violates PodSecurity")
	})
}

func TestAHostThatIsAnotherNodeIsRefused(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.inventory = strings.NewReplacer("w1:", "w2:", "w2:", "w1:").Replace(l.Inventory())
		l.refused("run --to static", "w1", "is Node w2")
		l.inventory = strings.ReplaceAll(l.Inventory(), "w1:", "gpu:")
		assert.Contains(l.t, l.must("plan --to static").String(), "host gpu is Node w1")
	})
}
