package facts

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// prefetch sends a host its probe together with the fact script, where the API suggests that the probe will be wanted.
// A healthy host is then read in one round trip. The API must have been read before.
func (w *World) prefetch(ctx context.Context, api kube.Reader, host remote.Runner, n *Node, rules hostscript.Rules) (remote.Runner, error) {
	if n == nil || !w.seemsToServe(n) {
		return host, nil
	}
	probe := scripting.FirstScript(func(host remote.Runner) {
		_, _ = health.GlanceAtServices(ctx, api, host, health.Evidence{Node: n.Name, Addresses: n.IPs()}, w.fewWays) // it runs nothing
	})
	if probe == "" {
		return host, nil
	}
	return scripting.Prefetch(ctx, host, hostscript.FactScript(rules), probe)
}

// seemsToServe spares other nodes a probe that would only wait for its time-outs.
func (w *World) seemsToServe(n *Node) bool {
	if n.Labels.Slot == string(layout.None) {
		return !w.Record.Wanted.Unreplaced
	}
	return slices.ContainsFunc(n.Pods, func(pod Pod) bool { return pod.Ready })
}
