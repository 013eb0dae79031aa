// Package record is what the tool stores in the cluster: the wanted state, the runs with their start states, and the
// lock. Any machine that has the inventory can therefore finish or undo a run.
package record

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// formatVersion is the version of the record and of its journals.
const formatVersion = 1

// Record is the ConfigMap kube-system/kpmigrate.
type Record struct {
	Version int    `json:"version"`
	Wanted  Wanted `json:"wanted"`
	Runs    []Run  `json:"runs"` // oldest first
}

// Wanted is what the operator last asked for.
type Wanted struct {
	// Default is the state of unlisted nodes, such as those that join later. Empty means as they are.
	Default layout.State              `json:"default,omitempty"`
	Nodes   map[layout.State][]string `json:"nodes,omitempty"`
	// Owned is set once a version, mode, configuration or patch was declared that the installer cannot hold.
	Owned bool `json:"owned,omitempty"`
	// Before has what each field of the configuration was before a run set it, and Pins the versions that were asked for.
	Before map[string]json.RawMessage `json:"before,omitempty"`
	Pins   []string                   `json:"pins,omitempty"`
	// SetBy says who last changed each of those fields, and the state, mode, version and patches.
	SetBy map[string]Setter `json:"setBy,omitempty"`
	// JobDeclares has a digest of what the CronJob's inventory said of each such setting, at the job's last run.
	JobDeclares map[string]string `json:"jobDeclares,omitempty"`
	// Writer names the installer that writes static manifests.
	Writer string `json:"writer,omitempty"`
	// Unreplaced is set when the operator has accepted that Services stop on the nodes without a proxy.
	Unreplaced bool `json:"unreplaced,omitempty"`
	// WriterOff is set when the operator has said, with --installer-off, that the Writer writes no more.
	WriterOff bool `json:"writerOff,omitempty"`
	// Origin is the run whose start state holds the installer's DaemonSet, while that is retired.
	Origin string `json:"origin,omitempty"`
	// Removals are the runs that removed proxies which are still meant to stay away, oldest first.
	Removals []string `json:"removals,omitempty"`
	// Replacement names the plugin that those nodes rely on, if we recognise it.
	Replacement string `json:"replacement,omitempty"`
	// Behind has the nodes that were passed over, by name, until a run has caught them up.
	Behind map[string]Missed `json:"behind,omitempty"`
}

// States returns the wanted state of each of the nodes.
func (w Wanted) States(nodes []string) map[string]layout.State {
	states := make(map[string]layout.State, len(nodes))
	for _, name := range nodes {
		states[name] = w.Default
	}
	for state, names := range w.Nodes {
		for _, name := range names {
			if _, exists := states[name]; exists {
				states[name] = state
			}
		}
	}
	return states
}

// WithStates stores the state of every node in the cluster. When they all agree, that becomes the default.
func (w Wanted) WithStates(states map[string]layout.State) Wanted {
	distinct := slices.Compact(slices.Sorted(maps.Values(states)))
	if len(distinct) == 1 {
		w.Default = distinct[0]
	} else if w.Default == layout.None && !slices.Contains(distinct, layout.None) {
		w.Default = ""
	}
	w.Nodes = map[layout.State][]string{}
	for _, name := range slices.Sorted(maps.Keys(states)) {
		if state := states[name]; state != w.Default {
			w.Nodes[state] = append(w.Nodes[state], name)
		}
	}
	if !slices.Contains(distinct, layout.None) {
		w.Removals, w.Replacement = nil, ""
	}
	return w
}

// Outcome is how far a run got.
type Outcome string

// The outcomes. A run that was killed stays Running.
const (
	Running     Outcome = "running"
	Failed      Outcome = "failed"
	Stopped     Outcome = "stopped" // on request, between two nodes
	Partial     Outcome = "partial" // it succeeded on the hosts that it was limited to or could reach
	Succeeded   Outcome = "succeeded"
	RollingBack Outcome = "rolling-back"
	RolledBack  Outcome = "rolled-back"
	Found       Outcome = "found" // its journal outlived its record, and serves only to restore a proxy
)

// Unfinished reports whether the next run continues this one.
func (o Outcome) Unfinished() bool { return o != Succeeded && o != RolledBack && o != Found }

// Run is the header of a run or a rollback.
type Run struct {
	ID       string    `json:"id"`
	Number   int       `json:"number"`           // counts up, so that it outlasts pruning
	Undoes   string    `json:"undoes,omitempty"` // set on a rollback
	By       string    `json:"by"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	Summary  string    `json:"summary"`
	Outcome  Outcome   `json:"outcome"`
	Chunks   []string  `json:"chunks,omitempty"` // the Secrets that hold its journal
	Attempts []Attempt `json:"attempts,omitempty"`

	Limited bool `json:"limited,omitempty"` // it covered only some hosts, as a canary does
	// Aims has a hash of each whole change that it makes to a node, such as "to static, in nftables mode".
	Aims []string `json:"aims,omitempty"`
	// Completes is the limited run before it, if the two share an aim. A rollback takes them as one change.
	Completes string `json:"completes,omitempty"`
	// Marks has a hash of each part of those changes, such as "nftables mode". By these a plan sees that it would repeat
	// something that was rolled back, even in the company of other changes.
	Marks []string `json:"marks,omitempty"`

	Unchecked Unchecked `json:"unchecked,omitempty"`

	Remembers      bool `json:"remembers,omitempty"` // a run that continues it inherits its Journal.Asked
	ChangedNothing bool `json:"void,omitempty"`      // it ended early, and left every proxy as it was
}

// InEffect reports whether it is a run that a rollback could undo.
func (r Run) InEffect() bool { return r.Undoes == "" && r.Outcome != RolledBack && r.Outcome != Found }

// LastInEffect returns the newest such run, or nil.
func (r Record) LastInEffect() *Run {
	for i, run := range slices.Backward(r.Runs) {
		if run.InEffect() {
			return &r.Runs[i]
		}
	}
	return nil
}

// ChangeOf returns the run with which a run's change began: its canary, or itself.
func (r Record) ChangeOf(run *Run) *Run {
	for _, earlier := range slices.Backward(r.Runs) {
		if earlier.ID == run.Completes && earlier.InEffect() {
			run = &earlier
		}
	}
	return run
}

// Find returns the run with the ID, or nil.
func (r Record) Find(id string) *Run {
	if i := slices.IndexFunc(r.Runs, func(run Run) bool { return run.ID == id }); i >= 0 {
		return &r.Runs[i]
	}
	return nil
}

// Last returns the newest run of an operator that is not a rollback, or nil.
func (r Record) Last() *Run {
	for i, run := range slices.Backward(r.Runs) {
		if run.Undoes == "" && run.Outcome != Found && !run.Scheduled() {
			return &r.Runs[i]
		}
	}
	return nil
}

// Unfinished returns the run that a retry continues, or nil.
func (r Record) Unfinished() *Run {
	for i, run := range r.Runs {
		if run.Undoes == "" && run.Outcome.Unfinished() {
			return &r.Runs[i]
		}
	}
	return nil
}

// Since returns the run with the ID and all later ones that are still in effect.
func (r Record) Since(id string) []Run {
	start := slices.IndexFunc(r.Runs, func(run Run) bool { return run.ID == id })
	if start < 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.Runs[start:]), func(run Run) bool { return !run.InEffect() })
}
