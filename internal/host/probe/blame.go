package probe

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// A path is believed to fail after this many looks in a row. Fewer would blame the node for an endpoint that was
	// just leaving, and more would prolong an outage.
	looks = 3
	// A proxy takes this long to follow a change of endpoints, by default.
	betweenLooks = time.Second

	mostEndpoints = 32
)

// Lost tries again all that r tried, and describes the paths that worked then and do not now. A Service that has
// meanwhile lost its last endpoint does not count, nor one whose back end drops connections at its own address too.
// Gaps are the ways in which fewer paths could be tried than before.
func (r Result) Lost(ctx context.Context, api kube.Reader, v Vantage) (lost, gaps []string, err error) {
	after, err := Run(ctx, v, r.targets())
	if err != nil || len(r.paths) == 0 {
		return nil, nil, err
	}
	gaps = slices.DeleteFunc(after.gaps, func(gap string) bool { return slices.Contains(r.gaps, gap) })
	failing, err := confirm(ctx, v, r.lost(after), func(t Target) (bool, error) {
		from := v.Peer
		if from == nil {
			from = v.Node
		}
		endpoints, err := endpointsOf(ctx, api, t)
		direct, _ := connect(ctx, from, request{sockets: endpoints, tries: tries}) // without it, nothing is excused
		overloaded := slices.ContainsFunc(direct.attempts, func(a attempt) bool { return a.good > 0 && a.bad > 1 })
		return len(endpoints) > 0 && !overloaded, err
	})
	return failing.lines(), gaps, err
}

// Failing describes the paths that fail although each endpoint answers the node at its own address. That rules out the
// back ends, the pod network and network policies, and leaves what carries Services on the node.
func Failing(ctx context.Context, api kube.Reader, v Vantage, targets []Target) ([]string, error) {
	first, err := Run(ctx, v, targets)
	if err != nil {
		return nil, err
	}
	failing, err := confirm(ctx, v, first.where(func(_ path, o outcome) bool { return o.fails() }), func(t Target) (bool, error) {
		endpoints, err := endpointsOf(ctx, api, t)
		if err != nil {
			return false, err
		}
		// As gently as the suspects, or a back end that a burst overflows would excuse a path that is dead.
		direct, err := connect(ctx, v.Node, request{sockets: endpoints, tries: tries, gently: true})
		return len(endpoints) > 0 && !slices.ContainsFunc(direct.attempts, func(a attempt) bool { return judge(a, false, false).fails() }), err
	})
	return failing.lines(), err
}

// confirm keeps the suspects that fail at every look, and whose Service should answer both before and after.
func confirm(ctx context.Context, v Vantage, suspects Result, shouldAnswer func(Target) (bool, error)) (Result, error) {
	v.gently = true
	for look := 1; ; look++ {
		for _, t := range suspects.targets() {
			if look != 1 && look != looks {
				break
			}
			should, err := shouldAnswer(t)
			if err != nil {
				return Result{}, err
			}
			suspects = suspects.where(func(p path, _ outcome) bool { return should || p.target != t })
		}
		if len(suspects.paths) == 0 || look == looks {
			return suspects, nil
		}
		select {
		case <-ctx.Done():
			return Result{}, context.Cause(ctx)
		case <-time.After(betweenLooks):
		}
		again, err := Run(ctx, v, suspects.targets())
		if err != nil {
			return Result{}, err
		}
		suspects = again.where(func(p path, now outcome) bool {
			was, suspected := suspects.paths[p]
			return suspected && (now.fails() || now == was)
		})
	}
}

// endpointsOf lists the ready endpoints as they are now.
func endpointsOf(ctx context.Context, api kube.Reader, t Target) (endpoints []socket, err error) {
	namespace, name, _ := strings.Cut(t.Service, "/")
	query := kube.Query{Kind: kube.EndpointSlices, Namespace: namespace, Labels: discoveryv1.LabelServiceName + "=" + name}
	err = eachEndpoint(ctx, api, query, func(b backend, to netip.AddrPort) {
		if b == (backend{t.Service, t.Port, t.Address.Addr().Is6()}) && len(endpoints) < mostEndpoints {
			endpoints = append(endpoints, socket{to, t.UDP})
		}
	})
	return endpoints, err
}
