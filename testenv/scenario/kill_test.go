package scenario

import (
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// migration is one command on one kind of cluster.
type migration struct {
	name     string
	world    sim.Options
	before   func(l *lab)
	settings []string
	command  string
	want     string
	chaos    bool // only `make chaos` kills it at every write: it is slow, or much like another
}

// wasMixed leaves a mix of forms that the inventory declared, and no longer does.
func wasMixed(l *lab) {
	l.settings = []string{"w1 kube_proxy_state: static"}
	ran("run --limit w1", "run")(l)
	l.settings = nil
}

func ran(commands ...string) func(*lab) {
	return func(l *lab) {
		l.InstallCilium()
		l.settled()
		for _, command := range commands {
			l.must(command)
		}
	}
}

func migrations() []migration {
	kops := sim.Options{Installer: sim.Kops}
	const daemons, statics, nothing = "cp1=daemonset w1=daemonset", "cp1=static w1=static", "cp1= w1="
	mixed := []string{"w1 kube_proxy_state: static"}
	pool := []string{"w1 kube_proxy_config: {iptables: {syncPeriod: 7s}}"}
	owned := func(l *lab) {
		l.settings = pool
		l.must("run")
	}
	return []migration{
		{name: "to static", command: "run --to static", want: statics},
		{name: "back to the DaemonSet", before: ran("run --to static"), command: "run --to daemonset", want: daemons},
		{name: "one node", command: "run --to static --limit w1", want: "cp1=daemonset w1=static", chaos: true},
		{name: "a lasting mix", settings: mixed, command: "run", want: "cp1=daemonset w1=static", chaos: true},
		{name: "end of a mix", before: wasMixed, command: "run --to daemonset", want: daemons, chaos: true},
		{name: "kubespray", settings: []string{"kube_network_plugin: cilium", "w1 kube_proxy_state: static"}, command: "run", want: "cp1=daemonset w1=static"},
		{name: "kops to a DaemonSet", world: kops, command: "run --to daemonset", want: daemons},
		{name: "kops switched off", world: kops, before: ran("run --to daemonset"), command: "run --installer-off", want: daemons, chaos: true},
		{name: "kops back to static", world: kops, before: ran("run --to daemonset"), command: "run --to static", want: statics, chaos: true},
		{name: "removal", before: ran(), command: "run --to none --yes", want: nothing},
		{name: "removal on kops", world: kops, before: ran(), command: "run --to none --yes", want: nothing, chaos: true},
		{name: "removal on 1.29", world: sim.Options{Version: "v1.29.5"}, before: ran(), command: "run --to none --yes", want: nothing, chaos: true},
		{name: "restore", before: ran("run --to none --yes"), command: "run --to daemonset --restore-proxy", want: daemons},
		{name: "to Calico", before: installed((*sim.World).InstallCalico), command: switchOver, want: nothing, chaos: true},
		{name: "to Cilium", before: installed((*sim.World).InstallIdleCilium), command: switchOver, want: nothing},
		{name: "version", settings: []string{"kube_proxy_version: v1.32.2"}, command: "run", want: daemons, chaos: true},
		{name: "version of static pods", before: ran("run --to static"), settings: []string{"kube_proxy_version: v1.32.2"}, command: "run", want: statics, chaos: true},
		{name: "mode", settings: []string{"kube_proxy_mode: nftables"}, command: "run --change-mode", want: daemons},
		{name: "a setting for all", settings: []string{"kube_proxy_config: {iptables: {syncPeriod: 7s}}"}, command: "run", want: daemons},
		{name: "a pool", settings: pool, command: "run", want: daemons},
		{name: "patches", settings: []string{"kube_proxy_patches: [[{op: add, path: /spec/containers/0/command/-, value: --v=4}]]"}, command: "run --to static", want: statics, chaos: true},
		{name: "without SSH", before: withoutSSH, command: "run", want: daemons},
		{name: "a unit to a DaemonSet", world: sim.Options{Installer: sim.Kubeasz}, command: "run --to daemonset", want: daemons},
		{name: "removal of a unit", world: sim.Options{Installer: sim.Kubeasz}, before: ran(), command: "run --to none --yes", want: nothing, chaos: true},
		{name: "removal on k3s", world: sim.Options{Installer: sim.K3s}, before: ran(), command: "run --to none --yes" + mayRestart, want: nothing},
		{name: "RKE2 switched off", world: sim.Options{Installer: sim.RKE2}, before: movedOffRKE2, command: "run --installer-off" + mayRestart, want: daemons},
		{name: "hand back", before: owned, command: "run --hand-back", want: daemons},
	}
}

func (m migration) each(t *testing.T, test func(l *lab)) {
	t.Run(m.name, func(t *testing.T) {
		m.world.Workers = 1
		within(t, m.world, func(l *lab) {
			if m.before != nil {
				m.before(l)
			}
			l.settings = m.settings
			test(l)
		})
	})
}

func TestEveryMigrationIsSafeRepeatableAndReversible(t *testing.T) {
	for _, m := range migrations() {
		m.each(t, func(l *lab) {
			start := l.settled()
			l.idle(m.command + " --dry-run --diff")
			l.clone().rulesWouldChangeNothing(m.command+" --dry-run", l.try(m.command+" --dry-run"))
			require.Equal(l.t, 2, l.try(m.command+" --dry-run --detailed-exitcode").code)
			l.ResetStats()
			l.must(m.command)
			l.expect(m.want)
			l.idle(m.command)
			l.idle("plan --detailed-exitcode " + limitOf(m.command))

			log := l.must("rollback --yes").log()
			l.same(start, log)
			for _, host := range l.Hosts() {
				l.On(host, func(host *machine.Machine) {
					require.True(l.t, m.before != nil || host.Dirs()[hostscript.Home] == "", "nothing of ours may be left")
				})
			}
			l.idle("rollback")
			for _, host := range l.Hosts() {
				require.True(l.t, l.Stats(host).MostAtOnce <= 1 || l.inventory != "", "%s ran two proxies at once", host)
			}
		})
	}
}

func limitOf(command string) string {
	if _, limit, found := strings.Cut(command, "--limit"); found {
		return "--limit" + limit
	}
	return ""
}

// killEverywhere kills a command before and after each of its writes, which it finds by counting until the command
// gets through. New steps are therefore covered without being listed.
func killEverywhere(l *lab, command string, check func(killed *lab, story string)) {
	for point := 0; ; point++ {
		killed, fatal := l.clone(), ""
		writes := 0
		var mutex sync.Mutex
		hook := func(write sim.Write) error {
			mutex.Lock()
			defer mutex.Unlock()
			// Renewals of the lock come by the clock, and would only repeat the states between other writes.
			if write.Ref.Kind == kube.Leases && write.N > 1 {
				return nil
			}
			writes++
			if writes <= point {
				return nil
			}
			fatal = fmt.Sprintf("%s (done: %t)", write, write.Done)
			return sim.ErrKilled
		}
		o := killed.tryWith(l.t.Context(), hook, command)
		if fatal == "" {
			require.Zero(l.t, o.code, o.log())
			require.Greater(l.t, point, 8, "too few write points were found")
			return
		}
		check(killed, fmt.Sprintf("%q killed at %s", command, fatal))
	}
}

func (l *lab) ends(command, want, story string) {
	l.t.Helper()
	o := l.try(command)
	require.Zero(l.t, o.code, "%s\nthen %s:\n%s", story, command, o.log())
	l.same(want, story, "then "+command, o.stdout)
}

var killAll = flag.Bool("kill-all", false, "kill every migration over both transports, and not only a sample")

func TestKilledAtEveryWrite(t *testing.T) {
	for _, m := range migrations() {
		if !m.chaos || *killAll {
			m.each(t, m.survivesEveryKill)
		}
	}
}

func (m migration) survivesEveryKill(l *lab) {
	start, hadRuns := l.settled(), len(decode[report.History](l, "history").Runs)
	done := l.clone()
	done.must(m.command)
	end := done.settled()

	bothWaysOut := func(killed *lab, story string) {
		time.Sleep(10 * time.Second)
		for _, host := range killed.Hosts() {
			if len(l.Processes(host)) > 0 && len(done.Processes(host)) > 0 {
				require.NotEmpty(l.t, killed.Processes(host), "%s: %s has not looked after itself", story, host)
			}
		}
		back := killed.clone()
		// Killed before it stored anything, the run does not exist, and a rollback would undo the one before.
		if len(decode[report.History](back, "history").Runs) > hadRuns {
			back.ends("rollback --yes", start, story)
		} else {
			back.same(start, story)
		}
		killed.ends(m.command, end, story)
	}
	killEverywhere(l, m.command, bothWaysOut)
	killEverywhere(done, "rollback --yes", bothWaysOut)
}
