package executor

import (
	"errors"
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// ErrInterrupted is the error of a run that was asked to stop, and did so between nodes.
var ErrInterrupted = errors.New("interrupted")

// Result is what a run did.
type Result struct {
	Cluster Tally
	Hosts   []*HostResult
	Err     error // every failure, as a *multierror.Error
	// Coverage is what the probes proved, or nil if no node was verified.
	Coverage *ways.Coverage
	// Started is false when the run ended before it could change anything.
	Started bool
	// Stopped is set when it ended early on request, and nothing failed.
	Stopped bool
}

// NewResult is the result of doing nothing.
func NewResult(planned *plan.Plan) Result {
	var result Result
	for _, n := range planned.Nodes {
		result.Hosts = append(result.Hosts, &HostResult{Plan: n, Done: len(n.Steps()) == 0})
	}
	return result
}

// Tally counts steps.
type Tally struct{ OK, Changed, Failed int }

// HostResult is what a run did to one host.
type HostResult struct {
	Plan *plan.NodePlan
	Tally
	Done    bool // it is as the plan wanted
	PutBack bool // it failed, and has its old proxy again
	gone    bool // its Node was deleted
	notes   tasks.Notes
}

// Outcome says in a word or two how far the host got.
func (h *HostResult) Outcome() string {
	switch {
	case h.PutBack:
		return "put back"
	case h.Failed > 0:
		return "needs attention"
	case h.Done:
		return "done"
	case h.Changed > 0:
		return "prepared but not reached"
	}
	return "not reached"
}

func (h *HostResult) hasFailed() bool { return h.Failed > 0 }

// StepError is a step that failed.
type StepError struct {
	Host    string // empty for a step on the cluster
	Action  string
	Undoing bool
	Err     error
}

func (e *StepError) Error() string {
	text := fmt.Sprintf("%s: %v", e.Action, e.Err)
	if e.Undoing && e.Host == "" {
		text = "while switching the replacement back: " + text
	} else if e.Undoing {
		text = "while putting the old proxy back: " + text
	}
	if e.Host != "" {
		text = e.Host + ": " + text
	}
	return text
}

func (e *StepError) Unwrap() error { return e.Err }
