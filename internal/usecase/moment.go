package usecase

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// moment gathers what the last checks of a plan go by.
func (s *Session) moment(ctx context.Context, r *Invocation, w *facts.World, planned *plan.Plan) (preflight.Moment, error) {
	m := preflight.Moment{
		DryRun:        r.DryRun,
		Scheduled:     s.Attempt.Scheduled,
		Reviewed:      s.Attended || r.Saved != nil,
		CanPause:      s.Ask != nil,
		GoingOn:       r.goingOn,
		Now:           time.Now(),
		RightsCommand: s.Command("rbac"),
	}
	if r.Saved != nil {
		now := savedplan.New(r.SaveAs, s.address(w), w, planned)
		m.WrongCluster = r.Saved.WrongCluster(now)
		m.Differences = r.Saved.Differences(now)
	}
	m.Estimate, m.FirstTurn = s.timesOf(r, w, planned)
	onlyReports := r.DryRun && s.Attempt.Scheduled // such a job has no rights to write, and needs none
	if planned.Idle() || onlyReports {
		return m, nil
	}
	var err error
	m.MissingRights, err = rbac.Missing(ctx, s.API.Reader, planned.Writes())
	if err != nil {
		return m, err
	}
	m.RefusedPods, err = s.tryPods(ctx, planned)
	return m, err
}

// tryPods runs each proxy that a DaemonSet may have to start through the API's admission, before the old one is gone.
func (s *Session) tryPods(ctx context.Context, planned *plan.Plan) (refusals []error, err error) {
	for _, spec := range slices.Sorted(maps.Keys(planned.Trials)) {
		err := s.API.TryCreate(ctx, kube.Pods.In(kube.System, ""), planned.Trials[spec])
		_, answered := errors.AsType[*apierrors.StatusError](err)
		switch {
		case err == nil:
		case answered && !errors.Is(err, kube.ErrUnavailable):
			refusals = append(refusals, err)
		default:
			return nil, err
		}
	}
	return refusals, nil
}
