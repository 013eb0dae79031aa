package scenario

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/tasks"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func TestNoMoreNodesLeaveIPVSAtOnceThanSerialSays(t *testing.T) {
	for serial, want := range map[string]int{"1": 1, "2": 2} {
		t.Run(serial, func(t *testing.T) {
			within(t, sim.Options{Mode: "ipvs", Workers: 4}, func(l *lab) {
				l.holdConnections(2, l.Hosts()...)
				var mutex sync.Mutex
				most := 0
				o := l.tryWith(l.t.Context(), func(sim.Write) error {
					diverted := 0
					for _, host := range l.Hosts() {
						if strings.Contains(l.rules(host), "kpmigrate-bridge") {
							diverted++
						}
					}
					mutex.Lock()
					defer mutex.Unlock()
					most = max(most, diverted)
					return nil
				}, "run --mode nftables --ipvs-drain-timeout 20s --serial "+serial)
				require.Zero(l.t, o.code, o.log())
				assert.Equal(l.t, want, most)
			})
		})
	}
}

func TestNoNodeOutsideTheLimitChanges(t *testing.T) {
	for _, m := range migrations() {
		if strings.Contains(m.command, "--limit") || m.chaos {
			continue
		}
		m.each(t, func(l *lab) {
			outside := func() (processes []machine.Process, files []string) {
				time.Sleep(3 * time.Second)
				l.On("cp1", func(host *machine.Machine) {
					processes = host.Processes()
					files = []string{host.Rules()}
					for _, file := range host.Files("/") {
						files = append(files, file.Path+file.Digest())
					}
				})
				return processes, files
			}
			processes, files := outside()
			for _, command := range []string{m.command + " --limit w1", "rollback --yes --limit w1"} {
				o := l.try(command) // some are refused under a limit, which keeps the promise too
				processesNow, filesNow := outside()
				require.Equal(l.t, processes, processesNow, o.log())
				require.Equal(l.t, files, filesNow, o.log())
				require.Empty(l.t, l.Stats("cp1").Evictions)
			}
		})
	}
}

func TestAGateThatIsLostInMidRunIsPutBack(t *testing.T) {
	installers := kube.DaemonSets.In(kube.System, layout.InstallerName)
	for _, c := range []struct{ command, after, want, mode string }{
		{"run --mode nftables --serial 1", "patch node w2", allDaemons, "nftables"},
		{"run --to static --serial 1", "patch node w2", allStatic, "iptables"},
		{"run --to static --limit w1", "w1: tidy", "cp1=daemonset w1=static w2=daemonset", "iptables"},
	} {
		t.Run(c.command, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				start := l.settled()
				o := l.tryWith(l.t.Context(), once(c.after, func() {
					l.Patch(installers, "{spec: {template: {spec: {affinity: null}}}}")
				}), c.command)
				require.Zero(l.t, o.code, o.log())
				assert.Contains(l.t, o.String(), "lost the gate")
				l.expect(c.want)
				l.runsMode(c.mode)
				assert.Len(l.t, decode[report.History](l, "history").Runs, 1)
				l.must("rollback")
				l.same(start)
			})
		})
	}
}

func TestAnInstallerThatChangesThePodKeepsTheProxy(t *testing.T) {
	installers := kube.DaemonSets.In(kube.System, layout.InstallerName)
	const otherPod = "{spec: {template: {spec: {affinity: null, terminationGracePeriodSeconds: 7}}}}"
	staysWithInstaller := func(l *lab, mode string) {
		assert.Contains(l.t, string(l.Object(installers)), `"terminationGracePeriodSeconds":7`)
		assert.Nil(l.t, l.Object(layout.Policy()))
		l.expect(allDaemons)
		l.runsMode(mode)
	}
	for change, mode := range map[string]string{"--mode nftables": "nftables", "--set iptables.syncPeriod=7s": "iptables"} {
		t.Run("in mid-run: "+change, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				o := l.tryWith(l.t.Context(), once("patch node w2", func() { l.Patch(installers, otherPod) }), "run --serial 1 "+change)
				require.Zero(l.t, o.code, o.log())
				staysWithInstaller(l, mode)
				assert.False(l.t, tasks.IsGated(l.Object(installers)), o.log())
				l.must("plan --detailed-exitcode")
			})
		})
		t.Run("while a node is dead: "+change, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.PowerOff("w2")
				l.must("run " + change)
				l.Patch(installers, otherPod)
				l.PowerOn("w2")
				l.settled()
				l.must("run")
				staysWithInstaller(l, mode)
				assert.False(l.t, tasks.IsGated(l.Object(installers)))
			})
		})
		t.Run("after a canary: "+change, func(t *testing.T) {
			within(t, sim.Options{}, func(l *lab) {
				l.must("run --limit w1 " + change)
				l.Patch(installers, otherPod)
				l.settled()
				l.must("run " + change)
				staysWithInstaller(l, mode)
				assert.False(l.t, tasks.IsGated(l.Object(installers)))
			})
		})
	}
	t.Run("also where it can no longer hold the result", func(t *testing.T) {
		within(t, sim.Options{}, func(l *lab) {
			o := l.tryWith(l.t.Context(), once("patch node w2", func() {
				l.Patch(installers, otherPod)
				l.Patch(installers, "{spec: {template: {spec: {nodeSelector: {kubernetes.io/hostname: cp1}}}}}")
			}), "run --serial 1 --mode nftables")
			require.Zero(l.t, o.code, o.log())
			assert.Contains(l.t, o.String(), "stays in charge until the next run")
			staysWithInstaller(l, "nftables")
			assert.Contains(l.t, l.must("plan").String(), "takes the proxy over")
		})
	})
}

func TestMaxFailures(t *testing.T) {
	for name, c := range map[string]struct {
		broken      []string
		flags, want string
	}{
		"within the budget":   {[]string{"w2"}, "1", "cp1=static w1=static w2=daemonset w3=static w4=static"},
		"as a percentage":     {[]string{"w2", "w3"}, "40%", "cp1=static w1=static w2=daemonset w3=daemonset w4=static"},
		"past the budget":     {[]string{"w2", "w3"}, "1", "cp1=daemonset w1=static w2=daemonset w3=daemonset w4=daemonset"},
		"never past a canary": {[]string{"w1"}, "3", "cp1=daemonset w1=daemonset w2=daemonset w3=daemonset w4=daemonset"},
	} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Workers: 4}, func(l *lab) {
				for _, host := range c.broken {
					l.BreakProxies(host, machine.Crash, static)
				}
				l.fails("run --to static --serial 1 --max-failures "+c.flags, "put back")
				l.expect(c.want)
				for _, host := range c.broken {
					l.BreakProxies(host, machine.Healthy, nil)
				}
				l.must("run --to static")
				l.expect(allStatic + " w3=static w4=static")
			})
		})
	}
}

// One gate serves all nodes, so to write it again stops the proxy that an upgrade has started beside any canary.
func TestALimitSparesACanaryWithTwoProxies(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must("run --to static --limit w1")
		l.Upgrade("v1.34.3")
		l.settled()
		both := l.Processes("w1")
		require.Len(l.t, both, 2)
		for _, command := range []string{"run --to static --limit w2", "run --limit w2"} {
			l.refused(command, "add the node to --limit")
		}
		assert.Equal(l.t, both, l.Processes("w1"))

		l.clone().must("run --to static --limit w2 --allow stops-proxy-outside-run")
		l.must("run --to static --limit w1,w2")
		l.expect("cp1=daemonset w1=static w2=static")
	})
}
