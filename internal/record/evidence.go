package record

import (
	"context"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Evidence is what one attempt did. It lives in Secrets, as it can be large and quotes logs.
type Evidence struct {
	Version  int            `json:"version"`
	Nodes    []NodeOutcome  `json:"nodes,omitempty"`
	Shared   []string       `json:"shared,omitempty"` // the changes to the cluster's objects
	Error    string         `json:"error,omitempty"`
	Coverage *ways.Coverage `json:"coverage,omitempty"`
}

// NodeOutcome is what an attempt did to one node.
type NodeOutcome struct {
	Host    string       `json:"host"`
	Node    string       `json:"node"`
	Outcome string       `json:"outcome"`
	Before  layout.Proxy `json:"before"`
	After   layout.Proxy `json:"after"`
	Changes []string     `json:"changes,omitempty"` // to its settings, with both values
	Started time.Time    `json:"started,omitzero"`
	Ended   time.Time    `json:"ended,omitzero"`
	Checks  []string     `json:"checks,omitempty"` // the checks and probes that passed, and what they remarked
	Error   string       `json:"error,omitempty"`
}

// SaveEvidence returns the chunks to list in the attempt.
func SaveEvidence(ctx context.Context, api kube.Client, runID string, evidence Evidence) ([]string, error) {
	evidence.Version = formatVersion
	return saveChunks(ctx, api, runID, evidenceType, evidence)
}

// LoadEvidence is empty for an attempt that did not record its end.
func LoadEvidence(ctx context.Context, api kube.Reader, attempt Attempt) (evidence Evidence, err error) {
	if len(attempt.Chunks) > 0 {
		err = loadChunks(ctx, api, attempt.Chunks, &evidence)
	}
	return evidence, err
}
