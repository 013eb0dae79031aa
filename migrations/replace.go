package migrations

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// ipvsDrain is how long open IPVS connections get to end before their virtual servers go.
const ipvsDrain = 30 * time.Second

// replace is every change of form, version, mode or settings, and every repair. The old proxy stops before the new
// one starts: its rules keep serving meanwhile, while an overlap could not prove the new one and would evict a
// workload on a full node.
func (m *move) replace() {
	m.chooseFallback()
	staging := slices.Concat(m.stageFiles(), m.pull())
	m.Phases = []plan.Phase{
		{
			Steps: slices.Concat(staging, m.ready(), m.arm()),
			Ahead: len(staging),
			Undo:  m.abandon(),
		},
		{
			Steps: append(m.bridge(), m.stop()...),
			Undo:  m.putBack(),
		},
		{
			Steps: m.start(m.to, m.stopped(), false),
			Undo:  m.stopNew(),
		},
		{
			Steps:   slices.Concat(m.idleManifests(m.to, false), m.settle(m.to), m.cleanOtherModes(m.to), m.awaitNetwork()),
			Settled: true,
		},
	}
}

// chooseFallback picks the manifest that the node installs by itself if the run dies while it has no proxy.
func (m *move) chooseFallback() {
	running, coming := m.safe.WithRole(layout.Running), m.to.WithRole(layout.Running)
	switch {
	case !m.safe.State.Healthy():
	case len(running) > 0:
		m.fallback = running[:1]
	case len(coming) > 0 && m.safe.Spec == m.to.Spec:
		m.fallback = coming[:1]
	case m.Node.Seen.Kubelet.ManifestDir != "" && m.p.renders(m.safe.Spec):
		manifest, _ := m.p.manifest(m.Node, m.safe.Spec) // renders has checked it
		m.fallback = []layout.Manifest{manifest}
	default:
		m.p.Add(plan.Note, m.Node.Label(), "cannot run its present proxy as a static pod, so it has no fallback if this run is killed in mid-handover")
	}
	if len(m.fallback)+len(coming) > 0 && !m.Node.Seen.Kubelet.ManifestDirExists {
		m.Early = append(m.Early, step(tasks.MakeDir{Path: m.Node.Seen.Kubelet.ManifestDir}, "the kubelet takes up to 20 s to notice a new directory")...)
	}
}

// stageFiles puts in place all that a static proxy of ours needs, be it the new one or the fallback.
func (m *move) stageFiles() (steps []tasks.Step) {
	var staged []string
	var credential []tasks.Step
	for _, manifest := range slices.Concat(m.to.WithRole(layout.Running), m.fallback) {
		if manifest.Spec == "" || slices.Contains(staged, manifest.Spec) {
			continue
		}
		staged = append(staged, manifest.Spec)
		isNew := slices.Contains(m.to.OwnSpecs(), manifest.Spec)
		if !isNew && slices.Contains(m.from.OwnSpecs(), manifest.Spec) {
			continue // it is running
		}
		r := m.p.render(manifest.Spec)
		if r.err != nil {
			m.p.Add(plan.Refusal, m.Node.Label(), "cannot make a static pod: %v", r.err)
		}
		why := "a static pod cannot use "
		if !isNew {
			why = "the fallback is a static pod, and cannot use "
		}
		files := r.files
		if isNew && manifest.Spec == m.to.Spec && !slices.Equal(manifest.Data, r.manifest) {
			// It comes from the record, where another release may have rendered it, and must still pass for unedited.
			files = append(slices.DeleteFunc(slices.Clone(files), func(f hostscript.File) bool { return path.Base(f.Path) == layout.ManifestCopy }),
				hostscript.Private(path.Join(layout.SpecDir(manifest.Spec), layout.ManifestCopy), manifest.Data))
		}
		steps = append(steps, step(tasks.Files{Spec: manifest.Spec, Files: files}, why+"a ConfigMap")...)
		if credential == nil {
			credential = slices.Concat(
				step(tasks.Credential{CA: m.p.world.CA, NonRoot: r.nonRoot}, why+"a service account"),
				step(tasks.Reach{Server: r.server}, "a fault found now costs no traffic"))
			if !isNew {
				for i := range credential {
					credential[i].Task = tasks.ForFallback{Task: credential[i].Task}
				}
			}
		}
	}
	return append(steps, credential...)
}

