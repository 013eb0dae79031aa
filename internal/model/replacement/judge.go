package replacement

import (
	"context"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// verdict is what we keep of one agent: its settings, its pod, and what its process has said. The pod object is not kept,
// since a cluster has thousands.
type verdict struct {
	settings
	pod     kube.Ref
	uid     types.UID
	ready   bool
	started time.Time         // when it read its configuration
	heard   *hostscript.Agent // nil where its process was not asked
	says    answer
}

// judge returns a verdict for each node that has a pod matching fields, and for each DaemonSet's template.
func (r *Replacement) judge(ctx context.Context, api kube.Reader, nodes map[string]map[string]string, fields string) (map[string]verdict, []verdict, error) {
	verdicts := map[string]verdict{}
	var templates []verdict
	for _, set := range r.daemonSets {
		configMaps := configMapsIn(ctx, api, set.Namespace)
		interpret, err := r.plugin.load(ctx, api, set.Namespace)
		if err != nil {
			return nil, nil, err
		}
		selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
		if err != nil {
			return nil, nil, err
		}
		template := &set.Spec.Template.Spec
		templates = append(templates, verdict{settings: interpret(agent{pod: template, container: r.plugin.agentOf(template), configMaps: configMaps})})

		query := kube.Query{Kind: kube.Pods, Namespace: set.Namespace, Labels: selector.String(), Fields: fields, Cached: fields != ""}
		err = kube.Each(ctx, api, query, func(pod *corev1.Pod) {
			labels, known := nodes[pod.Spec.NodeName]
			owner, container := metav1.GetControllerOf(pod), r.plugin.agentOf(&pod.Spec)
			if !known || container == nil || owner != nil && owner.Name != set.Name {
				return
			}
			v := verdict{
				settings: interpret(agent{pod: &pod.Spec, container: container, nodeLabels: labels, configMaps: configMaps}),
				pod:      kube.Pods.In(pod.Namespace, pod.Name),
				uid:      pod.UID,
				ready:    isReady(pod),
				started:  started(pod, container.Name),
			}
			// During a rollout a node can have two pods. A ready one counts first, and then one that is not ending.
			other, hasOther := verdicts[pod.Spec.NodeName]
			if !hasOther || !other.ready && (v.ready || pod.DeletionTimestamp == nil) {
				verdicts[pod.Spec.NodeName] = v
			}
		})
		if err != nil {
			return nil, nil, err
		}
		if configMaps.err != nil {
			return nil, nil, configMaps.err
		}
	}
	return verdicts, templates, nil
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && kube.PodIsReady(pod)
}

// started is when the container read its configuration.
func started(pod *corev1.Pod, container string) time.Time {
	var at time.Time
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == container && status.State.Running != nil {
			at = status.State.Running.StartedAt.Time
		}
	}
	// Cilium's agent reads a copy made by an init container, which a restart of the agent alone does not renew.
	for _, status := range pod.Status.InitContainerStatuses {
		if status.Name == ciliumConfigContainer && status.State.Terminated != nil {
			at = status.State.Terminated.FinishedAt.Time
		}
	}
	return latest(at, pod.CreationTimestamp.Time) // the node's clock may be behind
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// isService reports whether a host, host:port or URL leads to the kubernetes Service, as no address at all does.
func isService(server string, service *corev1.Service) bool {
	if parsed, err := url.Parse(server); err == nil && parsed.Host != "" {
		server = parsed.Host
	}
	if host, _, err := net.SplitHostPort(server); err == nil {
		server = host
	}
	server = strings.ToLower(strings.Trim(server, "[]"))
	return server == "" || server == "kubernetes.default" || strings.HasPrefix(server+".", "kubernetes.default.svc.") ||
		service != nil && (server == service.Spec.ClusterIP || slices.Contains(service.Spec.ClusterIPs, server))
}
