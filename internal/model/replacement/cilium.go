package replacement

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	ciliumNodeConfigs    kube.Kind = "cilium.io/v2/ciliumnodeconfigs"
	oldCiliumNodeConfigs kube.Kind = "cilium.io/v2alpha1/ciliumnodeconfigs"

	ciliumSwitch          = "kube-proxy-replacement"
	ciliumHealthAddress   = ciliumSwitch + "-healthz-bind-address"
	ciliumConfigMap       = "cilium-config"
	ciliumConfigContainer = "config"
	// ownNodeConfig comes last by name, and so outranks the others.
	ownNodeConfig = "zz-kpmigrate"
)

func ciliumPlugin() plugin {
	const breaks = "connections that are open through a Service may break, since Cilium and kube-proxy do not share their NAT state"
	return plugin{
		name: "Cilium", program: "cilium-agent", load: loadCilium, hear: hearCilium, needsRestart: true,
		serverSetting:     "set the Helm values k8sServiceHost and k8sServicePort to the API server's own address",
		healthPortSetting: "pass --enable-replacement, or set the Helm value kubeProxyReplacementHealthzBindAddr=0.0.0.0:10256",
		reads:             []kube.Kind{ciliumNodeConfigs, oldCiliumNodeConfigs},
		costs: Costs{
			Removal:   breaks,
			SwitchOn:  "each node's Cilium agent restarts in its turn, which interrupts its L7 proxies, and " + breaks,
			SwitchOff: "Cilium's agents restart in turn, after the proxies have synced, and " + breaks,
		},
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
	if a.isTemplate() && ciliumOn(c.Spec.Defaults[ciliumSwitch]) {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(c.Spec.NodeSelector)
	return err == nil && selector.Matches(labels.Set(a.nodeLabels))
}

// ciliumOn leaves out the old values "partial" and "probe", which may do only part of the job.
func ciliumOn(value string) bool {
	return strings.EqualFold(value, "true") || strings.EqualFold(value, "strict")
}

type cilium struct {
	namespace    string
	overrides    []*ciliumNodeConfig // the strongest first
	overrideKind kube.Kind
}

func loadCilium(ctx context.Context, api kube.Reader, namespace string) (func(agent) settings, error) {
	overrides, kind, err := listServed[ciliumNodeConfig](ctx, api, namespace, ciliumNodeConfigs, oldCiliumNodeConfigs)
	slices.SortFunc(overrides, func(a, b *ciliumNodeConfig) int { return cmp.Compare(b.Metadata.Name, a.Metadata.Name) })
	return cilium{namespace, overrides, kind}.interpret, err
}

// configBuilder is the init container that merges the agent's settings into files. Releases before 1.13 have none.
func configBuilder(a agent) (builder agent, exists bool) {
	at := slices.IndexFunc(a.pod.InitContainers, func(c corev1.Container) bool { return c.Name == ciliumConfigContainer })
	if at >= 0 {
		a.container = &a.pod.InitContainers[at]
	}
	return a, at >= 0
}

// overridable reports whether the init container takes an option from CiliumNodeConfigs.
func overridable(a agent, key string) bool {
	builder, _ := configBuilder(a)
	lists := func(flag string) bool { return slices.Contains(strings.Split(builder.flag(flag), ","), key) }
	if sources := builder.flag("source"); sources != "" && !strings.Contains(sources, "cilium-node-config") {
		return false
	}
	if builder.flag("allow-config-keys") != "" {
		return lists("allow-config-keys")
	}
	return !lists("deny-config-keys")
}

func fixedOption(a agent, key string) string {
	return cmp.Or(a.flag(key), a.env("CILIUM_"+strings.ReplaceAll(key, "-", "_")))
}

// option returns an option's value, where it comes from, and since when.
func (c cilium) option(a agent, key string) (value, source string, since time.Time) {
	if value := fixedOption(a, key); value != "" {
		return value, "the agent's arguments or environment", time.Time{}
	}
	for _, override := range c.overrides {
		if value, sets := override.Spec.Defaults[key]; sets && override.appliesTo(a) && overridable(a, key) {
			return value, "CiliumNodeConfig " + override.Metadata.Name, changed(override.Metadata, key)
		}
	}
	config := a.configMaps.named(ciliumConfigMap)
	return config.Data[key], "ConfigMap cilium-config (Helm value kubeProxyReplacement)", changed(config.ObjectMeta, key)
}

func (c cilium) value(a agent, key string) string {
	value, _, _ := c.option(a, key)
	return value
}

func (c cilium) interpret(a agent) settings {
	builder, built := configBuilder(a)
	s := settings{
		answersHealthPort: bindsHealthPort(c.value(a, ciliumHealthAddress)), obstacle: c.obstacle(a),
		// Without the init container the files are the ConfigMap's own, and change under a running agent.
		namesMode: built && fixedOption(a, ciliumSwitch) == "", opaque: builder.flag("source") != "",
		question: &hostscript.AgentQuestion{
			Programs: "cilium-agent", Argument: ".*", Host: "localhost", Port: cmp.Or(c.value(a, "agent-health-port"), "9879"), Page: "/healthz",
			Directory: cmp.Or(a.flag("config-dir"), "/tmp/cilium/config-map"), Keys: []string{ciliumSwitch},
		},
	}
	value, source, since := c.option(a, ciliumSwitch)
	if s.changed = since; !ciliumOn(value) {
		s.off = `set ` + ciliumSwitch + ` to "true" in ` + source + ", and restart the agent"
	}
	if a.isTemplate() {
		s.controls = c.controls(a)
		s.lasting = "the Helm values kubeProxyReplacement: true and kubeProxyReplacementHealthzBindAddr: 0.0.0.0:10256, " +
			"or kubespray's cilium_kube_proxy_replacement: true"
	}

	for _, key := range []string{"k8s-api-server-urls", "k8s-api-server"} {
		first, _, _ := strings.Cut(strings.ReplaceAll(strings.TrimSpace(c.value(a, key)), ",", " "), " ")
		s.server = cmp.Or(s.server, first)
	}
	s.server = cmp.Or(s.server, a.kubeconfigServer(c.value(a, "k8s-kubeconfig-path")))
	// The init container asks the API too, and is easily forgotten when the DaemonSet is edited by hand.
	if s.server == "" && builder.serviceHost() != "" {
		s.server, s.serverChanged = a.envSince(serviceHost)
	}
	return s
}

// obstacle says what would keep a move from switching the agent on, or from leaving it on at the end.
func (c cilium) obstacle(a agent) string {
	if value := fixedOption(a, ciliumSwitch); value != "" && !ciliumOn(value) {
		return "take " + ciliumSwitch + " out of the agent's arguments and environment"
	}
	if _, built := configBuilder(a); !built || c.overrideKind == "" {
		return "a move node by node needs CiliumNodeConfig, from Cilium 1.13"
	}
	if !overridable(a, ciliumSwitch) || !overridable(a, ciliumHealthAddress) {
		return "let CiliumNodeConfigs set " + ciliumSwitch + " and " + ciliumHealthAddress +
			" (the Helm values daemon.configSources, daemon.allowedConfigOverrides and daemon.blockedConfigOverrides)"
	}
	for _, override := range c.overrides {
		if value, sets := override.Spec.Defaults[ciliumSwitch]; sets && !ciliumOn(value) && override.appliesTo(a) {
			return "take " + ciliumSwitch + " out of CiliumNodeConfig " + override.Metadata.Name
		}
	}
	return ""
}

// hearCilium goes by the files that the running agent read when it started.
func hearCilium(s settings, agent *hostscript.Agent) answer {
	switch {
	case !s.namesMode || agent.Started.IsZero():
		return unsaid
	case ciliumOn(agent.Settings[ciliumSwitch]):
		return yes
	}
	return no
}

func (c cilium) controls(a agent) []Control {
	data, on := a.configMaps.named(ciliumConfigMap).Data, "true"
	if ciliumOn(data[ciliumSwitch]) {
		on = data[ciliumSwitch]
	} else if a.release() != nil && !a.atLeast(1, 14) {
		on = "strict"
	}
	defaults := map[string]string{ciliumSwitch: on, ciliumHealthAddress: cmp.Or(data[ciliumHealthAddress], "0.0.0.0:"+healthPort)}
	option := func(role Role, key string) Control {
		control := Control{Role: role, Ref: kube.ConfigMaps.In(c.namespace, ciliumConfigMap), Path: []string{"data", key}, On: kube.Encode(defaults[key])}
		if now, set := data[key]; set {
			control.Now = kube.Encode(now)
		}
		return control
	}
	override := Control{
		Role: Override, Ref: cmp.Or(c.overrideKind, ciliumNodeConfigs).In(c.namespace, ownNodeConfig), Path: []string{"spec"}, Kind: "CiliumNodeConfig",
		On: kube.Object(nil).With(defaults, "defaults").With("on", "nodeSelector", "matchLabels", Label),
	}
	if slices.ContainsFunc(c.overrides, func(other *ciliumNodeConfig) bool { return other.Metadata.Name == ownNodeConfig }) {
		override.Now = override.On
	}
	return []Control{override, option(HealthPort, ciliumHealthAddress), option(Switch, ciliumSwitch)}
}
