package goal

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Change is one node's part of a goal. Its methods name the situations that checks and steps depend on.
type Change struct {
	*Goal
	Node     *facts.Node
	From, To layout.Node
	// Safe is where a failure puts the node: as it is, or if a killed run left it broken, as that run found it.
	Safe   layout.Node
	Source string // of the wish
	Stale  string // why a static proxy restarts although its settings stay
	Swaps  bool   // its proxy stops or starts
	// Fallback is the manifest, if any, that the node installs by itself if the run dies while it has no proxy.
	Fallback []layout.Manifest
}

// Changes has an entry for each node in scope, whether or not anything changes there.
func (g *Goal) Changes() (changes []Change) {
	account := layout.NewAccount()
	for _, n := range g.World.Nodes {
		if n.Host == nil {
			continue
		}
		c := Change{Goal: g, Node: n, From: g.now(n), To: g.Nodes[n.UID], Safe: safeState(g.now(n), g.startOf(n)), Source: g.wishes[n].source, Stale: g.wishes[n].stale}
		if c.nobodyAsksForTheEdit() {
			c.To.Spec = c.From.Spec
		}
		c.Swaps = c.swaps()
		if c.restartsInPlace() {
			c.To.Spec = cmp.Or(n.Declared, c.To.Spec) // the new process reads the edit that the old one missed
		}
		c.route()
		if c.Fallback = c.chooseFallback(); len(c.StaticProxies()) > 0 {
			maps.Copy(g.Scaffolding, account)
		}
		changes = append(changes, c)
	}
	return changes
}

func safeState(now, start layout.Node) layout.Node {
	if start = start.Mended(); (now.State == layout.Broken || now.State == layout.Both) && start.State.Runs() {
		return start
	}
	return now
}

// nobodyAsksForTheEdit holds where only an edit that is not in force would restart the proxy.
func (c Change) nobodyAsksForTheEdit() bool {
	pending := c.Node.Declared != "" && c.To.Spec == c.Node.Declared && c.From.SameProxy(c.To)
	return pending && !c.wishes[c.Node].altered && !c.Touched(c.Node)
}

func (c Change) restartsInPlace() bool {
	return c.Swaps && c.From.SameProxy(c.To) && c.From.Spec == c.To.Spec
}

// StaysBroken holds where a node is not healthy, and its proxy or the lack of one stays as it is.
func (c Change) StaysBroken() bool { return !c.Node.Verdict.Healthy() && !c.Swaps && !c.Removes() }

// MayMendWithoutRestart holds where the run's work on the shared objects could be what a broken node lacks.
func (c Change) MayMendWithoutRestart() bool {
	_, binding := layout.Account()
	if c.Switchover.Enables {
		return true
	}
	return c.Plan.Rollback || c.Node.Verdict.Kind == health.Permission && !c.Objects[binding].Equal(c.World.Objects[binding])
}

func (c Change) swaps() bool {
	differs := !c.From.SameProxy(c.To) || c.Stale != ""
	return c.Node.Managed() && (differs || c.restarts())
}

// restarts holds where a proxy must start anew although its manifest and labels stay.
func (c Change) restarts() bool {
	repairs := c.From.State != c.To.State && (c.To.State.Runs() || c.To.State == layout.None)
	helps := repairs && !c.Node.Verdict.Lasting()
	return helps || c.losesData() || c.outdated()
}

// losesData recognises a pod that one DaemonSet adopted from another, and that could not restart once the data that it
// mounts is gone.
func (c Change) losesData() bool {
	deleted := func(ref kube.Ref) bool { return c.World.Objects[ref] != nil && c.Objects[ref] == nil }
	return c.To.Daemon && slices.ContainsFunc(c.Node.Pods, func(pod facts.Pod) bool { return !pod.Leaving && slices.ContainsFunc(pod.Mounts, deleted) })
}

// outdated recognises a pod that would keep its old settings through an adoption. Once that has happened in a run
// that was then killed, only the image tells.
func (c Change) outdated() bool {
	knownDaemon := func(n layout.Node) bool { return n.Daemon && n.Spec != "" }
	if !knownDaemon(c.From) || !knownDaemon(c.To) {
		return false
	}
	return c.From.Spec != c.To.Spec || c.Touched(c.Node) && slices.ContainsFunc(c.Node.Pods, func(pod facts.Pod) bool {
		return !pod.Leaving && path.Base(pod.Image) != path.Base(c.New().Image) // a webhook may change the registry
	})
}

