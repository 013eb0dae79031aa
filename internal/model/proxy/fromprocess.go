package proxy

import (
	"cmp"
	"encoding/json"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ManifestOf writes a proxy that runs on the host as the static pod that would do the same, for FromStatic. That drops
// the mount of the host's root once it has read the configuration and the kubeconfig through it.
func ManifestOf(command []string, version string) []byte {
	container := corev1.Container{
		Name: "kube-proxy", Image: "registry.k8s.io/kube-proxy:" + officialVersion(version),
		Command: append([]string{"kube-proxy"}, command[1:]...), SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "host", MountPath: "/"},
			{Name: "xtables-lock", MountPath: "/run/xtables.lock"},
			{Name: "lib-modules", MountPath: "/lib/modules", ReadOnly: true},
		},
	}
	pod := corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: "kube-proxy", Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": "kube-proxy"}},
		Spec:       corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{container}},
	}
	for _, mount := range container.VolumeMounts {
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: mount.MountPath}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: source})
	}
	manifest, _ := json.Marshal(pod) // it holds only text
	return manifest
}

var release = regexp.MustCompile(`^v\d+\.\d+\.\d+`)

// officialVersion drops the suffix of a distribution's build, which the official registry has no tag for.
func officialVersion(version string) string { return cmp.Or(release.FindString(version), version) }
