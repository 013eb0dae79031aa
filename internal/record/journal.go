package record

import (
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Journal is written before a run touches anything. It lives in Secrets, since pod specs can hold passwords.
type Journal struct {
	Version int `json:"version"`
	// Start has the nodes and switches that the run changes, and all shared objects, as they were.
	Start  layout.Layout `json:"start"`
	Wanted Wanted        `json:"wanted"`
	// Objects and Files are everything that the run may have written, which tells its work from someone else's.
	Objects map[kube.Ref][]kube.Object `json:"objects"`
	Files   map[string]bool            `json:"files"` // by digest
	// Replacement has those of the replacement's own settings that the run may write, as they were.
	Replacement replacement.Values `json:"replacement,omitempty"`
	// Machines has the machine ID of each node in Start, by which a host is followed to a new Node.
	Machines map[types.UID]string `json:"machines,omitempty"`
	Asked    *Asked               `json:"asked,omitempty"` // by the last attempt
}

// NewJournal returns an empty journal.
func NewJournal(wanted Wanted) *Journal {
	return &Journal{
		Version: formatVersion,
		Start: layout.Layout{
			Nodes: map[types.UID]layout.Node{}, Specs: map[string]proxy.Spec{},
			Objects: map[kube.Ref]kube.Object{}, Switches: map[layout.SwitchName]string{},
		},
		Wanted:      wanted,
		Objects:     map[kube.Ref][]kube.Object{},
		Files:       map[string]bool{},
		Replacement: replacement.Values{},
		Machines:    map[types.UID]string{},
	}
}

// Then returns the journal of j followed by later. Where both changed something, the start state is j's: a retry
// must not take the half-migrated cluster for the original.
func (j *Journal) Then(later *Journal) *Journal {
	if j == nil {
		return later
	}
	merged := NewJournal(j.Wanted)
	for _, part := range []*Journal{later, j} {
		maps.Copy(merged.Start.Nodes, part.Start.Nodes)
		maps.Copy(merged.Start.Specs, part.Start.Specs)
		maps.Copy(merged.Start.Objects, part.Start.Objects)
		maps.Copy(merged.Start.Switches, part.Start.Switches)
		maps.Copy(merged.Files, part.Files)
		maps.Copy(merged.Replacement, part.Replacement)
		maps.Copy(merged.Machines, part.Machines)
	}
	// A run that cleans nothing does not read the rules, so only a later one may know that they were clean.
	for uid, n := range later.Start.Nodes {
		start := merged.Start.Nodes[uid]
		start.Clean = start.Clean || n.Clean
		merged.Start.Nodes[uid] = start
	}
	for _, part := range []*Journal{later, j} {
		for ref, written := range part.Objects {
			merged.Start.Objects[ref] = part.Start.Objects[ref]
			for _, object := range written {
				if !slices.ContainsFunc(merged.Objects[ref], object.Equal) {
					merged.Objects[ref] = append(merged.Objects[ref], object)
				}
			}
		}
	}
	maps.DeleteFunc(merged.Start.Objects, func(_ kube.Ref, object kube.Object) bool { return object == nil })
	return merged
}

// checkObjects finds an object that planning could not decode.
func (j *Journal) checkObjects() error {
	var failures []error
	for ref, object := range j.Start.Objects {
		failures = append(failures, layout.Check(ref, object))
	}
	for ref, versions := range j.Objects {
		for _, object := range versions {
			failures = append(failures, layout.Check(ref, object))
		}
	}
	if err := errors.Join(failures...); err != nil {
		return damaged(err)
	}
	return nil
}
