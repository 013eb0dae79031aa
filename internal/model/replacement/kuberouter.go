package replacement

import (
	"cmp"
	"strconv"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
)

const routerBindsAll = "nodeport-bindon-all-ip"

func kubeRouterPlugin() plugin {
	return plugin{
		name:     dataplane.KubeRouter,
		program:  "kube-router",
		load:     fromPod(kubeRouter),
		plane:    kubeRouterPlane,
		usesIPVS: true,
		// It marks a port as its own before it listens, and only logs a failure (pkg/controllers/proxy/nodeport_healthcheck.go).
		triesHealthChecksOnce: true,
		serverSetting:         "give kube-router --master, or a --kubeconfig that names the API server's own address",
		costs:                 Costs{Removal: "connections that kube-proxy set up may break when its rules go"},
	}
}

func kubeRouter(a agent) settings {
	s := settings{
		server:    cmp.Or(a.flag("master"), a.kubeconfigServer(a.flag("kubeconfig")), a.serviceHost()),
		behaviour: behaviour{options: Options{routerBindsAll: a.flag(routerBindsAll)}},
	}
	on, err := strconv.ParseBool(a.flag("run-service-proxy"))
	if err == nil && !on {
		s.off = "give it --run-service-proxy=true"
	}
	return s
}

func kubeRouterPlane(b behaviour, _ []DNSCache) dataplane.Plane {
	bindsAll, _ := strconv.ParseBool(b.options[routerBindsAll]) // off by default
	return dataplane.Plane{Name: dataplane.KubeRouter, Set: map[dataplane.Feature]bool{dataplane.SecondaryNodePorts: bindsAll}}
}
