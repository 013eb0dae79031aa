package tasks

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// readyAgents names the other DaemonSets that have a ready pod on the host's network. Every network plugin is one.
func readyAgents(pods []*corev1.Pod) map[string]bool {
	agents := map[string]bool{}
	for _, pod := range pods {
		if !pod.Spec.HostNetwork || proxy.Runs(&pod.Spec) {
			continue
		}
		if summary := facts.Summarise(pod); summary.Owner != "" && summary.Ready {
			agents[pod.Namespace+"/"+summary.Owner] = true
		}
	}
	return agents
}

// AwaitNetwork makes sure that the network plugin has survived a change of mode. It may restart once, as Calico does
// when kube-ipvs0 comes or goes, but must then stay ready for as long as a readiness probe takes to notice trouble.
type AwaitNetwork struct{}

// Describe implements Task.
func (AwaitNetwork) Describe() Description {
	return Description{Action: "check that the network plugin stays ready", ReadOnly: true, Needs: Workloads}
}

// Apply implements Task.
func (AwaitNetwork) Apply(ctx context.Context, env *Env) (bool, error) {
	const steady = 30 * time.Second
	if len(env.agents) == 0 {
		return false, nil
	}
	since := time.Now()
	return false, wait.Until(ctx, env.Timeout+steady, time.Second, func(ctx context.Context) error {
		pods, err := env.pods(ctx, env.API.Reader, "")
		if err != nil {
			return err
		}
		ready := readyAgents(pods)
		for _, agent := range slices.Sorted(maps.Keys(env.agents)) {
			if !ready[agent] {
				since = time.Now()
				return wait.Pendingf("the pod of daemonset %s was ready before the change, and is not now", agent)
			}
		}
		if time.Since(since) < steady {
			return wait.Pendingf("the network plugin has not stayed ready for %s", steady)
		}
		return nil
	})
}
