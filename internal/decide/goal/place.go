package goal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

var errNoStaticPods = errors.New("its kubelet has no staticPodPath, so static pods are switched off, " +
	"as STIG CNTR-K8-000440 asks: set one, or keep kube_proxy_state: daemonset")

// placement gives each node its place: a manifest, a systemd unit, one of the DaemonSets, or nothing.
type placement struct {
	*basis.Basis
	wishes         wish.Wishes
	installerKeeps bool
	installers     []layout.Daemon     // those that can start pods
	offered        map[kube.Ref]string // the proxy of each of them
	pools          *pools
}

// Place returns the cluster with every node in the place that its wish asks for, and with the pools that this takes. A
// node whose wish cannot be met stays as it is, so that the plan's other findings are not about impossible steps.
func Place(b *basis.Basis, wishes wish.Wishes, fit ownership.Fit) (layout.Layout, finding.List) {
	placed := b.Present()
	placed.Objects = maps.Clone(fit.Objects)
	placed.Switches = maps.Clone(fit.Switches)
	p := &placement{
		Basis:          b,
		wishes:         wishes,
		installerKeeps: fit.InstallerKeeps,
		installers:     layout.Active(placed.Objects),
		offered:        map[kube.Ref]string{},
		pools:          newPools(b, placed.Objects),
	}
	for _, daemon := range p.installers {
		p.offered[daemon.Ref] = b.SpecOf(daemon, placed.Objects)
	}
	var found finding.List
	for _, n := range b.World.Nodes {
		w, wished := wishes.Nodes[n]
		if !wished || w.FoundNone() {
			continue
		}
		to, err := p.place(n, w)
		if err != nil {
			found = append(found, finding.Refusef("form-impossible", n.DisplayName(), "%v", err)...)
			continue
		}
		placed.Nodes[n.UID] = to
	}
	return placed, slices.Concat(found, p.pools.findings, p.pools.tooMany())
}

func (p *placement) place(n *facts.Node, w wish.Wish) (to layout.Node, err error) {
	switch w.State {
	case layout.Static:
		to, err = p.asStatic(n, w)
	case layout.DaemonSet:
		to, err = p.asDaemon(n, w)
	case layout.Systemd, layout.Embedded:
		to, err = p.asUnit(n, w)
	default:
		to = layout.Node{Name: n.Name, State: layout.None, Labels: layout.Labels{Slot: string(layout.None)}}
	}
	if err != nil {
		return to, err
	}
	to.Manifests = slices.Concat(to.Manifests, p.idleManifests(n, to))
	slices.SortFunc(to.Manifests, func(a, b layout.Manifest) int { return cmp.Compare(path.Clean(a.Path), path.Clean(b.Path)) })
	to.Clean = p.mustEndClean(n, w)
	to.Unit = p.unitFor(n, to.State)
	return to, nil
}

// mustEndClean reports whether the run must leave no rules of a proxy or mode that has gone.
func (p *placement) mustEndClean(n *facts.Node, w wish.Wish) bool {
	// If the node was clean before a killed run, whatever is there now is that run's to clear.
	if w.State == layout.None || p.Request.ChangeMode || w.CatchesUp || p.StartOf(n).Clean {
		return true
	}
	// The proxy that goes may be of another mode, as an installer's is that an upgrade starts beside a canary.
	if n.State == layout.Both {
		return true
	}
	leftovers, _ := p.World.Leftovers(n)
	return leftovers.Total() > 0 && len(leftovers.Missing) == 0
}

func (p *placement) asStatic(n *facts.Node, w wish.Wish) (layout.Node, error) {
	to := layout.Node{Name: n.Name, State: layout.Static, Spec: w.Spec, Manifests: p.manifestToKeep(n, w)}
	if len(to.Manifests) == 0 {
		if err := cmp.Or(w.SpecErr, p.Render(w.Spec).Err); err != nil {
			return to, fmt.Errorf("cannot make a static pod: %w", err)
		}
		if n.Seen.Kubelet.ManifestDir == "" {
			return to, errNoStaticPods
		}
		to.Manifests = []layout.Manifest{p.StaticManifest(n, w.Spec)}
	}
	// An installer's static pod needs no label while no DaemonSet would join it.
	if n.Labels.Slot != "" || n.Daemon || len(to.OwnSpecs()) > 0 {
		to.Labels.Slot = string(layout.Static)
	}
	return to, nil
}

