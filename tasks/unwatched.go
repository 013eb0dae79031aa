package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// A node can have no fallback if its kubelet runs no static pods, if the cluster issues no tokens, or if we have no
// shell there. Between two DaemonSets it needs none: one write to its label moves it, and the controllers finish the
// move whatever becomes of the run. Any other handover needs the operator's consent.

// ForFallback is a task that only the fallback needs. If it times out, as where nothing issues tokens, the node has
// no fallback.
type ForFallback struct{ Task }

// Apply implements Task.
func (t ForFallback) Apply(ctx context.Context, env *Env) (bool, error) {
	const patience = 15 * time.Second
	if env.watchdog.noFallback != nil {
		return false, ErrSkipped
	}
	impatient := *env
	impatient.Timeout = min(env.Timeout, patience)
	changed, err := t.Task.Apply(ctx, &impatient)
	if errors.Is(err, wait.ErrTimeout) && !errors.Is(err, kube.ErrUnavailable) {
		env.watchdog.noFallback = err // Arm reports it
		return changed, ErrSkipped
	}
	return changed, err
}

// WithoutFallback decides how a node that has no fallback is moved, before anything on it is stopped.
type WithoutFallback struct {
	OneWrite bool // it goes from one DaemonSet to another
	Allowed  bool // it may be left without a proxy if the run dies
}

// Describe implements Task.
func (WithoutFallback) Describe() Description {
	return Description{Action: "check that the node has room to swap its pods in one write", ReadOnly: true, Needs: Workloads}
}

// Apply implements Task.
func (t WithoutFallback) Apply(_ context.Context, env *Env) (bool, error) {
	// On a full node the new pod would evict a workload, unless the old one has gone first.
	if t.OneWrite && !env.full {
		env.watchdog.oneWrite = true
		if env.watchdog.noFallback != nil {
			env.Notice("the node has no fallback, so one write to its label swaps its pods: " + env.watchdog.noFallback.Error())
		}
		return false, nil
	}
	risk := "the node can have no watchdog, so it stays without a proxy if this run dies in mid-handover"
	if t.OneWrite {
		risk += ", and it is too full to swap its pods in one write"
	}
	if env.watchdog.noFallback != nil {
		risk += " (" + env.watchdog.noFallback.Error() + ")"
	}
	if !t.Allowed {
		return false, fmt.Errorf("%s. Its proxy was left alone; accept the risk with --allow=%s", risk, request.TrapNoWatchdog)
	}
	env.Notice(risk)
	return false, nil
}

// LeaveDaemonSet takes a DaemonSet's pod off a node that is to get another DaemonSet's, or the same one's anew. Where
// WithoutFallback has chosen one write, it makes that write, and so starts the new pod as well.
type LeaveDaemonSet struct {
	Off     Label
	Next    layout.Labels
	Restart bool // the labels stay, so the one write is to delete the pod
	// Expected is set where the plan already knows that there is no fallback.
	Expected bool
	PutBack  bool // it waits only briefly for the pod to go
}

// Describe implements Task.
func (t LeaveDaemonSet) Describe() Description {
	d := t.Off.Describe()
	if t.Expected {
		d.Action = "swap the pods in one write, or on a full node stop the old one first"
	}
	if t.Restart {
		d.Writes = append(d.Writes, kube.Pods)
	}
	return d
}

// Apply implements Task.
func (t LeaveDaemonSet) Apply(ctx context.Context, env *Env) (bool, error) {
	if !env.watchdog.oneWrite {
		return t.Off.Apply(ctx, env)
	}
	_, err := Label{After: t.Next}.Apply(ctx, env)
	if err != nil {
		return true, err
	}
	var deleted []types.UID
	if t.Restart {
		deleted, err = env.deleteProxyPods(ctx)
		if err != nil {
			return true, err
		}
	}
	var gone Task = awaitOthersGone{pool: t.Next.Slot, deleted: deleted}
	if t.PutBack {
		gone = Briefly{Task: gone}
	}
	_, err = gone.Apply(ctx, env)
	return true, err
}

// awaitOthersGone waits until the node has no proxy pod but the pool's next one.
type awaitOthersGone struct {
	pool    string
	deleted []types.UID // the API's cache may still show them as staying
}

func (awaitOthersGone) Describe() Description {
	return Description{Action: "wait until the old pod has gone", ReadOnly: true}
}

func (t awaitOthersGone) Apply(ctx context.Context, env *Env) (bool, error) {
	return false, wait.Until(ctx, env.Timeout, 5*pollEvery, func(ctx context.Context) error {
		pods, err := env.proxyPods(ctx, env.API.Reader)
		for _, pod := range pods {
			if slices.Contains(t.deleted, pod.UID) || !belongsTo(pod, t.pool) {
				return wait.Pendingf("pod %s is still there; is the kubelet working?", pod.Name)
			}
		}
		return err
	})
}

func (e *Env) deleteProxyPods(ctx context.Context) (deleted []types.UID, err error) {
	pods, err := e.proxyPods(ctx, e.API.Reader)
	for _, pod := range pods {
		deleted = append(deleted, pod.UID)
		err = errors.Join(err, e.API.Delete(ctx, kube.Pods.In(pod.Namespace, pod.Name), metav1.DeleteOptions{}))
	}
	return deleted, err
}

// belongsTo reports whether a pod that is staying comes from the pool, or with none, from the DaemonSet that serves
// unlabelled nodes.
func belongsTo(pod *corev1.Pod, pool string) bool {
	summary := facts.Summarise(pod)
	if summary.Leaving {
		return false
	}
	if pool != "" {
		return summary.Owner == pool
	}
	owner := pod.Labels[layout.OwnerLabel]
	return owner == "" || owner == layout.DefaultName
}
