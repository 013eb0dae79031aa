//go:build linux && bench

package netfilter_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
)

// BenchmarkClean times Clean and kube-proxy --cleanup in turn, on rules that a real kube-proxy wrote. The time is
// linear if cpu-µs/service stays level.
func BenchmarkClean(b *testing.B) {
	for _, p := range []proxy{nftBackend(), legacyBackend(), nftablesProxy()} {
		for _, p.services = range []int{2500, 10000} {
			b.Run(fmt.Sprint(p, "/", p.services), func(b *testing.B) {
				dirty := func(t testing.TB) (*host, []string) { return dirtyHost(t, p) }
				if p.mode == "iptables" {
					dirty = copies(b, p)
				}
				var ours, theirs stopwatch
				for b.Loop() {
					h, before := dirty(b)
					ours.time(b, func() {
						_, err := netfilter.Clean(b.Context(), h, netfilter.Scope{})
						require.NoError(b, err)
					})
					require.Equal(b, before, h.state())

					h, _ = dirty(b)
					theirs.time(b, func() { _ = h.proxyCleanup(p).Run() })
					require.Less(b, len(h.state()), len(before)+10, "kube-proxy --cleanup did not do its job")
				}
				runs := float64(b.N)
				b.ReportMetric(float64(ours.wall)/runs, "ns/op")
				b.ReportMetric(ours.wall.Seconds()/theirs.wall.Seconds(), "wall-ratio")
				b.ReportMetric(ours.cpu.Seconds()/runs, "cpu-s")
				b.ReportMetric(theirs.cpu.Seconds()/runs, "kube-proxy-cpu-s")
				b.ReportMetric(float64(ours.cpu.Microseconds())/runs/float64(p.services), "cpu-µs/service")
			})
		}
	}
}

// stopwatch adds up elapsed time, and the CPU time of this process and its children, which a busy machine skews less.
type stopwatch struct{ wall, cpu time.Duration }

func (s *stopwatch) time(t testing.TB, f func()) {
	used := func() (total time.Duration) {
		for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
			var usage syscall.Rusage
			require.NoError(t, syscall.Getrusage(who, &usage))
			total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		}
		return total
	}
	start, before := time.Now(), used()
	f()
	s.wall += time.Since(start)
	s.cpu += used() - before
}

// TestRivals prints the table of docs/evidence.md.
func TestRivals(t *testing.T) {
	proxies := []proxy{nftBackend(), legacyBackend(), nftablesProxy()}
	if hasIPVS(t) {
		proxies = append(proxies, ipvsProxy())
	}
	for _, p := range proxies {
		for name, clean := range map[string]func(*host){
			"kube-proxy --cleanup": func(h *host) { _ = h.proxyCleanup(p).Run() },
			"grep -v KUBE": func(h *host) {
				h.sh(fmt.Sprintf("iptables-%[1]s-save | grep -v KUBE | iptables-%[1]s-restore", p.backend))
			},
			"kpmigrate": func(h *host) { h.clean(netfilter.Scope{}) },
		} {
			t.Run(p.String()+"/"+name, func(t *testing.T) {
				dirty := func(t testing.TB) (*host, []string) { return dirtyHost(t, p) }
				if p.mode == "ipvs" {
					dirty = dirtyIPVSHost
				}
				h, before := dirty(t)
				h.sendUDP()
				clean(h)
				after := h.state()
				left, lost := without(after, before), without(before, after)
				t.Logf("left: %s; UDP flows left: %d; wrongly removed: %s", tally(left), len(h.udpDestinations())-1, tally(lost))
				if name == "kpmigrate" {
					require.Empty(t, slices.Concat(left, lost))
				}
			})
		}
	}
}

func tally(lines []string) string {
	kind := regexp.MustCompile(`^(ip6?tables)\S+ \S+ (:|-A)|^(ipset create|ipvs -A|nft |nfacct|link)`)
	names := strings.NewReplacer(":", " chains", "-A", " rules", "ipvs -A", "virtual servers", "ipset create", "ipsets", "nft ", "nftables tables")
	counts := map[string]int{}
	for _, line := range lines {
		if match := kind.FindStringSubmatch(line); match != nil {
			counts[names.Replace(strings.Join(match[1:], ""))]++
		}
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[name], " ", name))
	}
	return "[" + strings.Join(parts, ", ") + "]"
}
