package tasks

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// relistEvery spaces the lists of a DaemonSet's pods, of which there can be thousands. Between two lists, a wait reads
// only the DaemonSet.
const relistEvery = 5 * time.Second

// resumption gives a paused DaemonSet its own update strategy back, once the controller counts every pod as up to date.
type resumption struct {
	env    *Env
	ref    kube.Ref
	adopts bool // its status may not count all its pods yet

	countedAt, stampedAt time.Time
	toAdopt              int32 // nodes with a pod for it, at countedAt
	left                 int32 // pods that were rightly left without the stamp, at stampedAt
}

func (r *resumption) await(ctx context.Context) error {
	err := wait.Soon(ctx, r.env.Timeout, r.try)
	// Stamping thousands of pods can outlast the deadline, so the wait for the controller starts anew after it.
	if !r.stampedAt.IsZero() && errors.Is(err, wait.ErrTimeout) && !errors.Is(err, kube.ErrUnavailable) {
		return wait.Soon(ctx, r.env.Timeout, r.try)
	}
	return err
}

func (r *resumption) try(ctx context.Context) error {
	live, err := r.env.fetch(ctx, r.ref)
	resumed, paused := layout.Resume(live)
	if err != nil || !paused {
		return err
	}
	ds := kube.MustAs[appsv1.DaemonSet](live)
	if ds.Status.ObservedGeneration < ds.Generation {
		return wait.Pendingf("the controller manager has not seen the change to %s", r.ref)
	}
	err = r.checkAdopted(ctx, ds)
	if err != nil {
		return err
	}
	err = r.checkStamped(ctx, ds)
	if err != nil {
		return err
	}
	_, err = r.env.API.Update(ctx, r.ref, resumed)
	if apierrors.IsConflict(err) {
		return wait.Pending(err)
	}
	return err
}

// checkAdopted is pending until the status counts the pods that the DaemonSet is to adopt. Before that, "0 of 0 up to
// date" would pass for done, and the pods, once adopted, would be replaced.
func (r *resumption) checkAdopted(ctx context.Context, ds *appsv1.DaemonSet) error {
	if !r.adopts {
		return nil
	}
	if time.Since(r.countedAt) >= relistEvery {
		nodes := map[string]bool{}
		err := kube.Each(ctx, r.env.API.Reader, selected(kube.Pods, ds), func(pod *corev1.Pod) {
			adoptable := metav1.GetControllerOf(pod) == nil || metav1.IsControlledBy(pod, ds)
			if adoptable && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !kube.PodHasEnded(pod) {
				nodes[pod.Spec.NodeName] = true
			}
		})
		if err != nil {
			return err
		}
		r.toAdopt = int32(len(nodes))
		r.countedAt = time.Now()
	}
	adopted := ds.Status.CurrentNumberScheduled + ds.Status.NumberMisscheduled
	if adopted < r.toAdopt {
		return wait.Pendingf("%s has adopted the pods of %d of %d nodes", r.ref, adopted, r.toAdopt)
	}
	r.adopts = false
	return nil
}

// checkStamped stamps the pods that lack the new revision, and is pending until the status shows that.
func (r *resumption) checkStamped(ctx context.Context, ds *appsv1.DaemonSet) (err error) {
	updated, all := ds.Status.UpdatedNumberScheduled, ds.Status.CurrentNumberScheduled
	if updated < all && time.Since(r.stampedAt) >= relistEvery {
		r.left, err = restamp(ctx, r.env, ds)
		if err != nil {
			return err
		}
		r.stampedAt = time.Now()
	}
	if updated+r.left < all {
		return wait.Pendingf("%d of %d pods carry the new revision", updated, all)
	}
	return nil
}
