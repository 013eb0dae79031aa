package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// Three connections to each target every 50 ms are 60 a second, for a third of the wake-ups.
	burstEvery = 50 * time.Millisecond
	burstSize  = 3
	podEvery   = 250 * time.Millisecond
	// Each target has heldCount long-lived connections, and each of them is used this often.
	heldCount  = 2
	heldEvery  = 250 * time.Millisecond
	watchEvery = 100 * time.Millisecond
	// Metrics are dear, so a proxy that has synced is asked again only this often.
	recheckEvery = 3 * time.Second
)

// Tally counts new connections to one target.
type Tally struct{ Requests, Failures int }

func (t *Tally) count(failure error) {
	t.Requests++
	if failure != nil {
		t.Failures++
	}
}

// NodeReport is what the probe saw from one node.
type NodeReport struct {
	ClusterIP Tally // back ends replaced continually
	NodePort  Tally // the same back ends, through the node's own address
	Pods      Tally // default/web; these also fail while a node that holds one of its pods is off
	DNS       Tally // queries to CoreDNS, over UDP
	OverIPv6  Tally // the part of those four that used IPv6

	Broken          int           // long-lived connections that broke
	LongestUnsynced time.Duration // longest time without a kube-proxy that has synced
	MostProxies     int           // most kube-proxy processes at once
	FirstFailure    string        // when and why, for a test's message
}

// Requests is the number of new connections to all targets.
func (r NodeReport) Requests() int {
	return r.ClusterIP.Requests + r.NodePort.Requests + r.Pods.Requests + r.DNS.Requests
}

// Failures is how many of Requests failed.
func (r NodeReport) Failures() int {
	return r.ClusterIP.Failures + r.NodePort.Failures + r.Pods.Failures + r.DNS.Failures
}

// Report is what the probe saw, by node.
type Report map[string]NodeReport

// String is a table with a row for each node.
func (r Report) String() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tREQUESTS\tFAILED\tBROKEN\tLONGEST UNSYNCED\tMOST PROXIES\tFIRST FAILURE")
	for _, node := range slices.Sorted(maps.Keys(r)) {
		n := r[node]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%.1fs\t%d\t%s\n", node, n.Requests(), n.Failures(), n.Broken, n.LongestUnsynced.Seconds(), n.MostProxies, n.FirstFailure)
	}
	table.Flush()
	return out.String()
}

// Probe sends Service traffic from nodes and watches their proxies. A cluster has one at a time.
type Probe struct {
	cluster  *Cluster
	backends []*backends
	running  sync.WaitGroup
	stop     func()

	mu     sync.Mutex
	report Report
}

// StartProbe starts probing from the nodes, or from all if none is named, and returns once each of them reaches the
// back ends. ctx bounds only that start. The guest is probed through its NodePort alone, from outside, and its
// back ends last longer.
func (c *Cluster) StartProbe(ctx context.Context, nodes ...string) (*Probe, error) {
	nodes = c.orAll(nodes)
	for _, node := range nodes {
		if err := c.checkNode(node); err != nil {
			return nil, err
		}
	}
	held, err := tryLock(c.path("probe.lock"))
	if err != nil {
		return nil, fmt.Errorf("stop the cluster's other probe first: %w", err)
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	p := &Probe{cluster: c, report: Report{}}
	p.stop = sync.OnceFunc(func() {
		cancel()
		p.running.Wait()
		for _, servers := range p.backends {
			servers.close()
		}
		_ = deleteProbeService(context.WithoutCancel(ctx), c.Client) // the next probe sweeps what this leaves
		held.Close()
	})
	slowdown := time.Duration(1)
	if slices.Contains(nodes, guestNode) {
		slowdown = guestSlowdown
	}
	if err := p.startService(ctx, life, slowdown); err != nil {
		p.stop()
		return nil, fmt.Errorf("making the probe's Service: %w", err)
	}
	if err := forEach(ctx, nodes, func(ctx context.Context, node string) error { return p.startNode(ctx, life, node) }); err != nil {
		p.stop()
		return nil, err
	}
	return p, nil
}

// startService makes the probe's Service, and replaces its back ends until life ends.
func (p *Probe) startService(ctx, life context.Context, slowdown time.Duration) error {
	client, stacks := p.cluster.Client, p.cluster.Stacks()
	if err := deleteProbeService(ctx, client); err != nil {
		return err
	}
	if err := createProbeService(ctx, client, stacks); err != nil {
		return err
	}
	for _, stack := range stacks {
		servers, err := startBackends(ctx, client, stack, slowdown)
		if err != nil {
			return err
		}
		p.backends = append(p.backends, servers)
		p.running.Go(func() { servers.churn(life) })
	}
	return nil
}

// Report returns the counts so far.
func (p *Probe) Report() Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.report)
}

