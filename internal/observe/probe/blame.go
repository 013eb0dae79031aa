package probe

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// A way that fails is only a suspect: its back ends may be dead, full, limiting us, or being replaced. So it is looked at
// again, with its Service as the API has it now, and each look also tries the endpoints at their own addresses. The node is
// blamed only if the way keeps failing more than those direct tries explain.
const (
	// steadyLooks is how many looks in a row must show the fault, with the same endpoints.
	steadyLooks = 2
	// mostLooks ends the wait for a Service whose endpoints never stop changing.
	mostLooks = 5
	// betweenLooks is how long a proxy takes by default to follow a change of endpoints.
	betweenLooks = time.Second

	mostEndpoints = 16 // that are tried directly, for each way
	// leastAlive is the share of endpoints below which the failures of a way say nothing about the node.
	leastAlive = 0.3
	// coincidence is how rarely dead endpoints alone may give a look's result.
	coincidence = 0.002
)

// suspect is a way that seems to be wrong.
type suspect struct {
	Finding
	before State // Skipped if there is no past to compare with
	// workedHere is set if the way answered the same client before.
	workedHere bool

	alive    float64 // the share of its endpoints that answered directly at the last look
	allAlive bool    // every one of them did
	steady   int     // looks in a row that showed the fault
}

// blame returns the suspects that are the node's fault.
func (p *prober) blame(ctx context.Context, api kube.Reader, suspects []suspect) ([]Finding, error) {
	for i := range suspects {
		suspects[i].alive = 1
	}
	if p.outage {
		lost, err := p.confirmOutage(ctx, api, slices.Clone(suspects))
		if err != nil || len(lost) > 0 {
			return lost, err
		}
	}
	for look := 1; len(suspects) > 0; look++ {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(betweenLooks):
		}
		var err error
		// A run's list may be hours old. A check's is fresh, and most of its suspects are behind a NetworkPolicy, which the
		// first look shows without asking the API again for each node.
		if look > 1 || p.inRun {
			suspects, err = p.refresh(ctx, api, suspects)
		}
		if err == nil {
			suspects, err = p.look(ctx, suspects, gentle)
		}
		if err != nil {
			return nil, err
		}
		guilty := slices.DeleteFunc(slices.Clone(suspects), func(s suspect) bool { return !s.convicted(look) })
		// One certain loss is enough to put a node back, and every second more is an outage.
		urgent := p.inRun && len(guilty) > 0
		if len(guilty) == len(suspects) || urgent || look == mostLooks {
			return findingsOf(guilty), nil
		}
	}
	return nil, nil
}

// confirmOutage is the short way for a node that serves nothing, where each second of doubt is one more without Services. One
// look is enough if the API or DNS still gives the node no answer while all its endpoints do. Otherwise the result is empty.
func (p *prober) confirmOutage(ctx context.Context, api kube.Reader, suspects []suspect) ([]Finding, error) {
	suspects, err := p.refresh(ctx, api, suspects)
	if err == nil {
		suspects, err = p.look(ctx, suspects, func(int) Pace { return brisk() })
	}
	if err != nil {
		return nil, err
	}
	certain := slices.DeleteFunc(suspects, func(s suspect) bool { return s.good > 0 || !s.allAlive })
	if !slices.ContainsFunc(certain, func(s suspect) bool { return isRepeated(s.Way) && s.From == ways.FromNode }) {
		return nil, nil
	}
	return findingsOf(certain), nil
}

func findingsOf(suspects []suspect) []Finding {
	var findings []Finding
	for _, s := range suspects {
		findings = append(findings, s.Finding)
	}
	return findings
}

// convicted also wants the last look to have had enough tries, in case fewer endpoints were alive than expected.
func (s suspect) convicted(look int) bool {
	enough := s.tries == 0 || s.tries >= s.triesNeeded()
	// A cloud's balancer may have taken the node out while it had no proxy, and needs some seconds to take it back.
	steady := s.steady >= steadyLooks && sourceOf(s.Way) != toBalancers
	return enough && (steady || look == mostLooks)
}

// refresh reads the suspects' Services again, and drops the ways that are gone or have lost their last endpoint.
func (p *prober) refresh(ctx context.Context, api kube.Reader, suspects []suspect) ([]suspect, error) {
	var names []string
	for _, s := range suspects {
		names = append(names, s.Service)
	}
	slices.Sort(names)
	services, err := ways.ReadNamed(ctx, api, slices.Compact(names))
	if err != nil {
		return nil, err
	}
	current := map[ways.ID]ways.Way{}
	for way := range services.At(p.Site()) {
		current[way.ID] = way
	}
	var kept []suspect
	for _, s := range suspects {
		way, exists := current[s.ID]
		// A way that has become optional has lost the node's last endpoint of a Local policy.
		if !exists || way.Untried != "" || way.Optional && !s.Optional {
			continue
		}
		if !sameEndpoints(way.Endpoints, s.Endpoints) {
			s.steady = 0
		}
		s.Way = way
		kept = append(kept, s)
	}
	return kept, nil
}

