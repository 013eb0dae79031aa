package executor

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-multierror"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// newEnv is for the steps of a host, or with no name for those on the cluster.
func (r *run) newEnv(host string) *tasks.Env {
	return &tasks.Env{
		API:         r.API,
		Management:  r.Management,
		Timeout:     r.Timeout,
		HostName:    host,
		Replacement: r.world.Replacement,
		Fleet:       tasks.Fleet{On: r.onNode, Width: r.Schedule.Serial.Width, Forks: r.Forks},
		Notice:      func(text string) { r.report(Event{Kind: Notice, Host: host, Text: text}) },
		Idle:        func() {},
		ProvenSpecs: &r.provenSpecs,
	}
}

// apply runs one step, and reports and counts its outcome.
func (r *run) apply(ctx context.Context, env *tasks.Env, step tasks.Step, tally *Tally, undoing bool) error {
	description := step.Describe()
	event := Event{Kind: Started, Host: env.HostName, Text: description.Action, Undoing: undoing, Check: description.ReadOnly}
	r.report(event)
	start := time.Now()
	changed, err := r.try(ctx, env, step, undoing)
	if errors.Is(err, tasks.ErrSkipped) {
		event.Kind, event.Took = Skipped, time.Since(start)
		r.report(event)
		return nil
	}
	if err != nil && nodeIsGone(ctx, env, err) {
		env.Notice("its Node has been deleted, so there is nothing more to do")
		return tasks.ErrNodeGone
	}
	event.Took = time.Since(start)
	r.mutex.Lock()
	switch {
	case err != nil:
		event.Kind, event.Err = Failed, err
		tally.Failed++
	case changed:
		event.Kind = Changed
		tally.Changed++
	default:
		event.Kind = OK
		tally.OK++
	}
	r.mutex.Unlock()
	if err != nil {
		r.addError(&StepError{Host: env.HostName, Action: description.Action, Undoing: undoing, Err: err})
	}
	r.report(event)
	return err
}

// try repeats a step after a fault that may pass, such as a lost reply. That is safe because a step looks before it acts.
func (r *run) try(ctx context.Context, env *tasks.Env, step tasks.Step, undoing bool) (changed bool, err error) {
	err = wait.Retry(ctx, r.Timeout, func(ctx context.Context) error {
		cutOff := env.CheckWatchdog()
		if cutOff != nil && !undoing {
			return cutOff
		}
		did, err := step.Apply(ctx, env)
		changed = changed || did
		if errors.Is(err, remote.ErrInterrupted) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
			return wait.Pending(err)
		}
		return err
	})
	return changed, err
}

// nodeIsGone asks whether a node's step failed because its Node was deleted.
func nodeIsGone(ctx context.Context, env *tasks.Env, failure error) bool {
	if env.Node == "" || errors.Is(failure, kube.ErrUnavailable) {
		return false
	}
	_, err := env.ReadNode(ctx)
	return errors.Is(err, tasks.ErrNodeGone)
}

func (r *run) addError(err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.errors = multierror.Append(r.errors, err)
}
