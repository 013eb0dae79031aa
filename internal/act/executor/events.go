package executor

import "time"

// EventKind says what happened.
type EventKind string

// The kinds of event. Each Started is followed by OK, Changed, Skipped or Failed.
const (
	Begin    EventKind = "begin" // Total is set
	Started  EventKind = "started"
	OK       EventKind = "ok"
	Changed  EventKind = "changed"
	Skipped  EventKind = "skipped" // a check that could not be made
	Failed   EventKind = "failed"
	Notice   EventKind = "notice"
	HostDone EventKind = "done" // one of Total, whatever its outcome
)

// Event is one moment of a run.
type Event struct {
	Kind    EventKind
	Host    string // empty for the cluster
	Text    string
	Undoing bool
	Check   bool // the step only looks
	Took    time.Duration
	Err     error
	Total   int
}

func (r *run) report(event Event) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.note(event)
	r.Report(event)
}
