package tasks

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// AwaitPod waits until the node's one proxy pod is the new one, and shows through the API that it has synced.
type AwaitPod struct {
	Pool  string // its DaemonSet; empty for whichever serves unlabelled nodes
	Proxy proxy.Settings
}

// Describe implements Task.
func (AwaitPod) Describe() Description {
	return Description{Action: "wait until the new pod reports its first sync", ReadOnly: true}
}

// Apply implements Task.
func (t AwaitPod) Apply(ctx context.Context, env *Env) (bool, error) {
	const strikes = 10              // looks at a proxy that cannot use the API, while we can
	const writing = 5 * time.Second // for a proxy that cannot show that its rules are written
	struck, unsynced := 0, time.Now()
	return false, wait.Until(ctx, env.Timeout, 5*pollEvery, func(ctx context.Context) error {
		pod, err := t.readyPod(ctx, env)
		if err != nil {
			return err
		}
		asked := facts.Summarise(pod).ToAsk(t.Proxy, env.Vantage.Addresses)
		asked.New = true
		report := health.Ask(ctx, env.API.Reader, asked)
		verdict := health.Judge(health.Evidence{Node: env.Node, API: report})
		if verdict.Kind == health.Connection {
			struck++
		}
		if !report.Synced {
			unsynced = time.Now()
		}
		see := fmt.Sprintf("see `kubectl -n %s logs %s`", pod.Namespace, pod.Name)
		switch {
		case report.Written, report.Synced && time.Since(unsynced) > writing:
			return nil
		case report.Synced:
			return wait.Pendingf("kube-proxy may still be writing its rules")
		case apierrors.IsForbidden(report.LogErr):
			return fmt.Errorf("without SSH only its log shows a proxy's sync: %w; `kpmigrate rbac` prints the role", report.LogErr)
		case struck >= strikes:
			return fmt.Errorf("%s: %s", verdict.Fault, see)
		case report.LogErr != nil:
			return wait.Pendingf("the log of pod %s cannot be read: %v", pod.Name, report.LogErr)
		default:
			return wait.Pendingf("kube-proxy runs but reports no sync: %s", see)
		}
	})
}

func (t AwaitPod) readyPod(ctx context.Context, env *Env) (*corev1.Pod, error) {
	pods, err := env.proxyPods(ctx, env.API.Reader)
	if err != nil {
		return nil, err
	}
	var ready []*corev1.Pod
	others := 0
	for _, pod := range pods {
		summary := facts.Summarise(pod)
		wanted := belongsTo(pod, t.Pool)
		switch {
		case wanted && summary.Trouble != "":
			return nil, fmt.Errorf("%s: see `kubectl -n %s logs --previous %s`", summary.Trouble, pod.Namespace, pod.Name)
		case wanted && summary.Ready:
			ready = append(ready, pod)
		default:
			others++
		}
	}
	if len(ready) != 1 || others > 0 {
		return nil, wait.Pendingf("the node has %d new proxy pods that are ready, and %d that are old or not ready", len(ready), others)
	}
	return ready[0], nil
}
