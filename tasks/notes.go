package tasks

import (
	"fmt"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// Note names something that one step learns for a later one on the same node. Notes end with the process, so a run
// that is continued takes them again.
type Note string

// The notes, each with the task that gives it.
const (
	Workloads Note = "what else runs on the node" // NoteWorkloads
	Clock     Note = "the node's clock"           // AwaitKubelet
	Traffic   Note = "which Services work"        // ProbeBefore
)

// Notes holds what the steps so far have learnt.
type Notes struct {
	full       bool
	agents     map[string]bool
	clockAhead time.Duration // the node's, of ours
	traffic    probe.Sweep

	// These have a safe zero value, so no step has to ask for them.
	remotePods []RemotePod // that answered NoteTunnels
	watched    time.Duration
	restarts   *int           // of the new proxy's pod, when it was first seen healthy
	newPID     int            // of the new proxy, as last seen in the wait for its first sync
	labels     *layout.Labels // as this run has last read or written them
	// undisturbed is set while the node is known to have neither our cordon nor a trial pod.
	undisturbed bool
}

// Watched is how long the node was watched for being the first, which a later one is spared.
func (n Notes) Watched() time.Duration { return n.watched }

// CheckOrder fails if a step needs a note that no earlier one gives.
func CheckOrder(steps []Step) error {
	given := map[Note]bool{"": true}
	for _, step := range steps {
		d := step.Describe()
		if !given[d.Needs] {
			return fmt.Errorf("step %q needs to know %s, which no earlier step finds out", d.Action, d.Needs)
		}
		given[d.Gives] = true
	}
	return nil
}
