package proxy

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	kindConfigMap = "ConfigMap"
	kindSecret    = "Secret"

	// ownVolume holds the files that we write for a proxy, and is mounted at ownMount.
	ownVolume = "kpmigrate"
	ownMount  = "/etc/kpmigrate"
)

// Reference names a "ConfigMap" or a "Secret" in the pod's namespace.
type Reference struct{ Kind, Name string }

func (r Reference) String() string { return r.Kind + " " + r.Name }

func (r Reference) compare(other Reference) int {
	return cmp.Or(cmp.Compare(r.Kind, other.Kind), cmp.Compare(r.Name, other.Name))
}

type sources = map[Reference]map[string][]byte

// References lists, sorted, the ConfigMaps and Secrets that a pod's volumes and variables use.
func References(pod *corev1.PodSpec) []Reference {
	var refs []Reference
	for _, u := range uses(pod) {
		refs = append(refs, u.reference())
	}
	slices.SortFunc(refs, Reference.compare)
	return slices.Compact(refs)
}

// use is one place where a pod names a ConfigMap or Secret.
type use struct {
	kind     string
	name     *string // points into the pod
	optional bool
	items    []corev1.KeyToPath // of a volume
	mode     *int32             // of a volume
}

func (u use) reference() Reference { return Reference{u.kind, *u.name} }

func isTrue(b *bool) bool { return b != nil && *b }

func uses(pod *corev1.PodSpec) []use {
	var all []use
	for i := range pod.Volumes {
		all = append(all, volumeUses(&pod.Volumes[i])...)
	}
	for _, c := range containers(pod) {
		all = append(all, envUses(c)...)
	}
	return all
}

func envUses(c *corev1.Container) []use {
	var all []use
	for _, from := range c.EnvFrom {
		all = append(all, envFromUses(from)...)
	}
	for _, env := range c.Env {
		if u, _, ok := envUse(env); ok {
			all = append(all, u)
		}
	}
	return all
}

func volumeUses(v *corev1.Volume) []use {
	var all []use
	if s := v.ConfigMap; s != nil {
		all = append(all, use{kindConfigMap, &s.Name, isTrue(s.Optional), s.Items, s.DefaultMode})
	}
	if s := v.Secret; s != nil {
		all = append(all, use{kindSecret, &s.SecretName, isTrue(s.Optional), s.Items, s.DefaultMode})
	}
	if v.Projected != nil {
		for _, source := range v.Projected.Sources {
			if s := source.ConfigMap; s != nil {
				all = append(all, use{kindConfigMap, &s.Name, isTrue(s.Optional), s.Items, v.Projected.DefaultMode})
			}
			if s := source.Secret; s != nil {
				all = append(all, use{kindSecret, &s.Name, isTrue(s.Optional), s.Items, v.Projected.DefaultMode})
			}
		}
	}
	return all
}

func envFromUses(from corev1.EnvFromSource) []use {
	var all []use
	if s := from.ConfigMapRef; s != nil {
		all = append(all, use{kind: kindConfigMap, name: &s.Name, optional: isTrue(s.Optional)})
	}
	if s := from.SecretRef; s != nil {
		all = append(all, use{kind: kindSecret, name: &s.Name, optional: isTrue(s.Optional)})
	}
	return all
}

func envUse(env corev1.EnvVar) (u use, key string, ok bool) {
	if env.ValueFrom == nil {
		return use{}, "", false
	}
	if s := env.ValueFrom.ConfigMapKeyRef; s != nil {
		return use{kind: kindConfigMap, name: &s.Name, optional: isTrue(s.Optional)}, s.Key, true
	}
	if s := env.ValueFrom.SecretKeyRef; s != nil {
		return use{kind: kindSecret, name: &s.Name, optional: isTrue(s.Optional)}, s.Key, true
	}
	return use{}, "", false
}

// containers includes the init containers.
func containers(pod *corev1.PodSpec) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

func mounts(c *corev1.Container, volume string) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume })
}

