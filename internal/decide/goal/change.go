package goal

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Change is one node's part of a goal. Its methods name the situations that checks and steps depend on.
type Change struct {
	*basis.Basis
	Goal     *Goal
	Node     *facts.Node
	Wish     wish.Wish
	From, To layout.Node
	// Safe is where a failure puts the node: as it is, or if a killed run left it broken, as that run found it.
	Safe  layout.Node
	Swaps bool // its proxy stops or starts
	// Fallback is the manifest, if any, that the node installs by itself if the run dies while it has no proxy.
	Fallback []layout.Manifest
}

func (g *Goal) changes() []Change {
	var changes []Change
	for _, n := range g.basis.World.Nodes {
		if n.Host != nil {
			changes = append(changes, g.changeOf(n))
		}
	}
	return changes
}

func (g *Goal) changeOf(n *facts.Node) Change {
	b := g.basis
	c := Change{Basis: b, Goal: g, Node: n, Wish: g.wishes.Nodes[n], From: b.Now(n), To: g.Nodes[n.UID]}
	c.Safe = safeState(c.From, b.StartOf(n))
	if c.onlyAnUnaskedEditDiffers() {
		c.To.Spec = c.From.Spec
	}
	c.Swaps = c.swaps()
	restartsInPlace := c.Swaps && c.From.SameProxy(c.To) && c.From.Spec == c.To.Spec
	if restartsInPlace {
		c.To.Spec = cmp.Or(n.Declared, c.To.Spec) // the new process reads the edit that the old one missed
	}
	// In a transit the node's turn ends on the pool. A node that is there already, such as a canary, has no turn.
	if c.Swaps && g.Transit != "" && c.To.OnDefault() {
		c.To.Labels.Slot = g.Transit
		c.Swaps = c.swaps()
	}
	if c.needsPoolForPutBack() {
		c.Safe.Labels.Slot = layout.PoolName(c.Safe.Spec)
	}
	c.Fallback = c.chooseFallback()
	return c
}

func safeState(now, start layout.Node) layout.Node {
	start = start.Mended()
	if (now.State == layout.Broken || now.State == layout.Both) && start.State.Runs() {
		return start
	}
	return withoutIntruder(now)
}

// withoutIntruder is a node with only the proxy that its label names, where an upgrade has started the installer's beside
// it. The gate is back before the node's turn, so that proxy is the one that a watchdog or a put-back must keep.
func withoutIntruder(n layout.Node) layout.Node {
	static := len(n.WithRole(layout.Running))
	switch {
	case n.State != layout.Both || !n.Daemon || n.Unit.HasProxy():
	case static == 1 && n.Labels.Slot == string(layout.Static):
		n.State = layout.Static
		n.Daemon = false
	case static == 0 && strings.HasPrefix(n.Labels.Slot, layout.PoolName("")):
		n.State = layout.DaemonSet
	}
	return n
}

// onlyAnUnaskedEditDiffers holds where someone has edited the proxy's ConfigMap since it started, and nothing else
// asks for a restart. Applying that edit is not our decision.
func (c Change) onlyAnUnaskedEditDiffers() bool {
	pending := c.Node.Declared != "" && c.To.Spec == c.Node.Declared && c.From.SameProxy(c.To)
	return pending && !c.Wish.Altered && !c.Touched(c.Node)
}

func (c Change) swaps() bool {
	if !c.Node.Managed() {
		return false
	}
	return !c.From.SameProxy(c.To) || c.Wish.RestartReason != "" || c.restartMayMend() || c.losesData() || c.outdated()
}

// restartMayMend holds for a broken proxy, unless its fault is one that a restart would not change.
func (c Change) restartMayMend() bool {
	mends := c.From.State != c.To.State && (c.To.State.Runs() || c.To.State == layout.None)
	return mends && !c.Node.Verdict.SurvivesRestart()
}

// losesData recognises a pod that one DaemonSet adopted from another, and that could not restart once the data that it
// mounts is gone.
func (c Change) losesData() bool {
	deleted := func(ref kube.Ref) bool { return c.World.Objects[ref] != nil && c.Goal.Objects[ref] == nil }
	mountsDeleted := func(pod facts.Pod) bool { return !pod.Leaving && slices.ContainsFunc(pod.Mounts, deleted) }
	return c.To.Daemon && slices.ContainsFunc(c.Node.Pods, mountsDeleted)
}

