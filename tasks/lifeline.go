package tasks

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// StartLifelines gives each node a hostscript.Lifeline, before Felix is switched to eBPF.
type StartLifelines struct {
	Nodes []string
	// Landmarks lists, for each node, ports of other machines by which it can tell that its network works.
	Landmarks map[string][]probe.Try
}

// Describe implements Task.
func (StartLifelines) Describe() Description {
	return Description{Action: "on each node, start a lifeline, which detaches Felix's programs if they cut the node off"}
}

// Apply implements Task.
func (t StartLifelines) Apply(ctx context.Context, env *Env) (bool, error) {
	return true, env.onEach(t.Nodes, func(env *Env) error {
		err := hostscript.ErrNoLandmark
		if len(t.Landmarks[env.Node]) > 0 {
			err = hostscript.StartLifeline(ctx, env.Host, probe.Lifeline(t.Landmarks[env.Node]))
		}
		if errors.Is(err, hostscript.ErrNoLandmark) {
			env.Notice("this node has no lifeline, since " + err.Error())
			return nil
		}
		return err
	})
}

// EndLifelines ends them.
type EndLifelines struct {
	Nodes []string
	// UnlessFired fails if one has fired. The probes may have passed all the same, through kube-proxy's rules.
	UnlessFired bool
}

// Describe implements Task.
func (t EndLifelines) Describe() Description {
	if t.UnlessFired {
		return Description{Action: "stop the lifelines, unless one was needed"}
	}
	return Description{Action: "stop the lifelines"}
}

// Apply implements Task.
func (t EndLifelines) Apply(ctx context.Context, env *Env) (bool, error) {
	var changed atomic.Bool
	err := env.onEach(t.Nodes, func(env *Env) error {
		ended, err := hostscript.EndLifeline(ctx, env.Host, t.UnlessFired)
		if ended {
			changed.Store(true)
		}
		return err
	})
	return changed.Load(), err
}
