package pods

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	// startTimeout is below the time that a host gets to be read, so that the cause is told and not a time-out.
	startTimeout = 50 * time.Second
	// usualStart is how long a pod may take before we look for a cause.
	usualStart = 3 * time.Second
	// lookEvery spaces the looks at a pod that starts, so that fifty of them stay within the client's limit on requests.
	lookEvery = 300 * time.Millisecond
	// roomTimeout is how long a kubelet may go on counting a pod that was deleted.
	roomTimeout  = 6 * time.Second
	rightsAdvice = "`kpmigrate rbac --via-pods` prints the rights that we need"
)

var (
	errFull     = errors.New("the node is full, and our pod evicts nothing: make room for one pod, or reach it over SSH")
	errNoLib64  = errors.New("the host has no " + lib64)
	errBadImage = errors.New("our pod cannot run the host's /bin/sh")
)

func newID() string { return strings.ToLower(rand.Text()[:10]) }

func ref(pod string) kube.Ref { return kube.Pods.In(kube.System, pod) }

// ensure sees to it that the node has a running pod of ours. That may be the one whose stream has just broken.
func (p *Pods) ensure(ctx context.Context, s *slot) error {
	if s.pod != "" {
		pod, err := kube.Get[corev1.Pod](ctx, p.API.Reader, ref(s.pod))
		if err != nil {
			return err
		}
		if pod != nil && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			return nil
		}
		if errors.Is(started(pod), errBadImage) && pod.Status.Phase == corev1.PodFailed { // the kubelet saw it run before it died
			p.lessons.noteFailure(pod.Spec.Containers[0].Image)
		}
	}
	var err error
	_ = wait.Until(ctx, roomTimeout, time.Second, func(ctx context.Context) error { // the cause is in err
		err = p.start(ctx, s)
		if errors.Is(err, errFull) {
			return wait.Pending(err)
		}
		return nil
	})
	return err
}

// start tries one image after another, until the host's shell runs in one.
func (p *Pods) start(ctx context.Context, s *slot) error {
	node, err := kube.Get[corev1.Node](ctx, p.API.Reader, kube.Node(s.node))
	if err != nil {
		return err
	}
	if node == nil {
		return errors.New("its Node has been deleted")
	}
	images, err := p.imagesFor(ctx, node)
	if err != nil {
		return err
	}
	var failures []error
	for _, image := range images {
		err := p.startWith(ctx, s, node, image)
		if errors.Is(err, errNoLib64) {
			p.lessons.noteNoLib64(node)
			err = p.startWith(ctx, s, node, image)
		}
		if err == nil {
			return nil
		}
		failures = append(failures, err)
		if !errors.Is(err, errBadImage) {
			break
		}
		p.lessons.noteFailure(image.name)
	}
	return errors.Join(failures...)
}

func (p *Pods) imagesFor(ctx context.Context, node *corev1.Node) ([]image, error) {
	if p.Image != "" {
		return []image{{name: p.Image}}, nil
	}
	onNode := kube.Query{Kind: kube.Pods, Namespace: kube.System, Fields: "spec.nodeName=" + node.Name, Cached: true}
	system, err := kube.List[corev1.Pod](ctx, p.API.Reader, onNode)
	return p.lessons.likeliestFirst(candidateImages(node, system)), err
}

func (p *Pods) startWith(ctx context.Context, s *slot, node *corev1.Node, image image) error {
	if err := p.remove(ctx, s); err != nil {
		return err
	}
	s.pod, s.podNode = "kpmigrate-shell-"+newID(), s.node
	s.made = time.Now()
	pod := newPod(s.pod, p.id, node, image, p.lessons.hostDirectories(node))
	// Ctrl-C must not leave a request in flight that makes the pod after we have deleted it.
	_, err := p.API.Create(context.WithoutCancel(ctx), ref(s.pod), kube.Encode(pod))
	switch {
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		s.pod = ""
		return explainRefusal(err)
	case err != nil && !apierrors.IsAlreadyExists(err): // if it exists, the reply to an earlier try was lost
		return err
	}
	return p.awaitStart(ctx, s.pod)
}

