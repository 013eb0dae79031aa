package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func installers() kube.Ref { return kube.DaemonSets.In(kube.System, "kube-proxy") }

func TestPreflightGivesAllFindingsAtOnce(t *testing.T) {
	within(t, sim.Options{Workers: 4}, func(l *lab) {
		l.SetUnreachable("w1", true)
		l.On("w2", func(m *machine.Machine) { m.ManifestDir = "" })
		l.SetKubelet("w3", machine.Stopped)
		l.settings = []string{"-w4"}
		l.Deny("bind", "clusterroles")
		l.refused("run --to static", "w1: cannot be read", "w2: its kubelet has no staticPodPath", "CNTR-K8-000440",
			"w3: its kubelet is not running", "w4: is a Node that the inventory lacks", "does not let us bind clusterroles")
		assert.Equal(l.t, layout.Unknown, l.status("w1").State)
		assert.Nil(l.t, l.status("w1").Leftovers)
	})
}

func TestHostsMustBeTheAPIsNodes(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		twice := l.clone()
		twice.settings = []string{"w2 kube_node_name: w1"}
		twice.refused("run --to static", "w2: is not the machine that Node w1 reports")

		l.Patch(kube.Node("w1"), "{status: {nodeInfo: {machineID: another}}}")
		l.refused("run --to static", "w1: is not the machine", "another cluster's")
	})
}

func TestNothingSharedIsDeletedWhileANodeIsUnaccountedFor(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"-w2"}
		l.must("run --to static")
		l.expect("cp1=static w1=static w2=daemonset")
		require.NotNil(l.t, l.Object(installers()))
		assert.Zero(l.t, l.Stats("w2").Starts)
	})
}

func TestLimitRestartsNoOtherProxy(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		strategy := l.Object(installers()).Field("spec", "updateStrategy")
		l.must("run --to static --limit w1")
		assert.Equal(l.t, strategy, l.Object(installers()).Field("spec", "updateStrategy"))
		l.must("run") // makes the mix last
		l.must("run --to daemonset")
		l.expect(allDaemons)
		assert.Zero(l.t, l.Stats("w2").Starts+l.Stats("cp1").Starts)
	})
}

func TestFullNodeLosesNoWorkload(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.FillNode("w1", true)
		l.settled()
		for _, state := range []string{"static", "daemonset"} {
			assert.Contains(l.t, l.must("run --to "+state).String(), "changed w1: cordon")
		}
		l.expect(allDaemons)
		assert.Zero(l.t, l.Stats("w1").Evictions)
	})
}

func TestOnlyOurCordonIsLifted(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Patch(kube.Node("w2"), "{spec: {unschedulable: true}}")
		assert.Contains(l.t, l.must("run --to static --cordon").String(), "changed w1: cordon the node")
		assert.False(l.t, kube.MustAs[corev1.Node](l.Object(kube.Node("w1"))).Spec.Unschedulable)
		assert.True(l.t, kube.MustAs[corev1.Node](l.Object(kube.Node("w2"))).Spec.Unschedulable)
	})
}

func TestJoiningNodeGetsOneProxy(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static")
		l.Join(sim.Newcomer{Name: "w3"})
		l.expect(allStatic + " w3=daemonset")
		back := l.clone()
		back.must("rollback")
		back.expect(allDaemons + " w3=daemonset")
		back.Reboot("w3")
		back.expect(allDaemons + " w3=daemonset")

		l.must("run")
		l.expect(allStatic + " w3=static")
	})
}

func TestWithoutTokensNoProxyStops(t *testing.T) {
	within(t, sim.Options{NoTokens: true}, func(l *lab) {
		l.fails("run --to static", "gets no token")
		assert.Zero(l.t, l.Stats("w1").Starts)

		// A change of settings needs a token only for the fallback, and can do without.
		l.must("rollback")
		l.settings = []string{"kube_proxy_version: v1.33.1"}
		assert.Contains(l.t, l.must("run").String(), "no fallback")
		l.expect(allDaemons)
	})
}

func TestBothAndBrokenAreRepaired(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static --limit w1,w2")
		l.On("w2", func(m *machine.Machine) { m.Put(hostscript.File{Path: "/etc/kubernetes/manifests/kube-proxy.yaml"}) })
		l.settled()
		assert.Equal(l.t, layout.Broken, l.status("w2").State)
		l.must("run --limit w2")
		l.expect("cp1=daemonset w1=static w2=static")

		l.Upgrade("v1.34.3") // overwrites the gate, since no run has covered every node
		l.settled()
		assert.Equal(l.t, layout.Both, l.status("w1").State)
		l.must("run")
		l.expect("cp1=daemonset w1=static w2=static")
		l.idle("run")
	})
}

