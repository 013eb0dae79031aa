package migrations

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// maxNewPools guards against a per-node setting that we failed to recognise as one.
const maxNewPools = 20

// placement says which DaemonSets nodes may move to.
type placement struct {
	// installers are those that can start pods, in the goal.
	installers []layout.Daemon
	// handedBack is set when every node returns to them, and we step aside.
	handedBack bool
	pools      map[string]string // by spec
	newPools   []string          // their specs
}

// active lists the installers' DaemonSets that neither the policy nor parking holds back.
func active(objects map[kube.Ref]kube.Object) []layout.Daemon {
	refused := layout.Refused(objects)
	return slices.DeleteFunc(layout.Installers(objects), func(d layout.Daemon) bool { return d.Parked() || slices.Contains(refused, d.Name) })
}

// chooseInstaller returns the DaemonSet that would serve the node if every gate were open.
func chooseInstaller(installers []layout.Daemon, n *facts.Node) *layout.Daemon {
	for i, daemon := range installers {
		labels := maps.Clone(n.Object.Labels)
		if labels == nil {
			labels = map[string]string{}
		}
		delete(labels, layout.SlotLabel)
		if daemon.OptIn() {
			labels[layout.ReadyLabel] = daemon.Spec.Template.Spec.NodeSelector[layout.ReadyLabel]
		}
		open := &corev1.Node{ObjectMeta: n.Object.ObjectMeta, Spec: n.Object.Spec}
		if open.Labels = labels; daemon.Selects()(open) {
			return &installers[i]
		}
	}
	return nil
}

// accounted reports whether we know what every node runs: we have read its host, or labelled it in an earlier run.
func (p *planner) accounted() bool {
	return !slices.ContainsFunc(p.world.Nodes, func(n *facts.Node) bool {
		labelled := n.Host == nil && n.Labels.Slot != "" && n.Labels.Slot != layout.SlotOff
		return !n.Windows && n.Seen == nil && !labelled
	})
}

func (p *planner) decideNodes() *placement {
	place := &placement{pools: map[string]string{}, handedBack: p.handBack()}
	place.installers = active(p.goal.Objects)
	for _, ref := range layout.SortedRefs(p.world.Daemons) {
		if daemon := p.world.Daemons[ref]; daemon.Ours() && ref != layout.Default() {
			place.pools[daemon.SpecID] = ref.Name
		}
	}
	for _, n := range p.world.Nodes {
		w, wished := p.wishes[n]
		if !wished || w.state == layout.None && !w.explicit {
			continue
		}
		goal := layout.Node{Name: n.Name, State: w.state, Spec: w.spec}
		switch w.state {
		case layout.None:
			goal.Labels.Slot = string(layout.None)
		case layout.Static:
			p.decideStatic(n, w, &goal)
		default:
			p.decideDaemon(n, w, place, &goal)
		}
		p.keepIdleManifests(n, &goal)
		// A killed mode change still owes its clean-up.
		goal.Clean = w.state == layout.None || p.options.ChangeMode || p.startOf(n).Clean
		p.goal.Nodes[n.UID] = goal
	}
	if len(place.newPools) > 1 {
		level, text := plan.Note, "the nodes' proxies differ, so each kind gets a DaemonSet of its own (%d in all); for example: %s"
		if len(place.newPools) > maxNewPools {
			level, text = plan.Refusal, "the nodes' proxies differ in %d ways, too many for a DaemonSet each: make them alike first. For example: %s"
		}
		p.Add(level, "", text, len(place.newPools), strings.Join(proxy.Diff(p.goal.Specs[place.newPools[0]], p.goal.Specs[place.newPools[1]]), ", "))
	}
	return place
}

func (p *planner) decideStatic(n *facts.Node, w wish, goal *layout.Node) {
	running := n.WithRole(layout.Running)
	if _, before := p.removal(n); len(running) == 0 && !n.Daemon {
		// A proxy comes back as it was.
		for _, past := range []layout.Node{before, p.startOf(n)} {
			if past.State == layout.Static && past.Spec == w.spec {
				running = past.WithRole(layout.Running)
			}
		}
	}
	switch {
	case len(running) > 0 && !w.altered && (running[0].Spec == "" || p.renders(running[0].Spec)):
		goal.Manifests = running[:1]
	case w.specErr != nil:
		p.Add(plan.Refusal, n.Label(), "cannot make a static pod: %v", w.specErr)
	case n.Seen.Kubelet.ManifestDir == "":
		p.Add(plan.Refusal, n.Label(), "its kubelet has no staticPodPath, so static pods are switched off, as STIG CNTR-K8-000440 asks: set one, or keep kube_proxy_state: daemonset")
	default:
		manifest, err := p.manifest(n, w.spec)
		if err != nil {
			p.Add(plan.Refusal, n.Label(), "cannot make a static pod: %v", err)
			break
		}
		goal.Manifests = []layout.Manifest{manifest}
	}
	// An installer's static pod needs no label while no DaemonSet would join it.
	if n.Labels.Slot != "" || n.Daemon || len(goal.OwnSpecs()) > 0 {
		goal.Labels.Slot = string(layout.Static)
	}
	if len(goal.Manifests) == 0 {
		*goal = n.Node
	}
}

