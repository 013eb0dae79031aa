package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// onHost lends out an Env whose every script is fenced.
func (r *run) onHost(host *HostResult, work func(*tasks.Env) bool) (succeeded bool) {
	n := host.Plan.Node
	env := r.newEnv(n.DisplayName())
	env.Node, env.NodeUID, env.Vantage.Addresses, env.Notes = n.Name, n.UID, n.IPs(), host.notes
	r.Visit(*n.Host, func(runner remote.Runner) {
		if env.Host = hostscript.Fenced(runner, r.lock.Fence, r.lock.Held); !n.APIOnly() {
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
		if n := host.Plan.Node; n.Seen != nil && !n.APIOnly() && !n.LeftAlone() {
			shells[n.Name] = host
		}
	}
	return shells
}

// onNode is for a step on the cluster that has work on its nodes.
func (r *run) onNode(name string, work func(*tasks.Env)) {
	if host := r.shells[name]; host != nil {
		r.onHost(host, func(env *tasks.Env) bool {
			r.equipProbe(env, host)
			work(env)
			return true
		})
	}
}

// steps stops at the first that fails. A Node that is deleted meanwhile counts as done.
func (r *run) steps(ctx context.Context, env *tasks.Env, host *HostResult, steps []tasks.Step, undoing bool) error {
	for _, step := range steps {
		if host.gone {
			break
		}
		err := r.apply(ctx, env, step, &host.Tally, undoing)
		if host.gone = errors.Is(err, tasks.ErrNodeGone); err != nil && !host.gone {
			return err
		}
	}
	return nil
}

func (r *run) early(ctx context.Context, host *HostResult) bool {
	// A run whose lock we took may wake up, and turn to a host that has no step of ours.
	claim := r.Lease.Holder() != "" || r.world.Record.Unfinished() != nil
	if claim = claim && !host.Plan.Node.APIOnly(); host.Plan.Node.Seen == nil || !claim && len(host.Plan.Early) == 0 {
		return true
	}
	return r.onHost(host, func(env *tasks.Env) bool {
		if claim {
			if err := hostscript.Claim(ctx, env.Host); err != nil {
				env.Notice("could not fence off the earlier run: " + err.Error())
			}
		}
		return r.steps(ctx, env, host, host.Plan.Early, false) == nil
	})
}

func (r *run) late(ctx context.Context, host *HostResult) bool {
	return len(host.Plan.Late) == 0 || r.onHost(host, func(env *tasks.Env) bool {
		return r.steps(ctx, env, host, host.Plan.Late, false) == nil
	})
}

// phases is a node's work. If a step fails, the node gets its old proxy back.
func (r *run) phases(ctx context.Context, host *HostResult, t turn) bool {
	defer func() {
		if t.await() {
			r.report(Event{Kind: HostDone, Host: host.Plan.Node.DisplayName()})
		}
	}()
	return r.onHost(host, func(env *tasks.Env) bool {
		r.equipProbe(env, host)
		env.Idle, env.AwaitTurn = t.idle, t.await
		for i, phase := range host.Plan.Phases {
			err := r.steps(ctx, env, host, phase.Steps[:phase.Ahead], false)
			if err == nil && !t.await() {
				return false
			}
			if err == nil {
				err = r.steps(ctx, env, host, phase.Steps[phase.Ahead:], false)
			}
			if err == nil {
				continue
			}
			env.Idle = func() {} // no other node will have a turn
			// Without the lock the node is no longer ours to touch. Its watchdog looks after it.
			if phase.Settled || errors.Is(err, record.ErrLockLost) || errors.Is(err, hostscript.ErrFenced) {
				return false
			}
			for _, begun := range slices.Backward(host.Plan.Phases[:i+1]) {
				if r.steps(ctx, env, host, begun.Undo, true) != nil {
					return false
				}
			}
			host.PutBack = len(phase.Undo) > 0
			return false
		}
		host.Done = true
		return true
	})
}
