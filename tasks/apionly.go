package tasks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Vacate takes the proxy's pod off a node through the API alone. Unless Always is set, it does so only on a full node.
type Vacate struct{ Always bool }

// Describe implements Task.
func (t Vacate) Describe() Description {
	action := "stop the old pod first if the node is full"
	if t.Always {
		action = "stop the old pod"
	}
	return Description{Action: action, Writes: []kube.Kind{kube.Nodes}}
}

// Apply implements Task.
func (t Vacate) Apply(ctx context.Context, env *Env) (bool, error) {
	if !t.Always && !env.full {
		return false, nil
	}
	changed, err := Label{After: layout.Labels{Slot: layout.SlotOff}}.Apply(ctx, env)
	if err != nil {
		return changed, err
	}
	return changed, wait.Until(ctx, env.Timeout, 5*pollEvery, func(ctx context.Context) error { return awaitPodsGone(ctx, env) })
}

// AwaitPod waits until the node's one proxy pod is ready, and has stayed so for long enough to have crashed.
type AwaitPod struct {
	Pool string // its DaemonSet; empty for whichever serves unlabelled nodes
}

// Describe implements Task.
func (AwaitPod) Describe() Description {
	return Description{Action: "wait until the new pod stays ready", ReadOnly: true}
}

// Apply implements Task.
func (t AwaitPod) Apply(ctx context.Context, env *Env) (bool, error) {
	const steady = 5 * time.Second
	since := time.Now()
	return false, wait.Until(ctx, env.Timeout+steady, 5*pollEvery, func(ctx context.Context) error {
		pods, err := env.pods(ctx, env.API.Reader, kube.System)
		if err != nil {
			return err
		}
		ready, others := 0, 0
		for _, pod := range pods {
			summary := facts.Summarise(pod)
			owner := pod.Labels[layout.OwnerLabel]
			switch wanted := !summary.Leaving && (summary.Owner == t.Pool || t.Pool == "" && (owner == "" || owner == layout.DefaultName)); {
			case !proxy.Runs(&pod.Spec):
			case wanted && summary.Trouble != "":
				return fmt.Errorf("%s: see `kubectl -n %s logs --previous %s`", summary.Trouble, pod.Namespace, pod.Name)
			case wanted && summary.Ready:
				ready++
			default:
				others++
			}
		}
		if ready != 1 || others > 0 {
			since = time.Now()
			return wait.Pendingf("the node has %d new proxy pods that are ready, and %d that are old or not ready", ready, others)
		}
		if time.Since(since) < steady {
			return wait.Pending(errors.New("the pod has only just become ready"))
		}
		return nil
	})
}