func (p *planner) decideDaemon(n *facts.Node, w wish, place *placement, goal *layout.Node) {
	goal.Daemon = true
	onPool := p.world.Daemons[kube.DaemonSets.In(kube.System, n.Labels.Slot)] != nil
	settled := n.Daemon && (n.Labels.Slot == "" || onPool) && !w.altered
	own := chooseInstaller(place.installers, n)
	if p.claimed(n) && !place.handedBack {
		settled, own = settled && onPool, nil
	}
	var ownSpec string
	if own != nil {
		ownSpec = p.specOf(*own)
	}
	// Beside a DaemonSet of ours for unlabelled nodes, the installer's is an intruder.
	usable := own != nil && (place.handedBack || p.world.Daemons[layout.Default()] == nil && !settled && (ownSpec == w.spec || !p.Wanted.Owned))
	switch {
	case usable:
		goal.Spec, goal.Labels.Ready = ownSpec, cmp.Or(own.Spec.Template.Spec.NodeSelector[layout.ReadyLabel], n.Labels.Ready)
	case settled:
		goal.Labels = n.Labels
		if len(n.ServedBy) > 0 && len(n.WithRole(layout.Running)) > 0 {
			goal.Spec = p.world.Daemons[n.ServedBy[len(n.ServedBy)-1]].SpecID
		}
	case w.specErr != nil:
		p.Add(plan.Refusal, n.Label(), "cannot make a DaemonSet: %v", w.specErr)
		*goal = n.Node
	default:
		goal.Labels.Slot = p.pool(place, w.spec)
	}
}

// specOf is remembered per DaemonSet, and is empty for one that is not understood.
func (p *planner) specOf(daemon layout.Daemon) string {
	id, known := p.overridden[daemon.Ref.String()]
	if known {
		return id
	}
	if spec, err := daemon.Proxy(p.goal.Objects); err == nil {
		id, p.goal.Specs[spec.ID()] = spec.ID(), spec
	}
	p.overridden[daemon.Ref.String()] = id
	return id
}

// pool returns the name of our DaemonSet for a spec, adding it to the goal if need be. A pool never changes: new
// settings make a new pool, and nodes move over by their label.
func (p *planner) pool(place *placement, spec string) string {
	if name := place.pools[spec]; name != "" {
		return name
	}
	name := "kube-proxy-" + spec
	for p.goal.Objects[kube.DaemonSets.In(kube.System, name)] != nil { // one that was edited by hand
		name += "x"
	}
	place.pools[spec], place.newPools = name, append(place.newPools, spec)
	p.addDaemon(name, spec, nil)
	return name
}

func (p *planner) addDaemon(name, spec string, placement *corev1.PodSpec) {
	objects, err := layout.NewDaemon(name, p.goal.Specs[spec], placement)
	if err != nil {
		p.Add(plan.Refusal, "", "cannot make daemonset %s: %v", name, err)
	}
	p.want(objects)
}

// want adds objects to the goal. One that exists with the server's defaults filled in stays as it is.
func (p *planner) want(objects map[kube.Ref]kube.Object) {
	for ref, object := range objects {
		if !p.goal.Objects[ref].Covers(object) {
			p.goal.Objects[ref] = object
		}
	}
}

// keepIdleManifests adds the manifests that start no proxy.
func (p *planner) keepIdleManifests(n *facts.Node, goal *layout.Node) {
	if len(goal.Manifests) > len(goal.WithRole(layout.Running)) {
		return // the node was left as it is
	}
	manifests := slices.Concat(goal.Manifests, n.WithRole(layout.Addon))
	writer := installer.WriterNamed(p.Wanted.Writer)
	stillWrites := writer != nil && !p.Wanted.WriterOff
	// Beside a proxy that stays, a file that starts nothing is left alone: removing one can stop a pod of its name.
	if n.SameProxy(*goal) && n.State == goal.State && goal.State != layout.None && len(n.WithRole(layout.Shadow)) == 0 {
		manifests = append(manifests, n.WithRole(layout.Dormant)...)
	}
	if dir := n.Seen.Kubelet.ManifestDir; stillWrites && goal.State != layout.Static && dir != "" {
		manifests = append(manifests, shadow(dir))
	}
	slices.SortFunc(manifests, func(a, b layout.Manifest) int { return cmp.Compare(path.Clean(a.Path), path.Clean(b.Path)) })
	goal.Manifests = manifests
}