func (p *Pods) awaitStart(ctx context.Context, name string) error {
	lookForEvents := time.Now().Add(usualStart)
	return wait.Until(ctx, startTimeout, lookEvery, func(ctx context.Context) error {
		pod, err := kube.Get[corev1.Pod](ctx, p.API.Reader, ref(name))
		if err != nil {
			return err
		}
		if pod != nil && pod.Status.Phase == corev1.PodPending && time.Now().After(lookForEvents) {
			lookForEvents = time.Now().Add(usualStart)
			if p.lacksLib64(ctx, name) {
				return errNoLib64
			}
		}
		return started(pod)
	})
}

// lacksLib64 reads the pod's events, since a pod whose hostPath is missing only stays in ContainerCreating.
func (p *Pods) lacksLib64(ctx context.Context, pod string) bool {
	query := kube.Query{Kind: kube.Events, Namespace: kube.System, Fields: "involvedObject.name=" + pod}
	events, _ := kube.List[corev1.Event](ctx, p.API.Reader, query) // without them, the wait ends and points at them
	return slices.ContainsFunc(events, func(event *corev1.Event) bool {
		return event.Reason == "FailedMount" && strings.Contains(event.Message, lib64+" is not a directory")
	})
}

// explainRefusal leaves out the pod's name, so that the same cause on many nodes reads the same.
func explainRefusal(err error) error {
	_, cause, found := strings.Cut(err.Error(), " is forbidden: ")
	switch {
	case !found:
		cause = err.Error()
	case strings.Contains(cause, "PodSecurity"):
		cause, _, _ = strings.Cut(cause, ": ")
		return fmt.Errorf("our privileged pod %s: label the namespace %s pod-security.kubernetes.io/enforce=privileged, or use SSH", cause, kube.System)
	case strings.Contains(cause, "cannot create resource"):
		return fmt.Errorf("%s; %s", cause, rightsAdvice)
	}
	return fmt.Errorf("the API refuses our privileged pod (%s): exempt pods with the label %s, or use SSH", cause, Label)
}

// started returns nil for a pod that runs, and wait.Pending for one that still may.
func started(pod *corev1.Pod) error {
	if pod == nil || pod.DeletionTimestamp != nil {
		return remote.Interrupted("our pod was deleted as it started")
	}
	var state corev1.ContainerState
	for _, status := range pod.Status.ContainerStatuses {
		state = status.State
	}
	switch {
	case pod.Status.Phase == corev1.PodRunning:
		return nil
	case strings.HasPrefix(pod.Status.Reason, "OutOf"):
		return errFull
	case state.Terminated != nil && pod.Status.Reason == "":
		return badImage(pod, state.Terminated.Message)
	case kube.PodHasEnded(pod):
		return fmt.Errorf("the kubelet refused our pod: %s: %s", pod.Status.Reason, remote.Printable(pod.Status.Message))
	case state.Waiting == nil:
		return wait.Pendingf("the kubelet has not taken up our pod; is the node Ready?")
	case state.Waiting.Reason == "CreateContainerError", state.Waiting.Reason == "RunContainerError":
		return badImage(pod, state.Waiting.Message)
	case strings.Contains(state.Waiting.Reason, "Image"):
		return fmt.Errorf("the node cannot get the image %s (%s): name any that it has with --pod-image", pod.Spec.Containers[0].Image, state.Waiting.Reason)
	}
	return wait.Pendingf("our pod does not start (%s); see `kubectl -n %s events --for pod/%s`",
		remote.Printable(state.Waiting.Reason+" "+state.Waiting.Message), kube.System, pod.Name)
}

func badImage(pod *corev1.Pod, message string) error {
	return fmt.Errorf("%w in the image %s (%s): if the host has one, name a pause image with --pod-image",
		errBadImage, pod.Spec.Containers[0].Image, remote.Printable(message))
}

// remove ends the slot's shell and deletes its pod.
func (p *Pods) remove(ctx context.Context, s *slot) error {
	s.hangUp()
	if s.pod == "" {
		return nil
	}
	err := p.delete(ctx, s.pod)
	if err == nil {
		s.pod = ""
	}
	return err
}

// delete does not wait for the kubelet, which may be away. The pod holds nothing that needs an orderly end.
func (p *Pods) delete(ctx context.Context, pod string) error {
	return p.API.Delete(ctx, ref(pod), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}
