// Package pods reaches a node that has no SSH through a short-lived privileged pod. The pod is one more shell.Machine,
// so the same scripts run there as over SSH.
package pods

import (
	_ "embed"
	"regexp"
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
)

//go:embed idle.sh
var idleScript string

var noShell = regexp.MustCompile(`Talos|Bottlerocket`)

// Shellless names the node's operating system if that has no shell to enter, and is otherwise empty.
func Shellless(node *corev1.Node) string { return noShell.FindString(node.Status.NodeInfo.OSImage) }

// newPod has no priority and asks for no resources, so that neither the scheduler nor the kubelet evicts anything for it.
func newPod(name, owner string, node *corev1.Node, image image, directories []string) *corev1.Pod {
	c := corev1.Container{
		Name: container, Image: image.name, ImagePullPolicy: corev1.PullIfNotPresent, WorkingDir: "/",
		Command:                  []string{hostShell, "-c", remote.Compact(idleScript)},
		SecurityContext:          &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	var volumes []corev1.Volume
	for _, directory := range directories {
		name := volumeName(directory)
		source := &corev1.HostPathVolumeSource{Path: directory, Type: new(corev1.HostPathDirectory)}
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: source}})
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: mountPath(directory), ReadOnly: true})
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
			Containers: []corev1.Container{c}, Volumes: volumes, ImagePullSecrets: image.pullSecrets,
		},
	}
}
