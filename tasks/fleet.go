package tasks

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Fleet lets a step on the cluster work on its nodes.
type Fleet struct {
	// On lends out a node's Env. It does nothing for a node that the run has no shell on.
	On    func(node string, work func(*Env))
	Width func(done, total int) int // how many nodes may be disturbed at once
	Forks int
}

// onEach works on those of the nodes that have a shell, side by side, and returns the first error.
func (e *Env) onEach(nodes []string, work func(*Env) error) error {
	return parallel.ForEach(e.Fleet.Forks, nodes, func(node string) (err error) {
		if node == e.Node {
			if e.Vantage.Node == nil {
				return nil
			}
			return work(e)
		}
		e.Fleet.On(node, func(env *Env) {
			err = work(env)
			if err != nil {
				err = fmt.Errorf("%s: %w", env.HostName, err)
			}
		})
		return err
	})
}

// Everywhere makes a check on many nodes, as one step on the cluster.
type Everywhere struct {
	Check Task
	Nodes []string
	// Patience is how long the check may keep failing, where the nodes need a moment to agree.
	Patience time.Duration
}

// Describe implements Task.
func (t Everywhere) Describe() Description {
	return Description{Action: "on each node, " + t.Check.Describe().Action, ReadOnly: true}
}

// Apply implements Task.
func (t Everywhere) Apply(ctx context.Context, env *Env) (bool, error) {
	// One failure decides. Waiting out each other node's patience, a few at a time, would only put the undo off.
	var failed atomic.Bool
	return false, env.onEach(t.Nodes, func(env *Env) error {
		if failed.Load() {
			return nil
		}
		err := wait.Until(ctx, t.Patience, time.Second, func(ctx context.Context) error {
			_, err := t.Check.Apply(ctx, env)
			if err != nil && t.Patience > 0 {
				return wait.Pending(err)
			}
			return err
		})
		if err != nil {
			failed.Store(true)
		}
		return err
	})
}
