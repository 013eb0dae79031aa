package executor

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/tasks"
)

// lookAgain repeats the checks of nodes that are done, since a fault can take a while to show. It puts nothing back:
// the old proxy's files are gone by then, and a rollback knows the way.
func (r *run) lookAgain(ctx context.Context, hosts []*HostResult) bool {
	return r.checkAgain(ctx, hosts, repeated)
}

// lookInSoak also repeats the operator's --verify command. What that watches, such as an error rate, may take minutes
// to rise.
func (r *run) lookInSoak(ctx context.Context) bool {
	return r.checkAgain(ctx, r.finished, func(host *HostResult) []tasks.Step {
		return slices.Concat(repeated(host), operatorsChecks(host))
	})
}

func (r *run) checkAgain(ctx context.Context, hosts []*HostResult, checksOf func(*HostResult) []tasks.Step) bool {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(host *HostResult) bool { return host.gone || len(checksOf(host)) == 0 })
	wide := r.wide()
	wide.stop, wide.persists = nil, false // a look changes nothing, so Ctrl-C need not cut it short
	return wide.slide(hosts, func(host *HostResult, _ turn) bool {
		host.Done = r.onHost(host, func(env *tasks.Env) bool {
			r.equipProbe(env, host)
			return r.steps(ctx, env, host, checksOf(host), false) == nil
		})
		return host.Done
	})
}

// takeUnseen returns the nodes that have finished since it was last called.
func (r *run) takeUnseen() (hosts []*HostResult) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	hosts = r.finished[r.seenAgain:]
	r.seenAgain = len(r.finished)
	return hosts
}

func repeated(host *HostResult) (steps []tasks.Step) {
	for _, step := range host.Plan.Steps() {
		if step.Describe().Repeated {
			steps = append(steps, tasks.Step{Task: again{step.Task}})
		}
	}
	return steps
}

func operatorsChecks(host *HostResult) []tasks.Step {
	return slices.DeleteFunc(host.Plan.Steps(), func(step tasks.Step) bool {
		hook, isHook := step.Task.(tasks.Hook)
		return !isHook || !hook.Checks
	})
}

// again is a check under the name that it has when it is repeated.
type again struct{ tasks.Task }

func (again) Describe() tasks.Description {
	return tasks.Description{Action: "check that the node is still healthy", ReadOnly: true}
}
