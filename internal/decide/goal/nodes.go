package goal

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// placement gives each node its place: a manifest, or one of the DaemonSets.
type placement struct {
	*Goal
	installers []layout.Daemon   // those that can start pods, in the goal
	handedBack bool              // every node returns to them, and we step aside
	pools      map[string]string // names, by spec
	newPools   []string          // specs
}

func (g *Goal) newPlacement(handedBack bool) *placement {
	p := &placement{Goal: g, installers: layout.Active(g.Objects), handedBack: handedBack, pools: map[string]string{}}
	for _, ref := range layout.SortedRefs(g.World.Daemons) {
		if daemon := g.World.Daemons[ref]; daemon.IsPool() {
			p.pools[daemon.SpecID] = ref.Name
		}
	}
	return p
}

func (p *placement) decideNodes() {
	for _, n := range p.World.Nodes {
		w, wished := p.wishes[n]
		if !wished || w.foundNone() {
			continue
		}
		goal, err := p.place(n, w)
		if err != nil {
			p.refuse(n.DisplayName(), "%v", err)
			continue
		}
		goal.Manifests = slices.Concat(goal.Manifests, p.idleManifests(n, goal))
		slices.SortFunc(goal.Manifests, func(a, b layout.Manifest) int { return cmp.Compare(path.Clean(a.Path), path.Clean(b.Path)) })
		// A killed mode change still owes its clean-up.
		owed := p.Options.ChangeMode || p.startOf(n).Clean
		goal.Clean = w.state == layout.None || owed || p.hasStaleRules(n)
		goal.Unit = p.unitFor(n, goal.State)
		p.Nodes[n.UID] = goal
	}
	p.countNewPools()
}

func (p *placement) place(n *facts.Node, w wish) (layout.Node, error) {
	switch w.state {
	case layout.Static:
		return p.asStatic(n, w)
	case layout.DaemonSet:
		return p.asDaemon(n, w)
	case layout.Systemd, layout.Embedded:
		return p.asUnit(n, w)
	}
	return layout.Node{Name: n.Name, State: layout.None, Labels: layout.Labels{Slot: string(layout.None)}}, nil
}

func (g *Goal) asStatic(n *facts.Node, w wish) (layout.Node, error) {
	goal := layout.Node{Name: n.Name, State: layout.Static, Spec: w.spec, Manifests: g.manifestToKeep(n, w)}
	if len(goal.Manifests) == 0 {
		if err := cmp.Or(w.specErr, g.Render(w.spec).Err); err != nil {
			return goal, fmt.Errorf("cannot make a static pod: %w", err)
		}
		if n.Seen.Kubelet.ManifestDir == "" {
			return goal, errors.New("its kubelet has no staticPodPath, so static pods are switched off, as STIG CNTR-K8-000440 asks: set one, or keep kube_proxy_state: daemonset")
		}
		goal.Manifests = []layout.Manifest{g.manifest(n, w.spec)}
	}
	// An installer's static pod needs no label while no DaemonSet would join it.
	if n.Labels.Slot != "" || n.Daemon || len(goal.OwnSpecs()) > 0 {
		goal.Labels.Slot = string(layout.Static)
	}
	return goal, nil
}

// manifestToKeep is the manifest that the node has, or had before its proxy went, if that still meets the wish.
func (g *Goal) manifestToKeep(n *facts.Node, w wish) []layout.Manifest {
	running := n.WithRole(layout.Running)
	if _, before := g.removal(n); len(running) == 0 && !n.Daemon {
		for _, past := range []layout.Node{before, g.startOf(n)} {
			if past.State == layout.Static && past.Spec == w.spec {
				running = past.WithRole(layout.Running)
			}
		}
	}
	if len(running) == 0 || w.altered || w.stale != "" {
		return nil
	}
	if own := running[0].Spec; own != "" && (g.Render(own).Err != nil || installer.Deletes(running[0].Path)) {
		return nil
	}
	return running[:1]
}

func (p *placement) asDaemon(n *facts.Node, w wish) (layout.Node, error) {
	goal := layout.Node{Name: n.Name, State: layout.DaemonSet, Spec: w.spec, Daemon: true}
	stays := n.Daemon && !n.Intruded(p.World.Objects) && !w.altered
	own := installerFor(n, p.installers)
	if p.claimed(n) && !p.handedBack {
		stays, own = stays && n.Labels.Slot != "", nil
	}
	joinsInstaller := own != nil && !stays && p.offers(*own, w)
	switch {
	case joinsInstaller || own != nil && p.handedBack:
		goal.Spec, goal.Labels.Ready = p.specOf(*own), cmp.Or(own.Spec.Template.Spec.NodeSelector[layout.ReadyLabel], n.Labels.Ready)
	case stays:
		goal.Labels = n.Labels
		if len(n.ServedBy) > 0 && len(n.WithRole(layout.Running)) > 0 {
			goal.Spec = p.World.Daemons[n.ServedBy[len(n.ServedBy)-1]].SpecID
		}
	case w.specErr != nil:
		return goal, fmt.Errorf("cannot make a DaemonSet: %w", w.specErr)
	default:
		goal.Labels.Slot = p.pool(w.spec)
	}
	return goal, nil
}

// offers reports whether an installer's DaemonSet will do for a wish. Beside our default, it is an intruder.
func (g *Goal) offers(daemon layout.Daemon, w wish) bool {
	willDo := !g.Plan.Wanted.Owned && !skew.Before(g.Settings(g.specOf(daemon)).Version, g.Settings(w.spec).Version)
	return g.World.Daemons[layout.Default()] == nil && (g.specOf(daemon) == w.spec || willDo)
}

// idleManifests are those of a node's goal that start no proxy.
func (g *Goal) idleManifests(n *facts.Node, goal layout.Node) []layout.Manifest {
	manifests := n.WithRole(layout.Addon)
	// Beside a proxy that stays, a file that starts nothing is left alone: removing one can stop a pod of its name.
	unchanged := n.SameProxy(goal) && n.State == goal.State
	stays := unchanged && goal.State != layout.None
	dir, shadowed := n.Seen.Kubelet.ManifestDir, len(n.WithRole(layout.Shadow)) > 0
	writes := g.Writer() != nil && len(g.Writer().Writes) > 0
	hides := writes && goal.State != layout.Static && dir != ""
	// So is the writer's own file under a shadow that stays. While it is there, the writer has nothing to write.
	staysHidden := hides && shadowed && unchanged
	if staysHidden || stays && !shadowed {
		manifests = append(manifests, n.WithRole(layout.Dormant)...)
	}
	if hides {
		manifests = append(manifests, shadow(dir))
	}
	return manifests
}

// Writer is the installer that still writes its static manifest at boot, or nil.
func (g *Goal) Writer() *installer.Installer {
	if g.Plan.Wanted.WriterOff {
		return nil
	}
	return installer.Named(g.Plan.Wanted.Writer)
}
