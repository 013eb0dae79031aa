package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// onHost lends out an Env whose every script is fenced.
func (r *run) onHost(host *HostResult, work func(*tasks.Env) bool) (succeeded bool) {
	n := host.Plan.Node
	env := r.newEnv(n.DisplayName())
	env.Node, env.NodeUID = n.Name, n.UID
	env.Vantage.Addresses = n.IPs()
	env.Notes = host.notes
	r.Visit(*n.Host, func(runner remote.Runner) {
		env.Host = hostscript.Fenced(runner, r.lock.Fence, r.lock.Held)
		if !n.APIOnly() {
			env.Vantage.Node = runner
		}
		defer env.Close()
		succeeded = work(env)
	})
	host.notes = env.Notes
	return succeeded
}

func withShells(hosts []*HostResult) map[string]*HostResult {
	shells := map[string]*HostResult{}
	for _, host := range hosts {
		n := host.Plan.Node
		if n.Seen != nil && !n.APIOnly() && !n.LeftAlone() {
			shells[n.Name] = host
		}
	}
	return shells
}

// onNode is for a step on the cluster that has work on its nodes.
func (r *run) onNode(name string, work func(*tasks.Env)) {
	host := r.shells[name]
	if host == nil {
		return
	}
	r.onHost(host, func(env *tasks.Env) bool {
		r.equipProbe(env, host)
		work(env)
		return true
	})
}

// steps stops at the first that fails. A Node that is deleted meanwhile counts as done.
func (r *run) steps(ctx context.Context, env *tasks.Env, host *HostResult, steps []tasks.Step, undoing bool) error {
	steps = slices.Clone(steps) // a check with a head start takes the place of the plan's
	for i := range steps {
		if host.gone {
			return nil
		}
		overlaps := steps[i].Independent && i+1 < len(steps) && steps[i+1].Describe().Overlaps
		if overlaps {
			check := startEarly(ctx, env, steps[i+1].Task)
			defer check.wait()
			steps[i+1].Task = check
		}
		err := r.apply(ctx, env, steps[i], &host.Tally, undoing)
		if errors.Is(err, tasks.ErrNodeGone) {
			host.gone = true
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) early(ctx context.Context, host *HostResult) bool {
	n := host.Plan.Node
	// A run whose lock we took may wake up, and turn to a host on which we have no step. Each must know of us.
	followsAnother := r.Lease.Holder() != "" || r.world.Record.Unfinished() != nil
	claims := followsAnother && !n.APIOnly()
	if n.Seen == nil || !claims && len(host.Plan.Early) == 0 {
		return true
	}
	return r.onHost(host, func(env *tasks.Env) bool {
		if claims {
			err := hostscript.Claim(ctx, env.Host)
			if err != nil {
				env.Notice("could not fence off the earlier run: " + err.Error())
			}
		}
		return r.steps(ctx, env, host, host.Plan.Early, false) == nil
	})
}

func (r *run) late(ctx context.Context, host *HostResult) bool {
	if len(host.Plan.Late) == 0 {
		return true
	}
	return r.onHost(host, func(env *tasks.Env) bool {
		return r.steps(ctx, env, host, host.Plan.Late, false) == nil
	})
}

// migrate takes a node through its runbook, and reports whether it got to the end.
func (r *run) migrate(ctx context.Context, host *HostResult, t turn) bool {
	if host.hasFailed() { // in its early steps, which a rollback goes past
		return false
	}
	host.Done = r.onHost(host, func(env *tasks.Env) bool {
		r.equipProbe(env, host)
		env.Idle, env.AwaitTurn = t.idle, t.await
		return r.phases(ctx, env, host, t)
	})
	if t.await() {
		r.report(Event{Kind: HostDone, Host: host.Plan.Node.DisplayName()})
	}
	r.announce(ctx, host)
	return host.Done
}

func (r *run) phases(ctx context.Context, env *tasks.Env, host *HostResult, t turn) bool {
	for i, phase := range host.Plan.Phases {
		err := r.steps(ctx, env, host, phase.Steps[:phase.Ahead], false)
		if err == nil {
			if !env.AwaitTurn() {
				return false
			}
			err = r.steps(ctx, env, host, phase.Steps[phase.Ahead:], false)
			if err != nil {
				t.fail()
			}
		}
		if err == nil {
			continue
		}
		// Without the lock the node is no longer ours to touch. Its watchdog looks after it.
		if !phase.Settled && !lostLock(err) {
			host.PutBack = r.putBack(ctx, env, host, host.Plan.Phases[:i+1]) && len(phase.Undo) > 0
		}
		return false
	}
	return true
}

func lostLock(err error) bool {
	return errors.Is(err, record.ErrLockLost) || errors.Is(err, hostscript.ErrFenced)
}

// putBack undoes the phases that have begun, the last one first, and reports whether that worked.
func (r *run) putBack(ctx context.Context, env *tasks.Env, host *HostResult, begun []plan.Phase) bool {
	env.Idle = func() {} // a node that is being put back is no reason to get another ready
	for _, phase := range slices.Backward(begun) {
		if r.steps(ctx, env, host, phase.Undo, true) != nil {
			return false
		}
	}
	return true
}