func volumeNamed(pod *corev1.PodSpec, name string) *corev1.Volume {
	if i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		return &pod.Volumes[i]
	}
	return nil
}

// dropUnusedVolumes removes the volumes that no container mounts.
func dropUnusedVolumes(pod *corev1.PodSpec) {
	pod.Volumes = slices.DeleteFunc(pod.Volumes, func(v corev1.Volume) bool {
		return !slices.ContainsFunc(containers(pod), func(c *corev1.Container) bool {
			return mounts(c, v.Name) || slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == v.Name })
		})
	})
}

// entry is one key of a ConfigMap or Secret, as a file.
type entry struct {
	ref  Reference
	key  string
	mode fs.FileMode
}

// entries lists the files that a volume takes from ConfigMaps and Secrets, by their path in it.
func (d *draft) entries(v *corev1.Volume) (map[string]entry, error) {
	files := map[string]entry{}
	for _, u := range volumeUses(v) {
		ref, items := u.reference(), u.items
		if len(items) == 0 {
			for key := range d.sources[ref] {
				items = append(items, corev1.KeyToPath{Key: key, Path: key})
			}
		}
		for _, item := range items {
			if _, found := d.sources[ref][item.Key]; found {
				mode := cmp.Or(item.Mode, u.mode, new(corev1.ConfigMapVolumeSourceDefaultMode))
				files[path.Clean(item.Path)] = entry{ref, item.Key, fs.FileMode(*mode & 0o777)}
			} else if !u.optional {
				return nil, fmt.Errorf("volume %q needs the key %q, which %s lacks", v.Name, item.Key, ref)
			}
		}
	}
	return files, nil
}

func within(file, dir string) bool {
	file, dir = path.Clean(file), path.Clean(dir)
	return file == dir || strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}

func absolute(c *corev1.Container, file string) string {
	if path.IsAbs(file) {
		return path.Clean(file)
	}
	return path.Join("/", c.WorkingDir, file)
}

// locate finds the volume behind a container's file, and the file's path in it. The volume is nil for a file of the image.
func locate(pod *corev1.PodSpec, c *corev1.Container, file string) (*corev1.Volume, string) {
	file = absolute(c, file)
	var volume *corev1.Volume
	var inVolume, longest string
	for _, m := range c.VolumeMounts {
		if at := path.Join("/", m.MountPath); within(file, at) && len(at) > len(longest) && m.SubPathExpr == "" {
			longest, volume = at, volumeNamed(pod, m.Name)
			inVolume = path.Join(".", m.SubPath, strings.TrimPrefix(file, at))
		}
	}
	return volume, inVolume
}

// entryAt finds the ConfigMap or Secret key behind a container's file.
func (d *draft) entryAt(c *corev1.Container, file string) (entry, bool) {
	volume, inVolume := locate(&d.pod.Spec, c, file)
	if volume == nil || file == "" {
		return entry{}, false
	}
	files, _ := d.entries(volume) // a volume that cannot be mounted has no files
	e, ok := files[inVolume]
	return e, ok
}

// addFile gives the container a file from a ConfigMap of our own, and returns its path.
func (d *draft) addFile(c *corev1.Container, name string, content []byte) (string, error) {
	if volumeNamed(&d.pod.Spec, ownVolume) == nil {
		ref := Reference{kindConfigMap, "kpmigrate-proxy-files"}
		d.sources[ref] = map[string][]byte{}
		d.pod.Spec.Volumes = append(d.pod.Spec.Volumes, corev1.Volume{Name: ownVolume, VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: ref.Name}},
		}})
	}
	source := volumeNamed(&d.pod.Spec, ownVolume).ConfigMap
	if source == nil {
		return "", fmt.Errorf("the volume name %q is reserved: rename that volume", ownVolume)
	}
	if !mounts(c, ownVolume) {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: ownVolume, MountPath: ownMount, ReadOnly: true})
	}
	d.sources[Reference{kindConfigMap, source.Name}][name] = content
	return path.Join(ownMount, name), nil
}
