package probe

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Comparison is what a change has cost a node.
type Comparison struct {
	// Lost has the ways that are worse than before through the node's fault, or that can no longer be tried. The sweep
	// stops at its first part that has any, so that the node can be put back at once.
	Lost []Finding
	// Accepted has the ways that are worse, and whose loss the operator has accepted.
	Accepted []Finding
	// PodEnded is set if ways were tried from a pod before, and the node has no pod to try from now.
	PodEnded bool
}

// Compare tries again every way that the sweep found open or rightly closed. It calls seen with each way's last state.
func (s Sweep) Compare(ctx context.Context, api kube.Reader, v Vantage, losses ways.Losses, seen func(Finding)) (Comparison, error) {
	p := s.resume(v)
	p.inRun = true
	var comparison Comparison
	for _, part := range s.parts {
		before := map[ways.ID]State{}
		for finding := range part.findings() {
			if finding.State.Answered() || finding.State == Shut {
				before[finding.ID] = finding.State
			} else {
				seen(finding)
			}
		}
		findings, err := p.tryChoosingPod(ctx, part.services, func(way ways.Way) bool { return before[way.ID] != Skipped }, false)
		if err != nil {
			return Comparison{}, err
		}
		var suspects []suspect
		for _, finding := range findings {
			seen(finding)
			comparison.PodEnded = comparison.PodEnded || finding.State == NoPod
			samePlace := finding.From != ways.FromPod || p.podUID() == s.pod
			switch {
			case !worsened(before[finding.ID], finding):
			case losses.Accepts(finding.Service, finding.Kind):
				comparison.Accepted = append(comparison.Accepted, finding)
			default:
				suspects = append(suspects, suspect{Finding: finding, before: before[finding.ID], workedHere: samePlace})
			}
		}
		comparison.Lost, err = p.blame(ctx, api, suspects)
		if err != nil || len(comparison.Lost) > 0 {
			return comparison, err
		}
	}
	return comparison, nil
}
