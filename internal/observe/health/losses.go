package health

import (
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// lostWays are those that a Verdict is about. One without a Service stands for every way of its kind.
type lostWays struct{ ids []ways.ID }

// JudgeTraffic is the whole verdict on a node that should run no proxy.
func JudgeTraffic(failing []probe.Finding) Verdict {
	return JudgeWays("Services fail although their endpoints answer", failing)
}

// JudgeWays is the verdict that these ways are wrong. what begins its sentence.
func JudgeWays(what string, wrong []probe.Finding) Verdict {
	if len(wrong) == 0 {
		return Verdict{}
	}
	// The sentence has room for only a few ways, so each Service is named once before any is named twice.
	var firsts, others []probe.Finding
	named := map[string]bool{}
	lost := &lostWays{}
	for _, finding := range wrong {
		if named[finding.Service] {
			others = append(others, finding)
		} else {
			firsts = append(firsts, finding)
		}
		named[finding.Service] = true
		lost.ids = append(lost.ids, finding.ID)
	}
	verdict := fault(Traffic, "%s: %s", what, display.Phrases(probe.Lines(append(firsts, others...))))
	verdict.lost = lost
	return verdict
}

// AcceptedBy reports whether the operator has accepted all that the fault is about.
func (v Verdict) AcceptedBy(losses ways.Losses) bool {
	if v.lost == nil {
		return v.Acceptable() && losses.All
	}
	return !slices.ContainsFunc(v.lost.ids, func(id ways.ID) bool { return !losses.Accepts(id.Service, id.Kind) })
}

// Allowance is the narrowest value of --allow that accepts the fault, after the trap's name: a few Services, or else the kinds
// of way. It is empty for a fault that only the bare trap accepts.
func (v Verdict) Allowance() string {
	const mostServices = 3
	if v.lost == nil {
		return ""
	}
	var services, kinds []string
	for _, id := range v.lost.ids {
		services = append(services, id.Service)
		kinds = append(kinds, string(id.Kind))
	}
	names := slices.Compact(slices.Sorted(slices.Values(services)))
	if len(names) > mostServices || names[0] == "" {
		names = slices.Compact(slices.Sorted(slices.Values(kinds)))
	}
	return "=" + strings.Join(names, ",")
}

// LostWays lists the ways that the fault is about, if it is about any.
func (v Verdict) LostWays() []ways.ID {
	if v.lost == nil {
		return nil
	}
	return v.lost.ids
}

// Naming adds the Services' names to a fault that closes every NodePort, such as a nodePortAddresses that matches no
// address. Such a fault is found in the proxy's settings, which name no Service.
func (v Verdict) Naming(services ways.List) Verdict {
	if !slices.Contains(v.LostWays(), ways.ID{Kind: ways.NodePort}) {
		return v
	}
	names := services.Where((*ways.Service).HasNodePort).Names()
	if len(names) > 0 {
		v.Fault += ". That closes the NodePorts of " + display.Phrases(names)
	}
	return v
}