func (c Change) chooseFallback() []layout.Manifest {
	running, coming := c.Safe.WithRole(layout.Running), c.To.WithRole(layout.Running)
	switch {
	case !c.MayStartProxy() || !c.Safe.State.Runs() || c.FallsBackOnUnit():
	case len(running) > 0:
		return running[:1]
	case len(coming) > 0 && c.Safe.Spec == c.To.Spec:
		return coming[:1]
	case c.Node.Seen.Kubelet.ManifestDir != "" && c.Render(c.Safe.Spec).Err == nil:
		return []layout.Manifest{c.manifest(c.Node, c.Safe.Spec)}
	}
	return nil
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

// ChangesMode reports whether the new proxy writes another kind of rules.
func (c Change) ChangesMode() bool { return c.Reconfigures() && c.Old().Mode != c.New().Mode }

// WipesRules reports whether the new proxy deletes the old one's rules before it has written its own.
func (c Change) WipesRules() bool {
	return c.ChangesMode() && (c.Old().Mode == "nftables" || c.New().Mode == "nftables")
}

// OwesCleanUp reports whether the goal wants rules gone that the node may have.
func (c Change) OwesCleanUp() bool { return c.To.Clean && !c.From.Clean }

// Removes reports whether the node loses its proxy for good, or the rules that one left.
func (c Change) Removes() bool { return c.To.State == layout.None && (c.Swaps || c.OwesCleanUp()) }

// Leftovers is what a clean-up will find, where the facts can tell.
func (c Change) Leftovers() (leftovers netfilter.Leftovers) {
	tidies := !c.Swaps && c.OwesCleanUp() && c.To.State.Runs()
	switch {
	case c.Node.APIOnly():
	case c.Removes():
		return c.Node.Seen.Netfilter.Leftovers(c.Scope(""))
	case c.ChangesMode() || tidies:
		return c.Node.Seen.Netfilter.Leftovers(c.Scope(c.New().Mode))
	}
	return leftovers
}

// Scope says what a clean-up may take from a node where the mode runs, or with no mode, where nothing does.
func (c Change) Scope(mode string) netfilter.Scope {
	scope := c.World.Scope(c.Node, mode)
	if old := c.Old(); old.Image != "" {
		scope.Image, scope.ExcludeCIDRs = old.Image, old.ExcludeCIDRs
	}
	return scope
}

// CameBack recognises a proxy that has started again on a node from which an earlier run removed it. Putting it back
// after a failure would only repeat the harm.
func (c Change) CameBack() bool {
	return !c.Plan.Rollback && c.startOf(c.Node).Labels.Slot == string(layout.None) && c.recorded[c.Node.Name] == layout.None
}

// StaticProxies lists our static proxies whose files a handover stages: the new one, and a fallback that is not
// running already.
func (c Change) StaticProxies() (manifests []layout.Manifest) {
	for _, manifest := range slices.Concat(c.To.WithRole(layout.Running), c.Fallback) {
		listed := slices.ContainsFunc(manifests, func(other layout.Manifest) bool { return other.Spec == manifest.Spec })
		needed := slices.Contains(c.To.OwnSpecs(), manifest.Spec) || !slices.Contains(c.From.OwnSpecs(), manifest.Spec)
		if manifest.Spec != "" && !listed && needed {
			manifests = append(manifests, manifest)
		}
	}
	return manifests
}

// RememberIfUnreplaced records whether Services are meant to work on the nodes without a proxy.
func (g *Goal) RememberIfUnreplaced(changes []Change) {
	if g.Plan.Rollback || !slices.ContainsFunc(changes, func(c Change) bool { return c.Removes() || c.StaysBroken() && c.To.State == layout.None }) {
		return
	}
	unreplaced := g.Options.Replacement == request.ReplacementNone
	g.Plan.ChangesRecord = g.Plan.ChangesRecord || unreplaced && !g.Plan.Wanted.Unreplaced
	g.Plan.Wanted.Unreplaced, g.Plan.WantedAtEnd.Unreplaced = unreplaced, unreplaced
}
