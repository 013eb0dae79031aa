package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func TestVersionWaitsForTheControlPlane(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_version: v1.34.3"}
		l.refused("run", "cp1", "v1.33.4")
		time.AfterFunc(time.Minute, func() { l.Upgrade("v1.34.3") })
		l.settings = []string{"kube_proxy_version: v1.34.1"}
		assert.Contains(l.t, l.must("run --wait-for-control-plane=5m").String(), "Waiting for the control plane")
		assert.Equal(l.t, "v1.34.1", l.Processes("w2")[0].Version)
	})
}

func TestDeclaredSettingsOutlastTheInstaller(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_version: v1.33.4", "w1 kube_proxy_config: {iptables: {syncPeriod: 7s}}"}
		l.must("run")
		l.KubesprayUpgrade("v1.34.3")
		l.expect(allDaemons)
		assert.Equal(l.t, []int{0, 1, 0}, []int{l.Stats("cp1").Starts, l.Stats("w1").Starts, l.Stats("w2").Starts}, "only the node whose settings change restarts")

		l.settings = []string{"kube_proxy_version: auto"}
		l.must("run")
		l.Join(sim.Newcomer{Name: "w3"})
		l.expect(allDaemons + " w3=daemonset")
		assert.Equal(l.t, "v1.34.3", l.Processes("w3")[0].Version)

		l.settings = []string{"kube_proxy_version: v1.34.1"}
		l.refused("run --hand-back", "declares kube_proxy_version v1.34.1")
		l.settings = nil
		l.must("run --hand-back")
		for _, host := range l.Hosts() {
			process := l.Processes(host)[0]
			assert.Equal(l.t, "kube-proxy v1.34.3", process.Owner+" "+process.Version)
		}
		assert.Nil(l.t, l.Object(layout.Default()))
		l.idle("run")
	})
}

func TestCrashingCanaryIsPutBack(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Version == "v1.33.1" })
		l.settings = []string{"kube_proxy_version: v1.33.1"}
		l.fails("run", "its last log lines")
		l.expect(allDaemons)
		assert.Equal(l.t, "v1.33.4", l.Processes("w1")[0].Version)
		assert.Zero(l.t, l.Stats("w2").Starts)
	})
}

func TestModeChangesOnlyWhenAsked(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		for _, mode := range []string{"ipvs", "iptables", "nftables"} {
			l.settings = []string{"kube_proxy_mode: " + mode}
			assert.Contains(l.t, l.must("run").String(), "--change-mode would apply")
			l.must("run --change-mode")
			require.Equal(l.t, []string{mode}, l.modes("w1"))
			l.idle("run --change-mode")
		}
	})
}

func TestAMoveInIPVSModeSparesForeignVirtualServers(t *testing.T) {
	within(t, sim.Options{Mode: "ipvs"}, func(l *lab) {
		l.On("w1", func(m *machine.Machine) {
			m.ChangeRules(func(n *netfiltertest.Node) { n.AddForeignVirtualServer("192.0.2.9", 80) })
		})
		l.refused("run --to static", "192.0.2.9:80")
	})
}

// The first run read no rules, so its journal alone does not say that the nodes were clean.
func TestKilledRollbackAcrossAModeChangeStillCleans(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static")
		rollback := "rollback " + decode[report.History](l, "history").Runs[0].ID
		l.settings = []string{"kube_proxy_mode: ipvs"}
		l.must("run --change-mode")
		l.tryWith(l.t.Context(), func(write sim.Write) error {
			return pick(strings.Contains(write.String(), "netfilter change") && len(l.modes("w1")) > 1, sim.ErrKilled, nil)
		}, rollback)
		require.Equal(l.t, []string{"iptables", "ipvs"}, l.modes("w1"))
		l.must(rollback)
		assert.Equal(l.t, []string{"iptables"}, l.modes("w1"))
	})
}

func TestMisspeltSettingIsRefused(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_config: {iptables: {syncPeriode: 7s}}"}
		l.refused("run", "syncPeriod")
	})
}
