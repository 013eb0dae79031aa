// Package tasks holds the few kinds of step that every migration is made of. A task is plain data. Applying it looks
// at the real node or cluster first, so it is safe to repeat after a crash or a lost reply.
//
// The package serves the kpmigrate command and is not meant for other programs: its types are made of internal ones.
package tasks

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Task is one thing to do or to wait for.
type Task interface {
	Describe() Description
	// Apply does nothing when the work is already done, and fails when it finds what the plan did not expect.
	Apply(ctx context.Context, env *Env) (changed bool, err error)
}

// ErrSkipped is what Apply returns for a check that could not be made. The run goes on, and does not count it as passed.
// The task says why in a notice.
var ErrSkipped = errors.New("skipped")

// Description is how a task appears in a plan.
type Description struct {
	Action       string      // the same on every host that does the same
	ReadOnly     bool        // a check or a wait
	Writes       []kube.Kind // for the permission check
	Needs, Gives Note
	// Repeated marks a check that the run makes again before it takes on more nodes at once, and before it ends.
	Repeated bool
	// Overlaps marks a short check that may begin with the step before it, if that is Independent.
	Overlaps bool
	// Diff returns masked text, and is nil where there is nothing to compare.
	Diff func() (before, after string)
}

// Step is a task with the reason for it.
type Step struct {
	Task
	Why string
	// Independent lets a check that Overlaps run beside this step, if it comes next. Neither may write a field of Notes
	// that the other uses.
	Independent bool
	// SeesThrough marks a step on the cluster that proves the write before it, such as a switch of Calico's data plane.
	// Like a node in flight, it goes on after Ctrl-C.
	SeesThrough bool
	// Undo runs if a step on the cluster fails. A node's steps are undone by phases.
	Undo []Step
}

// Env is what tasks act on. The steps of one node share one Env, which must be closed after the last.
type Env struct {
	API, Management kube.Client
	Timeout         time.Duration // for each wait
	Notice          func(text string)
	Idle            func()      // says that a long wait begins, which the run can use to get the next node ready
	AwaitTurn       func() bool // returns once the node has its turn, or false if it will get none

	Node        string
	NodeUID     types.UID
	HostName    string
	Host        remote.Runner
	Vantage     probe.Vantage // its Node is nil where there is no shell
	Proof       Proof
	Replacement *replacement.Replacement
	Fleet       Fleet

	// ProvenSpecs holds the specs that have outlived their own probes on some node. A run shares one.
	ProvenSpecs *sync.Map

	Notes
	watchdog watchdog
}

// pollEvery bounds what our own looking adds to the time without a proxy.
const pollEvery = 100 * time.Millisecond

// pauseInHandover is the rest after a look at a node that took so long. Looks start every pollEvery, so one of 30 ms is
// followed by 70. After a slow look the node rests for as long as that took, but never until its watchdog would fire.
func pauseInHandover(look, _ time.Duration) time.Duration {
	return max(pollEvery-look, min(look, hostscript.WatchdogQuiet/4))
}
