//go:build bench && linux

package bench

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/cli"
	"github.com/kpmigrate/kpmigrate/testenv/fleet"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	handover = 2 * time.Second
	// defaultForks is the tool's, and so the widest window.
	defaultForks = 50
)

func handoverLag() machine.Lag {
	return machine.Lag{Exit: handover / 4, Start: handover / 2, Sync: handover / 4}
}

var withPods = flag.Bool("pods", true, "also time a rollout through pods")

// BenchmarkRollout compares a default rollout with the shortest that its windows allow, with the plan's estimate, and
// with the same through pods.
func BenchmarkRollout(b *testing.B) {
	const latency = 50 * time.Millisecond
	binary, hosts := build(b), *largeFleet/5
	f := startFleet(b, fleet.Options{Hosts: hosts, Lag: handoverLag()})
	f.Set(fleet.Conditions{Latency: latency})
	kubeconfig, err := f.DistantKubeconfig()
	require.NoError(b, err)
	access := []string{"-i", f.Inventory(), "--kubeconfig", kubeconfig}
	overSSH := func(args ...string) outcome {
		return execute(b, exec.CommandContext(b.Context(), binary, append(args, access...)...))
	}
	// Each node that is done lets one more have its turn, so the window doubles until it is at its widest.
	var shortest time.Duration
	for done := 0; done < hosts; done += min(1+done, defaultForks, max(2, hosts/10)) {
		shortest += handover
	}
	// The first has no history to go by.
	took := map[string]time.Duration{}
	for _, state := range []string{"static", "daemonset"} {
		var planned struct{ EstimatedSeconds float64 }
		require.NoError(b, json.Unmarshal([]byte(overSSH("plan", "--to", state, "-o", "json").stdout), &planned))
		fmt.Printf("\nTo %s over SSH, on %d simulated hosts %s away\n", state, hosts, latency)
		took[state] = timeRollout(b, f, state, overSSH)
		atMost(fmt.Sprintf("elapsed / the shortest schedule (%s)", shortest), ratio(took[state], shortest), 1.5)
		miss := planned.EstimatedSeconds/took[state].Seconds() - 1
		atMost(fmt.Sprintf("error of the estimate (%.0f s), per cent", planned.EstimatedSeconds), 100*max(miss, -miss), 25)
	}
	if !*withPods {
		return
	}
	fmt.Printf("\nTo static through pods\n")
	viaPods := timeRollout(b, f, "static", func(args ...string) outcome { return throughPods(b, f, append(args, access...)) })
	podStarts := time.Duration((hosts+defaultForks-1)/defaultForks) * handoverLag().Start
	atMost(fmt.Sprintf("elapsed less the pods' start (%s) / over SSH", podStarts), ratio(viaPods-podStarts, took["static"]), 1.5)
}

// timeRollout moves the fleet, and prints where the time went.
func timeRollout(b *testing.B, f *fleet.Fleet, state string, tool func(args ...string) outcome) time.Duration {
	hosts, log := len(f.Logins()), filepath.Join(b.TempDir(), "log")
	before, requestsBefore, idleBefore := f.Census(), countRequests(b, f), idleTime(b)
	run := tool("run", "--to", state, "--log-file", log)
	idle := idleTime(b) - idleBefore
	require.NoError(b, f.Settle(b.Context()))
	after := f.Census()
	require.Equal(b, state == "static", after.Static == hosts)
	require.InDelta(b, hosts, after.Starts-before.Starts, float64(after.Fallbacks-before.Fallbacks), "proxies started")

	fmt.Printf("  %.1f s, with %.1f s of the tool's CPU, %.0f MB, and %.1f s of idle CPU\n", run.wall.Seconds(), run.cpu.Seconds(), run.peakMB, idle.Seconds())
	fmt.Printf("  %6.2f logins a node\n", ratio(after.Logins-before.Logins, hosts))
	fmt.Println("  API requests a node:", countRequests(b, f).since(requestsBefore).perHost(hosts))
	printStages(b, log)
	printSteps(readSteps(b, log), hosts)
	return run.wall
}

// throughPods runs the tool within this process, where the fleet can stand in for exec. Its CPU time and memory are not known.
func throughPods(b *testing.B, f *fleet.Fleet, args []string) outcome {
	var stdout, stderr strings.Builder
	start := time.Now()
	code := cli.Main(b.Context(), cli.System{
		Args:    slices.Concat([]string{"kpmigrate"}, args, []string{"--via-pods", "--no-ssh"}),
		OpenPod: f.OpenPod, Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr, Getenv: func(string) string { return "" },
	})
	o := outcome{wall: time.Since(start), stdout: stdout.String(), stderr: stderr.String()}
	require.Zero(b, code, o.stderr[max(0, len(o.stderr)-3000):])
	return o
}

// printStages says when, by a --log-file, each part of a run began.
func printStages(b *testing.B, path string) {
	log, err := os.ReadFile(path)
	require.NoError(b, err)
	times := func(pattern string) (first, last time.Time) {
		lines := regexp.MustCompile(`time=(\S+) .*`+pattern).FindAllSubmatch(log, -1)
		require.NotEmpty(b, lines, pattern)
		first, err := time.Parse(time.RFC3339, string(lines[0][1]))
		require.NoError(b, err)
		last, err = time.Parse(time.RFC3339, string(lines[len(lines)-1][1]))
		require.NoError(b, err)
		return first, last
	}
	start, end := times("")
	begun, _ := times("msg=begin")
	firstTurn, _ := times("check the kubelet")
	_, lastTurn := times("msg=done")
	fmt.Printf("  %.1f s to read and plan, %.1f s until the first turn, %.1f s of turns, %.1f s after them\n",
		begun.Sub(start).Seconds(), firstTurn.Sub(begun).Seconds(), lastTurn.Sub(firstTurn).Seconds(), end.Sub(lastTurn).Seconds())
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