// manifestToKeep is the manifest that the node has, or had before its proxy went, if that still meets the wish.
func (p *placement) manifestToKeep(n *facts.Node, w wish.Wish) []layout.Manifest {
	running := n.WithRole(layout.Running)
	if len(running) == 0 && !n.Daemon {
		_, beforeRemoval := p.Removal(n)
		for _, past := range []layout.Node{beforeRemoval, p.StartOf(n)} {
			if past.State == layout.Static && past.Spec == w.Spec {
				running = past.WithRole(layout.Running)
			}
		}
	}
	if len(running) == 0 || w.Altered || w.RestartReason != "" {
		return nil
	}
	manifest := running[0]
	ours := manifest.Spec != ""
	if ours && (p.Render(manifest.Spec).Err != nil || installer.Deletes(manifest.Path)) {
		return nil
	}
	return []layout.Manifest{manifest}
}

// asDaemon puts a node on the installer's DaemonSet if that will do, else leaves it on its present one if that will,
// and else gives it the pool of its proxy.
func (p *placement) asDaemon(n *facts.Node, w wish.Wish) (layout.Node, error) {
	to := layout.Node{Name: n.Name, State: layout.DaemonSet, Spec: w.Spec, Daemon: true}
	canStay := n.Daemon && !n.Intruded(p.World.Objects) && !w.Altered
	installers := n.WouldBeServedBy(p.installers)
	if p.wishes.Claims(n) && !p.installerKeeps { // no default DaemonSet will serve it
		canStay = canStay && n.Labels.Slot != ""
		installers = nil
	}
	switch {
	case installers != nil && (p.installerKeeps || !canStay && p.willDo(*installers, w)):
		to.Spec = p.offered[installers.Ref]
		to.Labels.Ready = cmp.Or(installers.Spec.Template.Spec.NodeSelector[layout.ReadyLabel], n.Labels.Ready)
	case canStay:
		to.Labels = n.Labels
		// Beside a static pod, which is about to go, the node's spec is the manifest's.
		if len(n.ServedBy) > 0 && len(n.WithRole(layout.Running)) > 0 {
			to.Spec = p.World.Daemons[n.ServedBy[len(n.ServedBy)-1]].SpecID
		}
	case w.SpecErr != nil:
		return to, fmt.Errorf("cannot make a DaemonSet: %w", w.SpecErr)
	default:
		to.Labels.Slot = p.pools.nameFor(w.Spec)
	}
	return to, nil
}

// willDo reports whether an installer's DaemonSet meets a wish. Where no settings were ever declared, any proxy does
// that is no older.
func (p *placement) willDo(daemon layout.Daemon, w wish.Wish) bool {
	if p.World.Daemons[layout.Default()] != nil {
		return false // beside our default it is one that an upgrade brought back
	}
	offered := p.offered[daemon.Ref]
	older := skew.Before(p.Settings(offered).Version, p.Settings(w.Spec).Version)
	return offered == w.Spec || !p.wishes.Record.Ahead.Owned && !older
}

// idleManifests are the files that a node is to have besides its proxy's, and that start nothing.
func (p *placement) idleManifests(n *facts.Node, to layout.Node) []layout.Manifest {
	writer := p.wishes.Record.Ahead.ActiveWriter()
	dir := n.Seen.Kubelet.ManifestDir
	needsShadow := writer != nil && len(writer.Writes) > 0 && to.State != layout.Static && dir != ""
	hasShadow := len(n.WithRole(layout.Shadow)) > 0
	unchanged := n.SameProxy(to) && n.State == to.State

	// Removing a file can make the kubelet stop another pod of the same name, so beside a proxy that stays it is left.
	besideProxy := unchanged && to.State != layout.None && !hasShadow
	// Under a shadow that stays, the writer's own file is harmless, and the writer would only write it again.
	underShadow := unchanged && hasShadow && needsShadow

	manifests := n.WithRole(layout.Addon)
	if besideProxy || underShadow {
		isStandby := func(m layout.Manifest) bool { return hostscript.IsStandby(m.File) } // a reboot has left it, and it is ours
		manifests = append(manifests, slices.DeleteFunc(n.WithRole(layout.Dormant), isStandby)...)
	}
	if needsShadow {
		manifests = append(manifests, shadow(dir))
	}
	return manifests
}

// shadow hides the manifest that an installer writes again at each boot. Of several files with one pod name the
// kubelet keeps the last, and this pod selects no node, so nothing starts and no room is taken.
func shadow(dir string) layout.Manifest {
	const pod = `# Written by kpmigrate. This pod never starts: it hides the kube-proxy manifest that the installer writes at boot.
# Switch kube-proxy off in the installer, then "kpmigrate run --installer-off" removes this file.
apiVersion: v1
kind: Pod
metadata:
  name: kube-proxy
  namespace: kube-system
  annotations: {` + layout.ShadowAnnotation + `: "true"}
spec:
  nodeSelector: {` + layout.ShadowAnnotation + `: never}
  containers: [{name: never, image: never}]
`
	return layout.Manifest{File: hostscript.Private(path.Join(dir, "zz-kpmigrate-shadow.yaml"), []byte(pod)), Role: layout.Shadow}
}
