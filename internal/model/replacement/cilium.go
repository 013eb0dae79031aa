package replacement

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	ciliumNodeConfigs    kube.Kind = "cilium.io/v2/ciliumnodeconfigs"
	oldCiliumNodeConfigs kube.Kind = "cilium.io/v2alpha1/ciliumnodeconfigs"

	ciliumSwitch          = "kube-proxy-replacement"
	ciliumConfigContainer = "config"
)

func ciliumPlugin() plugin {
	return plugin{
		name: "Cilium", program: "cilium-agent", load: loadCilium, needsRestart: true,
		serverSetting:     "set the Helm values k8sServiceHost and k8sServicePort to the API server's own address",
		healthPortSetting: "set the Helm value kubeProxyReplacementHealthzBindAddr=0.0.0.0:10256",
		caution:           "connections that are open through a Service may break, since Cilium and kube-proxy do not share their NAT state",
		reads:             []kube.Kind{ciliumNodeConfigs, oldCiliumNodeConfigs},
	}
}

type ciliumNodeConfig struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Defaults     map[string]string
		NodeSelector *metav1.LabelSelector
	}
}

// appliesTo counts an override that switches the replacement on for a template too: it is what nodes are moving to.
func (c *ciliumNodeConfig) appliesTo(a agent) bool {
	if a.pod.NodeName == "" && ciliumOn(c.Spec.Defaults[ciliumSwitch]) {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(c.Spec.NodeSelector)
	return err == nil && selector.Matches(labels.Set(a.nodeLabels))
}

// ciliumOn leaves out the old values "partial" and "probe", which may do only part of the job.
func ciliumOn(value string) bool {
	return strings.EqualFold(value, "true") || strings.EqualFold(value, "strict")
}

func loadCilium(ctx context.Context, api kube.Reader, namespace string) (func(agent) settings, error) {
	overrides, err := listServed[ciliumNodeConfig](ctx, api, namespace, ciliumNodeConfigs, oldCiliumNodeConfigs)
	// The last name wins.
	slices.SortFunc(overrides, func(a, b *ciliumNodeConfig) int { return cmp.Compare(b.Metadata.Name, a.Metadata.Name) })
	return func(a agent) settings { return cilium(a, overrides) }, err
}

// ciliumOption returns an option's value, where it comes from, and since when.
func ciliumOption(a agent, overrides []*ciliumNodeConfig, key string) (value, source string, since time.Time) {
	if value := cmp.Or(a.flag(key), a.env("CILIUM_"+strings.ReplaceAll(key, "-", "_"))); value != "" {
		return value, "the agent's arguments or environment", time.Time{}
	}
	for _, override := range overrides {
		if value, sets := override.Spec.Defaults[key]; sets && override.appliesTo(a) {
			return value, "CiliumNodeConfig " + override.Metadata.Name, changed(override.Metadata, key)
		}
	}
	config := a.configMaps.named("cilium-config")
	return config.Data[key], "ConfigMap cilium-config (Helm value kubeProxyReplacement)", changed(config.ObjectMeta, key)
}

func cilium(a agent, overrides []*ciliumNodeConfig) (s settings) {
	value, source, since := ciliumOption(a, overrides, ciliumSwitch)
	if s.changed = since; !ciliumOn(value) {
		s.off = `set ` + ciliumSwitch + ` to "true" in ` + source + ", and restart the agent"
	}
	health, _, _ := ciliumOption(a, overrides, ciliumSwitch+"-healthz-bind-address")
	s.answersHealthPort = bindsHealthPort(health)

	for _, key := range []string{"k8s-api-server-urls", "k8s-api-server"} {
		urls, _, _ := ciliumOption(a, overrides, key)
		first, _, _ := strings.Cut(strings.ReplaceAll(strings.TrimSpace(urls), ",", " "), " ")
		s.server = cmp.Or(s.server, first)
	}
	kubeconfig, _, _ := ciliumOption(a, overrides, "k8s-kubeconfig-path")
	if s.server = cmp.Or(s.server, a.kubeconfigServer(kubeconfig)); s.server != "" {
		return s
	}
	s.server = a.serviceHost()
	// The init container asks the API too, and is easily forgotten when the DaemonSet is edited by hand.
	for i, container := range a.pod.InitContainers {
		if a.container = &a.pod.InitContainers[i]; container.Name == ciliumConfigContainer && a.serviceHost() == "" {
			s.server = ""
		}
	}
	return s
}
