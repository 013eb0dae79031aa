package replacement

import (
	"cmp"

	"sigs.k8s.io/yaml"
)

func antreaPlugin() plugin {
	return plugin{
		name: "Antrea", program: "antrea-agent", load: fromPod(antrea), needsRestart: true,
		serverSetting:     "set kubeAPIServerOverride in antrea-agent.conf of ConfigMap antrea-config to the API server's own address",
		healthPortSetting: "use Antrea 2.5 or later, with antreaProxy.serviceHealthCheckServerBindAddress and disableServiceHealthCheckServer unset",
		costs:             Costs{Removal: "connections that kube-proxy set up may break when its rules go"},
	}
}

func antrea(a agent) (s settings) {
	var config struct {
		KubeAPIServerOverride string
		ClientConnection      struct{ Kubeconfig string }
		FeatureGates          struct{ AntreaProxy *bool }
		AntreaProxy           struct {
			Enable                                    *bool
			ProxyAll, DisableServiceHealthCheckServer bool
			ServiceHealthCheckServerBindAddress       string
		}
	}
	source, key := a.file(cmp.Or(a.flag("config"), "/etc/antrea/antrea-agent.conf"))
	if source == nil {
		source, key = a.configMaps.named("antrea-config"), "antrea-agent.conf"
	}
	where := key + " of ConfigMap " + cmp.Or(source.Name, "antrea-config")
	err := yaml.Unmarshal([]byte(source.Data[key]), &config)
	proxy := config.AntreaProxy
	switch enabled := cmp.Or(proxy.Enable, config.FeatureGates.AntreaProxy); {
	case err != nil:
		s.off = "correct " + where + ": " + err.Error()
	case enabled != nil && !*enabled:
		s.off = "set antreaProxy.enable: true and antreaProxy.proxyAll: true in " + where + ", and restart the agent"
	case !proxy.ProxyAll:
		s.off = "set antreaProxy.proxyAll: true in " + where + ", and restart the agent"
	}
	s.changed = changed(source.ObjectMeta, key)
	s.server = cmp.Or(config.KubeAPIServerOverride, a.kubeconfigServer(config.ClientConnection.Kubeconfig), a.serviceHost())
	s.answersHealthPort = a.atLeast(2, 5) && !proxy.DisableServiceHealthCheckServer &&
		bindsHealthPort(cmp.Or(proxy.ServiceHealthCheckServerBindAddress, ":"+healthPort))
	return s
}