func (m *move) pull() []tasks.Step {
	image := m.p.settings(m.to.Spec).Image
	if image == "" || m.safe.State.Healthy() && image == m.p.settings(m.safe.Spec).Image {
		return nil
	}
	return step(tasks.Pull{Image: image}, "the handover must not wait for a download")
}

func (m *move) ready() []tasks.Step {
	kubelet := tasks.AwaitKubelet{}
	if len(m.to.WithRole(layout.Running)) > 0 {
		// Waiting costs nothing only while a proxy serves, or is not needed.
		kubelet.ManifestDir, kubelet.Reused = m.Node.Seen.Kubelet.ManifestDir, m.reuses(m.to) && m.from.State != layout.Broken
	}
	return slices.Concat(step(kubelet, "it must act at once"), m.cordon())
}

// reuses reports whether the node's kubelet may remember the layout's static pod.
func (m *move) reuses(n layout.Node) bool {
	return slices.ContainsFunc(n.WithRole(layout.Running), func(manifest layout.Manifest) bool {
		return m.p.touched(m.Node) || manifest.Foreign() || !slices.Equal(manifest.Data, m.p.render(manifest.Spec).manifest)
	})
}

func (m *move) cordon() []tasks.Step {
	if m.p.options.Cordon || m.p.options.Drain && m.to.State == layout.None {
		return step(tasks.Cordon{Always: true}, "as asked")
	}
	return step(tasks.Cordon{}, "a pending pod could take the proxy's room")
}

func (m *move) arm() []tasks.Step {
	if len(m.fallback) == 0 {
		return nil
	}
	return step(tasks.Arm{Fallback: m.fallback[0].File}, "if this run dies, the node starts a proxy by itself")
}

// stopped is the node's labels between the old proxy and the new.
func (m *move) stopped() layout.Labels {
	if m.from.State == layout.None {
		return m.labels
	}
	return layout.Labels{Slot: layout.SlotOff}
}

func (m *move) stop() []tasks.Step {
	why := "it marks the handover"
	if m.from.Daemon {
		why = "the DaemonSet then takes its pod off this node only"
	}
	var steps []tasks.Step
	// A hidden manifest would start when what hides it goes, and the shadow would hide the fallback.
	for _, manifest := range m.from.WithRole(layout.Dormant) {
		steps = append(steps, removeManifest(manifest, false, "it could start later")...)
	}
	for _, manifest := range m.from.WithRole(layout.Shadow) {
		steps = append(steps, removeManifest(manifest, false, "it would hide a static proxy")...)
	}
	steps = slices.Concat(steps, label(m.labels, m.stopped(), why), stopStatic(m.from, false))
	if m.from.State == layout.None {
		return steps
	}
	return append(steps, step(tasks.AwaitGone{Pods: !m.from.State.Healthy() || m.Node.Orphaned(), Forget: m.from.State == layout.Broken && m.from.Labels.Slot != layout.SlotOff && m.reuses(m.to)}, "its rules keep serving meanwhile")...)
}

func stopStatic(n layout.Node, force bool) (steps []tasks.Step) {
	for _, manifest := range n.WithRole(layout.Running) {
		steps = append(steps, removeManifest(manifest, force, "the kubelet then stops the proxy")...)
	}
	return steps
}

