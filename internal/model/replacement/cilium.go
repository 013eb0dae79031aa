package replacement

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	ciliumNodeConfigs    kube.Kind = "cilium.io/v2/ciliumnodeconfigs"
	oldCiliumNodeConfigs kube.Kind = "cilium.io/v2alpha1/ciliumnodeconfigs"

	ciliumReplaces        = "kube-proxy-replacement"
	ciliumHealthAddress   = ciliumReplaces + "-healthz-bind-address"
	ciliumConfigMap       = "cilium-config"
	ciliumConfigContainer = "config"
	// ownNodeConfig comes last by name, and so outranks the others.
	ownNodeConfig = "zz-kpmigrate"
)

func ciliumPlugin() plugin {
	const breaks = "connections that are open through a Service may break, since Cilium and kube-proxy do not share their NAT state"
	return plugin{
		name:          dataplane.Cilium,
		program:       "cilium-agent",
		load:          loadCilium,
		reads:         []kube.Kind{ciliumNodeConfigs, oldCiliumNodeConfigs},
		hear:          hearCilium,
		plane:         ciliumPlane,
		keep:          keepUnderCilium,
		needsRestart:  true,
		serverSetting: "set the Helm values k8sServiceHost and k8sServicePort to the API server's own address",
		costs: Costs{
			Removal:   breaks,
			Enabling:  "each node's Cilium agent restarts in its turn, which interrupts its L7 proxies, and " + breaks,
			Disabling: "Cilium's agents restart in turn, after the proxies have synced, and " + breaks,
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
	if a.isTemplate() && ciliumOn(c.Spec.Defaults[ciliumReplaces]) {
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
	value, source, since := c.option(a, ciliumReplaces)
	s := settings{
		changed:           since,
		behaviour:         c.behaviour(a),
		answersHealthPort: dataplane.AnswersBalancers(c.value(a, ciliumHealthAddress)),
		obstacle:          c.obstacle(a),
		question:          c.question(a),
		opaque:            builder.flag("source") != "",
		// Without the init container the files are the ConfigMap's own, and change under a running agent.
		namesMode: built && fixedOption(a, ciliumReplaces) == "",
	}
	s.server, s.serverChanged = c.server(a)
	if !ciliumOn(value) {
		s.off = `set ` + ciliumReplaces + ` to "true" in ` + source + ", and restart the agent"
	}
	if a.isTemplate() {
		s.controls, s.moveOptions = c.controls(a)
		s.lasting = "the Helm values kubeProxyReplacement: true and kubeProxyReplacementHealthzBindAddr: 0.0.0.0:10256, " +
			"or kubespray's cilium_kube_proxy_replacement: true"
	}
	return s
}

func (c cilium) question(a agent) *hostscript.AgentQuestion {
	return &hostscript.AgentQuestion{
		Programs:  "cilium-agent",
		Argument:  ".*",
		Host:      "localhost",
		Port:      cmp.Or(c.value(a, "agent-health-port"), "9879"),
		Page:      "/healthz",
		Directory: cmp.Or(a.flag("config-dir"), "/tmp/cilium/config-map"),
		Keys:      append(ciliumKeepers(), ciliumReplaces),
	}
}

// server is the agent's address for the API, and since when a variable has held it. It is empty for the kubernetes Service.
func (c cilium) server(a agent) (string, time.Time) {
	for _, key := range []string{"k8s-api-server-urls", "k8s-api-server"} {
		if servers := listed(c.value(a, key)); len(servers) > 0 {
			return servers[0], time.Time{}
		}
	}
	if server := a.kubeconfigServer(c.value(a, "k8s-kubeconfig-path")); server != "" {
		return server, time.Time{}
	}
	// The init container asks the API too, and is easily forgotten when the DaemonSet is edited by hand.
	if builder, _ := configBuilder(a); builder.serviceHost() == "" {
		return "", time.Time{}
	}
	return a.envSince(serviceHost)
}

// obstacle says what would keep a move from switching the agent on, or from leaving it on at the end.
func (c cilium) obstacle(a agent) string {
	if value := fixedOption(a, ciliumReplaces); value != "" && !ciliumOn(value) {
		return "take " + ciliumReplaces + " out of the agent's arguments and environment"
	}
	if _, built := configBuilder(a); !built || c.overrideKind == "" {
		return "a move node by node needs CiliumNodeConfig, from Cilium 1.13"
	}
	if !overridable(a, ciliumReplaces) || !overridable(a, ciliumHealthAddress) {
		return "let CiliumNodeConfigs set " + ciliumReplaces + " and " + ciliumHealthAddress +
			" (the Helm values daemon.configSources, daemon.allowedConfigOverrides and daemon.blockedConfigOverrides)"
	}
	for _, override := range c.overrides {
		if value, sets := override.Spec.Defaults[ciliumReplaces]; sets && !ciliumOn(value) && override.appliesTo(a) {
			return "take " + ciliumReplaces + " out of CiliumNodeConfig " + override.Metadata.Name
		}
	}
	return ""
}

// hearCilium goes by the files that the running agent read when it started.
func hearCilium(s settings, agent *hostscript.Agent) answer {
	switch {
	case !s.namesMode || agent.Started.IsZero():
		return unsaid
	case ciliumOn(agent.Settings[ciliumReplaces]):
		return yes
	}
	return no
}

// controls also returns the options that a move writes: the health port's, and whatever our CiliumNodeConfig holds so far.
func (c cilium) controls(template agent) ([]Control, Options) {
	data := template.configMaps.named(ciliumConfigMap).Data
	on := "true"
	if ciliumOn(data[ciliumReplaces]) {
		on = data[ciliumReplaces]
	} else if template.release() != nil && !template.atLeast(1, 14) {
		on = "strict"
	}
	options := Options{ciliumHealthAddress: cmp.Or(data[ciliumHealthAddress], "0.0.0.0:"+healthPort)}
	override := Control{Role: Override, Ref: cmp.Or(c.overrideKind, ciliumNodeConfigs).In(c.namespace, ownNodeConfig), Path: []string{"spec"}, Kind: "CiliumNodeConfig"}
	for _, existing := range c.overrides {
		if existing.Metadata.Name == ownNodeConfig {
			override.Now = ownOverride(existing.Spec.Defaults)
			maps.Copy(options, existing.Spec.Defaults)
		}
	}
	delete(options, ciliumReplaces)
	override.On = ownOverride(options).With(on, "defaults", ciliumReplaces)

	inConfigMap := func(role Role, key, on string) Control {
		control := Control{Role: role, Ref: kube.ConfigMaps.In(c.namespace, ciliumConfigMap), Path: []string{"data", key}, On: kube.Encode(on)}
		if now, isSet := data[key]; isSet {
			control.Now = kube.Encode(now)
		}
		if role == Behaviour {
			control.On = control.Now
		}
		return control
	}
	controls := []Control{override, inConfigMap(HealthPort, ciliumHealthAddress, options[ciliumHealthAddress])}
	for _, key := range ciliumKeepers() {
		controls = append(controls, inConfigMap(Behaviour, key, ""))
	}
	return append(controls, inConfigMap(Serve, ciliumReplaces, on)), options
}

// ownOverride is the spec of a CiliumNodeConfig that gives the options to the Nodes with our label.
func ownOverride(options Options) kube.Object {
	return kube.Object(nil).With(options, "defaults").With("on", "nodeSelector", "matchLabels", Label)
}
