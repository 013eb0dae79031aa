package goal

import (
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// MayStartProxy reports whether a proxy starts on a host that has a shell: the new one, or the old one if a removal
// cuts us off.
func (c Change) MayStartProxy() bool { return c.HandsOver() || c.removalCouldCutUsOff() }

// removalCouldCutUsOff holds for a first removal over a pod, whose way through the API may depend on Services.
func (c Change) removalCouldCutUsOff() bool {
	viaPod := c.Node.Host.Login.Pod && !c.Node.APIOnly()
	first := c.Swaps && c.Removes() && !c.CameBack()
	return viaPod && first && c.Request.Replacement != request.ReplacementNone
}

// hasProxyToLose also holds for a node with two, since a handover stops both.
func (c Change) hasProxyToLose() bool { return c.Safe.State.Runs() || c.Safe.State == layout.Both }

// FallsBackOnUnit reports whether the watchdog would start the proxy's unit, which needs no files and no kubelet.
func (c Change) FallsBackOnUnit() bool {
	hadUnit := c.Safe.Unit.HasProxy() && c.Safe.Unit.State() == layout.Systemd
	return (hadUnit || c.To.State == layout.Systemd) && c.HandsOver() && c.hasProxyToLose()
}

// chooseFallback picks a static pod with the settings that are known to work: the one that runs, or the new one if
// only the form changes, or else the DaemonSet's proxy as a static pod.
func (c Change) chooseFallback() []layout.Manifest {
	running := c.Safe.WithRole(layout.Running)
	coming := c.To.WithRole(layout.Running)
	switch {
	case !c.MayStartProxy() || !c.hasProxyToLose() || c.FallsBackOnUnit():
	case len(running) > 0:
		return running[:1]
	case len(coming) > 0 && c.Safe.Spec == c.To.Spec:
		return coming[:1]
	case c.Node.Seen.Kubelet.ManifestDir != "" && c.Render(c.Safe.Spec).Err == nil:
		return []layout.Manifest{c.StaticManifest(c.Node, c.Safe.Spec)}
	}
	return nil
}

// BetweenDaemonSets reports whether only DaemonSets run the old proxy and the new. One write to the node's label can
// then move it, with no moment at which a killed run would leave it without a proxy.
func (c Change) BetweenDaemonSets() bool {
	onlyDaemon := func(n layout.Node) bool {
		return n.Daemon && len(n.WithRole(layout.Running)) == 0 && !n.Unit.HasProxy()
	}
	return onlyDaemon(c.From) && onlyDaemon(c.To) && onlyDaemon(c.Safe) && !c.Node.Orphaned()
}

// LacksFallback reports whether the node should have a fallback, and cannot. An embedded proxy needs none, since one
// restart of its unit switches it.
func (c Change) LacksFallback() bool {
	hasOne := len(c.Fallback) > 0 || c.FallsBackOnUnit()
	return c.MayStartProxy() && c.hasProxyToLose() && !hasOne && !c.To.State.InUnit()
}

// IsRecovery holds where the node has no working proxy, or a killed run is being finished, or a run is being undone.
// A missing fallback must not stand in the way of that.
func (c Change) IsRecovery() bool {
	return !c.From.State.Runs() || c.Node.Orphaned() || c.Rollback
}
