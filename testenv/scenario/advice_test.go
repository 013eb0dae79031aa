package scenario

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func TestInstallerOffWaitsForANodeWithoutItsManifest(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops}, func(l *lab) {
		l.refused("run --to daemonset --installer-off", "new nodes would run two proxies")
		l.must("run --to daemonset")
		l.Join(sim.Newcomer{Name: "w3"})
		l.settled()
		l.refused("run --installer-off", "w3: is the newest node")

		l.SetBootWriter(false)
		l.Join(sim.Newcomer{Name: "w4"})
		l.settled()
		l.must("run --installer-off")
		l.expect(allDaemons + " w3=daemonset w4=daemonset")
	})
}

func TestInstallerOffIsDoubtedWhereverItWouldDoubleAProxy(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(l *lab)
		flags   string
	}{
		"the newest node is outside the limit": {prepare: func(*lab) {}, flags: " --limit w1"},
		"the inventory lacks it":               {prepare: func(l *lab) { l.settings = []string{"-w3"} }},
		"it is down":                           {prepare: func(l *lab) { l.PowerOff("w3") }},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Installer: sim.Kops, Workers: 1}, func(l *lab) {
				l.must("run --to daemonset")
				l.Join(sim.Newcomer{Name: "w3"})
				l.settled()
				c.prepare(l)
				l.refused("run --installer-off"+c.flags, "w3: is the newest node")
				l.must("run --installer-off --allow=installer-still-on" + c.flags)
			})
		})
	}
	t.Run("it was said in a removal", func(t *testing.T) {
		within(t, sim.Options{Installer: sim.Kops, Workers: 1}, func(l *lab) {
			ran("run --to none --yes --installer-off")(l)
			l.Join(sim.Newcomer{Name: "w3"})
			l.settled()
			l.refused("run --to daemonset --restore-proxy", "w3: is the newest node")
		})
	})
}

func TestStatusTellsALiveRunFromAKilledOne(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settled()
		killed := l.clone()
		killed.killAtFirstLabel("run --to static")
		assert.Contains(l.t, killed.found("run-unfinished", "node-broken").Text, "was killed")

		ended := make(chan outcome)
		go func() { ended <- l.try("run --to static --soak 1m") }()
		time.Sleep(20 * time.Second)
		status := l.must("status")
		assert.Contains(l.t, status.String(), "is under way")
		assert.NotRegexp(l.t, `killed|interrupted|\$ kpmigrate`, status.String())
		require.Zero(l.t, (<-ended).code)
	})
}

func TestALaterFaultIsNotBlamedOnTheRun(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static")
		l.BreakProxies("w1", machine.Crash, nil)
		l.Reboot("w1")
		l.settled()
		text := l.found("node-broken").Text
		assert.Contains(l.t, text, "was healthy at the end of run")
		assert.NotContains(l.t, text, "since")
	})
}

func TestAKilledRestoreLeavesNodesThatAreNotHealthy(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to none --replacement=none --yes")
		l.killAtFirstLabel("run --restore-proxy")
		var without []string
		for _, n := range decode[report.Status](l, "status").Nodes {
			if n.State == layout.None {
				without = append(without, n.Host)
				assert.NotEmpty(l.t, n.Reason, n.Host)
			}
		}
		require.Len(l.t, without, 2)
		assert.Contains(l.t, l.must("status").String(), "Not healthy: "+strings.Join(without, ", "))
		assert.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
		l.obey(outcome{}, 1)
		l.expect(allDaemons)
	})
}

func TestAPlanSaysThatItsChangeWasRolledBack(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{slowSync}
		require.NotContains(l.t, l.must("run").String(), "rolled back")
		l.must("rollback")
		assert.Contains(l.t, l.must("plan").String(), "made this change and was rolled back")
		assert.NotNil(l.t, l.found("was-rolled-back"))
		l.must("run")
		l.settings = []string{"kube_proxy_config: {iptables: {syncPeriod: 8s}}"}
		assert.NotContains(l.t, l.must("plan").String(), "rolled back")
	})
}

