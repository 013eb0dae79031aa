package machine

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

type uid = types.UID

type phase int

const (
	starting phase = iota
	crashing
	running
	stopping
	rejected
)

// workload is a pod that the kubelet knows, or with no pod a proxy that it does not run.
type workload struct {
	pod             *corev1.Pod
	form            Form
	phase           phase
	due             time.Duration // of the next transition
	reason, message string
	process         Process
	credential      Credential
	session         *Session
	config          configuration

	killAt   time.Duration // by its liveness probe; 0 for never
	restarts int32
	started  metav1.Time
	ended    *corev1.ContainerStateTerminated
}

func (m *Machine) runKubelet(api API) {
	node := api.Node(m.Name)
	if m.Kubelet != Running {
		m.reap()
		return
	}
	wanted := m.wantedPods(api)
	for i := range m.workloads {
		w := &m.workloads[i]
		if w.pod == nil || w.phase == stopping || slices.ContainsFunc(wanted, func(p workload) bool { return p.pod.UID == w.pod.UID }) {
			continue
		}
		w.due = m.now
		if w.phase == running {
			w.due += m.Lag.Exit
		}
		w.phase = stopping
	}
	m.reap()
	for _, w := range wanted {
		// A pod waits for an earlier one of the same name to end.
		if m.named(w.pod) != nil {
			continue
		}
		m.admit(api, node, w)
		if w.form == Static && m.now < m.nameFreeAt {
			m.workloads[len(m.workloads)-1].due += 10 * time.Second // the back-off of a pod that could not start
		}
	}
}

func (m *Machine) named(pod *corev1.Pod) *workload {
	for i, w := range m.workloads {
		if w.pod != nil && w.pod.Name == pod.Name && w.pod.Namespace == pod.Namespace {
			return &m.workloads[i]
		}
	}
	return nil
}

func (m *Machine) reap() {
	before := len(m.Processes())
	m.workloads = slices.DeleteFunc(m.workloads, func(w workload) bool {
		ended := w.phase == stopping && w.due <= m.now
		if ended && w.form == Static && w.process.PID != 0 {
			m.nameFreeAt = m.now + m.Lag.Exit
			m.noteDeath(w.pod.UID)
		}
		return ended
	})
	if before > 0 && len(m.Processes()) == 0 {
		m.ChangeRules((*netfiltertest.Node).Stop)
	}
}

func isMirror(pod *corev1.Pod) bool { return pod.Annotations[corev1.MirrorPodAnnotationKey] != "" }

func (m *Machine) wantedPods(api API) []workload {
	var wanted []workload
	if m.ManifestDir != "" && m.watchAt <= m.now {
		for _, name := range m.visible(m.ManifestDir) {
			if pod := m.files[name].pod(); pod != nil {
				wanted = slices.DeleteFunc(wanted, func(w workload) bool { return w.pod.Name == pod.Name && w.pod.Namespace == pod.Namespace })
				wanted = append(wanted, workload{pod: pod, form: Static})
			}
		}
	}
	for _, pod := range api.Pods(m.Name) {
		if m.StaleWatch && m.named(pod) == nil {
			continue
		}
		if !isMirror(pod) && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded {
			wanted = append(wanted, workload{pod: pod, form: DaemonSet})
		}
	}
	return wanted
}

func critical(w workload) bool {
	return w.form == Static || w.pod.Spec.PriorityClassName == "system-node-critical" || w.pod.Spec.PriorityClassName == "system-cluster-critical"
}

func (m *Machine) admit(api API, node *corev1.Node, w workload) {
	reject := func(w *workload, reason, message string) {
		w.phase, w.reason, w.message, w.process = rejected, reason, message, Process{}
		api.Warn(w.pod, reason, message)
	}
	w.due = m.now + m.Lag.Start
	m.backOff(api, &w)
	if node == nil {
		// A kubelet that has no Node judges by its own labels.
		node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name, Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	}
	active, victim := int64(0), -1
	for i, other := range m.workloads {
		if other.pod != nil && other.phase != rejected {
			active++
			if !critical(other) && other.phase != stopping {
				victim = i
			}
		}
	}
	limit, limited := node.Status.Allocatable[corev1.ResourcePods]
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(w.pod).Match(node)
	switch {
	case !matches:
		reject(&w, "NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector")
	case !limited || active < limit.Value():
	case critical(w) && victim >= 0:
		m.Stats.Evictions++
		reject(&m.workloads[victim], "Preempting", "Preempted in order to admit critical pod")
	default:
		reject(&w, "OutOfpods", "Node didn't have enough resource: pods")
	}
	m.workloads = append(m.workloads, w)
}

// report brings the API's pods in line with what runs.
func (m *Machine) report(api API) {
	node := api.Node(m.Name)
	if m.Kubelet != Running || node == nil {
		return
	}
	mirrored := map[uid]bool{}
	for _, pod := range api.Pods(m.Name) {
		w := m.named(pod)
		switch {
		case isMirror(pod) && (w == nil || pod.DeletionTimestamp != nil || uid(pod.Annotations[corev1.MirrorPodAnnotationKey]) != w.pod.UID),
			w == nil && pod.DeletionTimestamp != nil:
			api.RemovePod(pod)
		case w != nil && (isMirror(pod) || w.pod.UID == pod.UID):
			mirrored[w.pod.UID] = true
			if w.phase != stopping && summary(pod.Status) != summary(w.status()) {
				updated := *pod
				updated.Status = w.status()
				api.PutPod(&updated)
			}
		}
	}
	for _, w := range m.workloads {
		if w.form == Static && !mirrored[w.pod.UID] && w.phase != rejected && w.phase != stopping {
			api.PutPod(mirror(w, node))
		}
	}
}

func mirror(w workload, node *corev1.Node) *corev1.Pod {
	pod := w.pod.DeepCopy()
	pod.Annotations = map[string]string{
		corev1.MirrorPodAnnotationKey: string(pod.UID), "kubernetes.io/config.hash": string(pod.UID), "kubernetes.io/config.source": "file",
	}
	maps.Copy(pod.Annotations, w.pod.Annotations)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}}
	pod.UID, pod.Status = "", w.status()
	return pod
}

func (w workload) status() corev1.PodStatus {
	if w.phase == rejected {
		return corev1.PodStatus{Phase: corev1.PodFailed, Reason: w.reason, Message: w.message}
	}
	status := corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}}
	container := corev1.ContainerStatus{Name: w.pod.Spec.Containers[0].Name, Image: w.pod.Spec.Containers[0].Image}
	switch w.phase {
	case running:
		status.Conditions[0].Status = corev1.ConditionTrue
		container.Ready, container.State.Running, status.PodIP = true, &corev1.ContainerStateRunning{StartedAt: w.started}, "10.244.0.9"
		container.RestartCount, container.LastTerminationState.Terminated = w.restarts, w.ended
	case crashing:
		container.RestartCount = 1
		container.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off 10s restarting failed container"}
		container.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error"}
	default:
		status.Phase = corev1.PodPending
		container.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		if w.reason != "" {
			container.State.Waiting = &corev1.ContainerStateWaiting{Reason: w.reason, Message: w.message}
		}
	}
	status.ContainerStatuses = []corev1.ContainerStatus{container}
	return status
}

func summary(status corev1.PodStatus) [2]string {
	if len(status.ContainerStatuses) > 0 && status.ContainerStatuses[0].State.Waiting != nil {
		return [2]string{string(status.Phase), status.ContainerStatuses[0].State.Waiting.Reason}
	}
	return [2]string{string(status.Phase), status.Reason}
}
