package probe

import (
	"fmt"
	"maps"
	"slices"
)

// path is one way to a Service.
type path struct {
	target Target
	to     socket
	from   string
}

func (p path) String() string {
	if p.to.udp {
		return fmt.Sprintf("%s (%s, UDP) from %s", p.target.Service, p.to.AddrPort, p.from)
	}
	return fmt.Sprintf("%s (%s) from %s", p.target.Service, p.to.AddrPort, p.from)
}

// outcome reads as the end of a sentence about a path.
type outcome string

const (
	worked   outcome = "works"
	failed   outcome = "does not answer"
	patchy   outcome = "answers only some connections"
	held     outcome = "may have been answered by a process that listens on that port of the node"
	diverted outcome = "was balanced at its source and never reached the node's port"
)

func (o outcome) fails() bool { return o == failed || o == patchy }

func judge(a attempt, isHeld, isDiverted bool) outcome {
	switch {
	case a.good == 0:
		return failed
	case a.bad > 1:
		return patchy
	case isDiverted:
		return diverted
	case isHeld:
		return held
	default:
		return worked
	}
}

// Result is what one Run saw.
type Result struct {
	paths map[path]outcome
	gaps  []string // the kinds of path that could not be tried, each with the reason
}

// Worked counts the paths that prove a Service to work.
func (r Result) Worked() int {
	return len(r.where(func(_ path, o outcome) bool { return o == worked }).paths)
}

// Failed reports whether any path did.
func (r Result) Failed() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.paths)), outcome.fails)
}

// Unproven describes what a later Run could not be compared with.
func (r Result) Unproven() []string {
	return slices.Concat(r.gaps, r.where(func(_ path, o outcome) bool { return o != worked }).lines())
}

// lost is what worked in r and no longer does. A path that was not tried again, because its pod has ended, is no loss.
func (r Result) lost(after Result) Result {
	return after.where(func(p path, now outcome) bool {
		was, tried := r.paths[p]
		return tried && (!was.fails() && now.fails() || was == worked && now == held)
	})
}

func (r Result) where(keep func(path, outcome) bool) Result {
	paths := maps.Clone(r.paths)
	maps.DeleteFunc(paths, func(p path, o outcome) bool { return !keep(p, o) })
	return Result{paths: paths}
}

func (r Result) targets() (targets []Target) {
	for p := range r.paths {
		if !slices.Contains(targets, p.target) {
			targets = append(targets, p.target)
		}
	}
	return targets
}

func (r Result) lines() (lines []string) {
	for p, o := range r.paths {
		lines = append(lines, p.String()+" "+string(o))
	}
	slices.Sort(lines)
	return lines
}