func sameEndpoints(a, b []ways.Endpoint) bool {
	inA := make(map[ways.Endpoint]bool, len(a))
	for _, endpoint := range a {
		inA[endpoint] = true
	}
	return len(a) == len(b) && !slices.ContainsFunc(b, func(endpoint ways.Endpoint) bool { return !inA[endpoint] })
}

// look tries the suspects and their endpoints once more, and keeps those that are still unexplained.
func (p *prober) look(ctx context.Context, suspects []suspect, pace func(tries int) Pace) ([]suspect, error) {
	var r round
	for _, s := range suspects {
		r.add(s.Way, s.triesNeeded())
		// The direct tries come last. A back end that limits each source then fails them too, if it failed the way's.
		for _, from := range s.directSources() {
			for _, try := range s.directTries() {
				r.last[from].add(try, s.directTimes())
			}
		}
	}
	if err := p.run(ctx, &r, pace); err != nil {
		return nil, err
	}
	var kept []suspect
	for _, s := range suspects {
		s.Finding = p.finding(&r, s.Way)
		if !worsened(s.before, s.Finding) && !isWrong(s.Finding) {
			continue
		}
		failed := s.State.Fails() || s.State == Shut
		if failed && !s.Kind.IsHealth() && s.explainedByEndpoints(&r) {
			continue
		}
		s.steady++
		kept = append(kept, s)
	}
	return kept, nil
}

// triesNeeded is how many tries must all fail before dead endpoints cannot be the reason.
func (s suspect) triesNeeded() int {
	switch {
	case isRepeated(s.Way):
		return 2 * repeatedTries // with half as many, a node that loses every second connection passes one look in a hundred
	case s.alive == 1:
		return 2
	}
	return int(math.Ceil(math.Log(coincidence*coincidence) / math.Log(1-s.alive)))
}

// directSources are the places whose address the endpoints may see as the way's source. All but a pod's connections to a
// ClusterIP may be masqueraded, and nothing outside can reach a pod.
func (s suspect) directSources() []source {
	switch {
	case s.Kind.IsHealth():
		return nil
	case s.From != ways.FromPod:
		return []source{theNode}
	case s.Kind.IsClusterIP():
		return []source{thePod}
	}
	return []source{theNode, thePod}
}

func (s suspect) directTries() []Try {
	var tries []Try
	stride := (len(s.Endpoints) + mostEndpoints - 1) / mostEndpoints
	for i := 0; i < len(s.Endpoints); i += stride {
		tries = append(tries, Try{protocolOf(s.Way), s.Endpoints[i].Address})
	}
	return tries
}

// directTimes is more for the API and DNS, to see whether they drop a share of their connections by themselves.
func (s suspect) directTimes() int {
	if isRepeated(s.Way) {
		return max(2, repeatedTries/len(s.directTries()))
	}
	return 1
}

// explainedByEndpoints reports whether the direct tries of the round account for the way's failures. It sets s.alive.
func (s *suspect) explainedByEndpoints(r *round) bool {
	alive, flaky, known := s.aliveShare(r)
	s.allAlive = known && alive == 1
	switch {
	case !known:
		// Without a shell or a client, all that we know is that the API calls the endpoints ready.
		s.alive = 0.5
		return !s.before.Answered() || s.good > 0
	case alive == 0 && s.Essential && s.workedHere:
		// The API and DNS do not all die while the API calls them ready. The change has cut the node off from them.
		return s.good > 0
	case alive < leastAlive:
		return true
	case s.Sticky && alive < 1:
		return true // each try went to the same endpoint, which may be a dead one
	}
	s.alive = alive
	if !isRepeated(s.Way) {
		return false
	}
	expected := 0.98 * alive // a little is always lost
	if flaky {
		expected = alive / 2
	}
	return atMost(s.good, s.tries, expected) > coincidence
}

// aliveShare is the share of direct tries that got through, from the source that did worst. flaky says that some endpoint
// answered only a part of its tries.
func (s *suspect) aliveShare(r *round) (alive float64, flaky, known bool) {
	alive = 1
	for _, from := range s.directSources() {
		good, tries := 0, 0
		for _, try := range s.directTries() {
			endpoint := Finding{Way: s.Way}
			endpoint.judge(r.answers[from][try], false)
			good += endpoint.good
			tries += endpoint.tries
			flaky = flaky || endpoint.good > 0 && endpoint.good < endpoint.tries
		}
		if tries == 0 {
			return 0, false, false
		}
		alive = min(alive, float64(good)/float64(tries))
	}
	return alive, flaky, true
}

// atMost is the probability of no more than so many successes in some tries, each of which has the same chance.
func atMost(successes, tries int, chance float64) float64 {
	sum, combinations := 0.0, 1.0
	for k := 0; k <= successes; k++ {
		sum += combinations * math.Pow(chance, float64(k)) * math.Pow(1-chance, float64(tries-k))
		combinations = combinations * float64(tries-k) / float64(k+1)
	}
	return sum
}
