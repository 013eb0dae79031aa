package ssh

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkRoundTrips reports time over a slow link in units of its round trip, so the host's own work adds a fraction.
func BenchmarkRoundTrips(b *testing.B) {
	const roundTrip = 400 * time.Millisecond
	o := newOperator(b)
	r := o.sshd().relay(roundTrip / 2)
	var login, first, next time.Duration
	timed := func(total *time.Duration, step func()) {
		start := time.Now()
		step()
		*total += time.Since(start)
	}
	for b.Loop() {
		host := o.dialer().To(become(r.target("free"), ""))
		v, ctx, leave := host.enter(b.Context())
		timed(&login, func() { _, err := host.connect(ctx, v); require.NoError(b, err) })
		timed(&first, func() { o.run(host, "echo first") })
		timed(&next, func() { o.run(host, "echo next") })
		leave()
	}
	for unit, total := range map[string]time.Duration{"trips/login": login, "trips/first-script": first, "trips/next-script": next} {
		b.ReportMetric(float64(total)/float64(roundTrip)/float64(b.N), unit)
	}
}

func BenchmarkScript(b *testing.B) {
	o := newOperator(b)
	host := o.dialer().To(become(o.sshd().target("free"), ""))
	o.run(host, "true")
	for b.Loop() {
		o.run(host, "echo output")
	}
}

func BenchmarkNewHost(b *testing.B) {
	o := newOperator(b)
	d, target := o.dialer(), become(o.sshd().target("free"), "")
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc + stats.StackInuse)
	}
	before := inUse()
	var hosts []*Connection
	for b.Loop() {
		hosts = append(hosts, d.To(target))
		o.run(hosts[len(hosts)-1], "true")
	}
	b.ReportMetric((inUse()-before)/1024/float64(len(hosts)), "KiB/open-host")
	runtime.KeepAlive(hosts)
}