// Stop waits for the requests in flight, removes the probe's Service and returns the counts. It may be repeated.
// A dead proxy shows in them only once its back ends have gone, 10 to 14 s after it died.
func (p *Probe) Stop() Report {
	p.stop()
	return p.Report()
}

func (p *Probe) record(node string, failure error, change func(*NodeReport)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	report := p.report[node]
	change(&report)
	if failure != nil && report.FirstFailure == "" {
		report.FirstFailure = time.Now().Format("15:04:05.000 ") + failure.Error()
	}
	p.report[node] = report
}

// stream is one kind of request that a node sends again and again.
type stream struct {
	version corev1.IPFamily
	every   time.Duration
	burst   int
	tally   func(*NodeReport) *Tally
	request func(context.Context) error
}

// echoTarget is a way to the probe's back ends.
type echoTarget struct {
	from    network
	address string
	version corev1.IPFamily
	tally   func(*NodeReport) *Tally
}

func (p *Probe) echoTargets(node string) []echoTarget {
	nodePortTally := func(r *NodeReport) *Tally { return &r.NodePort }
	clusterIPTally := func(r *NodeReport) *Tally { return &r.ClusterIP }
	var targets []echoTarget
	for _, stack := range p.cluster.Stacks() {
		nodePort := hostPort(stack.Address(node), ProbeNodePort)
		if node == guestNode {
			targets = append(targets, echoTarget{lan, nodePort, stack.Version, nodePortTally})
			continue
		}
		targets = append(targets,
			echoTarget{network(node), nodePort, stack.Version, nodePortTally},
			echoTarget{network(node), hostPort(stack.ProbeClusterIP, 80), stack.Version, clusterIPTally})
	}
	return targets
}

// podStreams go to the Services web and kube-dns, which real pods serve.
func podStreams(node string, stack Stack) []stream {
	web := stream{version: stack.Version, every: podEvery, burst: 1}
	dns := web
	web.tally = func(r *NodeReport) *Tally { return &r.Pods }
	web.request = func(ctx context.Context) error { return stack.requestWeb(ctx, node) }
	dns.tally = func(r *NodeReport) *Tally { return &r.DNS }
	dns.request = func(ctx context.Context) error { return stack.requestDNS(ctx, node) }
	return []stream{web, dns}
}

func (p *Probe) startNode(ctx, life context.Context, node string) error {
	targets := p.echoTargets(node)
	for _, target := range targets {
		if err := await(ctx, node+" to reach "+target.address, target.request); err != nil {
			return err
		}
	}
	// A connection that failed, just now or under an earlier probe, leaves an entry that fails the next one from its port.
	const forgetFailures = `conntrack -D -f "$1" -p tcp --state SYN_SENT 2>&1 | grep -q 'have been deleted'`
	for _, stack := range p.cluster.Stacks() {
		if err := p.cluster.do(ctx, node, forgetFailures, strings.ToLower(string(stack.Version))); err != nil {
			return err
		}
	}
	p.record(node, nil, func(*NodeReport) {})
	for _, target := range targets {
		p.running.Go(func() {
			p.send(life, node, stream{target.version, burstEvery, burstSize, target.tally, target.request})
		})
		for range heldCount {
			conn, err := target.open(ctx)
			if err != nil {
				return err
			}
			p.running.Go(func() { p.hold(life, node, target, conn) })
		}
	}
	if node == guestNode {
		return nil
	}
	for _, stack := range p.cluster.Stacks() {
		for _, requests := range podStreams(node, stack) {
			p.running.Go(func() { p.send(life, node, requests) })
		}
	}
	p.running.Go(func() { p.watchProxy(life, node) })
	return nil
}

// send keeps to its schedule whether or not requests are slow, and catches up after the CPU was taken from it.
func (p *Probe) send(ctx context.Context, node string, s stream) {
	for due := time.Now(); sleep(ctx, time.Until(due)); due = due.Add(s.every) {
		for range s.burst {
			p.running.Go(func() {
				err := s.request(context.WithoutCancel(ctx))
				p.record(node, err, func(r *NodeReport) {
					s.tally(r).count(err)
					if s.version == corev1.IPv6Protocol {
						r.OverIPv6.count(err)
					}
				})
			})
		}
	}
}

