package probe

import (
	"context"
	"iter"
	"net/netip"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Sweep is what became of the ways through one node. It holds a byte for each way, and the rest is made again from the list.
type Sweep struct {
	parts     []sweptPart
	pod       string              // the UID of the one that was tried from
	outsiders [sourceCount]string // those that got through
}

type sweptPart struct {
	services ways.List
	site     ways.Site
	states   []State // in the order of services.At(site)
}

// parts splits the Services so that a data plane which serves nothing is found out in a second, and not after ten
// thousand time-outs: first the essential ones with a few others, and then the rest in large pieces.
func parts(services ways.List) []ways.List {
	const few, many = 100, 2500
	var first, rest []*ways.Service
	for _, service := range services.Services {
		if service.IsEssential() || len(first) < few {
			first = append(first, service)
		} else {
			rest = append(rest, service)
		}
	}
	lists := []ways.List{{Services: first}}
	for piece := range slices.Chunk(rest, many) {
		lists = append(lists, ways.List{Services: piece})
	}
	return lists
}

func newProber(v Vantage, services ways.List) *prober {
	p := &prober{Vantage: v, wantsListeners: true}
	api := services.Find(ways.APIService)
	if api != nil && len(api.Ports) > 0 {
		p.apiAddress = netip.AddrPortFrom(api.ClusterIPs[0], api.Ports[0].Number)
	}
	return p
}

// resume returns a prober that tries from the same places as the sweep did, where they still exist.
func (s Sweep) resume(v Vantage) *prober {
	var first ways.List
	if len(s.parts) > 0 {
		first = s.parts[0].services
	}
	p := newProber(v, first)
	p.outsiders = s.outsiders
	p.Vantage = v.Preferring(s.pod)
	return p
}

// Take tries every way into the Services through one node. A connection that fails is a result. A node that cannot be
// asked is an error.
func Take(ctx context.Context, v Vantage, services ways.List) (Sweep, error) {
	p := newProber(v, services)
	var sweep Sweep
	for i, part := range parts(services) {
		findings, err := p.tryChoosingPod(ctx, part, func(ways.Way) bool { return true }, i == 0)
		if err != nil {
			return Sweep{}, err
		}
		states := make([]State, len(findings))
		for i, finding := range findings {
			states[i] = finding.State
		}
		sweep.parts = append(sweep.parts, sweptPart{services: part, site: p.Site(), states: states})
	}
	sweep.pod = p.podUID()
	sweep.outsiders = p.outsiders
	return sweep, nil
}

func (p *prober) podUID() string {
	if len(p.Pods) == 0 {
		return ""
	}
	return p.Pods[0].UID
}

func (part sweptPart) findings() iter.Seq[Finding] {
	return func(yield func(Finding) bool) {
		i := 0
		for way := range part.services.At(part.site) {
			if !yield(Finding{Way: way, State: part.states[i]}) {
				return
			}
			i++
		}
	}
}

// Findings yields every way with its state.
func (s Sweep) Findings() iter.Seq[Finding] {
	return func(yield func(Finding) bool) {
		for _, part := range s.parts {
			for finding := range part.findings() {
				if !yield(finding) {
					return
				}
			}
		}
	}
}

// Essentials is the sweep as if only the API's Service and DNS had been tried.
func (s Sweep) Essentials() Sweep {
	if len(s.parts) == 0 {
		return s
	}
	first := s.parts[0] // it has them all
	first.states = nil
	for finding := range s.parts[0].findings() {
		state := Skipped
		if finding.Essential {
			state = finding.State
		}
		first.states = append(first.states, state)
	}
	s.parts = []sweptPart{first}
	return s
}

// Any reports whether some way's state matches.
func (s Sweep) Any(matches func(State) bool) bool {
	return slices.ContainsFunc(s.parts, func(part sweptPart) bool { return slices.ContainsFunc(part.states, matches) })
}

// Pod is the UID of the pod that was tried from, if there was one.
func (s Sweep) Pod() string { return s.pod }

// Earlier is a sweep of another day. The zero value knows nothing.
type Earlier struct {
	State func(ways.ID) State // Skipped for a way that it lacks
	Pod   string
}

// Faults lists the ways that are wrong through the node's own fault. expected says which of them the node's data plane is
// set to serve. A way that answered earlier must still answer. Without such a past, the ways that some healthy nodes lack are
// no fault, and neither is silence towards the outside, which a firewall also causes.
func (s Sweep) Faults(ctx context.Context, api kube.Reader, v Vantage, expected func(ways.Way) bool, earlier Earlier) ([]Finding, error) {
	// Another pod may have another NetworkPolicy, but Take chooses one from which something answers if it can.
	samePod := s.pod == earlier.Pod || !s.podHasAnswers()
	var suspects []suspect
	for finding := range s.Findings() {
		before := Skipped
		if earlier.State != nil {
			before = earlier.State(finding.ID)
		}
		if worsened(before, finding) || isWrong(finding) && expected(finding.Way) {
			sameClient := finding.From != ways.FromPod || samePod
			suspects = append(suspects, suspect{Finding: finding, before: before, workedHere: before.Answered() && sameClient})
		}
	}
	return s.resume(v).blame(ctx, api, suspects)
}

func (s Sweep) podHasAnswers() bool {
	for finding := range s.Findings() {
		if finding.From == ways.FromPod && finding.State.Answered() {
			return true
		}
	}
	return false
}

// isWrong reports whether the way is as no healthy node would have it.
func isWrong(f Finding) bool {
	switch {
	case f.Optional:
		return false
	case f.Closed():
		return f.Leaks()
	case f.From == ways.FromOutside:
		return f.State == Rejected || f.State == WrongStatus
	}
	return f.State.Fails()
}

// worsened reports whether the way has lost what it had before, or can no longer be shown to have it.
func worsened(before State, now Finding) bool {
	switch {
	case before == Shut:
		return now.State == Open
	case !before.Answered():
		return false
	case now.Closed() && now.From != ways.FromOutside:
		return false // it was open by mistake
	}
	return now.State.Fails() || now.State == Shut || now.State.lacksMeans()
}

// Glance is what a few tries from one node showed.
type Glance struct {
	Open    int
	Failing []Finding // those that are the node's fault
}

// Tally is nil if nothing was tried.
func (g Glance) Tally() *ways.Tally {
	if g.Open+len(g.Failing) == 0 {
		return nil
	}
	return &ways.Tally{Open: g.Open, Dead: len(g.Failing)}
}

// TakeGlance is Take and Faults for what every look at a node can afford: a few ways, from the node alone.
// expected says which ways the node's data plane is set to serve.
func TakeGlance(ctx context.Context, api kube.Reader, v Vantage, services ways.List, expected func(ways.Way) bool) (Glance, error) {
	p := &prober{Vantage: v}
	pick := func(way ways.Way) bool { return way.From == ways.FromNode && !way.Optional && expected(way) }
	findings, err := p.tryChoosingPod(ctx, services, pick, false)
	if err != nil {
		return Glance{}, err
	}
	var glance Glance
	var suspects []suspect
	for _, finding := range findings {
		if finding.State == Open {
			glance.Open++
		}
		if isWrong(finding) {
			suspects = append(suspects, suspect{Finding: finding})
		}
	}
	glance.Failing, err = p.blame(ctx, api, suspects)
	return glance, err
}

// StaysSilent reports whether some way into the Services gives the node no answer at all. It does not ask whose fault that is.
func StaysSilent(ctx context.Context, v Vantage, services ways.List) (bool, error) {
	p := &prober{Vantage: v}
	findings, err := p.tryChoosingPod(ctx, services, func(way ways.Way) bool { return way.From == ways.FromNode }, false)
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.State == Dead || f.State == Rejected }), err
}
