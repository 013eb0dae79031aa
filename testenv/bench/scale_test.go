//go:build bench && linux

package bench

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

// cost is one command on one fleet.
type cost struct {
	outcome
	name              string
	requests, largest int
}

// requests counts those to the API, by verb and resource.
type requests map[string]int

func countRequests(b *testing.B, f *fleet.Fleet) requests {
	counts, err := f.Requests()
	require.NoError(b, err)
	return counts
}

func (r requests) since(earlier requests) requests {
	added := requests{}
	for kind, count := range r {
		added[kind] = count - earlier[kind]
	}
	return added
}

func (r requests) total() (sum int) {
	for _, count := range r {
		sum += count
	}
	return sum
}

// perHost also names the kinds that most hosts cause.
func (r requests) perHost(hosts int) string {
	parts := []string{fmt.Sprintf("%.1f in all", ratio(r.total(), hosts))}
	for _, kind := range slices.Sorted(maps.Keys(r)) {
		if r[kind] >= hosts/2 {
			parts = append(parts, fmt.Sprintf("%s %.1f", kind, ratio(r[kind], hosts)))
		}
	}
	return strings.Join(parts, ", ")
}

// useEveryCommand moves a fleet to static pods and back, and checks on the hosts that each proxy was replaced once each way.
func useEveryCommand(b *testing.B, binary string, hosts int) (costs []cost) {
	f, err := fleet.Start(b.Context(), fleet.Options{Hosts: hosts})
	require.NoError(b, err)
	defer func() { require.NoError(b, f.Close()) }()
	fmt.Printf("\n%d simulated hosts at the default forks\n", hosts)
	const patiently = " --wait-timeout 30m" // the API server shares our cores
	for _, step := range []struct {
		name, command  string
		static, starts int // per host
		apiAlone       bool
	}{
		{name: "status", command: "status", starts: 1},
		{name: "status, API", command: "status", starts: 1, apiAlone: true},
		{name: "check", command: "check", starts: 1},
		{name: "plan", command: "plan --to static", starts: 1},
		{name: "run", command: "run --to static" + patiently, static: 1, starts: 2},
		{name: "run again", command: "run --to static", static: 1, starts: 2},
		{name: "rollback", command: "rollback" + patiently, starts: 3},
		{name: "history", command: "history", starts: 3, apiAlone: true},
		{name: "uninstall", command: "uninstall --yes", starts: 3},
	} {
		args := append(strings.Fields(step.command), "--kubeconfig", f.Kubeconfig())
		if !step.apiAlone {
			args = append(args, "-i", f.Inventory())
		}
		before := countRequests(b, f)
		c := cost{name: step.name, outcome: execute(b, exec.CommandContext(b.Context(), binary, args...))}
		require.NoError(b, f.Settle(b.Context()))
		census := f.Census()
		require.Equal(b, step.static*hosts, census.Static, "static proxies after %s", step.name)
		// On a starved machine a handover can stall for so long that the node's watchdog steps in, as it should.
		require.InDelta(b, step.starts*hosts, census.Starts, float64(census.Fallbacks), "proxies started after %s", step.name)
		require.LessOrEqual(b, census.Overlaps, census.Fallbacks, "hosts that ran two proxies after %s", step.name)
		made := countRequests(b, f).since(before)
		c.requests = made.total()
		_, c.largest, err = f.LargestObject(b.Context())
		require.NoError(b, err)
		fmt.Printf("  %-11s %7.1f s, %6.2f s of CPU, %4.0f MB, %6d API requests (load average %s)\n", c.name, c.wall.Seconds(), c.cpu.Seconds(), c.peakMB, c.requests, load())
		if c.requests > max(hosts, 100) {
			fmt.Println("    per host:", made.perHost(hosts))
		}
		if census.Fallbacks > 0 {
			fmt.Printf("    so far %d watchdogs have fired, and %d hosts have briefly run two proxies\n", census.Fallbacks, census.Overlaps)
		}
		costs = append(costs, c)
	}
	return costs
}

// compareTenfold holds each command's costs against those of a tenth of the size.
func compareTenfold(small, large []cost) {
	largest := 0
	for i, c := range large {
		atMost(c.name+": growth of CPU time", ratio(c.cpu, small[i].cpu), 11)
		atMost(c.name+": growth of API requests", ratio(c.requests, small[i].requests), 11)
		atMost(c.name+": peak memory, MB", c.peakMB, 400)
		if c.name == "plan" {
			atMost("plan: lines", float64(strings.Count(c.stdout, "\n")), 100)
		}
		largest = max(largest, c.largest)
	}
	atMost("largest stored object / the API's limit of 1 MiB", ratio(largest, 1<<20), 0.5)
}

// BenchmarkScale compares a fleet with one a tenth of its size.
func BenchmarkScale(b *testing.B) {
	binary := build(b)
	small := useEveryCommand(b, binary, *largeFleet/10)
	large := useEveryCommand(b, binary, *largeFleet)
	fmt.Printf("\nFrom %d to %d hosts\n", *largeFleet/10, *largeFleet)
	compareTenfold(small, large)
}

// BenchmarkBadNetwork runs with nothing to do over slow links, and with hosts that hang.
func BenchmarkBadNetwork(b *testing.B) {
	const hosts, hanging, latency = 500, 10, 100 * time.Millisecond
	const loginTimeout, readTimeout = 10 * time.Second, time.Minute // the tool's defaults
	binary := build(b)
	f := startFleet(b, fleet.Options{Hosts: hosts})
	run := func(status int, conditions fleet.Conditions) outcome {
		conditions.Latency = latency
		f.Set(conditions)
		return expect(b, status, onFleet(b, binary, f, "run"))
	}
	healthy := run(0, fleet.Conditions{})
	census := f.Census()
	fmt.Printf("\nNo change on %d simulated hosts %s away: %.2f s (load average %s)\n", hosts, latency, healthy.wall.Seconds(), load())
	atMost("logins per host", ratio(census.Logins, hosts), 1)
	atMost("round trips beyond the SSH handshake, on the worst host", float64(census.RoundTrips), 4)

	// They are spread out, and the last host is one of them, which is the worst case.
	var names []string
	for i := range hanging {
		names = append(names, f.Logins()[(i+1)*hosts/hanging-1].Name)
	}
	for _, fault := range []struct {
		name       string
		conditions fleet.Conditions
		timeout    time.Duration
	}{
		{"never speak", fleet.Conditions{Silent: names}, loginTimeout},
		{"never finish the script", fleet.Conditions{Stuck: names}, readTimeout},
	} {
		o := run(1, fault.conditions)
		fmt.Printf("  when %d hosts %s: %.2f s\n", hanging, fault.name, o.wall.Seconds())
		atMost(fmt.Sprintf("  time added / the timeout of %s", fault.timeout), ratio(o.wall-healthy.wall, fault.timeout), 1)
		named := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.Contains(o.stdout+o.stderr, name) })
		atLeast("  hanging hosts named", float64(len(named)), hanging)
	}
}