// outdated recognises a pod that would keep its old settings through an adoption.
func (c Change) outdated() bool {
	knownDaemon := func(n layout.Node) bool { return n.Daemon && n.Spec != "" }
	if !knownDaemon(c.From) || !knownDaemon(c.To) {
		return false
	}
	if c.From.Spec != c.To.Spec {
		return true
	}
	// After an adoption in a run that was then killed, only the pod's image tells. A webhook may have changed its registry.
	hasOldImage := func(pod facts.Pod) bool { return !pod.Leaving && path.Base(pod.Image) != path.Base(c.New().Image) }
	return c.Touched(c.Node) && slices.ContainsFunc(c.Node.Pods, hasOldImage)
}

// Old returns the settings of the proxy that a failure would put back.
func (c Change) Old() proxy.Settings { return c.Settings(c.Safe.Spec) }

// New returns the settings of the wanted proxy.
func (c Change) New() proxy.Settings { return c.Settings(c.To.Spec) }

// Starts reports whether a new proxy starts.
func (c Change) Starts() bool { return c.Swaps && c.To.State != layout.None }

// HandsOver reports whether a new proxy starts on a host that we can log in to.
func (c Change) HandsOver() bool { return c.Starts() && !c.Node.APIOnly() }

// Reconfigures reports whether the old proxy and the new are both understood, and differ.
func (c Change) Reconfigures() bool {
	understood := c.Old().Image != "" && c.New().Image != ""
	return c.Starts() && understood && c.Safe.Spec != c.To.Spec
}

// OwesCleanUp reports whether the goal wants rules gone that the node may have.
func (c Change) OwesCleanUp() bool { return c.To.Clean && !c.From.Clean }

// Removes reports whether the node loses its proxy for good, or the rules that one left.
func (c Change) Removes() bool { return c.To.State == layout.None && (c.Swaps || c.OwesCleanUp()) }

// StaysBroken holds where a node is not healthy, and its proxy or the lack of one stays as it is.
func (c Change) StaysBroken() bool { return !c.Node.Verdict.Healthy() && !c.Swaps && !c.Removes() }

// MayMendWithoutRestart holds where the run's work on the shared objects could be what a broken node lacks.
func (c Change) MayMendWithoutRestart() bool {
	_, binding := layout.Account()
	regainsRights := c.Node.Verdict.Kind == health.Permission && !c.Goal.Objects[binding].Equal(c.World.Objects[binding])
	return c.Goal.Switchover.Enables || c.Rollback || regainsRights
}

// CameBack recognises a proxy that has started again on a node from which an earlier run removed it. Putting it back
// after a failure would only repeat the harm.
func (c Change) CameBack() bool {
	wasRemoved := c.StartOf(c.Node).Labels.Slot == string(layout.None) && c.Recorded[c.Node.Name] == layout.None
	return wasRemoved && !c.Rollback
}

// Leftovers is what a clean-up will find, where the facts can tell.
func (c Change) Leftovers() netfilter.Leftovers {
	tidies := !c.Swaps && c.OwesCleanUp() && c.To.State.Runs()
	switch {
	case c.Node.APIOnly():
	case c.Removes():
		return c.Node.Seen.Netfilter.Leftovers(c.Scope(""))
	case c.ChangesMode() || tidies:
		return c.Node.Seen.Netfilter.Leftovers(c.Scope(c.New().Mode))
	}
	return netfilter.Leftovers{}
}

// Scope says what a clean-up may take from a node where the mode runs, or with no mode, where nothing does.
func (c Change) Scope(mode string) netfilter.Scope {
	scope := c.World.Scope(c.Node, mode)
	if old := c.Old(); old.Image != "" {
		scope.Image, scope.ExcludeCIDRs = old.Image, old.ExcludeCIDRs
	}
	return scope
}

// StaticProxies lists our static proxies whose files a handover stages: the new one, and a fallback that is not
// running already.
func (c Change) StaticProxies() []layout.Manifest {
	var manifests []layout.Manifest
	for _, manifest := range slices.Concat(c.To.WithRole(layout.Running), c.Fallback) {
		listed := slices.ContainsFunc(manifests, func(other layout.Manifest) bool { return other.Spec == manifest.Spec })
		needed := slices.Contains(c.To.OwnSpecs(), manifest.Spec) || !slices.Contains(c.From.OwnSpecs(), manifest.Spec)
		if manifest.Spec != "" && !listed && needed {
			manifests = append(manifests, manifest)
		}
	}
	return manifests
}

// TokenSecret names the Secret with the token that the node's static proxy is to have. A new one has a new name, since
// a token is a function of its Secret's name, and the old name would bring a revoked token back to life.
func (c Change) TokenSecret() string {
	if current := c.Node.Token(); current != "" && c.From.State != layout.Broken {
		return current
	}
	return fmt.Sprintf("%s-%.8x", proxy.ServiceAccount, sha256.Sum256(fmt.Append(nil, c.Node.UID, c.World.Now.UnixNano())))
}