// open returns a connection that a back end has answered on.
func (t echoTarget) open(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := t.from.dial(ctx, "tcp", t.address)
	if err != nil {
		return nil, err
	}
	// Ending with a reset keeps TIME_WAIT from filling the conntrack table.
	if err := errors.Join(conn.(*net.TCPConn).SetLinger(0), echo(conn)); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (t echoTarget) request(ctx context.Context) error {
	conn, err := t.open(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

func echo(conn net.Conn) error {
	message := []byte{'.'}
	if err := conn.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return err
	}
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, message)
	return err
}

// hold uses a connection until it breaks, counts that, and opens another.
func (p *Probe) hold(ctx context.Context, node string, target echoTarget, conn net.Conn) {
	for more := true; more; {
		more = sleep(ctx, heldEvery)
		if conn == nil {
			conn, _ = target.open(ctx) // send counts the connections that cannot be made
		} else if err := echo(conn); err != nil {
			p.record(node, fmt.Errorf("long-lived: %w", err), func(r *NodeReport) { r.Broken++ })
			conn.Close()
			conn = nil
		}
	}
	if conn != nil {
		conn.Close()
	}
}

// watchProxy measures from the last look that found a synced proxy to the next, so it errs on the long side.
func (p *Probe) watchProxy(ctx context.Context, node string) {
	var known []Process
	var asked time.Time
	lastGood, synced := time.Now(), true
	for more := true; more; more = sleep(ctx, watchEvery) {
		proxies, _ := p.cluster.Proxies(ctx, node) // a node that is off has none
		unbroken := synced
		if !synced || !slices.Equal(proxies, known) || time.Since(asked) > recheckEvery {
			synced = len(proxies) > 0 && p.cluster.Synced(context.WithoutCancel(ctx), node) == nil
			// A proxy that was replaced between two looks left a gap, however short.
			unbroken = unbroken && (known == nil || slices.ContainsFunc(proxies, func(p Process) bool { return slices.Contains(known, p) }))
			known, asked = proxies, time.Now()
		}
		p.record(node, nil, func(r *NodeReport) {
			r.MostProxies = max(r.MostProxies, len(proxies))
			if !synced || !unbroken {
				r.LongestUnsynced = max(r.LongestUnsynced, time.Since(lastGood))
			}
		})
		if synced {
			lastGood = time.Now()
		}
	}
}

// Synced returns nil if the kube-proxy on a node's default metrics port has written its rules at least once, in each of
// the cluster's IP versions.
func (c *Cluster) Synced(ctx context.Context, node string) error {
	metrics, err := c.metrics(ctx, node)
	if err != nil {
		return err
	}
	for _, stack := range c.Stacks() {
		if !hasSynced(metrics, stack.Version) {
			return fmt.Errorf("the kube-proxy of %s has not synced %s yet", node, stack.Version)
		}
	}
	return nil
}

func (c *Cluster) metrics(ctx context.Context, node string) (string, error) {
	url := c.MetricsURL("/metrics")
	if node == guestNode {
		return c.Run(ctx, node, `curl -fsSm10 "$1"`, url)
	}
	var metrics strings.Builder
	err := get(ctx, network(node).httpClient(), url, &metrics)
	return metrics.String(), err
}

// hasSynced takes a line without the label ip_family for every version, since older proxies have only that one.
func hasSynced(metrics string, version corev1.IPFamily) bool {
	for line := range strings.Lines(metrics) {
		labels, found := strings.CutPrefix(line, "kubeproxy_sync_proxy_rules_last_timestamp_seconds")
		otherVersion := strings.Contains(labels, "ip_family") && !strings.Contains(labels, string(version))
		if !found || otherVersion {
			continue
		}
		fields := strings.Fields(line)
		seconds, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		return err == nil && seconds > 0
	}
	return false
}

// AwaitProxies waits until each of the nodes, or all if none is named, has exactly one kube-proxy and it has synced.
func (c *Cluster) AwaitProxies(ctx context.Context, nodes ...string) error {
	return forEach(ctx, c.orAll(nodes), func(ctx context.Context, node string) error {
		return await(ctx, "one synced proxy on "+node, func(ctx context.Context) error {
			if err := c.countProxies(ctx, node, 1); err != nil {
				return err
			}
			return c.Synced(ctx, node)
		})
	})
}

func (c *Cluster) countProxies(ctx context.Context, node string, want int) error {
	proxies, err := c.Proxies(ctx, node)
	if err == nil && len(proxies) != want {
		return fmt.Errorf("%d kube-proxy processes run", len(proxies))
	}
	return err
}
