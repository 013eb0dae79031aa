package machine

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
)

// file never changes, so that clones can share it and what was parsed from it.
type file struct {
	hostscript.File
	digest string
	pod    func() *corev1.Pod // nil unless a kubelet would accept it as a manifest
}

// Put writes a file and makes its directory, even on a full disk. With no Data it removes the file.
func (m *Machine) Put(f hostscript.File) {
	if f.Data == nil {
		delete(m.files, f.Path)
		return
	}
	m.mkdir(path.Dir(f.Path), "755")
	name := m.Name
	m.files[f.Path] = &file{File: f, digest: f.Digest(), pod: sync.OnceValue(func() *corev1.Pod { return staticPod(f, name) })}
}

// File returns a file, with no Data when it does not exist.
func (m *Machine) File(name string) hostscript.File {
	if f := m.files[path.Clean(name)]; f != nil {
		return f.File
	}
	return hostscript.File{Path: name}
}

// Files lists the files at any depth under a directory, in order.
func (m *Machine) Files(dir string) []hostscript.File {
	var files []hostscript.File
	for _, name := range slices.Sorted(maps.Keys(m.files)) {
		if within(name, dir) {
			files = append(files, m.files[name].File)
		}
	}
	return files
}

// Dirs returns the permissions of every directory.
func (m *Machine) Dirs() map[string]string { return maps.Clone(m.dirs) }

// RemoveAll removes a file or a tree, and reports whether it was there.
func (m *Machine) RemoveAll(name string) bool {
	existed := m.exists(name)
	maps.DeleteFunc(m.files, func(p string, _ *file) bool { return within(p, name) })
	maps.DeleteFunc(m.dirs, func(p, _ string) bool { return within(p, name) })
	return existed
}

func within(name, dir string) bool {
	rest, found := strings.CutPrefix(name, strings.TrimSuffix(dir, "/"))
	return found && (rest == "" || rest[0] == '/')
}

func (m *Machine) isDir(name string) bool { return m.dirs[name] != "" }

func (m *Machine) exists(name string) bool { return m.isDir(name) || m.files[name] != nil }

func (m *Machine) mkdir(dir, mode string) {
	for ; !m.isDir(dir) && dir != "."; dir = path.Dir(dir) {
		m.dirs[dir] = mode
		if dir == m.ManifestDir {
			m.watchAt = m.now + m.Lag.Watch
		}
	}
}

// rmdir removes each directory that is empty.
func (m *Machine) rmdir(dirs ...string) {
	for _, dir := range dirs {
		if len(children(m.files, dir))+len(children(m.dirs, dir)) == 0 {
			delete(m.dirs, dir)
		}
	}
}

func children[T any](paths map[string]T, dir string) []string {
	var found []string
	for name := range paths {
		if name[:strings.LastIndex(name, "/")+1] == dir+"/" {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	return found
}

// visible lists a directory's files as the shell's * and the kubelet do.
func (m *Machine) visible(dir string) []string {
	return slices.DeleteFunc(children(m.files, dir), func(name string) bool { return path.Base(name)[0] == '.' })
}

func staticPod(f hostscript.File, nodeName string) *corev1.Pod {
	pod := new(corev1.Pod)
	if yaml.Unmarshal(f.Data, pod) != nil || pod.Kind != "Pod" || pod.APIVersion != "v1" || pod.Name == "" || len(pod.Spec.Containers) == 0 {
		return nil
	}
	if pod.Spec.ServiceAccountName != "" || pod.Spec.DeprecatedServiceAccount != "" ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.ConfigMap != nil || v.Secret != nil }) {
		return nil
	}
	if pod.Namespace == "" {
		pod.Namespace = "default"
	}
	pod.Name, pod.Spec.NodeName = pod.Name+"-"+nodeName, nodeName
	// The hash is of the decoded pod, so a manifest that is only formatted differently restarts nothing.
	decoded, _ := pod.Marshal()
	pod.UID = uid(hash(fmt.Sprint(f.Path, " ", string(decoded))))
	return pod
}
