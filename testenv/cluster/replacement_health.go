package cluster

import (
	"fmt"
	"net"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// healthAnswer is a port of a node on which the stand-in gives an HTTP status.
type healthAnswer struct {
	node   string
	port   int32
	status int
}

// hasProxy also holds for a node that is off.
func (r *Replacement) hasProxy(node string) bool {
	proxies, err := r.cluster.localProxies(node)
	return err != nil || len(proxies) > 0
}

// healthAnswers are those that cloud balancers would ask a node for. The stand-in leaves them to a kube-proxy that runs there.
func (r *Replacement) healthAnswers(node string, services []corev1.Service, endpoints []discoveryv1.EndpointSlice) []healthAnswer {
	isBalancer := func(service corev1.Service) bool { return service.Spec.Type == corev1.ServiceTypeLoadBalancer }
	if node == guestNode || !slices.ContainsFunc(services, isBalancer) || r.hasProxy(node) {
		return nil
	}
	var answers []healthAnswer
	if r.omitted != HealthPort {
		answers = append(answers, healthAnswer{node, 10256, http.StatusOK})
	}
	for _, service := range services {
		if service.Spec.HealthCheckNodePort == 0 || r.omitted == HealthChecks {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(endpoints), func(slice discoveryv1.EndpointSlice) bool {
			return slice.Namespace != service.Namespace || slice.Labels[discoveryv1.LabelServiceName] != service.Name
		})
		status := http.StatusOK
		if len(readyTargets(own, service.Spec.Ports[0].Name, node)) == 0 {
			status = http.StatusServiceUnavailable
		}
		answers = append(answers, healthAnswer{node, service.Spec.HealthCheckNodePort, status})
	}
	return answers
}

// answerHealth opens these ports and closes all others. One that is taken is tried again at the next sync.
func (r *Replacement) answerHealth(wanted []healthAnswer) {
	for answer, listener := range r.listeners {
		if !slices.Contains(wanted, answer) {
			listener.Close()
			delete(r.listeners, answer)
		}
	}
	for _, answer := range wanted {
		if r.listeners[answer] != nil {
			continue
		}
		listener, err := network(answer.node).listen(fmt.Sprint(":", answer.port))
		if err != nil {
			continue
		}
		r.listeners[answer] = listener
		go answer.serve(listener)
	}
}

func (a healthAnswer) serve(listener net.Listener) {
	page := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		w.WriteHeader(a.status)
	}
	_ = http.Serve(listener, http.HandlerFunc(page)) // it ends when the listener is closed
}