func TestManagedDaemonSetIsRefused(t *testing.T) {
	for owner, labels := range map[string]string{
		"Helm": "app.kubernetes.io/managed-by: Helm", "the addon manager": "addonmanager.kubernetes.io/mode: Reconcile",
		"k0s": "k0s.k0sproject.io/stack: kubeproxy", "Flux": "kustomize.toolkit.fluxcd.io/name: system", "Argo CD": "argocd.argoproj.io/instance: system",
	} {
		t.Run(owner, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.Patch(installers(), "{metadata: {labels: {"+labels+"}}}")
				l.idle("run")
				l.refused("run --to static", "is managed by "+owner)
			})
		})
	}
}

func TestOptInDaemonSetIsUsedByItsOwnGate(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Patch(installers(), `{metadata: {labels: {addonmanager.kubernetes.io/mode: Reconcile}},
			spec: {template: {spec: {nodeSelector: {`+layout.ReadyLabel+`: "true"}}}}}`)
		kops := sim.New(sim.Options{Installer: sim.Kops, Workers: 2})
		for _, host := range []string{"w1", "w2"} {
			files := []hostscript.File{kops.File(host, sim.KopsManifest), kops.File(host, "/var/lib/kube-proxy/kubeconfig")}
			l.On(host, func(m *machine.Machine) { m.Put(files[1]); m.Put(files[0]) })
		}
		l.expect("cp1= w1=static w2=static")
		start, daemonSet := l.settled(), l.Object(installers()).Declared()
		assert.Contains(l.t, l.must("run --to daemonset").String(), "cp1: was set up without a proxy")
		l.expect("cp1= w1=daemonset w2=daemonset")
		assert.Equal(l.t, "kube-proxy", l.Processes("w1")[0].Owner)
		assert.Equal(l.t, daemonSet, l.Object(installers()).Declared())
		l.idle("run --to daemonset")
		l.must("rollback")
		l.same(start)
	})
}

func TestExternalAndWindowsNodesAreLeftAlone(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops, NoBootWriter: true}, func(l *lab) {
		l.Join(sim.Newcomer{Name: "unit", External: machine.Systemd})
		l.Join(sim.Newcomer{Name: "k3s", External: machine.K3s})
		l.Join(sim.Newcomer{Name: "win", Windows: true})
		ran()(l)
		l.ResetStats()
		for _, command := range []string{"run --to daemonset --installer-off --allow=installer-still-on", "run --to none --yes"} {
			assert.Contains(l.t, l.must(command).String(), "left alone")
			for _, host := range []string{"unit", "k3s"} {
				assert.Equal(l.t, layout.External, l.status(host).State)
				assert.Zero(l.t, l.Stats(host).Starts)
				l.On(host, func(m *machine.Machine) { assert.NotEmpty(l.t, m.Modes()) })
			}
		}
		assert.Equal(l.t, "windows", l.status("win").OS)
		assert.NotContains(l.t, l.Object(kube.Node("win")).Meta().Labels, layout.SlotLabel)
	})
}

func TestKopsNodesHaveOneProxyWhateverTheWriterDoes(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops}, func(l *lab) {
		assert.Contains(l.t, l.must("run --to daemonset").String(), "spec.kubeProxy.enabled: false")
		l.Reboot("w1")
		l.Join(sim.Newcomer{Name: "w3"})
		l.expect(allDaemons + " w3=static")
		assert.Contains(l.t, l.must("status").String(), "--installer-off")

		l.SetBootWriter(false)
		l.must("run --installer-off --allow=installer-still-on")
		l.Reboot("w1")
		l.Join(sim.Newcomer{Name: "w4"})
		l.expect(allDaemons + " w3=daemonset w4=daemonset")
		l.idle("run")
		for _, host := range l.Hosts() {
			assert.Equal(l.t, 1, l.Stats(host).MostAtOnce, host)
		}
	})
}

func TestRefusedStaticPodIsBrokenAndRepaired(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops}, func(l *lab) {
		manifest := l.File("w1", sim.KopsManifest)
		manifest.Data = append(manifest.Data, "  nodeSelector: {pool: blue}\n"...)
		l.On("w1", func(m *machine.Machine) { m.Put(manifest) })
		l.settled()
		require.Equal(l.t, layout.Broken, l.status("w1").State)
		assert.Contains(l.t, l.status("w1").Reason, "NodeAffinity")
		l.must("run --to daemonset")
		l.expect(allDaemons)
	})
}
