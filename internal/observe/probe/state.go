package probe

import (
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// State is what became of a way in one sweep. It is a byte, since a run keeps one for each way of each node.
type State uint8

// The states.
const (
	Skipped State = iota // the way's own Untried says why
	Open
	Shut // it must be closed, and is
	Dead
	Rejected
	Patchy
	WrongStatus
	Held
	Balanced
	NoShell
	NoClient
	NoPod
	NoEntry
	NoOutsider
)

// stateWords has, for each State, the end of a sentence about one way, and why a number of such ways are not proved.
func stateWords(s State) (phrase string, reason ways.Reason) {
	const notNow = ways.Reason("with no answer")
	switch s {
	case Open:
		return "answers", ""
	case Shut:
		return "is closed", ""
	case Dead:
		return "does not answer", notNow
	case Rejected:
		return "does not answer: the connection is refused", notNow
	case Patchy:
		return "answers only some connections", "with only some answers"
	case WrongStatus:
		return "gives the wrong HTTP status", "with the wrong HTTP status"
	case Held:
		return "may be answered by a process on the node", "on a port where a process of the node listens"
	case Balanced:
		return "is balanced at its source", "balanced at the source"
	case NoShell:
		return "cannot be tried without a shell", ways.NoShell
	case NoClient:
		return "cannot be tried: the node has neither perl nor python3", ways.NoClient
	case NoPod:
		return "cannot be tried: the node has no pod to try from", "for want of a pod outside any mesh, with a network of its own"
	case NoEntry:
		return "cannot be tried: nsenter cannot enter the pod's network", "for want of nsenter on the node"
	case NoOutsider:
		return "cannot be tried: no machine outside the node reaches it", "out of reach from outside"
	default:
		return "was not tried", ""
	}
}

// Answered reports whether connections got through, even if that proves little.
func (s State) Answered() bool { return s == Open || s == Patchy || s == Held || s == Balanced }

// Fails reports whether connections were tried, and not enough of them got through.
func (s State) Fails() bool { return s == Dead || s == Rejected || s == Patchy || s == WrongStatus }

// lacksMeans reports whether the way is there, but we have nothing to try it with. A node without pods has no ways from one.
func (s State) lacksMeans() bool {
	return s == NoShell || s == NoClient || s == NoEntry || s == NoOutsider
}

// Finding is a way, and what became of it.
type Finding struct {
	ways.Way
	State State

	good, tries int
}

// Proved reports whether the way was seen to be open, or closed where it must be.
func (f Finding) Proved() bool { return (f.State == Open || f.State == Shut) && !f.Leaks() }

// Leaks reports whether the way is open although it must be closed. That cannot be said of one from outside, since we do not
// know the address that the outsider is seen with.
func (f Finding) Leaks() bool { return f.Closed() && f.State == Open && f.From != ways.FromOutside }

// Reason says why the way is not proved, and is empty if it is.
func (f Finding) Reason() ways.Reason {
	if f.State == Skipped {
		return f.Untried
	}
	if f.Leaks() {
		return "open although loadBalancerSourceRanges shuts the source out"
	}
	_, reason := stateWords(f.State)
	return reason
}

// Phrase ends a sentence that begins with the way.
func (f Finding) Phrase() string {
	if f.Closed() && f.State == Open {
		return "answers, although loadBalancerSourceRanges shuts that source out"
	}
	phrase, _ := stateWords(f.State)
	return phrase
}

func (f Finding) String() string { return f.ID.String() + " " + f.Phrase() }

// Lines describes each finding.
func Lines(findings []Finding) []string {
	var lines []string
	for _, finding := range findings {
		lines = append(lines, finding.String())
	}
	return lines
}

// judge sets the State from the answers to the way's tries. mayBeHeld says that a process on the node listens on its port.
func (f *Finding) judge(answers []Answer, mayBeHeld bool) {
	counts := map[Answer]int{}
	for _, answer := range answers {
		counts[answer]++
		if answer != Untried {
			f.tries++
		}
		if f.wants(answer) {
			f.good++
		}
	}
	// One failure in sixteen is a lost packet. Other ways get too few tries to tell more than whether any got through.
	patchy := isRepeated(f.Way) && f.tries-f.good > 1
	held := mayBeHeld && (f.Kind.IsNodePort() || counts[Own] > 0)
	switch {
	case f.tries == 0 && f.From == ways.FromOutside:
		f.State = NoOutsider
	case f.tries == 0:
		f.State = NoClient
	case f.good == 0 && f.Closed():
		f.State = Shut
	case f.good == 0 && counts[Refused]+counts[Silent] < f.tries:
		f.State = WrongStatus
	case f.good == 0 && counts[Refused] > 0:
		f.State = Rejected
	case f.good == 0:
		f.State = Dead
	case patchy:
		f.State = Patchy
	case f.Closed() && counts[Diverted] > 0:
		f.State = Balanced // a balancer in connect has no source to go by, and the ClusterIP is open to it anyway
	case held && counts[Diverted] == 0:
		f.State = Held
	default:
		f.State = Open
	}
}

// wants reports whether the answer is that of a way that works.
func (f *Finding) wants(answer Answer) bool {
	switch {
	case f.Kind == ways.HealthCheckNodePort && len(f.Endpoints) == 0:
		return answer == "503" // this tells the balancer to keep away from a node without an endpoint
	case f.Kind.IsHealth():
		return answer == "200"
	}
	return answer.connected()
}
