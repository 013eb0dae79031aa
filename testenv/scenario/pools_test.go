package scenario

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// byLabel is an inventory with no machine in it.
func byLabel(gpuVersion string) string {
	return `all:
  hosts:
    gpu: {kube_node_selector: pool=gpu, kube_proxy_version: ` + gpuVersion + `}
    spot: {kube_node_selector: pool=spot, kube_proxy_version: v1.31.1}
    rest: {kube_node_selector: "*"}
`
}

func withoutSSH(l *lab) {
	l.Patch(kube.Node("w1"), "{metadata: {labels: {pool: gpu}}}")
	for _, host := range l.Hosts() {
		l.SetUnreachable(host, true)
	}
	l.inventory = byLabel("v1.33.1")
}

func (l *lab) versions() string {
	l.settled()
	var versions []string
	for _, host := range l.Hosts() {
		for _, process := range l.Processes(host) {
			versions = append(versions, host+"="+process.Version)
		}
	}
	return strings.Join(versions, " ")
}

func TestPoolsByLabelWithoutSSH(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		withoutSSH(l)
		assert.Contains(l.t, l.must("run").String(), "without SSH we cannot")
		l.idle("run")
		for name, pool := range map[string]string{"w3": "gpu", "w4": "spot", "w5": "other"} {
			l.Join(sim.Newcomer{Name: name, Labels: map[string]string{"pool": pool}})
		}
		l.KubesprayUpgrade("v1.34.3")
		require.ElementsMatch(l.t, strings.Fields("cp1=v1.33.4 w1=v1.33.1 w2=v1.33.4 w3=v1.33.1 w4=v1.31.1 w5=v1.33.4"), strings.Fields(l.versions()))

		back := l.clone()
		back.must("rollback --force")
		assert.Len(l.t, strings.Fields(back.versions()), len(l.Hosts()), "those that joined have one proxy each")

		l.ResetStats()
		l.inventory = byLabel("v1.34.3")
		l.must("run")
		l.idle("run")
		l.Join(sim.Newcomer{Name: "w6", Labels: map[string]string{"pool": "gpu"}})
		require.ElementsMatch(l.t, strings.Fields("cp1=v1.34.3 w1=v1.34.3 w2=v1.34.3 w3=v1.34.3 w4=v1.31.1 w5=v1.34.3 w6=v1.34.3"), strings.Fields(l.versions()))
		assert.Zero(l.t, l.Stats("w4").Starts, "its version is pinned")

		l.refused("run --to static", "needs a shell")
		l.inventory = `all: {hosts: {rest: {kube_node_selector: "*"}}}`
		l.must("run --hand-back")
		l.Join(sim.Newcomer{Name: "w7", Labels: map[string]string{"pool": "gpu"}})
		assert.Equal(l.t, len(l.Hosts()), strings.Count(l.versions(), "=v1.34.3"))
		assert.Len(l.t, strings.Fields(l.versions()), len(l.Hosts()))
	})
}

func TestWithoutSSHACrashIsPutBackAndAFullNodeLosesNothing(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		withoutSSH(l)
		l.FillNode("w1", true)
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Version == "v1.33.1" })
		before := l.Processes("w1")
		l.fails("run", "too full to swap its pods in one write", "--allow=no-watchdog")
		assert.Equal(l.t, before, l.Processes("w1"))
		l.fails("run --allow=no-watchdog", "logs --previous", "put back")
		assert.Equal(l.t, "cp1=v1.33.4 w1=v1.33.4 w2=v1.33.4", l.versions())
		assert.Zero(l.t, l.Stats("w1").Evictions)
	})
}

func TestModeChangeStopsWhenTheNetworkPluginTurnsUnready(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		l.settings = []string{"kube_proxy_mode: nftables"}
		o := l.tryWith(l.t.Context(), once("w1: netfilter change", func() { l.Delete(kube.DaemonSets.In(kube.System, "cilium")) }), "run --change-mode")
		assert.Contains(l.t, o.String(), "kube-system/cilium was ready before the change")
		assert.Equal(l.t, "iptables", l.Processes("w2")[0].Mode)
	})
}
