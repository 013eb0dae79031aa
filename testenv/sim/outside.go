package sim

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// Connect implements probe.Client for the operator's machine, which reaches every node and no load balancer.
func (c *Client) Connect(_ context.Context, tries []probe.Try, _ probe.Pace) ([]probe.Answer, error) {
	defer c.world.enter()()
	answers := make([]probe.Answer, len(tries))
	for i, try := range tries {
		answers[i] = machine.ConnectFromOutside(cluster{c.world}, try)
	}
	return answers, nil
}

// Health implements machine.API.
func (c cluster) Health(to netip.AddrPort) probe.Answer {
	h := c.w.findHost(to.Addr().String())
	switch {
	case h == nil:
		return probe.Silent
	case to.Port() == 10256 && h.AnswersHealthPort():
		return "200"
	case h.HealthCheckHolder() == "":
		return probe.Refused
	}
	for _, service := range c.Services() {
		if service.Spec.HealthCheckNodePort != int32(to.Port()) {
			continue
		}
		if c.hasEndpointOn(service, h.Machine.Name) {
			return "200"
		}
		return "503"
	}
	return probe.Refused
}

func (c cluster) hasEndpointOn(service *corev1.Service, node string) bool {
	for _, slice := range all[discoveryv1.EndpointSlice](c.w, kube.EndpointSlices) {
		if slice.Namespace != service.Namespace || slice.Labels[discoveryv1.LabelServiceName] != service.Name {
			continue
		}
		if slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.NodeName, "") == node }) {
			return true
		}
	}
	return false
}
