package scenario

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	allUnits    = "cp1=systemd w1=systemd w2=systemd"
	allEmbedded = "cp1=k3s w1=k3s w2=k3s"
	mayRestart  = " --allow=service-restart"
)

func (l *lab) neverTwoProxies() {
	l.t.Helper()
	for _, host := range l.Hosts() {
		assert.LessOrEqual(l.t, l.Stats(host).MostAtOnce, 1, host)
	}
}

func (l *lab) restarted() (hosts []string) {
	for _, write := range l.Writes() {
		if write.Verb == "restart" {
			hosts = append(hosts, write.Host)
		}
	}
	return hosts
}

func TestAUnitBecomesADaemonSet(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kubeasz}, func(l *lab) {
		status := l.status("w1")
		assert.Equal(l.t, layout.External, status.State)
		assert.Equal(l.t, "kube-proxy.service", status.RunBy)
		l.idle("run")

		assert.Contains(l.t, l.must("run --to daemonset").String(), "still gives new nodes a kube-proxy unit")
		l.RunPlaybook()
		l.Reboot("w1")
		l.expect(allDaemons)
		l.neverTwoProxies()
		l.idle("run")

		onward := l.clone()
		onward.Join(sim.Newcomer{Name: "w3"})
		onward.expect(allDaemons + " w3=systemd")
		onward.SetBootWriter(false)
		onward.must("run --installer-off --allow=installer-still-on")
		onward.Join(sim.Newcomer{Name: "w4"})
		onward.expect(allDaemons + " w3=daemonset w4=daemonset")

		l.must("rollback")
		l.expect(allUnits)
		l.neverTwoProxies()
	})
}

func TestAUnitStaysRemoved(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kubeasz}, func(l *lab) {
		ran()(l)
		l.refused("run --to none", "--yes")
		l.must("run --to none --yes")
		l.RunPlaybook()
		l.expect(allNone)
		l.idle("run")

		l.must("run --restore-proxy")
		l.expect(allUnits)
		l.idle("run")
	})
}

func TestAUnitIsPutBack(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kubeasz}, func(l *lab) {
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Form == machine.DaemonSet })
		l.fails("run --to daemonset", "put back")
		l.expect(allUnits)

		l.must("rollback")
		ran()(l)
		l.SetReplacement("w1", machine.BrokenReplacement)
		l.fails("run --to none --yes", "put back")
		l.expect(allUnits)
	})
}

func TestK3sIsSwitchedOffServersFirst(t *testing.T) {
	within(t, sim.Options{Installer: sim.K3s}, func(l *lab) {
		ran()(l)
		start := l.settled()
		assert.Equal(l.t, "k3s-agent.service", l.status("w1").RunBy)
		l.idle("run")
		assert.Contains(l.t, l.must("plan --to static").String(), "can be removed, but not moved")
		l.refused("run --to none --yes", "k3s reads its switch only when it starts", mayRestart)
		l.refused("run --to none --yes --limit cp1,w1"+mayRestart, "w2: would keep k3s's proxy")
		l.refused("run --to none --yes --limit w1,w2"+mayRestart, "cp1: would keep k3s's proxy")

		l.must("run --to none --yes" + mayRestart)
		l.expect(allNone)
		assert.Equal(l.t, []string{"cp1", "w1", "w2"}, l.restarted())
		for _, host := range l.Hosts() {
			status := l.status(host)
			assert.Equal(l.t, layout.None, status.State)
			assert.Zero(l.t, *status.Leftovers)
		}
		l.RestartService("w1")
		l.idle("run")

		l.ResetStats()
		l.must("rollback")
		l.expect(allEmbedded)
		assert.Equal(l.t, []string{"cp1", "w1", "w2"}, l.restarted())
		l.same(start)
	})
}

func TestAK3sServerIsPutBackBeforeAnyAgentIsTouched(t *testing.T) {
	within(t, sim.Options{Installer: sim.K3s}, func(l *lab) {
		ran()(l)
		l.SetReplacement("cp1", machine.BrokenReplacement)
		l.fails("run --to none --yes"+mayRestart, "put back")
		l.expect(allEmbedded)
		assert.Equal(l.t, []string{"cp1", "cp1"}, l.restarted())
	})
}

func TestK3sAgentsAreCleanedAfterTheOperatorsOwnSwitch(t *testing.T) {
	within(t, sim.Options{Installer: sim.K3s}, func(l *lab) {
		ran()(l)
		l.On("cp1", func(m *machine.Machine) {
			m.Put(hostscript.Private("/etc/rancher/k3s/config.yaml", []byte("disable-kube-proxy: true")))
		})
		l.RestartService("cp1")
		l.RestartService("w1")
		assert.Equal(l.t, layout.None, l.status("w1").State)
		assert.Equal(l.t, layout.External, l.status("w2").State, "it has not been restarted")

		l.must("run --to none --yes" + mayRestart)
		l.expect(allNone)
		assert.Equal(l.t, []string{"w2"}, l.restarted())
		assert.Zero(l.t, *l.status("w1").Leftovers)
	})
}

func TestRKE2IsSwitchedOffOnceEveryNodeHasMoved(t *testing.T) {
	within(t, sim.Options{Installer: sim.RKE2}, func(l *lab) {
		l.runs()
		start := l.settled()
		l.refused("run --installer-off"+mayRestart, "would keep RKE2's proxy")
		assert.Contains(l.t, l.must("run --to daemonset").String(), "--installer-off"+mayRestart)
		l.RestartService("w1")
		l.expect(allDaemons)
		l.idle("run")

		l.refused("run --installer-off", mayRestart)
		l.must("run --installer-off" + mayRestart)
		assert.Equal(l.t, []string{"cp1"}, l.restarted())
		l.RestartService("w2")
		l.expect(allDaemons)
		l.idle("run")

		onward := l.clone()
		onward.Join(sim.Newcomer{Name: "w3"})
		onward.expect(allDaemons + " w3=daemonset")
		onward.must("run --to static")
		for _, host := range onward.Hosts() {
			onward.RestartService(host)
		}
		onward.expect(allStatic + " w3=static")

		runs := strings.Fields(l.must("history").stdout)
		l.must("rollback " + runs[slices.IndexFunc(runs, func(word string) bool { return strings.HasPrefix(word, "20000101-") })])
		l.expect(allStatic)
		l.neverTwoProxies()
		l.same(start)
	})
}

func TestMicroK8sIsRefused(t *testing.T) {
	within(t, sim.Options{Installer: sim.Bare}, func(l *lab) {
		for _, host := range l.Hosts() {
			l.Patch(kube.Node(host), `{metadata: {labels: {microk8s.io/cluster: "true"}}}`)
		}
		require.Equal(l.t, "MicroK8s", l.status("w1").RunBy)
		l.idle("run")
		l.refused("run --to none --yes --replacement=other", "MicroK8s, which has no switch")
	})
}

// movedOffRKE2 restarts the server, so that its hidden manifest is there, as it will be after a rollback's restart.
func movedOffRKE2(l *lab) {
	ran("run --to daemonset")(l)
	l.RestartService("cp1")
}
