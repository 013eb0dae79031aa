package record

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"
)

// The record is one ConfigMap, so what it keeps of each run is bounded.
const (
	keptAttempts = 20
	// MaxText is the length of what is kept of a summary or an error. A command gets twice that.
	MaxText = 300
)

// Attempt is one command that worked on a run.
type Attempt struct {
	By        string    `json:"by"`
	APIUser   string    `json:"apiUser,omitempty"` // as the API's audit log has it; By is only what the machine says
	Command   string    `json:"command"`           // without what may be secret
	Reason    string    `json:"reason,omitempty"`
	Scheduled bool      `json:"scheduled,omitempty"` // it came from the CronJob
	Summary   string    `json:"summary"`
	Started   time.Time `json:"started"`
	Ended     time.Time `json:"ended,omitzero"`
	Outcome   Outcome   `json:"outcome"`
	Error     string    `json:"error,omitempty"`  // its first line; the evidence has all of it
	Chunks    []string  `json:"chunks,omitempty"` // the Secrets that hold its evidence
	// Turns has the usual seconds of a node's turn, for each sort that the attempt had.
	Turns map[string]float64 `json:"turns,omitempty"`
}

// NewRunID sorts by time, and is valid in an object's name.
func NewRunID() string { return Now().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4]) }

// Now is the time as the record keeps it.
func Now() time.Time { return time.Now().UTC().Truncate(time.Second) }

func clip(text string, length int) string {
	text, _, _ = strings.Cut(text, "\n")
	if len(text) > length {
		return strings.ToValidUTF8(text[:length], "") + "..."
	}
	return text
}

// Begin returns the record with own as its last entry. That is a run, or a rollback of own.Undoes and of the later runs
// in alsoUndoes. A retry takes up the entry that it continues.
func (r Record) Begin(own Run, attempt Attempt, alsoUndoes []string, wanted Wanted) Record {
	attempt.Command = clip(attempt.Command, 2*MaxText)
	attempt.Summary = clip(attempt.Summary, MaxText)
	attempt.Started = Now()
	attempt.Outcome = Running

	own.By = attempt.By
	own.Started = attempt.Started
	own.Summary = attempt.Summary
	own.Outcome = Running

	r.Runs = slices.Clone(r.Runs)
	r.Wanted = wanted
	// The run that catches up a node which this one passes over is then a part of the same change.
	own.Limited = own.Limited || len(wanted.Behind) > 0
	if own.Undoes != "" {
		undone := r.Find(own.Undoes)
		undone.Outcome = RollingBack
		undone.Remembers = own.Remembers
	}
	// The later runs count as undone at once: their journals are now part of the first run's, which a retry goes by.
	for _, id := range alsoUndoes {
		r.Find(id).Outcome = RolledBack
	}
	continued := func(run Run) bool {
		return run.ID == own.ID || own.Undoes != "" && run.Undoes == own.Undoes && run.Outcome.Unfinished()
	}
	if i := slices.IndexFunc(r.Runs, continued); i >= 0 {
		own = own.continuing(r.Runs[i])
		r.Runs = slices.Delete(r.Runs, i, i+1)
	}
	if own.Completes == "" && own.Undoes == "" && !attempt.Scheduled {
		own.Completes = r.canaryOf(own)
	}
	own.Attempts = append(own.Attempts, attempt)
	if len(own.Attempts) > keptAttempts {
		own.Attempts = slices.Delete(own.Attempts, 1, 2) // the first one stays, since it says who began the run
	}
	r.Runs = append(r.Runs, own)
	return r
}

// continuing keeps what the earlier attempts stand for. If they changed nothing, the run is now about something else.
func (r Run) continuing(earlier Run) Run {
	r.ID = earlier.ID
	r.Number = earlier.Number
	r.By = earlier.By
	r.Started = earlier.Started
	r.Chunks = earlier.Chunks
	r.Unchecked = earlier.Unchecked
	r.Attempts = slices.Clone(earlier.Attempts)
	if !earlier.ChangedNothing {
		r.Summary = earlier.Summary
		r.Aims = earlier.Aims
		r.Completes = earlier.Completes
		r.Limited = r.Limited && earlier.Limited
		r.Marks = slices.Compact(slices.Sorted(slices.Values(slices.Concat(earlier.Marks, r.Marks))))
	}
	return r
}

// canaryOf returns the run before, if that was limited to some hosts and this one carries its change further.
func (r Record) canaryOf(run Run) string {
	r.Runs = slices.DeleteFunc(slices.Clone(r.Runs), Run.Scheduled)
	before := r.LastInEffect()
	if before == nil || !before.Limited {
		return ""
	}
	alike := slices.ContainsFunc(run.Aims, func(aim string) bool { return slices.Contains(before.Aims, aim) })
	onlySharedObjects := len(run.Aims) == 0 && !run.Limited
	if !alike && !onlySharedObjects {
		return ""
	}
	return before.ID
}

// Ending is how an attempt ended.
type Ending struct {
	Outcome  Outcome
	Error    string
	Evidence []string // its chunks
	Wanted   Wanted
	Turns    map[string]float64
	// Passed names the nodes whose steps all succeeded, and Failed has those that failed and were not put back.
	Passed []string
	Failed Unchecked
	// ChangedNothing says that the run has left every proxy as it found it, and Fulfilled that all it asked for is done.
	ChangedNothing, Fulfilled bool
}

// End closes the entry that Begin made.
func (r *Record) End(ending Ending) {
	r.Wanted = ending.Wanted

	own := &r.Runs[len(r.Runs)-1]
	own.Outcome = ending.Outcome
	own.Ended = Now()
	own.ChangedNothing = ending.ChangedNothing
	own.Remembers = own.Remembers && !ending.ChangedNothing && !ending.Fulfilled
	own.Unchecked = own.Unchecked.After(ending.Passed, ending.Failed)

	attempt := &own.Attempts[len(own.Attempts)-1]
	attempt.Turns = ending.Turns
	attempt.Outcome = own.Outcome
	attempt.Ended = own.Ended
	attempt.Error = clip(ending.Error, MaxText)
	attempt.Chunks = ending.Evidence

	if own.Undoes != "" && own.Outcome == Succeeded {
		r.Find(own.Undoes).Outcome = RolledBack
	}
}