func TestAPlanSaysWhatWasNeverRun(t *testing.T) {
	for want, options := range map[string]sim.Options{"": {}, "Kubernetes 1.36": {Version: "v1.36.0"}, "kops": {Installer: sim.Kops}, "Cilium": {}} {
		t.Run(want, func(t *testing.T) {
			within(t, options, func(l *lab) {
				command := "plan --set configSyncPeriod=9m"
				if want == "Cilium" {
					ran()(l)
					command = "plan --to none"
				}
				found := decode[report.Run](l, command).Findings
				at := slices.IndexFunc(found, func(f finding.Finding) bool { return f.Code == "untested" })
				if assert.Equal(l.t, want != "", at >= 0) && want != "" {
					assert.Contains(l.t, found[at].Text, want)
				}
				assert.NotContains(l.t, l.must("plan").String(), "never been run", "a plan that changes nothing risks nothing")
			})
		})
	}
}

func TestARollbackReturnsToAProxyWithoutMetrics(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		byFlags := `"--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf","--metrics-bind-address="`
		spec := strings.Replace(string(l.Object(installers()).Field("spec")), `"--config=/var/lib/kube-proxy/config.conf"`, byFlags, 1)
		l.Patch(installers(), `{"spec": `+spec+`}`)
		time.Sleep(time.Minute)
		start := l.settled()
		l.refused("run --to static", "serves no metrics")
		l.must("run --set metricsBindAddress=127.0.0.1:10249")
		assert.Contains(l.t, l.must("rollback").String(), "goes back to a proxy that serves no metrics")
		l.same(start)
	})
}

func TestANewAPIAddressIsAnEditThatIsNotInForce(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settled()
		l.must("plan --detailed-exitcode")
		kubeconfig := kube.MustAs[corev1.ConfigMap](l.Object(layout.InstallerConfig())).Data["kubeconfig.conf"]
		moved := strings.Replace(kubeconfig, ":6443", ":8443", 1)
		l.Patch(layout.InstallerConfig(), string(kube.Object(nil).With(moved, "data", "kubeconfig.conf")))
		assert.Contains(l.t, l.found(preflight.CodeEditNotInForce).Text, ":8443, and runs as api.cluster.test:6443")
		assert.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
		l.idle("run")

		l.must("run --set configSyncPeriod=9m")
		l.must("plan --detailed-exitcode")
	})
}

func TestARunThatFailedItsLastLookStaysFailedUntilItIsChecked(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: cart, namespace: default},
  spec: {type: LoadBalancer, clusterIP: 10.96.0.77, ports: [{port: 80, nodePort: 30077}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: cart, namespace: default, labels: {kubernetes.io/service-name: cart}},
  addressType: IPv4, ports: [{port: 8080}], endpoints: [{addresses: [10.244.1.7], nodeName: w1, conditions: {ready: true}}]}`)
		l.Patch(kube.Services.In("default", "cart"), "{status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}}")
		lose := func(loss machine.Loss) { l.On("cp1", func(m *machine.Machine) { m.Loss = loss }) }
		ran()(l)
		failed := l.tryWith(l.t.Context(), func(write sim.Write) error {
			if write.Verb == "delete" && write.Ref == installers() {
				lose(machine.ReplacementLacksBalancers)
			}
			return nil
		}, "run --to none --yes --allow=no-health-port")
		require.Contains(l.t, failed.String(), "cp1: check that the node is still healthy: these have stopped working")
		outcome := func() record.Outcome { return decode[report.History](l, "history").Runs[0].Outcome }

		assert.Equal(l.t, 2, l.try("plan --detailed-exitcode").code)
		l.fails("run", "these still do not work", "default/cart")
		assert.Equal(l.t, record.Failed, outcome())

		lose(machine.LosesNothing)
		l.must("run")
		assert.Equal(l.t, record.Succeeded, outcome())
		l.idle("run")
	})
}
