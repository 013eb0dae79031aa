package replacement

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// settings is what a plugin's configuration means for one agent.
type settings struct {
	off               string    // the setting to change, when it does not serve Services
	changed           time.Time // an agent that started earlier may not have seen that setting
	server            string    // its address for the API; empty for the default
	answersHealthPort bool
	deletesChains     bool
}

// loader reads a plugin's own objects once, and returns the function that applies them to each agent.
type loader func(ctx context.Context, api kube.Reader, namespace string) (func(agent) settings, error)

type plugin struct {
	name, program                             string
	load                                      loader
	needsRestart, usesIPVS, refusesIPVS       bool
	serverSetting, healthPortSetting, caution string
}

func plugins() []plugin {
	return []plugin{{
		name: "Cilium", program: "cilium-agent", load: loadCilium, needsRestart: true,
		serverSetting:     "set the Helm values k8sServiceHost and k8sServicePort to the API server's own address",
		healthPortSetting: "set the Helm value kubeProxyReplacementHealthzBindAddr=0.0.0.0:10256",
		caution:           "connections that are open through a Service may break, since Cilium and kube-proxy do not share their NAT state",
	}, {
		name: "Calico eBPF", program: "calico-node", load: loadCalico, refusesIPVS: true,
		serverSetting: "put the API server's own address in KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT of ConfigMap " +
			"kubernetes-services-endpoint, in tigera-operator (kube-system without the operator)",
		healthPortSetting: "use Calico 3.31 or later, with bpfKubeProxyHealthzPort: 10256 in FelixConfiguration default",
		caution:           "open connections should survive, but switching Calico's eBPF data plane off again breaks them",
	}, {
		name: "kube-router", program: "kube-router", load: fromPod(kubeRouter), usesIPVS: true,
		serverSetting:     "give kube-router --master, or a --kubeconfig that names the API server's own address",
		healthPortSetting: "kube-router cannot answer there: point the balancers' health check at its port 20244, path /healthz",
		caution:           "connections that kube-proxy set up may break when its rules go",
	}, {
		name: "Antrea", program: "antrea-agent", load: fromPod(antrea), needsRestart: true,
		serverSetting:     "set kubeAPIServerOverride in antrea-agent.conf of ConfigMap antrea-config to the API server's own address",
		healthPortSetting: "use Antrea 2.5 or later, with antreaProxy.serviceHealthCheckServerBindAddress and disableServiceHealthCheckServer unset",
		caution:           "connections that kube-proxy set up may break when its rules go",
	}}
}

// agentOf goes by the container, since distributions rename the DaemonSet.
func (p plugin) agentOf(pod *corev1.PodSpec) *corev1.Container {
	at := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool {
		return c.Name == p.program || len(c.Command) > 0 && path.Base(c.Command[0]) == p.program
	})
	if at < 0 {
		return nil
	}
	return &pod.Containers[at]
}

func (p plugin) runsIn(set *appsv1.DaemonSet) bool {
	pod := &set.Spec.Template.Spec
	windows := pod.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) || pod.OS != nil && pod.OS.Name == corev1.Windows
	return p.agentOf(pod) != nil && !windows && set.DeletionTimestamp == nil
}

// fromPod is the loader of a plugin that has no objects of its own.
func fromPod(interpret func(agent) settings) loader {
	return func(context.Context, kube.Reader, string) (func(agent) settings, error) { return interpret, nil }
}

// listServed lists the first of the kinds that the cluster serves, if any.
func listServed[T any](ctx context.Context, api kube.Reader, namespace string, kinds ...kube.Kind) ([]*T, error) {
	for _, kind := range kinds {
		if items, err := kube.List[T](ctx, api, kube.Query{Kind: kind, Namespace: namespace}); !apierrors.IsNotFound(err) {
			return items, err
		}
	}
	return nil, nil
}

func kubeRouter(a agent) settings {
	s := settings{server: cmp.Or(a.flag("master"), a.kubeconfigServer(a.flag("kubeconfig")), a.serviceHost())}
	if on, err := strconv.ParseBool(a.flag("run-service-proxy")); err == nil && !on {
		s.off = "give it --run-service-proxy=true"
	}
	return s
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
