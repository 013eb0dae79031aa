package probe

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// repeatedTries is for the ClusterIPs of the API and DNS, where a node that loses a share of all connections shows.
const repeatedTries = 16

func isRepeated(way ways.Way) bool { return way.Essential && way.Kind.IsClusterIP() }

func protocolOf(way ways.Way) Protocol {
	switch {
	case way.Kind.IsHealth():
		return HTTP
	case way.Protocol == corev1.ProtocolUDP:
		return DNS
	case way.Essential:
		return Sturdy
	}
	return TCP
}

// source is one client's share of a round of tries. Outside is three, since the machine that reaches a node's ports need
// not be the one that reaches a load balancer.
type source int

const (
	theNode source = iota
	thePod
	toNodePorts
	toHealthPorts
	toBalancers
	sourceCount
)

func sourceOf(way ways.Way) source {
	switch {
	case way.From == ways.FromNode:
		return theNode
	case way.From == ways.FromPod:
		return thePod
	case way.Kind.IsHealth():
		return toHealthPorts
	case way.Kind.IsNodePort():
		return toNodePorts
	}
	return toBalancers
}

// round is tries that are made together: in one round trip to the node, and meanwhile from outside.
type round struct {
	wanted [sourceCount]tryCounts
	// last are made after all others of their source.
	last [sourceCount]tryCounts

	answers   [sourceCount]map[Try][]Answer
	node, pod originReply
}

// tryCounts is tries in the order of their first mention. Ways that share an address, as many do the node's health port,
// share its tries.
type tryCounts struct {
	order []Try
	times map[Try]int
}

func (c *tryCounts) add(try Try, times int) {
	if c.times == nil {
		c.times = map[Try]int{}
	}
	if c.times[try] == 0 {
		c.order = append(c.order, try)
	}
	c.times[try] = max(c.times[try], times)
}

// list has every first try, then every second, so that those of one address are far apart.
func (c *tryCounts) list() []Try {
	var tries []Try
	remaining := slices.Clone(c.order)
	for pass := 1; len(remaining) > 0; pass++ {
		tries = append(tries, remaining...)
		remaining = slices.DeleteFunc(remaining, func(try Try) bool { return c.times[try] <= pass })
	}
	return tries
}

func (r *round) add(way ways.Way, times int) {
	if way.Untried == "" {
		r.wanted[sourceOf(way)].add(Try{protocolOf(way), way.To}, times)
	}
}

func (r *round) tries(from source) []Try {
	return append(r.wanted[from].list(), r.last[from].list()...)
}

func (r *round) record(from source, tries []Try, answers []Answer) {
	r.answers[from] = make(map[Try][]Answer, len(tries))
	for i, answer := range answers {
		r.answers[from][tries[i]] = append(r.answers[from][tries[i]], answer)
	}
}

// prober makes rounds of tries through one node, and remembers which outsiders were of use.
type prober struct {
	Vantage
	outsiders      [sourceCount]string // by name
	apiAddress     netip.AddrPort      // of its Service
	wantsListeners bool
	inRun          bool // the node waits to be put back, and the list may be old
	outage         bool // in a run, the last sweep found that the node serves nothing
}

// run makes the round's tries. It fails only if the node cannot be asked.
func (p *prober) run(ctx context.Context, r *round, pace func(tries int) Pace) error {
	var outside sync.WaitGroup
	defer outside.Wait()
	for _, from := range []source{toNodePorts, toHealthPorts, toBalancers} {
		tries := r.tries(from)
		if len(tries) > 0 {
			outside.Go(func() { r.record(from, tries, p.fromOutside(ctx, from, tries, pace(len(tries)))) })
		}
	}
	request := hostRequest{fromNode: r.tries(theNode), wantsListeners: p.wantsListeners}
	if len(p.Pods) > 0 {
		request.fromPod = r.tries(thePod)
		request.podUID = p.Pods[0].UID
	}
	largest := max(len(request.fromNode), len(request.fromPod))
	if p.Node == nil || largest == 0 {
		return nil
	}
	request.pace = pace(largest)
	reply, err := Host{p.Node}.ask(ctx, request)
	if err != nil {
		return err
	}
	r.node, r.pod = reply.node, reply.pod
	r.record(theNode, request.fromNode, reply.node.answers)
	r.record(thePod, request.fromPod, reply.pod.answers)
	return nil
}

