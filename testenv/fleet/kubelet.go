//go:build linux

package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// kubelet is the real API as a simulated machine uses it.
type kubelet struct{ *host }

func revisionOf(pod *corev1.Pod) int {
	revision, _ := strconv.Atoi(pod.ResourceVersion) // it is etcd's
	return revision
}

// learn takes a pod from a reply or from the watch, which may be behind the replies.
func (h *host) learn(pod *corev1.Pod, deleted bool) {
	h.known.Lock()
	defer h.known.Unlock()
	switch old := h.pods[pod.Name]; {
	case deleted:
		h.gone[pod.UID] = true
		if old != nil && old.UID == pod.UID {
			delete(h.pods, pod.Name)
		}
	case h.gone[pod.UID] || old != nil && revisionOf(old) >= revisionOf(pod):
		return
	default:
		h.pods[pod.Name] = pod
	}
	signal(h.wake)
}

// stored takes the result of a write.
func (h *host) stored(pod *corev1.Pod, err error) {
	if h.fleet.failed(err) {
		h.behind = true
	} else {
		h.learn(pod, false)
	}
}

func (k kubelet) Node(string) *corev1.Node {
	k.known.Lock()
	defer k.known.Unlock()
	return k.node
}

func (k kubelet) Pods(string) []*corev1.Pod {
	k.known.Lock()
	defer k.known.Unlock()
	return slices.SortedFunc(maps.Values(k.pods), func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
}

func (k kubelet) ConfigMap(namespace, name string) *corev1.ConfigMap {
	item, _, _ := k.fleet.configMaps.GetByKey(namespace + "/" + name)
	found, _ := item.(*corev1.ConfigMap)
	k.behind = k.behind || found == nil
	return found
}

// PutPod leaves a new mirror pod's status, which the API drops, to the next sync.
func (k kubelet) PutPod(pod *corev1.Pod) {
	pods := k.fleet.client.CoreV1().Pods(pod.Namespace)
	if pod.UID == "" {
		k.stored(pods.Create(k.fleet.life, pod, metav1.CreateOptions{}))
		return
	}
	pod = pod.DeepCopy()
	pod.Status.QOSClass = "" // the API keeps its own
	k.stored(pods.UpdateStatus(k.fleet.life, pod, metav1.UpdateOptions{}))
}

func (k kubelet) RemovePod(pod *corev1.Pod) {
	options := metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if err := k.fleet.client.CoreV1().Pods(pod.Namespace).Delete(k.fleet.life, pod.Name, options); !apierrors.IsNotFound(err) && k.fleet.failed(err) {
		k.behind = true
		return
	}
	k.learn(pod, true)
}

func (k kubelet) Warn(pod *corev1.Pod, reason, message string) {
	_, err := k.fleet.client.CoreV1().Events(pod.Namespace).Create(k.fleet.life, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: pod.Name + "."},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message, LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
	k.fleet.failed(err)
}

// Login checks a credential without a connection, which would cost the API server more than the rest of a handover.
func (k kubelet) Login(_ string, with machine.Credential) (machine.Session, error) {
	if with.Server != "" && with.Server != k.fleet.plane.Config.Host {
		return machine.Session{}, fmt.Errorf("dial %s: connection refused", with.Server)
	}
	return machine.Session{User: cmp.Or(with.ServiceAccount, with.Token)}, nil
}

func (kubelet) Allowed(session machine.Session) error {
	if session.User != "kube-proxy" && session.User != proxy.ServiceAccount {
		return fmt.Errorf("services is forbidden for %s", session.User)
	}
	return nil
}

// Serves leaves NodePorts to the real cluster's tests.
func (kubelet) Serves(netip.Addr) (serves, isNode bool) { return false, false }

func (kubelet) AgentSettings(*corev1.Pod) machine.AgentSettings { return machine.AgentSettings{} }

// Services matter to a host only for their health ports, of which a fleet has none.
func (kubelet) Services() []*corev1.Service { return nil }

func (kubelet) Health(netip.AddrPort) probe.Answer { return "200" }
