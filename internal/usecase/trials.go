package usecase

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// tryPods runs each proxy that a DaemonSet may have to start through the API's admission, before the old one is gone.
func (s *Session) tryPods(ctx context.Context, planned *plan.Plan) error {
	for _, spec := range slices.Sorted(maps.Keys(planned.Trials)) {
		err := s.API.TryCreate(ctx, kube.Pods.In(kube.System, ""), planned.Trials[spec])
		if err == nil {
			continue
		}
		if _, answered := errors.AsType[*apierrors.StatusError](err); !answered || errors.Is(err, kube.ErrUnavailable) {
			return err
		}
		// These say nothing of the DaemonSet's own pod, for which the old one makes room.
		aboutUs := slices.ContainsFunc([]string{"cannot create resource", "does not support dry run", "exceeded quota"}, func(text string) bool {
			return strings.Contains(err.Error(), text)
		})
		const refused = "the API would not let a DaemonSet make the proxy's pod, so a node could be left with none: %v"
		switch {
		case aboutUs:
			planned.Add(plan.Note, "", "not checked: whether the API admits the proxy's pod (%v)", err)
		case slices.Contains(planned.Allowed, request.TrapPodRefused):
			planned.Add(plan.Warning, "", refused, err)
		default:
			planned.Add(plan.Refusal, "", refused+". Mend that; or if the DaemonSet controller is exempt, pass --allow=%s", err, request.TrapPodRefused)
		}
	}
	return nil
}
