package apiservers

import (
	"context"
	"errors"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const advertiseAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"

// evidence is all that the cluster says about its API servers.
type evidence struct {
	live   []string // addresses, without the port
	port   string
	pods   []*corev1.Pod
	leases map[string]*coordinationv1.Lease // the latest of each host
	nodes  map[string][]string              // a Lease's host -> its Node's addresses, where no mirror pod explains it
}

func observe(ctx context.Context, api kube.Reader) (*evidence, error) {
	e := &evidence{leases: map[string]*coordinationv1.Lease{}, nodes: map[string][]string{}}
	for _, read := range []func(context.Context, kube.Reader) error{e.readEndpoints, e.readPods, e.readLeases, e.readNodes} {
		if err := read(ctx, api); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func (e *evidence) readEndpoints(ctx context.Context, api kube.Reader) error {
	slice, err := kube.Get[discoveryv1.EndpointSlice](ctx, api, kube.EndpointSlices.In("default", "kubernetes"))
	if err != nil {
		return err
	}
	if slice != nil && len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
		e.port = strconv.Itoa(int(*slice.Ports[0].Port))
		for _, endpoint := range slice.Endpoints {
			e.live = append(e.live, endpoint.Addresses...)
		}
	}
	if len(e.live) == 0 {
		return errors.New("EndpointSlice default/kubernetes lists no API server, so none can be asked for its version")
	}
	slices.Sort(e.live)
	e.live = slices.Compact(e.live)
	return nil
}

func (e *evidence) readPods(ctx context.Context, api kube.Reader) error {
	query := kube.Query{Kind: kube.Pods, Namespace: kube.System, Labels: "component=kube-apiserver"}
	return kube.Each(ctx, api, query, func(pod *corev1.Pod) {
		if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
			e.pods = append(e.pods, pod)
		}
	})
}

func (e *evidence) readLeases(ctx context.Context, api kube.Reader) error {
	// Kubernetes 1.26 used the second label.
	for _, label := range []string{"apiserver.kubernetes.io/identity", "k8s.io/component"} {
		query := kube.Query{Kind: kube.Leases, Namespace: kube.System, Labels: label + "=kube-apiserver"}
		err := kube.Each(ctx, api, query, func(lease *coordinationv1.Lease) {
			host := lease.Labels[corev1.LabelHostname]
			if host == "" {
				host = lease.Name // a host name that is no valid label is left out
			}
			if known := e.leases[host]; lease.Spec.RenewTime != nil && (known == nil || known.Spec.RenewTime.Before(lease.Spec.RenewTime)) {
				e.leases[host] = lease
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// readNodes spares the usual cluster, whose mirror pods explain every Lease, a list of all its nodes.
func (e *evidence) readNodes(ctx context.Context, api kube.Reader) error {
	var hosts []string
	for host := range e.leases {
		if !e.hasPod(host) {
			hosts = append(hosts, host)
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	return kube.Each(ctx, api, kube.Query{Kind: kube.Nodes}, func(node *corev1.Node) {
		names := []string{node.Name, node.Labels[corev1.LabelHostname]}
		for _, address := range node.Status.Addresses {
			names = append(names, address.Address)
		}
		for _, host := range hosts {
			if slices.ContainsFunc(names, func(name string) bool { return sameHost(name, host) }) {
				e.nodes[host] = names
			}
		}
	})
}

// hosted reports whether the API servers run outside the cluster, as those of EKS, GKE and AKS do.
func (e *evidence) hosted() bool { return len(e.pods) == 0 && len(e.nodes) == 0 }

var versionTag = regexp.MustCompile(`:(v\d+\.\d+\.\d+[\w.-]*)(@|$)`)

// imageVersion is what the node's kubelet says of the API server that it runs, or else empty.
func (e *evidence) imageVersion(node string) string {
	for _, pod := range e.pods {
		for _, container := range pod.Status.ContainerStatuses {
			tag := versionTag.FindStringSubmatch(container.Image)
			if pod.Spec.NodeName == node && container.Name == "kube-apiserver" && container.Ready && tag != nil {
				return tag[1]
			}
		}
	}
	return ""
}

func (e *evidence) hasPod(host string) bool {
	return slices.ContainsFunc(e.pods, func(pod *corev1.Pod) bool { return e.runsOn(pod, host) })
}

func (e *evidence) runsOn(pod *corev1.Pod, host string) bool {
	return sameHost(pod.Spec.NodeName, host) || slices.Contains(e.nodes[host], pod.Spec.NodeName)
}

// sameHost allows for one name being the other with a domain.
func sameHost(a, b string) bool {
	a, b = strings.ToLower(a)+".", strings.ToLower(b)+"."
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// addresses returns where a mirror pod's server may be listed, the likeliest first.
func addresses(pod *corev1.Pod) []string {
	var found []string
	for _, container := range pod.Spec.Containers {
		for _, word := range strings.Fields(strings.Join(slices.Concat(container.Command, container.Args), " ")) {
			if address, is := strings.CutPrefix(word, "--advertise-address="); is {
				found = append(found, address)
			}
		}
	}
	if address, _, err := net.SplitHostPort(pod.Annotations[advertiseAnnotation]); err == nil {
		found = append(found, address)
	}
	found = append(found, pod.Status.PodIP)
	for _, address := range pod.Status.PodIPs {
		found = append(found, address.IP)
	}
	return found
}
