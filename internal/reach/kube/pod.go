package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// PodIsReady goes by the pod's Ready condition, which a pod that is being deleted may still have.
func PodIsReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// PodHasEnded reports whether a pod will never run again, and so has given up its room on the node.
func PodHasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
