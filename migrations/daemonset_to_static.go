package migrations

import (
	"path"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// daemonSetToStatic takes the DaemonSet's pod off the node by its label, and then writes a manifest. The node gets the
// label "static" only after the first sync: the API has no part in starting a static pod, so its outage must not delay one.
//
// A static pod can mount no ConfigMap and no token. So the node first gets the files below and a credential of its own
// (credential.go). Any other handover stages the same for its fallback.
func daemonSetToStatic() route {
	return route{from: layout.DaemonSet, to: layout.Static, runbook: handover}
}

func (m move) makeManifestDir() steps {
	kubelet := m.Node.Seen.Kubelet
	needsOne := len(m.Fallback) > 0 || len(m.To.WithRole(layout.Running)) > 0
	return when(m.MayStartProxy() && needsOne && !kubelet.ManifestDirExists,
		step(tasks.MakeDir{Path: kubelet.ManifestDir}, "the kubelet takes up to 20 s to notice a new directory"))
}

func (m move) writeStaticFiles() (list steps) {
	for _, manifest := range m.StaticProxies() {
		task := tasks.Files{Spec: manifest.Spec, Files: m.staticFiles(manifest)}
		list = append(list, step(task, m.cannotUse(manifest, "a ConfigMap"))...)
	}
	return list
}

// staticFiles include a copy of the manifest, by which we later tell that nobody has edited it. A rollback's manifest
// comes from the journal, and may differ from what we would render now.
func (m move) staticFiles(manifest layout.Manifest) []hostscript.File {
	rendered := m.Render(manifest.Spec)
	isWanted := !m.onlyFallback(manifest) && manifest.Spec == m.To.Spec
	if !isWanted || slices.Equal(manifest.Data, rendered.Manifest) {
		return rendered.Files
	}
	copied := hostscript.Private(path.Join(layout.SpecDir(manifest.Spec), layout.ManifestCopy), manifest.Data)
	others := slices.DeleteFunc(slices.Clone(rendered.Files), func(f hostscript.File) bool { return f.Path == copied.Path })
	return append(others, copied)
}

func (m move) onlyFallback(manifest layout.Manifest) bool {
	return !slices.Contains(m.To.OwnSpecs(), manifest.Spec)
}

func (m move) cannotUse(manifest layout.Manifest, what string) string {
	if m.onlyFallback(manifest) {
		return "the fallback is a static pod, and cannot use " + what
	}
	return "a static pod cannot use " + what
}
