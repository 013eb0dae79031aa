package replacement

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	felixConfigurations       kube.Kind = "crd.projectcalico.org/v1/felixconfigurations"
	nativeFelixConfigurations kube.Kind = "projectcalico.org/v3/felixconfigurations"
	installations             kube.Kind = "operator.tigera.io/v1/installations"

	felixSwitch     = "bpfEnabled"
	felixCleanUp    = "bpfKubeProxyIptablesCleanupEnabled"
	felixHealthPort = "bpfKubeProxyHealthzPort"
	felixDefault    = "default"
	calicoEndpoint  = "kubernetes-services-endpoint"
)

func calicoPlugin() plugin {
	return plugin{
		name: "Calico eBPF", program: "calico-node", load: loadCalico, hear: hearFelix, restartsItself: true, refusesIPVS: true,
		serverSetting: "put the API server's own address in KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT of ConfigMap " +
			calicoEndpoint + ", in tigera-operator (kube-system without the operator), and restart calico-node",
		healthPortSetting: "use Calico 3.31 or later, with bpfKubeProxyHealthzPort: 10256 in FelixConfiguration default",
		reads:             []kube.Kind{felixConfigurations, nativeFelixConfigurations, installations},
		costs: Costs{
			SwitchOn: "Calico switches to eBPF on all nodes at once, since one node alone would break traffic between nodes. " +
				"In tests with VXLAN, 53 of 14,000 new connections failed while Felix restarted, more on busy nodes, and up to half of the open ones broke. The removal that follows broke none",
			SwitchOff: "Calico leaves eBPF on all nodes at once, after every proxy has synced. New connections may fail for a few seconds, " +
				"and open ones break, above all those through node ports",
		},
	}
}

type felixConfiguration struct {
	Metadata metav1.ObjectMeta
	Spec     map[string]kube.Object
}

type installation struct {
	Spec struct {
		CalicoNetwork struct{ LinuxDataplane, BPFNetworkBootstrap string }
	}
}

type calico struct {
	felix     map[string]felixConfiguration // by name
	felixKind kube.Kind
	operator  *installation
	endpoint  Control // its Now is read only under the operator
	// exception names a FelixConfiguration that switches eBPF off by a selector, in a language that we do not read.
	exception string
}

func loadCalico(ctx context.Context, api kube.Reader, namespace string) (func(agent) settings, error) {
	c, err := readCalico(ctx, api, namespace)
	return c.interpret, err
}

func readCalico(ctx context.Context, api kube.Reader, namespace string) (calico, error) {
	configurations, kind, err := listServed[felixConfiguration](ctx, api, "", felixConfigurations, nativeFelixConfigurations)
	if err != nil {
		return calico{}, err
	}
	c := calico{
		felix: map[string]felixConfiguration{}, felixKind: kind,
		endpoint: Control{Role: Address, Ref: kube.ConfigMaps.In(namespace, calicoEndpoint), Path: []string{"data"}, Kind: "ConfigMap"},
	}
	for _, configuration := range configurations {
		c.felix[configuration.Metadata.Name] = *configuration
		if configuration.Spec["nodeSelector"] != nil && string(configuration.Spec[felixSwitch]) == "false" {
			c.exception = configuration.Metadata.Name
		}
	}
	if c.operator, err = kube.Get[installation](ctx, api, installations.In("", "default")); c.operator == nil {
		return c, err
	}
	c.endpoint.Ref.Namespace = "tigera-operator"
	endpoint, err := kube.Get[corev1.ConfigMap](ctx, api, c.endpoint.Ref)
	c.endpoint.Now = dataOf(cmp.Or(endpoint, &corev1.ConfigMap{}))
	return c, err
}

// dataOf is nil only for a ConfigMap that does not exist.
func dataOf(config *corev1.ConfigMap) kube.Object {
	switch {
	case config.Name == "":
		return nil
	case config.Data == nil:
		return kube.Object("{}")
	}
	return kube.Encode(config.Data)
}

// felixOption is one of Felix's settings, as an agent gets it.
type felixOption struct {
	value, source string
	since         time.Time
	outranks      bool // it does not come from the default FelixConfiguration
}

// option follows Felix's order of precedence.
func (c calico) option(a agent, field string) felixOption {
	variable := "FELIX_" + strings.ToUpper(field)
	if value := a.env(variable); value != "" {
		return felixOption{value: value, source: "the variable " + variable + " of calico-node", outranks: true}
	}
	name := "node." + a.pod.NodeName
	if c.felix[name].Spec[field] == nil {
		name = felixDefault
	}
	from := c.felix[name]
	return felixOption{strings.Trim(string(from.Spec[field]), `"`), field + " in FelixConfiguration " + name, changed(from.Metadata, field), name != felixDefault}
}

