package record

import "slices"

// Canaries lists the runs that changed the proxies of only some hosts, and whose change no run on all hosts has carried
// on since. The newest comes first.
func (r Record) Canaries() []*Run {
	var canaries []*Run
	var carriedOn []string
	for i, run := range slices.Backward(r.Runs) {
		switch {
		case !run.InEffect() || run.Outcome.Unfinished():
		case !run.Limited:
			carriedOn = append(carriedOn, run.Aims...)
		case run.Scheduled(): // its limit is the job's whole scope
		case slices.ContainsFunc(run.Aims, func(aim string) bool { return !slices.Contains(carriedOn, aim) }):
			canaries = append(canaries, &r.Runs[i])
		}
	}
	return canaries
}

// Missed is what a node lacks because it was not ready when the others changed. The first run after its return gives it
// that, with no flag. A change of form is not here but among the wanted states.
type Missed struct {
	Spec string `json:"spec,omitempty"` // the proxy that its peers got
	// Replacement and EnableReplacement are the flags of a removal that it missed.
	Replacement       string `json:"replacement,omitempty"`
	EnableReplacement bool   `json:"enableReplacement,omitempty"`
}
