package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func TestOneZoneChangesAtATime(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		for i := range 6 {
			zone := []string{"a", "b"}[i%2]
			l.Join(sim.Newcomer{Name: fmt.Sprint(zone, i), Labels: map[string]string{"topology.kubernetes.io/zone": zone}})
		}
		l.settled()
		var mutex sync.Mutex
		var zones []string
		o := l.tryWith(l.t.Context(), func(write sim.Write) error {
			mutex.Lock()
			defer mutex.Unlock()
			if write.Verb == "arm" || write.Verb == "tidy" {
				zones = append(zones, write.Host[:1])
			}
			return nil
		}, "run --to static --serial 100%")
		require.Zero(l.t, o.code, o.log())
		assert.Contains(l.t, o.String(), "One zone changes at a time: a, b.")
		assert.Equal(l.t, []string{"w", "a", "b", "c"}, slices.Compact(zones))
	})
}

func TestAFaultDuringTheSoakStopsTheRun(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		time.AfterFunc(5*time.Minute, func() { l.On("w1", func(m *machine.Machine) { m.Loss = machine.LosesHalf }) })
		start := time.Now()
		l.fails("run --to static --soak 10m", "w1: check that the node is still healthy", "--soak 10m")
		assert.WithinRange(l.t, time.Now(), start.Add(5*time.Minute), start.Add(6*time.Minute))
		l.expect("cp1=daemonset w1=static w2=daemonset")
	})
}

func TestTheOperatorsOwnCheckCountsAsAProbe(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		check := filepath.Join(l.dir, "s3cret")
		require.NoError(l.t, os.WriteFile(check, []byte("#!/bin/sh\necho dashboards are red\n[ $KPMIGRATE_NODE != w2 ]\n"), 0o700))
		l.fails("run --to static --verify="+check, "w2: run the --verify command", "dashboards are red", "put back", "--verify '***'")
		l.expect("cp1=daemonset w1=static w2=daemonset")
		assert.NotContains(l.t, l.must("history -o json").String(), "s3cret")
	})
}

func TestADeadlineEndsTheRunCleanly(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		start := l.settled()
		l.refused("run --to static --deadline 1s", "not even one node")
		l.refused("run --to static --pause", "needs a terminal")
		const command = "run --to static --serial 1 --deadline 11s"
		began, stopped := time.Now(), l.clone()
		stopped.fails(command, "past the deadline", "To go on:")
		assert.Less(l.t, time.Since(began), 11*time.Second)
		stopped.expect("cp1=daemonset w1=static w2=daemonset")
		assert.Contains(l.t, stopped.must("history").String(), "stopped")
		l.stoppedRunSurvivesEveryKill(command, start)
	})
}

func TestAPausedRunEndsCleanly(t *testing.T) {
	keyboard, terminal, err := pty.Open()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })
	_, err = keyboard.WriteString(strings.Repeat("n\n", 200))
	require.NoError(t, err)
	within(t, sim.Options{}, func(l *lab) {
		const command = "run --to static --pause --yes"
		l.terminal = terminal
		start, paused := l.settled(), l.clone()
		paused.fails(command, "1 of 3 nodes are done. Go on?", "Stopped, as asked")
		paused.expect("cp1=daemonset w1=static w2=daemonset")
		l.stoppedRunSurvivesEveryKill(command, start)
	})
}

// stoppedRunSurvivesEveryKill is for a move to static pods that stops by itself. The last round kills nothing.
func (l *lab) stoppedRunSurvivesEveryKill(command, start string) {
	done := l.clone()
	done.must("run --to static --yes --deadline= --pause=false")
	end := done.settled()
	for point, killed := 1, true; killed; point++ {
		cut, story := l.clone(), fmt.Sprint("killed at write ", point)
		killed = strings.Contains(cut.tryWith(l.t.Context(), sim.KillAt(point, true), command).String(), sim.ErrKilled.Error())
		require.True(l.t, killed || point > 8, "too few write points were found")
		time.Sleep(time.Minute)
		cut.clone().ends("rollback --yes", start, story)
		cut.ends("run --to static --yes --deadline= --pause=false", end, story)
	}
}

func TestTheEstimateLearnsFromHistory(t *testing.T) {
	within(t, sim.Options{Workers: 12}, func(l *lab) {
		l.must("run --to static")
		estimate := decode[report.Run](l, "plan --to daemonset").EstimatedSeconds
		start := time.Now()
		l.must("run --to daemonset")
		assert.InEpsilon(l.t, time.Since(start).Seconds(), estimate, 0.25)
		assert.Contains(l.t, l.must("plan --to static --soak 1h").String(), "About 2 h, going by this cluster's earlier runs")
	})
}