func (o felixOption) isTrue() bool {
	return slices.Contains([]string{"true", "1", "yes", "y", "t"}, strings.ToLower(o.value))
}

func (c calico) interpret(a agent) settings {
	network := cmp.Or(c.operator, &installation{}).Spec.CalicoNetwork
	s := settings{operated: c.operator != nil, namesMode: a.atLeast(3, 28), question: c.question(a)}
	if s.server, s.serverChanged = a.envSince(serviceHost); network.BPFNetworkBootstrap == "Enabled" {
		s.server, s.serverChanged = unreadable, time.Time{} // the pod programs the kubernetes Service for itself before it starts
	}

	// The operator sets Felix's switch only once its rollout is done, so an explicit "false" outranks the Installation.
	enabled := c.option(a, felixSwitch)
	switch on := enabled.isTrue() || enabled.value == "" && network.LinuxDataplane == "BPF"; {
	case !on && enabled.outranks:
		s.obstacle = "set " + enabled.source + " to true"
	case c.exception != "" && !enabled.outranks:
		s.obstacle = "FelixConfiguration " + c.exception + " switches eBPF off for the nodes that it selects; if this is not one, " +
			"set bpfEnabled: true in FelixConfiguration node." + a.pod.NodeName
	case !on && s.operated && network.LinuxDataplane != "BPF":
		s.off = "set calicoNetwork.linuxDataplane: BPF in Installation default"
	case !on:
		s.off = "set " + enabled.source + " to true"
	}
	s.off, s.changed = cmp.Or(s.obstacle, s.off), enabled.since

	port := c.option(a, felixHealthPort).value
	s.answersHealthPort = port == healthPort || port == "" && a.atLeast(3, 31)
	cleanUp := c.option(a, felixCleanUp)
	if s.deletesChains, s.cleanUpChanged = cleanUp.value == "" || cleanUp.isTrue(), cleanUp.since; s.deletesChains && cleanUp.outranks {
		s.forcedCleanUp = cleanUp.source
	}
	if a.isTemplate() && c.felix[felixDefault].Metadata.Name != "" {
		s.controls, s.lasting = c.controls(a), "kubespray's calico_bpf_enabled: true, or the same FelixConfiguration and ConfigMap in your manifests"
		if s.operated {
			s.lasting = "the Helm values installation.calicoNetwork.linuxDataplane: BPF, kubernetesServiceEndpoint.host and kubernetesServiceEndpoint.port"
		}
	}
	return s
}

func (c calico) question(a agent) *hostscript.AgentQuestion {
	host := c.option(a, "healthHost").value
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	// In the newest releases the command is `calico component felix`.
	return &hostscript.AgentQuestion{
		Programs: "calico-node|calico", Argument: "-*felix", Host: host, Port: cmp.Or(c.option(a, "healthPort").value, "9099"), Page: "/readiness",
	}
}

// hearFelix goes by the table on its readiness page, which has a row for each part that runs.
func hearFelix(s settings, felix *hostscript.Agent) answer {
	switch {
	case strings.Contains(felix.Response, "BPFEndpointManager"):
		return yes
	case felix.Ready && s.namesMode:
		return no
	}
	return unsaid
}

func (c calico) controls(a agent) (controls []Control) {
	felix := func(role Role, field, on string) Control {
		return Control{Role: role, Ref: c.felixKind.In("", felixDefault), Path: []string{"spec", field}, Now: c.felix[felixDefault].Spec[field], On: kube.Object(on)}
	}
	if c.operator == nil {
		readsEndpoint := func(source corev1.EnvFromSource) bool {
			return source.ConfigMapRef != nil && source.ConfigMapRef.Name == calicoEndpoint
		}
		if slices.ContainsFunc(a.container.EnvFrom, readsEndpoint) {
			c.endpoint.Now = dataOf(a.configMaps.named(calicoEndpoint))
			controls = append(controls, c.endpoint)
		}
		return append(controls, felix(CleanUp, felixCleanUp, "false"), felix(Switch, felixSwitch, "true"))
	}
	controls = append(controls, c.endpoint, felix(CleanUp, felixCleanUp, "false"))
	// Newer operators write 0 there unless it is set, and so would leave the port silent.
	if port := felix(HealthPort, felixHealthPort, healthPort); a.atLeast(3, 31) && (port.Now == nil || port.Now.Equal(port.On)) {
		controls = append(controls, port)
	}
	dataplane := Control{Role: Switch, Ref: installations.In("", "default"), Path: []string{"spec", "calicoNetwork", "linuxDataplane"}, On: kube.Encode("BPF")}
	if now := c.operator.Spec.CalicoNetwork.LinuxDataplane; now != "" {
		dataplane.Now = kube.Encode(now)
	}
	return append(controls, dataplane)
}
