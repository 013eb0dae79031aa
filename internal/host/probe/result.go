package probe

import (
	"fmt"
	"net/netip"
	"slices"
)

// path is one way to a Service.
type path struct {
	service string
	to      netip.AddrPort
	from    string
}

func (p path) String() string { return fmt.Sprintf("%s (%s) from %s", p.service, p.to, p.from) }

// outcome reads as the end of a sentence about a path.
type outcome string

const (
	worked   outcome = "works"
	failed   outcome = "does not answer"
	held     outcome = "may have been answered by a process that listens on that port of the node"
	diverted outcome = "was balanced at its source and never reached the node's port"
)

func judge(connected, isHeld, isDiverted bool) outcome {
	switch {
	case !connected:
		return failed
	case isDiverted:
		return diverted
	case isHeld:
		return held
	default:
		return worked
	}
}

// Result is what one Run saw.
type Result struct{ paths map[path]outcome }

// Worked counts the connections that prove a Service to work.
func (r Result) Worked() int {
	return len(r.describe(func(_ path, o outcome) bool { return o == worked }))
}

// Unproven describes the connections that were made, but prove nothing about the node.
func (r Result) Unproven() []string {
	return r.describe(func(_ path, o outcome) bool { return o == held || o == diverted })
}

// Lost describes what worked in r and no longer does. A path that was not tried again, because its pod has ended, is
// no loss.
func (r Result) Lost(after Result) []string {
	return after.describe(func(p path, now outcome) bool {
		was, tried := r.paths[p]
		return tried && (was != failed && now == failed || was == worked && now == held)
	})
}

func (r Result) describe(keep func(path, outcome) bool) (lines []string) {
	for p, o := range r.paths {
		if keep(p, o) {
			lines = append(lines, p.String()+" "+string(o))
		}
	}
	slices.Sort(lines)
	return lines
}
