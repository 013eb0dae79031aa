//go:build bench && linux

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

// expense is what one command costs with some number of Services.
type expense struct {
	name     string
	own      time.Duration // kpmigrate's CPU time
	bothEnds time.Duration // with that of the hosts
	requests int
}

// expensesWith moves three simulated hosts to static pods, and then reads them over real OpenSSH.
func expensesWith(b *testing.B, binary string, services int) (expenses []expense) {
	f := startFleet(b, fleet.Options{Hosts: 3, Services: services})
	fmt.Printf("\n%d Services on 3 hosts (load average %s)\n", services, load())
	before := countRequests(b, f).total()
	move := execute(b, onFleet(b, binary, f, "run", "--to", "static"))
	expenses = append(expenses, expense{name: "run, a move", own: move.cpu, requests: countRequests(b, f).total() - before})

	require.NoError(b, f.UseOpenSSH(b.Context()))
	for _, command := range []string{"status", "check", "plan --to daemonset", "run"} {
		var own []time.Duration
		c := contestant{run: func() { own = append(own, looksClosely(b, f, binary, strings.Fields(command)...).cpu) }}
		before = countRequests(b, f).total()
		for range *rounds {
			c.race(b, f)
		}
		expenses = append(expenses, expense{command, median(own), median(c.cpu), (countRequests(b, f).total() - before) / *rounds})
	}
	for _, e := range expenses {
		fmt.Printf("  %-20s %6.2f s of CPU, %6.2f s on both ends, %4d API requests\n", e.name, e.own.Seconds(), e.bothEnds.Seconds(), e.requests)
	}
	return expenses
}

// BenchmarkServices compares the cost of each command with 1,000 Services and with 10,000. With 50 it shows the fixed part.
func BenchmarkServices(b *testing.B) {
	binary := build(b)
	bySize := map[int][]expense{}
	for _, services := range []int{50, 1000, 10000} {
		b.Run(fmt.Sprint(services), func(b *testing.B) { bySize[services] = expensesWith(b, binary, services) })
	}
	few, many := bySize[1000], bySize[10000]
	for i := range min(len(few), len(many)) {
		atMost(few[i].name+": growth of CPU time", ratio(many[i].own, few[i].own), 11)
		if few[i].bothEnds > 0 {
			atMost(few[i].name+": the same on both ends", ratio(many[i].bothEnds, few[i].bothEnds), 11)
		}
		atMost(few[i].name+": growth of API requests", ratio(many[i].requests, few[i].requests), 11)
	}
}
