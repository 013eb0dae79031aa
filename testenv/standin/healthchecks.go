package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// answerHealthChecks serves each healthCheckNodePort, and never returns. Like Felix, it tries a port that is taken again
// only when a Service comes or goes (calico, felix/bpf/proxy/proxy.go).
func (a *agent) answerHealthChecks(ctx context.Context) {
	held := map[int32]bool{}
	services := a.CoreV1().Services("")
	sync := func() (version string, err error) {
		list, err := services.List(ctx, metav1.ListOptions{})
		if err != nil {
			return "", err
		}
		for _, service := range list.Items {
			port := service.Spec.HealthCheckNodePort
			if port != 0 && !held[port] {
				held[port] = answer(fmt.Sprint(":", port), a.healthOf(service)) == nil
			}
		}
		return list.ResourceVersion, nil
	}
	version := ""
	for {
		var err error
		if version == "" {
			version, err = sync()
		} else {
			version, err = a.awaitServiceChange(ctx, version)
		}
		if err != nil {
			log.Print(err)
			time.Sleep(every)
		}
	}
}

// awaitServiceChange returns an empty version once a Service has come or gone, or the same one if the watch has ended first.
func (a *agent) awaitServiceChange(ctx context.Context, version string) (string, error) {
	watcher, err := a.CoreV1().Services("").Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return version, err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Added || event.Type == watch.Deleted {
			return "", nil
		}
	}
	return version, nil
}

// healthOf answers 200 where the node has a ready endpoint of the Service, and 503 elsewhere.
func (a *agent) healthOf(service corev1.Service) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
		slices, err := a.DiscoveryV1().EndpointSlices(service.Namespace).List(request.Context(), options)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		for _, slice := range slices.Items {
			for _, endpoint := range slice.Endpoints {
				if ptr.Deref(endpoint.NodeName, "") == os.Getenv("NODENAME") && ptr.Deref(endpoint.Conditions.Ready, true) {
					return
				}
			}
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
