package tasks

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// errNoTrial means that the node or the API would not take a trial pod, which says nothing of the proxy's.
var errNoTrial = errors.New("a trial pod cannot run there")

func (e *Env) trialPod() kube.Ref {
	return kube.Pods.In(kube.System, fmt.Sprintf("%s%.8x", facts.TrialPodPrefix, sha256.Sum256([]byte(e.Node))))
}

// try runs a pod that does nothing until its status is as wanted. It has no priority, so it evicts nothing, and it
// belongs to the Node, so a drain leaves it alone.
func (e *Env) try(ctx context.Context, spec corev1.PodSpec, wanted func(corev1.PodStatus) bool) error {
	ref := e.trialPod()
	e.undisturbed = false
	spec.NodeName = e.Node
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	spec.AutomountServiceAccountToken = new(false)
	spec.ActiveDeadlineSeconds = new(int64(time.Hour.Seconds()))
	spec.Containers[0].Name = "trial"
	spec.Containers[0].Command = []string{"sleep", "3600"}
	if _, err := e.dropTrialPod(ctx); err != nil {
		return err
	}
	_, err := e.API.Create(ctx, ref, kube.Encode(corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Name: ref.Name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: e.Node, UID: e.NodeUID, Controller: new(true)}},
	}}))
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return fmt.Errorf("%w: %w", errNoTrial, err)
	}
	if err != nil {
		return err
	}
	return wait.Soon(ctx, e.Timeout, func(ctx context.Context) error {
		object, err := e.API.Fetch(ctx, ref)
		if err != nil {
			return err
		}
		pod, err := kube.As[corev1.Pod](object)
		if err != nil {
			return err
		}
		if wanted(pod.Status) {
			return nil
		}
		if object == nil || pod.Status.Phase == corev1.PodFailed {
			return fmt.Errorf("%w: %s %s", errNoTrial, pod.Status.Reason, pod.Status.Message)
		}
		for _, status := range pod.Status.ContainerStatuses {
			if waiting := status.State.Waiting; waiting != nil && strings.Contains(waiting.Reason, "Image") {
				return fmt.Errorf("the kubelet cannot get the image (%s: %s)", waiting.Reason, waiting.Message)
			}
		}
		return wait.Pendingf("%s has not started", ref)
	})
}

func (e *Env) dropTrialPod(ctx context.Context) (changed bool, err error) {
	live, err := e.API.Fetch(ctx, e.trialPod())
	if live == nil {
		return false, err
	}
	return true, e.API.Delete(ctx, e.trialPod(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}

// Pull makes sure that the node has an image before its proxy stops. Only the kubelet has the registry's credentials,
// so where the host's own client fails, or there is no SSH, a trial pod settles it.
type Pull struct {
	Image       string
	Account     string
	PullSecrets []corev1.LocalObjectReference
}

// Describe implements Task.
func (t Pull) Describe() Description {
	return Description{Action: "pull " + t.Image, Writes: []kube.Kind{kube.Pods}}
}

var noSuchImage = regexp.MustCompile(`: not found|manifest unknown`)

// Apply implements Task.
func (t Pull) Apply(ctx context.Context, env *Env) (bool, error) {
	var said string
	if env.Vantage.Node != nil {
		changed, err := hostscript.Pull(ctx, env.Host, t.Image)
		exit, failed := errors.AsType[*remote.ExitError](err)
		if !failed {
			return changed, err
		}
		said = exit.Error()
	}
	err := env.try(ctx, corev1.PodSpec{
		HostNetwork: true, ServiceAccountName: t.Account, ImagePullSecrets: t.PullSecrets, Containers: []corev1.Container{{Image: t.Image}},
	}, func(status corev1.PodStatus) bool {
		return len(status.ContainerStatuses) > 0 && (status.ContainerStatuses[0].State.Waiting == nil || status.ContainerStatuses[0].ImageID != "")
	})
	if _, dropErr := env.dropTrialPod(ctx); dropErr != nil || err == nil {
		return true, errors.Join(err, dropErr)
	}
	if errors.Is(err, errNoTrial) && !noSuchImage.MatchString(said) {
		env.Notice(fmt.Sprintf("not checked: whether the node can get %s, since %v", t.Image, err))
		return false, ErrSkipped
	}
	return false, fmt.Errorf("%w: check kube_proxy_version and the registry. The running proxy was left alone\n%s", err, said)
}

// StartProbePod gives a drained node a pod to probe from, until Uncordon. All that is used of it is its network, which
// exists even if the image has no sleep.
type StartProbePod struct{ Image string }

// Describe implements Task.
func (StartProbePod) Describe() Description {
	return Description{Action: "start a pod to probe from", Writes: []kube.Kind{kube.Pods}}
}

// Apply implements Task.
func (t StartProbePod) Apply(ctx context.Context, env *Env) (bool, error) {
	err := env.try(ctx, corev1.PodSpec{Containers: []corev1.Container{{Image: t.Image}}}, func(status corev1.PodStatus) bool { return status.PodIP != "" })
	if errors.Is(err, errNoTrial) {
		env.Notice(err.Error())
		return false, nil
	}
	return true, err
}
