package record

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// The record is one ConfigMap, so it keeps only a sample of what failed.
const (
	mostUncheckedNodes = 50
	mostLostWays       = 10
)

// Unchecked has the nodes that failed in a run and were not put back, by name, with the ways into Services that each
// lost. Such a node may look finished to the next attempt, which must check it before the run counts as a success.
type Unchecked map[string][]ways.ID

// After returns the nodes that are still unchecked after an attempt in which some passed, and some failed.
func (u Unchecked) After(passed []string, failed Unchecked) Unchecked {
	after := Unchecked{}
	maps.Copy(after, u)
	for _, name := range passed {
		delete(after, name)
	}
	for _, name := range slices.Sorted(maps.Keys(failed)) {
		lost := slices.Clone(after[name])
		for _, way := range failed[name] {
			if len(lost) < mostLostWays && !slices.Contains(lost, way) {
				lost = append(lost, way)
			}
		}
		_, listed := after[name]
		if listed || len(after) < mostUncheckedNodes {
			after[name] = lost
		}
	}
	return after
}
