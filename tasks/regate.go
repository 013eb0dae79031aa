package tasks

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// IsGated reports whether a DaemonSet stays off the nodes that have our label, or off all nodes.
func IsGated(ds kube.Object) bool { return !layout.Ungate(ds).Equal(ds) }

// Regate gives a DaemonSet its gate again after the installer has written it anew in mid-run, and waits until its pods
// have left the nodes behind the gate. No plan has this step.
type Regate struct {
	Ref   kube.Ref
	Gated kube.Object // as it was before
}

// Describe implements Task.
func (t Regate) Describe() Description {
	return Description{Action: "put the gate of " + t.Ref.String() + " back", Writes: []kube.Kind{t.Ref.Kind, kube.Pods}}
}

// Apply implements Task.
func (t Regate) Apply(ctx context.Context, env *Env) (bool, error) {
	live, err := env.API.Fetch(ctx, t.Ref)
	if err != nil || live == nil {
		return false, err
	}
	wanted, _ := layout.Resume(layout.Gate(live.Declared()))
	if layout.Park(t.Gated).Equal(t.Gated) {
		wanted = layout.Park(wanted)
	}
	if wanted.Equal(t.Gated) {
		// Only the gate was lost, so no pod need restart.
		err = DaemonSet{Object{Ref: t.Ref, After: wanted}}.writeAndRestamp(ctx, env, live)
	} else {
		// The installer has changed more, such as the image. Its own rolling update goes on in front of the gate.
		_, err = put(ctx, env.API, t.Ref, live, wanted)
	}
	if err != nil {
		return true, err
	}
	return true, t.awaitEffect(ctx, env)
}

// awaitEffect also gives a rolling update of the installer's time to end, so that the next plan does not take a proxy
// that is just restarting for a broken one. On a large cluster that update outlasts the wait, which is no failure.
func (t Regate) awaitEffect(ctx context.Context, env *Env) error {
	gateHolds := false
	err := wait.Soon(ctx, env.Timeout, func(ctx context.Context) error {
		ds, err := kube.Get[appsv1.DaemonSet](ctx, env.API.Reader, t.Ref)
		if err != nil || ds == nil {
			return err
		}
		gateHolds = ds.Status.ObservedGeneration >= ds.Generation && ds.Status.NumberMisscheduled == 0
		if !gateHolds {
			return wait.Pendingf("%s still has pods on %d nodes behind its gate", t.Ref, ds.Status.NumberMisscheduled)
		}
		if facts.Rolling(ds) || ds.Status.NumberUnavailable > 0 {
			return wait.Pendingf("%s is in the middle of a rolling update", t.Ref)
		}
		return nil
	})
	if gateHolds && errors.Is(err, wait.ErrTimeout) {
		return nil
	}
	return err
}