// finding is what the round showed of a way.
func (p *prober) finding(r *round, way ways.Way) Finding {
	finding := Finding{Way: way}
	from := sourceOf(way)
	switch {
	case way.Untried != "":
		finding.State = Skipped
	case way.From != ways.FromOutside && p.Node == nil:
		finding.State = NoShell
	case from == thePod && (len(p.Pods) == 0 || r.pod.gone || r.pod.meshed()):
		finding.State = NoPod
	case from == thePod && r.pod.shut:
		finding.State = NoEntry
	default:
		try := Try{protocolOf(way), way.To}
		answers := r.answers[from][try]
		// Only the node's own tries show that an address is one of its own, as a ClusterIP is under IPVS.
		if slices.Contains(r.answers[theNode][try], Own) {
			answers = replaceAll(answers, Connected, Own)
		}
		finding.judge(answers, try.Protocol != HTTP && try.Protocol != DNS && r.node.listensOn(way.To))
	}
	return finding
}

func replaceAll(answers []Answer, old, replacement Answer) []Answer {
	replaced := slices.Clone(answers)
	for i, answer := range replaced {
		if answer == old {
			replaced[i] = replacement
		}
	}
	return replaced
}

// try gives each way one try, and those that fail a second chance, since one try reaches only one endpoint.
func (p *prober) try(ctx context.Context, list []ways.Way) ([]Finding, error) {
	var first round
	for _, way := range list {
		times := 1
		if isRepeated(way) {
			times = repeatedTries
		}
		first.add(way, times)
	}
	if err := p.run(ctx, &first, func(int) Pace { return brisk() }); err != nil {
		return nil, err
	}

	findings := make([]Finding, len(list))
	var second round
	var again []int
	for i, way := range list {
		findings[i] = p.finding(&first, way)
		if findings[i].tries == 1 && findings[i].good == 0 {
			second.add(way, min(3, max(1, len(way.Endpoints))))
			again = append(again, i)
		}
	}
	p.outage = p.inRun && isOutage(findings)
	if p.outage {
		return findings, nil
	}
	if err := p.run(ctx, &second, gentle); err != nil {
		return nil, err
	}
	for _, i := range again {
		finding := p.finding(&second, list[i])
		if finding.good > 0 {
			findings[i] = finding
		}
	}
	return findings, nil
}

// isOutage reports whether nothing answers the node, not even one of the many tries of the API or DNS.
func isOutage(findings []Finding) bool {
	essentialIsDead := false
	for _, finding := range findings {
		if finding.From != ways.FromNode {
			continue
		}
		if finding.good > 0 {
			return false
		}
		essentialIsDead = essentialIsDead || isRepeated(finding.Way) && finding.State.Fails()
	}
	return essentialIsDead
}

// tryChoosingPod is try for the ways that pick keeps. If the pod turns out to be of no use, as one in a mesh is, the next
// takes its place. With mustAnswer, so does one from which nothing answers, which a NetworkPolicy may have cut off.
func (p *prober) tryChoosingPod(ctx context.Context, services ways.List, pick func(ways.Way) bool, mustAnswer bool) ([]Finding, error) {
	for {
		var list []ways.Way
		for way := range services.At(p.Site()) {
			if pick(way) {
				list = append(list, way)
			}
		}
		findings, err := p.try(ctx, list)
		if err != nil {
			return nil, err
		}
		seen := map[State]bool{}
		for _, finding := range findings {
			if finding.From == ways.FromPod {
				seen[finding.State] = true
			}
		}
		cutOff := mustAnswer && (seen[Dead] || seen[Rejected]) && !slices.ContainsFunc(slices.Collect(maps.Keys(seen)), State.Answered)
		if len(p.Pods) <= 1 || !seen[NoPod] && !cutOff {
			return findings, nil
		}
		p.Pods = p.Pods[1:]
	}
}
