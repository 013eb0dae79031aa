package migrations

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps from which the runbooks are made. Each method returns none where its step does not apply.

// Before the handover.

func (m move) pullImage() steps {
	image := m.New().Image
	runsIt := m.Safe.State.Runs() && !m.Safe.State.InUnit() && image == m.Old().Image
	if image == "" || runsIt || m.To.State.InUnit() {
		return nil
	}
	task := tasks.Pull{Image: image}
	if m.To.Daemon { // a static pod can have no service account and no pull secrets
		task.Account = m.Specs[m.To.Spec].ServiceAccount()
		task.PullSecrets = m.New().PullSecrets
	}
	return step(task, "the old proxy stops only once the node has the new image")
}

func (m move) checkKubelet() steps {
	var task tasks.AwaitKubelet
	if len(m.To.WithRole(layout.Running)) > 0 {
		task.ManifestDir = m.Node.Seen.Kubelet.ManifestDir
		// A broken node has no proxy to serve it while we wait for the kubelet to forget a container.
		task.Reused = m.reusesManifest() && m.From.State != layout.Broken
	}
	return when(m.Swaps, step(task, "a stalled kubelet would leave the node without a proxy"))
}

// reusesManifest reports whether the node's kubelet may remember the new static pod.
func (m move) reusesManifest() bool {
	return slices.ContainsFunc(m.To.WithRole(layout.Running), func(manifest layout.Manifest) bool {
		return m.Touched(m.Node) || manifest.Foreign() || !slices.Equal(manifest.Data, m.Render(manifest.Spec).Manifest)
	})
}

func (m move) cordon() steps {
	cordon := step(tasks.Cordon{}, "a pending pod could take the proxy's room")
	if m.Request.Cordon || m.Request.Drain && m.Removes() {
		cordon = step(tasks.Cordon{Always: true}, "as asked")
	}
	look := step(tasks.NoteWorkloads{}, "a full node needs a cordon, and the network agents that are ready now must survive a change of mode")
	return when(m.Swaps, slices.Concat(look, cordon))
}

// Stopping the old proxy.

// removeIdleManifests comes first: a hidden manifest would start when what hides it goes, and the shadow would hide
// the fallback.
func (m move) removeIdleManifests() (list steps) {
	why := map[layout.Role]string{layout.Dormant: "it could start later", layout.Shadow: "it would hide a static proxy"}
	for _, manifest := range idle(m.From) {
		list = append(list, erase(manifest, false, why[manifest.Role])...)
	}
	return when(m.Swaps, list)
}

// labelOff gives the node a label that no DaemonSet selects. With the new label at once, the next DaemonSet could start
// its pod while the old proxy still holds the ports and its room on the node.
func (m move) labelOff() steps {
	why := "if this run dies, the label tells the next one that the node is in mid-handover"
	if m.From.Daemon {
		why = "the DaemonSet then takes its pod off this node, and no other starts one before that has gone"
	}
	var task tasks.Task = tasks.Label{Before: m.labels, After: m.between}
	switch {
	case m.BetweenDaemonSets():
		task = m.leaveDaemonSet()
	case m.puttingBack && !m.From.Daemon:
		task = tasks.Briefly{Task: task}
	}
	return when(m.puttingBack || m.labels != m.between, step(task, why))
}

func (m move) removeManifest() (list steps) {
	for _, manifest := range m.From.WithRole(layout.Running) {
		list = append(list, erase(manifest, m.puttingBack, "the kubelet then stops the proxy")...)
	}
	return list
}

func (m move) awaitOldProxyGone() steps {
	crashed := m.From.State == layout.Broken && m.From.Labels.Slot != layout.SlotOff
	task := tasks.AwaitGone{
		AwaitsPods:       !m.From.State.Runs() || m.Node.Orphaned(),
		AwaitsForgetting: crashed && m.reusesManifest(),
		AwaitsFreeName:   m.To.State == layout.Static,
	}
	return when(m.From.State != layout.None, step(task, "its rules keep serving meanwhile"))
}

// Starting the new one.

// writeManifest also writes the idle manifests, in the order of their names, so that each hides the ones before it.
func (m move) writeManifest() (list steps) {
	for _, manifest := range m.To.Manifests {
		if manifest.Role == layout.Addon {
			continue
		}
		written := write(manifest, m.puttingBack || m.Removes())
		if manifest.Role == layout.Running && (m.puttingBack || m.reusesManifest()) {
			written[0].Task = tasks.Revive{Manifest: written[0].Task.(tasks.Manifest), MayRename: m.puttingBack, Foreign: manifest.Foreign()}
		}
		list = append(list, written...)
	}
	return list
}

func (m move) labelNew() steps {
	why := "it says what the node runs"
	if m.To.Daemon && m.Swaps {
		why = "the DaemonSet then starts its pod"
	}
	return when(m.puttingBack || m.between != m.To.Labels, step(tasks.Label{Before: m.between, After: m.To.Labels}, why))
}

func (m move) awaitFirstSync() steps {
	// The restart that starts an embedded proxy also waits for it.
	if !m.To.State.Runs() || m.To.State == layout.Embedded {
		return nil
	}
	inUnit := m.To.Unit.HasProxy()
	isFallback := len(m.Fallback) > 0 && slices.ContainsFunc(m.To.WithRole(layout.Running), m.Fallback[0].Same)
	settings := m.New()
	return step(tasks.AwaitSync{
		Static:       !m.To.Daemon && !inUnit,
		Unit:         inUnit,
		Reused:       m.puttingBack || m.reusesManifest(),
		Mode:         settings.Mode,
		Families:     families(m.Node),
		NoMetrics:    settings.Image != "" && settings.MetricsAddress == "",
		KeepFallback: inUnit || isFallback,
		PutBack:      m.puttingBack,
	}, "a pod is ready before it has written its rules; without a sync, the old proxy is put back")
}

// families are the node's first IP family, and its second if the old proxy serves that too.
func families(n *facts.Node) []corev1.IPFamily {
	var served []corev1.IPFamily
	for i, family := range health.Families(n.IPs()) {
		if i == 0 || slices.Contains(n.Seen.Proxies.Families, family) {
			served = append(served, family)
		}
	}
	return served
}

// After the handover.

const whyTidy = "the handover is over, so this also stops the node's watchdog"

// tidyUp stops the watchdog, and takes away the files and tokens of every static proxy that the node no longer needs, such
// as its fallback.
func (m move) tidyUp() steps {
	return append(step(tidy(m.To), whyTidy), m.revokeSpareCredentials()...)
}

func (move) uncordon() steps { return step(tasks.Uncordon{}, "the handover is over") }

// Manifests.

func idle(n layout.Node) []layout.Manifest {
	return slices.Concat(n.WithRole(layout.Dormant), n.WithRole(layout.Shadow))
}

func write(manifest layout.Manifest, force bool) steps {
	why := map[layout.Role]string{
		layout.Running: "the kubelet starts the proxy from it",
		layout.Dormant: "it was there before",
		layout.Shadow:  "it hides the static pod that the installer writes at boot",
	}
	return step(tasks.Manifest{Before: hostscript.File{Path: manifest.Path}, After: manifest.File, Force: force}, why[manifest.Role])
}

func erase(manifest layout.Manifest, force bool, why string) steps {
	backup := manifest.Foreign() && !hostscript.IsStandby(manifest.File)
	return step(tasks.Manifest{Before: manifest.File, After: hostscript.File{Path: manifest.Path}, Backup: backup, Force: force}, why)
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
