package probe

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
)

// fromOutside has the first outsider that gets through make the tries. That one is asked first from then on, and believed
// even if nothing answers it any more. The result is nil if no outsider could try at all.
func (p *prober) fromOutside(ctx context.Context, to source, tries []Try, pace Pace) []Answer {
	var failed []Answer
	for _, outsider := range p.candidates(to) {
		if outsider.Role >= SpareHost && slices.Contains(failed, Refused) {
			break // the node has been reached, and one more machine would be told the same
		}
		known := outsider.Name == p.outsiders[to]
		answers, usable := p.askOutsider(ctx, outsider, to, tries, pace)
		switch {
		case !usable:
		case known || slices.ContainsFunc(answers, Answer.connected):
			p.outsiders[to] = outsider.Name
			return answers
		case slices.Contains(answers, Refused):
			failed = answers
		}
	}
	return failed
}

func (p *prober) candidates(to source) []Outsider {
	candidates := slices.DeleteFunc(slices.Clone(p.Outsiders), func(outsider Outsider) bool {
		if to == toBalancers {
			return outsider.Role != Stranger
		}
		return outsider.Role == HealthOnly && to != toHealthPorts
	})
	rank := func(outsider Outsider) Role {
		if outsider.Name == p.outsiders[to] {
			return -1
		}
		return outsider.Role
	}
	slices.SortStableFunc(candidates, func(a, b Outsider) int { return cmp.Compare(rank(a), rank(b)) })
	return candidates
}

// askOutsider reports false for one that cannot be asked, or whose connections do not come to the node from outside.
func (p *prober) askOutsider(ctx context.Context, outsider Outsider, to source, tries []Try, pace Pace) (answers []Answer, usable bool) {
	asked := slices.Clip(tries)
	if outsider.Role == Stranger && outsider.Name != p.outsiders[to] {
		asked = append(asked, p.mustFail(to)...)
	}
	answers, err := outsider.Connect(ctx, asked, pace)
	if err != nil {
		return nil, false
	}
	answers, controls := answers[:len(tries)], answers[len(tries):]
	isTheNode := outsider.Role == Stranger && slices.Contains(answers, Own)
	inside := isTheNode || slices.Contains(answers, Diverted) || slices.ContainsFunc(controls, Answer.connected)
	// An address that a peer has too, such as an anycast one, does not lead it to the node.
	answers = replaceAll(answers, Own, Untried)
	tried := slices.ContainsFunc(answers, func(answer Answer) bool { return answer != Untried })
	return answers, tried && !inside
}

// mustFail lists tries that no machine outside gets through. One that reaches the API's ClusterIP is a node or a pod, and
// balances a load balancer's address by itself. One that reaches port 1 is behind a VPN client that answers every SYN.
func (p *prober) mustFail(to source) []Try {
	switch {
	case to == toBalancers && p.apiAddress.IsValid():
		return []Try{{Sturdy, p.apiAddress}}
	case to == toNodePorts:
		return []Try{{TCP, netip.AddrPortFrom(p.Addresses[0], 1)}}
	}
	return nil
}
