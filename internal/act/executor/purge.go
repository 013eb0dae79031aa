package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Purge removes the traces under the lock, and then the lock. The record goes late, so that the history outlasts a
// host that fails.
func Purge(ctx context.Context, config Config, traces facts.Traces) error {
	lock, err := config.Lease.Acquire(ctx, config.API, config.Attempt.By)
	if err != nil {
		return err
	}
	api := config.API.Guarded(lock.Held)
	hostsErr := parallel.ForEach(config.Forks, slices.Collect(maps.Keys(traces.Dirs)), func(n *facts.Node) (err error) {
		config.Visit(*n.Host, func(host remote.Runner) { err = hostscript.Purge(ctx, hostscript.Fenced(host, lock.Fence, lock.Held)) })
		if err != nil {
			return fmt.Errorf("%s: %w", n.DisplayName(), err)
		}
		return nil
	})
	podsErr := parallel.ForEach(config.Forks, traces.Pods, func(pod kube.Ref) error {
		err := api.Patch(ctx, pod, kube.Object(nil).With(nil, "metadata", "labels", layout.OwnerLabel))
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	err = errors.Join(hostsErr, podsErr)
	if err == nil {
		err = deleteAll(ctx, api, config.Forks, traces.Objects)
	}
	if err != nil {
		return errors.Join(err, lock.Release(ctx))
	}
	return lock.Delete(ctx)
}

// deleteAll deletes the Events side by side, since each run leaves one for each node, and then the rest in their order.
func deleteAll(ctx context.Context, api kube.Client, atOnce int, objects []kube.Ref) error {
	var events, others []kube.Ref
	for _, ref := range objects {
		if ref.Kind == kube.Events {
			events = append(events, ref)
		} else {
			others = append(others, ref)
		}
	}
	remove := func(ref kube.Ref) error { return api.Delete(ctx, ref, metav1.DeleteOptions{}) }
	err := parallel.ForEach(atOnce, events, remove)
	for _, ref := range others {
		if err == nil {
			err = remove(ref)
		}
	}
	return err
}
