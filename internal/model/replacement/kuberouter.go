package replacement

import (
	"cmp"
	"strconv"
)

func kubeRouterPlugin() plugin {
	return plugin{
		name: "kube-router", program: "kube-router", load: fromPod(kubeRouter), usesIPVS: true,
		serverSetting:     "give kube-router --master, or a --kubeconfig that names the API server's own address",
		healthPortSetting: "kube-router cannot answer there: point the balancers' health check at its port 20244, path /healthz",
		costs:             Costs{Removal: "connections that kube-proxy set up may break when its rules go"},
	}
}

func kubeRouter(a agent) settings {
	s := settings{server: cmp.Or(a.flag("master"), a.kubeconfigServer(a.flag("kubeconfig")), a.serviceHost())}
	if on, err := strconv.ParseBool(a.flag("run-service-proxy")); err == nil && !on {
		s.off = "give it --run-service-proxy=true"
	}
	return s
}
