package executor

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/tasks"
)

// stage is one part of a run.
type stage struct {
	// work reports whether all its steps succeeded.
	work func(context.Context) bool
	// A failure ends a run at once. But a rollback restores every node that it can, and so goes on with these:
	perNode          bool // its failure concerns only the nodes that failed
	despiteNodeFault bool // it takes nothing from a node that has failed
}

// stages is the order of a run. Package migrations says which steps each one has.
func (r *run) stages() []stage {
	return []stage{
		{work: r.prepareNodes, perNode: true},
		{work: r.prepareCluster, despiteNodeFault: true},
		{work: r.takeTurns, perNode: true, despiteNodeFault: true},
		{work: r.maintainOthers, perNode: true, despiteNodeFault: true},
		{work: r.finishCluster},
		{work: r.finishNodes},
		{work: r.lookAgainAtAll},
	}
}

// runStages reports whether every step succeeded.
func (r *run) runStages(ctx context.Context) bool {
	defer r.announcing.Wait()
	defer r.gates.stop()
	r.report(Event{Kind: Begin, Total: len(r.Schedule.Turns) + len(r.unscheduled())})
	allWell := true
	for _, stage := range r.stages() {
		if !allWell && !stage.despiteNodeFault {
			return false
		}
		if stage.work(ctx) {
			continue
		}
		if !stage.perNode || !r.planned.Rollback {
			return false
		}
		allWell = false
	}
	return allWell
}

func (r *run) prepareNodes(ctx context.Context) bool {
	return r.wide().slide(r.result.Hosts, func(host *HostResult, _ turn) bool { return r.early(ctx, host) })
}

func (r *run) prepareCluster(ctx context.Context) bool {
	if !r.clusterSteps(ctx, r.planned.Prepare) {
		return false
	}
	r.watchGates(ctx)
	return true
}

// maintainOthers works on the nodes whose proxy stays. Such a node may still lose stale rules or get a new agent, so a
// width that the operator has given holds for these too.
func (r *run) maintainOthers(ctx context.Context) bool {
	hosts := r.unscheduled()
	w := r.wide()
	if serial := r.Schedule.Serial; len(serial) > 0 {
		w.width = func(done int, _ *HostResult) int { return min(r.Forks, serial.Width(done, len(hosts))) }
	}
	return w.slide(hosts, func(host *HostResult, t turn) bool { return r.migrate(ctx, host, t) })
}

func (r *run) finishCluster(ctx context.Context) bool {
	r.gates.stop()
	return !closed(r.gates.lost) && r.clusterSteps(ctx, r.planned.Finish)
}

func (r *run) finishNodes(ctx context.Context) bool {
	return r.wide().slide(r.result.Hosts, func(host *HostResult, _ turn) bool { return r.late(ctx, host) })
}

func (r *run) lookAgainAtAll(ctx context.Context) bool { return r.lookAgain(ctx, r.result.Hosts) }

// wide is a window as wide as --forks.
func (r *run) wide() window[*HostResult] {
	return window[*HostResult]{
		width:    func(int, *HostResult) int { return r.Forks },
		stop:     r.stop,
		persists: r.planned.Rollback,
	}
}

// unscheduled lists the hosts that have steps to take, and no turn in the schedule.
func (r *run) unscheduled() []*HostResult {
	scheduled := map[*HostResult]bool{}
	for _, turn := range r.Schedule.Turns {
		scheduled[r.hosts[turn.Node]] = true
	}
	return slices.DeleteFunc(slices.Clone(r.result.Hosts), func(host *HostResult) bool { return scheduled[host] || host.Done })
}

// clusterSteps stops at the first step that fails, after running that step's undo.
func (r *run) clusterSteps(ctx context.Context, steps []tasks.Step) bool {
	env := r.newEnv("")
	for _, step := range steps {
		if closed(r.stop) && !step.SeesThrough {
			return false
		}
		if r.apply(ctx, env, step, &r.result.Cluster, false) == nil {
			continue
		}
		for _, undo := range step.Undo {
			if r.apply(ctx, env, undo, &r.result.Cluster, true) != nil {
				break
			}
		}
		return false
	}
	return true
}
