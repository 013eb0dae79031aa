package tasks

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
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
	written, err := t.check(ctx, env, live)
	if err != nil {
		return false, err
	}
	_, paused := layout.Resume(live)
	switch {
	case written && !paused:
		return false, nil
	case written && t.rolls():
		// A run was killed in between, perhaps just after it had created the DaemonSet.
		r := resumption{env: env, ref: t.Ref, adopts: true}
		return true, r.await(ctx)
	case live == nil:
		err = t.labelOrphans(ctx, env)
		if err != nil {
			return false, err
		}
	}
	return true, t.writeAndRestamp(ctx, env, live)
}

func (t DaemonSet) writeAndRestamp(ctx context.Context, env *Env, live kube.Object) error {
	if !t.rolls() {
		_, err := put(ctx, env.API, t.Ref, live, t.After)
		return err
	}
	_, err := put(ctx, env.API, t.Ref, live, layout.Pause(t.After))
	if err != nil {
		return err
	}
	r := resumption{env: env, ref: t.Ref, adopts: live == nil}
	return r.await(ctx)
}

// rolls reports whether the DaemonSet is to replace outdated pods by itself.
func (t DaemonSet) rolls() bool {
	return kube.MustAs[appsv1.DaemonSet](t.After).Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType
}

// labelOrphans makes the proxy pods that have no owner match the selector, so that the controller adopts them.
func (t DaemonSet) labelOrphans(ctx context.Context, env *Env) error {
	labels := kube.Object(nil).With(nil, layout.OwnerLabel) // the installer's pods keep nothing of ours
	for key, value := range kube.MustAs[appsv1.DaemonSet](t.After).Spec.Selector.MatchLabels {
		labels = labels.With(value, key)
	}
	isOrphan := func(pod *corev1.Pod) bool { return metav1.GetControllerOf(pod) == nil && proxy.Runs(&pod.Spec) }
	return labelPods(ctx, env, kube.Query{Kind: kube.Pods, Namespace: t.Ref.Namespace}, isOrphan, labels)
}

func selected(kind kube.Kind, ds *appsv1.DaemonSet) kube.Query {
	return kube.Query{Kind: kind, Namespace: ds.Namespace, Labels: metav1.FormatLabelSelector(ds.Spec.Selector)}
}

func labelPods(ctx context.Context, env *Env, query kube.Query, wanted func(*corev1.Pod) bool, labels kube.Object) error {
	const atOnce = 50
	var refs []kube.Ref
	err := kube.Each(ctx, env.API.Reader, query, func(pod *corev1.Pod) {
		if wanted(pod) {
			refs = append(refs, kube.Pods.In(pod.Namespace, pod.Name))
		}
	})
	if err != nil {
		return err
	}
	patch := kube.Object(nil).With(labels, "metadata", "labels")
	return parallel.ForEach(atOnce, refs, func(ref kube.Ref) error {
		err := env.API.Patch(ctx, ref, patch)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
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
	revisions, err := kube.List[metav1.PartialObjectMetadata](ctx, env.API.Reader, selected(kube.Revisions, kube.MustAs[appsv1.DaemonSet](live)))
	for _, revision := range revisions {
		if len(revision.OwnerReferences) == 0 {
			err = errors.Join(err, env.API.Delete(ctx, kube.Revisions.In(revision.Namespace, revision.Name), metav1.DeleteOptions{}))
		}
	}
	return true, err
}