// start brings up a layout's proxy on a node that has none. With force it assumes nothing of the node.
func (m *move) start(n layout.Node, labels layout.Labels, force bool) (steps []tasks.Step) {
	running := n.WithRole(layout.Running)
	for _, manifest := range n.Manifests {
		// In the order of their names, so that each hides the ones before it.
		if len(running) > 0 && manifest.Role != layout.Addon {
			steps = append(steps, writeManifest(manifest, force)...)
		}
	}
	var sync []tasks.Step
	if n.State.Healthy() {
		sync = step(tasks.AwaitSync{
			Static: !n.Daemon, Reused: m.reuses(n), Mode: m.p.settings(n.Spec).Mode, Families: m.families(), Hostname: m.hostname(),
			KeepFallback: len(m.fallback) > 0 && slices.ContainsFunc(running, m.fallback[0].Same),
		}, "ready is not synced; if it fails, the old proxy is put back")
	}
	relabel := step(tasks.Label{Before: labels, After: n.Labels}, "it says what the node runs")
	if labels == n.Labels && !force {
		relabel = nil
	}
	if !n.Daemon {
		// The API has no part in starting a static pod, so an outage of it must not delay one.
		return slices.Concat(steps, sync, relabel)
	}
	for i := range relabel {
		relabel[i].Why = "the DaemonSet then starts its pod"
	}
	return slices.Concat(steps, relabel, sync)
}

// families are the node's first IP family, and its second if the old proxy serves that too.
func (m *move) families() (families []corev1.IPFamily) {
	for i, address := range m.Node.Addresses() {
		family := corev1.IPv4Protocol
		if strings.Contains(address, ":") {
			family = corev1.IPv6Protocol
		}
		if i == 0 || slices.Contains(m.Node.Seen.Proxies.Families, family) && !slices.Contains(families, family) {
			families = append(families, family)
		}
	}
	return families
}

// hostname is empty where the old proxy did not go by the Node's name either, so that the check would be unfair.
func (m *move) hostname() string {
	seen := m.Node.Seen
	for _, process := range seen.Proxies.Processes {
		if strings.ToLower(cmp.Or(process.NodeName, seen.Hostname)) != m.Node.Name {
			return ""
		}
	}
	return seen.Hostname
}

// idleManifests writes what start left out.
func (m *move) idleManifests(n layout.Node, force bool) (steps []tasks.Step) {
	for _, manifest := range n.Manifests {
		if len(n.WithRole(layout.Running)) == 0 && manifest.Role != layout.Addon {
			steps = append(steps, writeManifest(manifest, force)...)
		}
	}
	return steps
}

func (m *move) stopNew() []tasks.Step {
	return slices.Concat(
		step(tasks.Label{Before: m.to.Labels, After: layout.Labels{Slot: layout.SlotOff}}, "it marks the handover"),
		stopStatic(m.to, true),
		step(tasks.AwaitGone{Pods: true, Briefly: true}, "the old proxy needs its place"))
}

func (m *move) putBack() []tasks.Step {
	var clean []tasks.Step
	if m.changesMode() {
		clean = m.cleanOtherModes(m.safe)
	}
	return slices.Concat(m.start(m.safe, layout.Labels{Slot: layout.SlotOff}, true), m.idleManifests(m.safe, true), clean)
}

func (m *move) settle(n layout.Node) []tasks.Step {
	return slices.Concat(step(tidy(n), "the handover is over"), step(tasks.Uncordon{}, "the handover is over"))
}

// abandon ends a handover that failed. If it failed early, what ran before it still runs, and keeps its files.
func (m *move) abandon() []tasks.Step {
	return m.settle(layout.Node{Manifests: slices.Concat(m.safe.Manifests, slices.DeleteFunc(slices.Clone(m.from.Manifests),
		func(manifest layout.Manifest) bool { return manifest.Spec == "" }))})
}

func tidy(n layout.Node) tasks.Tidy {
	task := tasks.Tidy{Keep: n.OwnSpecs()}
	for _, manifest := range n.Manifests {
		if manifest.Foreign() {
			task.Restored = append(task.Restored, manifest.Digest())
		}
	}
	return task
}
