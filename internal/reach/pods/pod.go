// Package pods reaches a node that has no SSH through a short-lived privileged pod. The pod is one more shell.Machine,
// so the same scripts run there as over SSH.
package pods

import (
	"cmp"
	_ "embed"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	// Label marks our pods. Its value tells one command's from another's.
	Label = "kpmigrate.io/shell"

	container = "shell"
	hostShell = "/host-bin/sh"
	// lifetime ends a pod whose client hangs with its stream open. One whose client has gone ends much sooner.
	lifetime = time.Hour
	// lastResort is the only image that may need a download.
	lastResort = "registry.k8s.io/pause:3.10"
)

//go:embed idle.sh
var idleScript string

var (
	noShell = regexp.MustCompile(`Talos|Bottlerocket`)
	// Any tenant can leave an image on a node, so one that no system pod runs must be Kubernetes' own.
	officialImage = regexp.MustCompile(`^registry\.k8s\.io/(kube-proxy|pause)(-\w+)?:`)
	debianFamily  = regexp.MustCompile(`Debian|Ubuntu`)
)

// Shellless names the node's operating system if that has no shell to enter, and is otherwise empty.
func Shellless(node *corev1.Node) string { return noShell.FindString(node.Status.NodeInfo.OSImage) }

// chooseImage prefers the image of a pod of kube-system that runs on the node, since that cannot have been collected.
func chooseImage(node *corev1.Node, system []*corev1.Pod) (image string, pullSecrets []corev1.LocalObjectReference) {
	running := slices.DeleteFunc(slices.Clone(system), func(pod *corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning || pod.Labels[Label] != ""
	})
	if len(running) > 0 {
		pod := running[max(0, slices.IndexFunc(running, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Name == "kube-proxy" }))]
		return pod.Spec.Containers[0].Image, pod.Spec.ImagePullSecrets
	}
	for _, present := range node.Status.Images {
		if i := slices.IndexFunc(present.Names, officialImage.MatchString); i >= 0 {
			image = cmp.Or(image, present.Names[i])
		}
	}
	return cmp.Or(image, lastResort), nil
}

// hostMounts lays the host's programs and libraries over the image's. Any image then serves, even one with no shell, such
// as EKS's kube-proxy. /usr comes first, since the image's /lib may be a link into it.
func hostMounts(info corev1.NodeSystemInfo) [][2]string {
	mounts := [][2]string{{"/usr", "/usr"}, {"/bin", "/host-bin"}, {"/lib", "/lib"}}
	if info.Architecture == "amd64" || !debianFamily.MatchString(info.OSImage) {
		mounts = append(mounts, [2]string{"/lib64", "/lib64"})
	}
	return mounts
}

// newPod has no priority and asks for no resources, so that neither the scheduler nor the kubelet evicts anything for it.
func newPod(name, owner string, node *corev1.Node, image string, pullSecrets []corev1.LocalObjectReference) *corev1.Pod {
	c := corev1.Container{
		Name: container, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, WorkingDir: "/",
		Command:                  []string{hostShell, "-c", remote.Compact(idleScript)},
		SecurityContext:          &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	var volumes []corev1.Volume
	for _, mount := range hostMounts(node.Status.NodeInfo) {
		name := "host-" + mount[0][1:]
		source := &corev1.HostPathVolumeSource{Path: mount[0], Type: new(corev1.HostPathDirectory)}
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: source}})
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: mount[1], ReadOnly: true})
	}
	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: kube.System, Name: name, Labels: map[string]string{Label: owner},
			// It goes with its Node, and a drain does not take it for a workload that would be lost.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{
			NodeName: node.Name, HostPID: true, HostNetwork: true, DNSPolicy: corev1.DNSDefault,
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			RestartPolicy: corev1.RestartPolicyNever, ActiveDeadlineSeconds: new(int64(lifetime.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
			Containers: []corev1.Container{c}, Volumes: volumes, ImagePullSecrets: pullSecrets,
		},
	}
}
