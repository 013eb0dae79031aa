package facts

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
)

// sortManifests gives each file the role that it has for the kubelet, which keeps the last of several pods with one
// name. Files that only mention kube-proxy are dropped.
func sortManifests(seen *hostscript.Facts) []layout.Manifest {
	var manifests []layout.Manifest
	taken := map[string]bool{}
	for _, file := range slices.Backward(seen.Manifests) {
		manifest := layout.Manifest{File: file, Role: layout.Dormant}
		pod, err := proxy.ParseManifest(file.Data)
		if err != nil {
			if strings.HasPrefix(path.Base(file.Path), "kube-proxy") {
				manifests = append(manifests, manifest)
			}
			continue
		}
		name := pod.Namespace + "/" + pod.Name
		switch {
		case pod.Annotations[layout.ShadowAnnotation] != "":
			manifest.Role = layout.Shadow
		case !proxy.Runs(&pod.Spec):
			continue
		case !taken[name]:
			manifest.Role = layout.Running
		}
		taken[name] = true
		manifest.Spec = pod.Annotations[proxy.SpecAnnotation]
		manifests = append(manifests, manifest)
	}
	for _, file := range seen.Addons {
		manifests = append(manifests, layout.Manifest{File: file, Role: layout.Addon})
	}
	slices.SortFunc(manifests, func(a, b layout.Manifest) int { return strings.Compare(a.Path, b.Path) })
	seen.Manifests, seen.Addons = nil, nil
	return manifests
}

// rendered reports whether a manifest is ours and unedited.
func rendered(seen *hostscript.Facts, m layout.Manifest) bool {
	return len(seen.Specs[m.Spec]) > 0 && seen.Digests[path.Join(layout.SpecDir(m.Spec), layout.ManifestCopy)] == m.Digest()
}

// deriveStaticSpecs gives each node with a static pod its Spec.
func (w *World) deriveStaticSpecs() {
	read := map[string]bool{}
	for _, n := range w.Nodes {
		if n.Access == Unread {
			continue
		}
		// These replace a DaemonSet's equal spec, whose defaults would not render to the same bytes.
		for id, text := range n.Seen.Specs {
			var spec proxy.Spec
			if !read[id] && len(text) > 0 {
				if err := spec.UnmarshalJSON(text); err != nil {
					n.SpecErr = fmt.Errorf("%s: %w", path.Join(layout.SpecDir(id), layout.SpecFile), err)
				} else {
					w.Specs[id], read[id] = spec, true
				}
			}
		}
	}
	server := w.staticAPIServer()
	for _, n := range w.Nodes {
		if n.Access == Unread {
			continue
		}
		for _, manifest := range n.Manifests {
			if !manifest.Foreign() {
				continue
			}
			if pod, err := proxy.ParseManifest(manifest.Data); err == nil {
				w.noteImages(&pod.Spec)
				n.Writer = cmp.Or(n.Writer, installer.Writer(pod.Labels, n.Object.Labels, path.Dir(manifest.Path)))
			}
		}
		if running := n.WithRole(layout.Running); len(running) > 0 && n.SpecErr == nil {
			n.Spec, n.SpecErr = w.staticSpec(n, running[0], server)
		} else if unitManifest(n.Seen) != nil {
			n.Spec, n.SpecErr = w.unitSpec(n, server)
		}
	}
}

func (w *World) staticSpec(n *Node, manifest layout.Manifest, server string) (id string, err error) {
	if rendered(n.Seen, manifest) {
		return manifest.Spec, nil
	}
	// What is left of a wiped proxy would read as another. Its peers know it; if none does, it is made like them.
	if !manifest.Foreign() && len(n.Seen.Specs[manifest.Spec]) == 0 {
		return w.Specs[manifest.Spec].ID(), nil
	}
	spec, err := proxy.FromStatic(manifest.Data, proxy.Site{NodeName: n.Name, Addresses: n.Addresses(), Files: n.staticFiles, APIServer: server})
	if err != nil {
		return "", fmt.Errorf("%s: %w", manifest.Path, err)
	}
	w.Specs[spec.ID()] = spec
	return spec.ID(), nil
}

// staticAPIServer is the address that most workers use. A control plane's is often loopback, which holds only there.
func (w *World) staticAPIServer() string {
	votes := map[string]int{}
	for _, n := range w.Nodes {
		if manifest := unitManifest(n.Seen); manifest != nil && !n.ControlPlane {
			votes[proxy.StaticAPIServer(manifest, n.staticFiles)]++
		}
		for _, manifest := range n.WithRole(layout.Running) {
			if len(n.staticFiles) > 0 && !n.ControlPlane {
				votes[proxy.StaticAPIServer(manifest.Data, n.staticFiles)]++
			}
		}
	}
	// Once the workers have moved, the proxies that they moved to know it.
	moved := map[string]int{}
	for _, spec := range w.Specs {
		moved[spec.Settings().APIServer]++
	}
	return cmp.Or(Commonest(votes), Commonest(moved), w.mirroredServer, w.Address)
}

// Commonest returns the key with the most votes, not counting the empty one. A tie goes to the first in order.
func Commonest(votes map[string]int) (winner string) {
	for _, key := range slices.Sorted(maps.Keys(votes)) {
		if winner == "" || votes[key] > votes[winner] {
			winner = key
		}
	}
	return winner
}

func (w *World) noteImages(pod *corev1.PodSpec) {
	for _, container := range pod.Containers {
		if at, known := slices.BinarySearch(w.Images, container.Image); !known {
			w.Images = slices.Insert(w.Images, at, container.Image)
		}
	}
}
