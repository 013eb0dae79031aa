package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// ErrGateLost ends a run in which an installer wrote its DaemonSet anew. The gate is back by then, but a second proxy
// may have run on the nodes that were done, and wiped their rules. Only a new plan can tell what they need.
var ErrGateLost = errors.New("was written anew in mid-run, as `kubeadm upgrade` and `kubeadm init phase addon` do, and lost the gate " +
	"that keeps it off the nodes with the label " + layout.SlotLabel)

// CanPlanAgain reports whether the run ended for a lost gate, and not also because someone took the lock to stop it.
func (r Result) CanPlanAgain() bool { return errors.Is(r.Err, ErrGateLost) && !lostLock(r.Err) }

// gateWatch looks at the installers' DaemonSets while the nodes have their turns. A gate is the node affinity that
// layout.Gate adds to such a DaemonSet, which keeps its pods off every node that has our label.
type gateWatch struct {
	quit, ended chan struct{}
	lost        chan struct{} // closed once a gate was found missing
}

// stop returns after a last look. It may be called again, and on a watch that never started.
func (g *gateWatch) stop() {
	if g.quit == nil {
		return
	}
	close(g.quit)
	<-g.ended
	g.quit = nil
}

// watchGates takes the gates as the steps before the nodes have left them.
func (r *run) watchGates(ctx context.Context) {
	gates := r.gatesAfterPrepare()
	if len(gates) == 0 || len(r.Schedule.Turns) == 0 {
		return
	}
	g := gateWatch{quit: make(chan struct{}), ended: make(chan struct{}), lost: make(chan struct{})}
	r.gates = g
	go func() {
		defer close(g.ended)
		for !closed(g.quit) {
			select {
			case <-g.quit:
			case <-time.After(time.Second):
			}
			for _, gate := range gates {
				r.checkGate(ctx, gate, g.lost)
			}
		}
	}()
}

func (r *run) gatesAfterPrepare() (gates []tasks.Regate) {
	objects := map[kube.Ref]kube.Object{}
	maps.Copy(objects, r.world.Objects)
	for _, step := range r.planned.Prepare {
		switch task := step.Task.(type) {
		case tasks.DaemonSet:
			objects[task.Ref] = task.After
		case tasks.Release:
			objects[task.Ref] = task.After
		case tasks.Object:
			objects[task.Ref] = task.After
		}
	}
	maps.DeleteFunc(objects, func(_ kube.Ref, object kube.Object) bool { return object == nil })
	for _, daemon := range layout.ForeignDaemonSets(objects) {
		refused := slices.Contains(layout.Refused(objects), daemon.Name)
		if tasks.IsGated(daemon.Object) && !refused {
			gates = append(gates, tasks.Regate{Ref: daemon.Ref, Gated: daemon.Object})
		}
	}
	return gates
}

// checkGate puts a lost gate back at once, since the nodes in flight cannot finish beside a second proxy. It then lets
// no more nodes start.
func (r *run) checkGate(ctx context.Context, gate tasks.Regate, lost chan struct{}) {
	live, err := r.API.Within(0).Fetch(ctx, gate.Ref)
	if err != nil || live == nil || tasks.IsGated(live) {
		return // an outage of the API is for the steps to report
	}
	if r.lock.Confirm(ctx) != nil {
		return // the run that has taken the lock from us may have lifted the gate on purpose, as a rollback does
	}
	if !closed(lost) {
		close(lost)
		r.halt()
		cause := fmt.Errorf("%s %w", gate.Ref, ErrGateLost)
		r.report(Event{Kind: Notice, Text: cause.Error()})
		r.addError(cause)
	}
	_ = r.apply(ctx, r.newEnv(""), tasks.Step{Task: gate}, &r.result.Cluster, false) // apply records a failure
}
