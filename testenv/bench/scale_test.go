//go:build bench && linux

package bench

import (
	"fmt"
	"maps"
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

// migrateFleet moves a fleet to static pods and back, and checks on the hosts that each proxy was replaced once each way.
func migrateFleet(b *testing.B, binary string, hosts int) (costs []cost) {
	f, err := fleet.Start(b.Context(), fleet.Options{Hosts: hosts})
	require.NoError(b, err)
	defer func() { require.NoError(b, f.Close()) }()
	fmt.Printf("\n%d simulated hosts at the default forks\n", hosts)
	const patiently = " --wait-timeout 30m" // the API server shares our cores
	before := map[string]int{}
	for _, step := range []struct {
		name, command  string
		static, starts int // per host
	}{
		{"plan", "plan --to static", 0, 1},
		{"run", "run --to static" + patiently, 1, 2},
		{"run again", "run --to static", 1, 2},
		{"rollback", "rollback" + patiently, 0, 3},
	} {
		c := cost{name: step.name, outcome: execute(b, onFleet(b, binary, f, strings.Fields(step.command)...))}
		require.NoError(b, f.Settle(b.Context()))
		census := f.Census()
		require.Equal(b, step.static*hosts, census.Static, "static proxies after %s", step.name)
		// On a starved machine a handover can stall for so long that the node's watchdog steps in, as it should.
		require.InDelta(b, step.starts*hosts, census.Starts, float64(census.Fallbacks), "proxies started after %s", step.name)
		require.LessOrEqual(b, census.Overlaps, census.Fallbacks, "hosts that ran two proxies after %s", step.name)
		after, err := f.Requests()
		require.NoError(b, err)
		var kinds []string
		for _, kind := range slices.Sorted(maps.Keys(after)) {
			n := after[kind] - before[kind]
			c.requests += n
			if n >= max(hosts/2, 50) {
				kinds = append(kinds, fmt.Sprintf("%s %.1f", kind, ratio(n, hosts)))
			}
		}
		_, c.largest, err = f.LargestObject(b.Context())
		require.NoError(b, err)
		fmt.Printf("  %-10s %7.1f s, %6.2f s of CPU, %4.0f MB, %6d API requests (load average %s)\n", c.name, c.wall.Seconds(), c.cpu.Seconds(), c.peakMB, c.requests, load())
		if len(kinds) > 0 {
			fmt.Println("    per host:", strings.Join(kinds, ", "))
		}
		if census.Fallbacks > 0 {
			fmt.Printf("    so far %d watchdogs have fired, and %d hosts have briefly run two proxies\n", census.Fallbacks, census.Overlaps)
		}
		before, costs = after, append(costs, c)
	}
	return costs
}

// BenchmarkScale compares a fleet with one a tenth of its size.
func BenchmarkScale(b *testing.B) {
	binary := build(b)
	small, large := migrateFleet(b, binary, *largeFleet/10), migrateFleet(b, binary, *largeFleet)
	fmt.Printf("\nFrom %d to %d hosts\n", *largeFleet/10, *largeFleet)
	largest := 0
	for i, c := range large {
		atMost(c.name+": growth of CPU time", ratio(c.cpu, small[i].cpu), 11)
		atMost(c.name+": growth of API requests", ratio(c.requests, small[i].requests), 11)
		atMost(c.name+": peak memory, MB", c.peakMB, 400)
		largest = max(largest, c.largest)
	}
	atMost("largest stored object / the API's limit of 1 MiB", ratio(largest, 1<<20), 0.5)
	atMost("lines in the plan", float64(strings.Count(large[0].stdout, "\n")), 100)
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
