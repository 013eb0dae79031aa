package tasks

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/apiservers"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Object creates, replaces or deletes an API object.
type Object struct {
	Ref           kube.Ref
	Before, After kube.Object
}

// Describe implements Task.
func (t Object) Describe() Description {
	verb := "update"
	if t.Before == nil {
		verb = "create"
	} else if t.After == nil {
		verb = "delete"
	}
	return Description{Action: verb + " " + t.Ref.String(), Writes: []kube.Kind{t.Ref.Kind}, Diff: func() (string, string) {
		return masked(t.Ref, t.Before), masked(t.Ref, t.After)
	}}
}

func masked(ref kube.Ref, object kube.Object) string {
	switch {
	case object == nil:
		return ""
	case ref.Kind == kube.Secrets:
		return fmt.Sprintf("(%d bytes, not shown)\n", len(object))
	case ref.Kind == kube.ConfigMaps:
		return proxy.MaskManifest(onlySettings(object))
	}
	return proxy.MaskManifest(object)
}

// onlySettings blanks the files of a ConfigMap that are not kube-proxy's configuration, since a kubeconfig may hold a token.
func onlySettings(configMap kube.Object) kube.Object {
	for name, content := range kube.MustAs[corev1.ConfigMap](configMap).Data {
		if !strings.Contains(content, "KubeProxyConfiguration") {
			configMap = configMap.With("***", "data", name)
		}
	}
	return configMap
}

// Apply implements Task.
func (t Object) Apply(ctx context.Context, env *Env) (bool, error) {
	live, err := env.fetch(ctx, t.Ref)
	if err != nil {
		return false, err
	}
	if done, err := t.check(ctx, env, live); done || err != nil {
		return false, err
	}
	if t.After == nil {
		return true, env.API.Delete(ctx, t.Ref, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(live.Meta().UID)}})
	}
	_, err = put(ctx, env.API, t.Ref, live, t.After)
	return true, err
}

// check says whether the live object is already as wanted, and fails if it is not as the plan found it either. It allows
// for what the server makes of what we write, which is mostly to add defaults.
func (t Object) check(ctx context.Context, env *Env, live kube.Object) (done bool, err error) {
	view, _ := layout.Resume(live.Declared())
	coversBefore := view.Covers(t.Before)
	coversAfter := view.Covers(t.After)
	// An update that only takes a field away: what was there before covers what is wanted too.
	removalIsOwed := coversBefore && coversAfter && len(t.Before) > len(t.After)
	switch {
	case view.Equal(t.After):
		return true, nil
	case view.Equal(t.Before), removalIsOwed:
		return false, nil
	case coversAfter:
		return true, nil
	case coversBefore && t.Before.Meta().Labels[layout.ManagedLabel] != "":
		return false, nil // this run has created it
	case env.API.Became(ctx, t.Ref, live, view, t.After):
		return true, nil
	case env.API.Became(ctx, t.Ref, live, view, t.Before):
		return false, nil
	}
	return false, fmt.Errorf("%s %w", t.Ref, hostscript.ErrDrift)
}

// put fails with a conflict if the object has changed since live was read.
func put(ctx context.Context, api kube.Client, ref kube.Ref, live, object kube.Object) (kube.Object, error) {
	if live == nil {
		return api.Create(ctx, ref, object)
	}
	return api.Update(ctx, ref, object.With(live.Meta().ResourceVersion, "metadata", "resourceVersion"))
}

// SetSwitch sets an installer's own setting.
type SetSwitch struct {
	Place         installer.Switch
	Before, After string
}

// Describe implements Task.
func (t SetSwitch) Describe() Description {
	d := Description{Action: "restore " + t.Place.Title, Diff: func() (string, string) { return t.Before, t.After }}
	if t.After == t.Place.On {
		d.Action = "set " + t.Place.Title
	}
	if !t.Place.Management {
		d.Writes = []kube.Kind{t.Place.Ref.Kind}
	}
	return d
}

// Apply implements Task.
func (t SetSwitch) Apply(ctx context.Context, env *Env) (bool, error) {
	if t.Place.Management {
		return t.Place.Write(ctx, env.Management, t.After)
	}
	return t.Place.Write(ctx, env.API, t.After)
}

// AwaitPolicy waits until the API refuses a DaemonSet's pods, or admits them again. A policy has no status that
// says so, and each API server learns of it by itself.
type AwaitPolicy struct {
	DaemonSet string
	Refused   bool
}

// Describe implements Task.
func (t AwaitPolicy) Describe() Description {
	verb := "admits"
	if t.Refused {
		verb = "refuses"
	}
	return Description{Action: "wait until the API " + verb + " pods of daemonset " + t.DaemonSet, ReadOnly: true, Writes: []kube.Kind{kube.Pods}}
}

// Apply implements Task.
func (t AwaitPolicy) Apply(ctx context.Context, env *Env) (bool, error) {
	pod := kube.Encode(corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "kpmigrate-trial", OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "DaemonSet", Name: t.DaemonSet, UID: "00000000-0000-0000-0000-000000000000"},
		}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "trial", Image: "trial"}}},
	})
	// Each server reloads its policies once a second, so with several the answers must agree for longer than that.
	const reload = 1200 * time.Millisecond
	needed := 1 + int(reload/pollEvery)
	agreed := 0
	if apiservers.Single(ctx, env.API.Reader) {
		needed = 1
	}
	return false, wait.Until(ctx, env.Timeout, pollEvery, func(ctx context.Context) error {
		err := env.API.TryCreate(ctx, kube.Pods.In(kube.System, ""), pod)
		var status apierrors.APIStatus
		answered := err == nil || errors.As(err, &status)
		if !answered || errors.Is(err, kube.ErrUnavailable) {
			return err // that says nothing of the policy
		}
		refused := err != nil && strings.Contains(err.Error(), layout.PolicyMessage)
		agreed++
		if refused != t.Refused {
			agreed = 0
		}
		if agreed < needed {
			return wait.Pendingf("a trial pod gave: %v", err)
		}
		return nil
	})
}

// fetch reads one of the objects that a plan is about. Someone may have edited it since the facts were read.
func (e *Env) fetch(ctx context.Context, ref kube.Ref) (kube.Object, error) {
	object, err := e.API.Fetch(ctx, ref)
	if err == nil {
		err = layout.Check(ref, object)
	}
	if err != nil {
		return nil, err
	}
	return object, nil
}
