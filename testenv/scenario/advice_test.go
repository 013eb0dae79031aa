package scenario

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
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
		assert.Equal(l.t, 2, l.try("plan --fail-on-drift").code)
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
		l.Patch(installers(), `{spec: {template: {spec: {containers: [{name: kube-proxy, image: "registry.k8s.io/kube-proxy:v1.33.4",
			command: [/usr/local/bin/kube-proxy, --metrics-bind-address=, --hostname-override=$(NODE_NAME)]}]}}}}`)
		time.Sleep(time.Minute)
		start := l.settled()
		l.refused("run --to static", "serves no metrics")
		l.must("run --set metricsBindAddress=127.0.0.1:10249")
		assert.Contains(l.t, l.must("rollback").String(), "goes back to a proxy that serves no metrics")
		l.same(start)
	})
}
