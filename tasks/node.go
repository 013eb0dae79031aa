package tasks

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// ErrNodeGone means that the Node was deleted, which counts as done.
var ErrNodeGone = errors.New("the Node has been deleted")

// ReadNode returns the Node that the plan was made for, or ErrNodeGone.
func (e *Env) ReadNode(ctx context.Context) (*corev1.Node, error) {
	n, err := kube.Get[corev1.Node](ctx, e.API.Reader, kube.Node(e.Node))
	if err == nil && (n == nil || n.UID != e.NodeUID) {
		return nil, ErrNodeGone
	}
	return n, err
}

// pods lists the node's pods, in one namespace or in all.
func (e *Env) pods(ctx context.Context, api kube.Reader, namespace string) ([]*corev1.Pod, error) {
	return kube.List[corev1.Pod](ctx, api, kube.Query{Kind: kube.Pods, Namespace: namespace, Fields: "spec.nodeName=" + e.Node, Cached: true})
}

// podsBeside lists all the node's pods while other work is done, which saves a round trip.
func (e *Env) podsBeside(ctx context.Context, work func() error) ([]*corev1.Pod, error) {
	var pods []*corev1.Pod
	var listErr error
	var listing sync.WaitGroup
	listing.Go(func() { pods, listErr = e.pods(ctx, e.API.Reader, "") })
	workErr := work()
	listing.Wait()
	return pods, cmp.Or(workErr, listErr)
}

// proxyPods lists those of the node's pods that run kube-proxy, mirrors included.
func (e *Env) proxyPods(ctx context.Context, api kube.Reader) ([]*corev1.Pod, error) {
	pods, err := e.pods(ctx, api, kube.System)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !proxy.Runs(&pod.Spec) }), err
}

// Label sets the Node labels that decide which DaemonSet runs there.
type Label struct{ Before, After layout.Labels }

// Describe implements Task.
func (t Label) Describe() Description {
	parts := slices.Concat(
		describeLabel(layout.SlotLabel, t.Before.Slot, t.After.Slot),
		describeLabel(layout.ReadyLabel, t.Before.Ready, t.After.Ready))
	return Description{Action: strings.Join(parts, ", "), Writes: []kube.Kind{kube.Nodes}}
}

func describeLabel(key, before, after string) []string {
	switch after {
	case before:
		return nil
	case "":
		return []string{"remove the label " + key}
	}
	return []string{"label the node " + key + "=" + after}
}

// Apply implements Task.
func (t Label) Apply(ctx context.Context, env *Env) (bool, error) {
	// While the API is merely slow, the fallback would start beside the pod that this label is about to bring.
	const slowAPI = 30 * time.Second
	env.holdFallback(slowAPI)
	defer env.holdFallback(0)

	// What the run has seen is reason enough to write, but only a new look is reason not to.
	seenToDiffer := env.labels != nil && *env.labels != t.After
	env.labels = nil // a failure leaves them unknown
	if !seenToDiffer {
		n, err := env.ReadNode(ctx)
		if err != nil || layout.LabelsOf(n.Labels) == t.After {
			return false, err
		}
	}
	labels := map[string]*string{layout.SlotLabel: nilIfEmpty(t.After.Slot), layout.ReadyLabel: nilIfEmpty(t.After.Ready)}
	// A UID cannot be changed, so the API refuses this patch for a new Node that has taken the name.
	patch := kube.Object(nil).With(labels, "metadata", "labels").With(env.NodeUID, "metadata", "uid")
	err := env.API.Patch(ctx, kube.Node(env.Node), patch)
	if err == nil {
		env.labels = &t.After
	}
	return true, err
}

// nilIfEmpty gives a value for a merge patch, in which null removes the key.
func nilIfEmpty(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

// Cordon keeps new pods off the node. Unless Always is set it does so only on a full node, where a pending pod would
// take the room that the old proxy leaves, and the new one would evict a workload to get it back.
type Cordon struct{ Always bool }

// Describe implements Task.
func (t Cordon) Describe() Description {
	action := "cordon the node if it is full"
	if t.Always {
		action = "cordon the node"
	}
	return Description{Action: action, Needs: Workloads, Writes: []kube.Kind{kube.Nodes}}
}

// Apply implements Task.
func (t Cordon) Apply(ctx context.Context, env *Env) (bool, error) {
	if !t.Always && !env.full {
		return false, nil
	}
	n, err := env.ReadNode(ctx)
	if err != nil || n.Spec.Unschedulable {
		return false, err
	}
	env.undisturbed = false
	// One write, conditional on the version read, so that we never claim someone else's cordon.
	return true, env.API.Patch(ctx, kube.Node(env.Node), kube.Object(nil).With(true, "spec", "unschedulable").
		With("true", "metadata", "annotations", layout.CordonAnnotation).With(n.ResourceVersion, "metadata", "resourceVersion"))
}

// Uncordon lifts a cordon of ours, and nobody else's. A trial pod goes with it.
type Uncordon struct{}

// Describe implements Task.
func (Uncordon) Describe() Description {
	return Description{Action: "uncordon the node if we cordoned it", Writes: []kube.Kind{kube.Nodes}}
}

// Apply implements Task.
func (Uncordon) Apply(ctx context.Context, env *Env) (bool, error) {
	if env.undisturbed {
		return false, nil
	}
	dropped, err := env.dropTrialPod(ctx)
	if err != nil {
		return dropped, err
	}
	n, err := env.ReadNode(ctx)
	if err != nil || n.Annotations[layout.CordonAnnotation] == "" {
		return dropped, err
	}
	return true, env.API.Patch(ctx, kube.Node(env.Node), kube.Object(nil).With(nil, "spec", "unschedulable").
		With(nil, "metadata", "annotations", layout.CordonAnnotation))
}
