package migrations

import (
	"path"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// move takes one node from its layout to another.
type move struct {
	*plan.NodePlan
	p        *planner
	from, to layout.Node
	// safe is where a failure puts the node: as it is, or if a killed run left it broken, as that run found it.
	safe     layout.Node
	labels   layout.Labels     // when the node's turn comes
	fallback []layout.Manifest // at most one
}

func (p *planner) newMove(n *facts.Node) *move {
	m := &move{p: p, from: n.Node, to: p.goal.Nodes[n.UID]}
	if m.safe = m.from; (m.from.State == layout.Broken || m.from.State == layout.Both) && p.startOf(n).State.Healthy() {
		m.safe = p.startOf(n)
	}
	m.NodePlan = &plan.NodePlan{Node: n, To: m.to.State, Source: p.wishes[n].source}
	if !n.Managed() {
		return m
	}
	// A pod that one DaemonSet adopted from another cannot restart once the data that it mounts is gone.
	losesData := m.to.Daemon && slices.ContainsFunc(n.Pods, func(pod facts.Pod) bool {
		return !pod.Leaving && slices.ContainsFunc(pod.Mounts, func(ref kube.Ref) bool { return p.world.Objects[ref] != nil && p.goal.Objects[ref] == nil })
	})
	repairs := m.from.State != m.to.State && (m.to.State.Healthy() || m.to.State == layout.None)
	m.Swaps = !m.from.SameProxy(m.to) || repairs || losesData || m.outdated()
	return m
}

// outdated recognises a pod that would keep its old settings through an adoption. Once that has happened in a run
// that was then killed, only the image tells.
func (m *move) outdated() bool {
	if !m.from.Daemon || !m.to.Daemon || m.from.Spec == "" || m.to.Spec == "" {
		return false
	}
	return m.from.Spec != m.to.Spec || m.p.touched(m.Node) && slices.ContainsFunc(m.Node.Pods, func(pod facts.Pod) bool {
		return !pod.Leaving && path.Base(pod.Image) != path.Base(m.p.settings(m.to.Spec).Image) // a webhook may change the registry
	})
}

func (m *move) plan(shared *sharedPlanner) {
	if m.Node.Seen == nil || m.Node.Windows {
		return
	}
	m.holdLabels(shared)
	if !m.Node.Managed() {
		m.Phases = []plan.Phase{{Steps: label(m.labels, m.to.Labels, "it says what the node runs"), Settled: true}}
		return
	}
	m.check()
	switch {
	case m.Swaps && m.Node.APIOnly():
		m.replaceThroughAPI()
	case m.to.State == layout.None && (m.Swaps || m.to.Clean && !m.from.Clean):
		m.remove()
	case m.Swaps:
		m.replace()
	default:
		m.maintain()
	}
}

// holdLabels covers the time in which a default DaemonSet would start a proxy on a node that runs something else.
// Such a node takes a label before that DaemonSet comes, and gives it up only after it has gone.
func (m *move) holdLabels(shared *sharedPlanner) {
	m.labels = m.from.Labels
	if m.Node.Unpinned {
		m.Early = label(layout.Labels{Ready: m.labels.Ready}, m.labels, "it joined that pool, and must stay when the pool's selector changes")
	}
	if m.from.Labels.Slot == "" && !m.from.Daemon {
		if !m.Swaps {
			m.labels.Slot = m.to.Labels.Slot
		} else if shared.opensDefault {
			m.labels.Slot = string(m.from.State)
		}
		m.Early = label(m.from.Labels, m.labels, "no DaemonSet may start a proxy there")
	}
	if m.slippedPastTheGate() {
		m.labels.Slot, m.safe.Labels.Slot = "", ""
		m.Early = label(m.from.Labels, m.labels, "the gate would stop the proxy that has come back, before this node's turn")
	}
	if m.safe.Labels.Slot == "" && !m.safe.Daemon && shared.hasDefault() {
		m.safe.Labels.Slot = string(m.safe.State)
	}
	if final := m.to.Labels; final.Slot == "" && !m.to.Daemon && shared.hasDefault() {
		if m.to.Labels.Slot = m.labels.Slot; m.Swaps {
			m.to.Labels.Slot = string(m.to.State)
		}
		if m.p.Complete {
			m.Late = label(m.to.Labels, final, "no DaemonSet is left to keep off the node")
		}
	}
	for _, addon := range m.from.WithRole(layout.Addon) {
		if !slices.ContainsFunc(m.to.Manifests, addon.Same) && m.p.Complete {
			m.Late = append(m.Late, removeManifest(addon, false, "the addon manager would re-create the DaemonSet from it")...)
		}
	}
	for _, addon := range m.to.WithRole(layout.Addon) {
		if !slices.ContainsFunc(m.from.Manifests, addon.Same) {
			m.Late = append(m.Late, step(tasks.Manifest{After: addon.File, Force: true}, "the addon manager had it")...)
		}
	}
}

// slippedPastTheGate recognises a labelled node whose only proxy is one that an upgrade brought back, and which is to
// have a proxy again.
func (m *move) slippedPastTheGate() bool {
	daemons := m.p.world.Daemons
	return m.Swaps && m.to.State.Healthy() && m.from.State == layout.DaemonSet && m.from.Labels.Slot != "" && daemons[layout.Default()] == nil &&
		len(m.Node.ServedBy) > 0 && !slices.ContainsFunc(m.Node.ServedBy, func(ref kube.Ref) bool { return daemons[ref].Ours() })
}

// maintain looks after a node whose proxy stays as it is.
func (m *move) maintain() {
	steps := slices.Concat(label(m.labels, m.to.Labels, "it says what the node runs"), m.repairFiles())
	idle := func(n layout.Node) []layout.Manifest {
		return slices.Concat(n.WithRole(layout.Dormant), n.WithRole(layout.Shadow))
	}
	for _, manifest := range idle(m.from) {
		if !slices.ContainsFunc(m.to.Manifests, func(kept layout.Manifest) bool { return kept.Path == manifest.Path }) {
			why := "the installer no longer writes its own"
			if manifest.Foreign() {
				why = "it could start a proxy later"
			}
			steps = append(steps, removeManifest(manifest, false, why)...)
		}
	}
	for _, manifest := range slices.Backward(idle(m.to)) {
		if !slices.ContainsFunc(m.from.Manifests, manifest.Same) {
			steps = append(steps, writeManifest(manifest, true)...)
		}
	}
	steps = append(steps, m.cleanOtherModes(m.to)...)
	if m.Node.Cordoned() {
		steps = append(steps, step(tasks.Uncordon{}, "an interrupted run left it cordoned")...)
	}
	seen, keep := m.Node.Seen, m.to.OwnSpecs()
	spare := seen.Armed || seen.HasCredential && len(keep) == 0
	for id := range seen.Specs {
		spare = spare || !slices.Contains(keep, id)
	}
	if spare {
		steps = append(steps, step(tidy(m.to), "an interrupted run left them")...)
	}
	m.Phases = []plan.Phase{{Steps: steps, Settled: true}}
}

// repairFiles renews the credential of a static proxy of ours, and puts back files that have gone.
func (m *move) repairFiles() (steps []tasks.Step) {
	seen := m.Node.Seen
	for _, manifest := range m.to.WithRole(layout.Running) {
		if manifest.Spec == "" {
			continue
		}
		r := m.p.render(manifest.Spec)
		missing := slices.DeleteFunc(slices.Clone(r.files), func(file hostscript.File) bool { return seen.Digests[file.Path] != "" })
		if len(missing) > 0 {
			steps = append(steps, step(tasks.Files{Spec: manifest.Spec, Files: missing}, "part of it is missing")...)
		}
		if tasks.RenewalDue(seen.Certificate, m.p.world.Now) {
			steps = append(steps, step(tasks.Credential{CA: m.p.world.CA, NonRoot: r.nonRoot}, "the present one is missing or in the last third of its life")...)
		}
	}
	return steps
}

func label(before, after layout.Labels, why string) []tasks.Step {
	if before == after {
		return nil
	}
	return step(tasks.Label{Before: before, After: after}, why)
}

func writeManifest(manifest layout.Manifest, force bool) []tasks.Step {
	why := map[layout.Role]string{
		layout.Running: "the kubelet starts the proxy from it",
		layout.Dormant: "it was there before",
		layout.Shadow:  "it hides the static pod that the installer writes at boot",
	}
	return step(tasks.Manifest{Before: hostscript.File{Path: manifest.Path}, After: manifest.File, Force: force}, why[manifest.Role])
}

func removeManifest(manifest layout.Manifest, force bool, why string) []tasks.Step {
	return step(tasks.Manifest{Before: manifest.File, After: hostscript.File{Path: manifest.Path}, Backup: manifest.Foreign(), Force: force}, why)
}
