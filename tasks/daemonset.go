package tasks

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// DaemonSet creates a DaemonSet or changes where it runs, and restarts no pod. It writes under OnDelete, stamps the
// pods with the new revision, and only then returns to RollingUpdate, which finds nothing to do. A new DaemonSet
// adopts the pods that Release left.
type DaemonSet struct{ Object }

// Describe implements Task.
func (t DaemonSet) Describe() Description {
	d := t.Object.Describe()
	if layout.Park(t.After).Equal(t.After) {
		d.Action += ", so that it starts no pod"
	} else {
		d.Action += ", restarting no pod"
	}
	d.Writes = append(d.Writes, kube.Pods)
	return d
}

// Apply implements Task.
func (t DaemonSet) Apply(ctx context.Context, env *Env) (bool, error) {
	live, err := awaitSettled(ctx, env, t.Ref, true)
	if err != nil {
		return false, err
	}
	done, err := t.check(ctx, env, live)
	if _, paused := layout.Resume(live); err != nil || done && !paused {
		return false, err
	}
	after := kube.As[appsv1.DaemonSet](t.After)
	if live == nil {
		orphan := func(pod *corev1.Pod) bool { return metav1.GetControllerOf(pod) == nil && proxy.Runs(&pod.Spec) }
		labels := kube.Object(nil).With(nil, layout.OwnerLabel) // the installer's pods keep nothing of ours
		for key, value := range after.Spec.Selector.MatchLabels {
			labels = labels.With(value, key)
		}
		if err := labelPods(ctx, env, kube.Query{Kind: kube.Pods, Namespace: t.Ref.Namespace}, orphan, labels); err != nil {
			return false, err
		}
	}
	if after.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		_, err := put(ctx, env.API, t.Ref, live, t.After)
		return true, err
	}
	if !done {
		if _, err := put(ctx, env.API, t.Ref, live, layout.Pause(t.After)); err != nil {
			return false, err
		}
	}
	// Stamping thousands of pods can outlast the deadline, so the wait for the controller starts anew after it.
	stamped := false
	resume := func(ctx context.Context) error { return t.resume(ctx, env, &stamped) }
	if err = wait.Soon(ctx, env.Timeout, resume); stamped && errors.Is(err, wait.ErrTimeout) && !errors.Is(err, kube.ErrUnavailable) {
		err = wait.Soon(ctx, env.Timeout, resume)
	}
	return true, err
}

func (t DaemonSet) resume(ctx context.Context, env *Env, stamped *bool) error {
	live, err := env.API.Fetch(ctx, t.Ref)
	resumed, paused := layout.Resume(live)
	if err != nil || !paused {
		return err
	}
	ds := kube.As[appsv1.DaemonSet](live)
	if ds.Status.ObservedGeneration < ds.Generation {
		return wait.Pendingf("the controller manager has not seen the change to %s", t.Ref)
	}
	if ds.Status.UpdatedNumberScheduled < ds.Status.CurrentNumberScheduled {
		left, err := restamp(ctx, env, ds)
		if err != nil {
			return err
		}
		if *stamped = true; ds.Status.UpdatedNumberScheduled+left < ds.Status.CurrentNumberScheduled {
			return wait.Pendingf("%d of %d pods carry the new revision", ds.Status.UpdatedNumberScheduled, ds.Status.CurrentNumberScheduled)
		}
	}
	if _, err = env.API.Update(ctx, t.Ref, resumed); apierrors.IsConflict(err) {
		return wait.Pending(err)
	}
	return err
}

func selected(kind kube.Kind, ds *appsv1.DaemonSet) kube.Query {
	return kube.Query{Kind: kind, Namespace: ds.Namespace, Labels: metav1.FormatLabelSelector(ds.Spec.Selector)}
}

func labelPods(ctx context.Context, env *Env, query kube.Query, wanted func(*corev1.Pod) bool, labels kube.Object) error {
	const parallel = 16
	patch := kube.Object(nil).With(labels, "metadata", "labels")
	var group errgroup.Group
	group.SetLimit(parallel)
	err := kube.Each(ctx, env.API.Reader, query, func(pod *corev1.Pod) {
		if ref := kube.Pods.In(pod.Namespace, pod.Name); wanted(pod) {
			group.Go(func() error {
				if err := env.API.Patch(ctx, ref, patch); !apierrors.IsNotFound(err) {
					return err
				}
				return nil
			})
		}
	})
	return errors.Join(err, group.Wait())
}

// Release deletes a DaemonSet and leaves its pods running, for another to adopt.
type Release struct{ Object }

// Describe implements Task.
func (t Release) Describe() Description {
	d := t.Object.Describe()
	d.Action += ", leaving its pods running"
	d.Writes = append(d.Writes, kube.Revisions)
	return d
}

// Apply implements Task.
func (t Release) Apply(ctx context.Context, env *Env) (bool, error) {
	live, err := awaitSettled(ctx, env, t.Ref, false)
	if err != nil {
		return false, err
	}
	if done, err := t.check(ctx, env, live); done || err != nil {
		return false, err
	}
	if err := env.API.Delete(ctx, t.Ref, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}); err != nil {
		return false, err
	}
	if _, err := awaitSettled(ctx, env, t.Ref, false); err != nil {
		return true, err
	}
	revisions, err := kube.List[metav1.PartialObjectMetadata](ctx, env.API.Reader, selected(kube.Revisions, kube.As[appsv1.DaemonSet](live)))
	for _, revision := range revisions {
		if len(revision.OwnerReferences) == 0 {
			err = errors.Join(err, env.API.Delete(ctx, kube.Revisions.In(revision.Namespace, revision.Name), metav1.DeleteOptions{}))
		}
	}
	return true, err
}
