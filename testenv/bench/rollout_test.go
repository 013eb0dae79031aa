//go:build bench && linux

package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/fleet"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// BenchmarkRollout compares a default rollout with the shortest that its windows allow, and with the plan's estimate.
func BenchmarkRollout(b *testing.B) {
	const handover, latency, widest = 2 * time.Second, 50 * time.Millisecond, 50
	binary, hosts := build(b), *largeFleet/5
	f := startFleet(b, fleet.Options{Hosts: hosts, Lag: machine.Lag{Exit: handover / 4, Start: handover / 2, Sync: handover / 4}})
	f.Set(fleet.Conditions{Latency: latency})
	kubeconfig, err := f.DistantKubeconfig()
	require.NoError(b, err)
	tool := func(args ...string) outcome {
		return execute(b, exec.CommandContext(b.Context(), binary, append(args, "-i", f.Inventory(), "--kubeconfig", kubeconfig)...))
	}
	// Each node that is done lets one more have its turn, so the window doubles until it is at its widest.
	var shortest time.Duration
	for done := 0; done < hosts; done += min(1+done, widest, max(2, hosts/10)) {
		shortest += handover
	}
	// The first has no history to go by.
	for _, state := range []string{"static", "daemonset"} {
		var planned struct{ EstimatedSeconds float64 }
		require.NoError(b, json.Unmarshal([]byte(tool("plan", "--to", state, "-o", "json").stdout), &planned))
		log, idle, logins := filepath.Join(b.TempDir(), "log"), idleTime(b), f.Census().Logins
		run := tool("run", "--to", state, "--log-file", log)
		idle = idleTime(b) - idle
		require.NoError(b, f.Settle(b.Context()))
		require.Equal(b, state == "static", f.Census().Static == hosts)

		fmt.Printf("\nTo %s on %d simulated hosts %s away: %.1f s, %.1f s of the tool's CPU, %.1f s of idle CPU\n", state, hosts, latency, run.wall.Seconds(), run.cpu.Seconds(), idle.Seconds())
		fmt.Printf("  %6.2f logins a node\n", ratio(f.Census().Logins-logins, hosts))
		printSteps(readSteps(b, log), hosts)
		atMost(fmt.Sprintf("elapsed / the shortest schedule (%s)", shortest), ratio(run.wall, shortest), 1.25)
		miss := planned.EstimatedSeconds/run.wall.Seconds() - 1
		atMost(fmt.Sprintf("error of the estimate (%.0f s), per cent", planned.EstimatedSeconds), 100*max(miss, -miss), 25)
	}
}

// idleTime is that of all cores since the machine booted.
func idleTime(b *testing.B) time.Duration {
	text, err := os.ReadFile("/proc/uptime")
	require.NoError(b, err)
	var up, idle float64
	_, err = fmt.Sscan(string(text), &up, &idle)
	require.NoError(b, err)
	return time.Duration(idle * float64(time.Second))
}

// readSteps adds up, over all nodes, the time that a --log-file gives for each step.
func readSteps(b *testing.B, path string) map[string]time.Duration {
	log, err := os.ReadFile(path)
	require.NoError(b, err)
	steps := map[string]time.Duration{}
	for _, match := range regexp.MustCompile(`msg=(?:ok|changed) .*step="(.*)" took=(\S+)`).FindAllStringSubmatch(string(log), -1) {
		took, err := time.ParseDuration(match[2])
		require.NoError(b, err)
		steps[match[1]] += took
	}
	require.NotEmpty(b, steps)
	return steps
}

func printSteps(steps map[string]time.Duration, nodes int) {
	for _, step := range slices.SortedFunc(maps.Keys(steps), func(a, b string) int { return cmp.Compare(steps[b], steps[a]) }) {
		if each := steps[step].Seconds() / float64(nodes); each >= 0.01 {
			fmt.Printf("  %6.2f s a node: %s\n", each, step)
		}
	}
}
