package replacement

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	felixConfigurations       kube.Kind = "crd.projectcalico.org/v1/felixconfigurations"
	nativeFelixConfigurations kube.Kind = "projectcalico.org/v3/felixconfigurations"
	installations             kube.Kind = "operator.tigera.io/v1/installations"

	felixBPF        = "bpfEnabled"
	felixCleanUp    = "bpfKubeProxyIptablesCleanupEnabled"
	felixHealthPort = "bpfKubeProxyHealthzPort"
	felixDefault    = "default"
	calicoEndpoint  = "kubernetes-services-endpoint"
)

func calicoPlugin() plugin {
	return plugin{
		name:           dataplane.Calico,
		program:        "calico-node",
		load:           loadCalico,
		reads:          []kube.Kind{felixConfigurations, nativeFelixConfigurations, installations, dataplane.NetworkPolicies},
		hear:           hearFelix,
		plane:          calicoPlane,
		keep:           keepUnderCalico,
		restartsItself: true,
		refusesIPVS:    true,
		serverSetting: "put the API server's own address in KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT of ConfigMap " +
			calicoEndpoint + ", in tigera-operator (kube-system without the operator), and restart calico-node",
		costs: Costs{
			Enabling: "Calico switches to eBPF on all nodes at once, since one node alone would break traffic between nodes. " +
				"In tests with VXLAN, 38 of 9,300 new connections failed while Felix restarted, more on busy nodes, and up to half of the open ones broke. The removal that follows broke none",
			Disabling: "Calico leaves eBPF on all nodes at once, after every proxy has synced. New connections may fail for a few seconds, " +
				"and open ones break, above all those through node ports",
		},
	}
}

type felixConfiguration struct {
	Metadata metav1.ObjectMeta
	Spec     map[string]kube.Object
}

// installation is the object by which Tigera's operator is configured.
type installation struct {
	Spec struct{ CalicoNetwork calicoNetwork }
}

type calicoNetwork struct{ LinuxDataplane, BPFNetworkBootstrap, KubeProxyManagement string }

// calico is the objects that configure Calico's agent, Felix.
type calico struct {
	felix     map[string]felixConfiguration // by name
	felixKind kube.Kind
	operator  *installation // nil where Calico was installed from manifests
	endpoint  Control       // its Now is read only under the operator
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
		felix:     map[string]felixConfiguration{},
		felixKind: kind,
		endpoint:  Control{Role: Address, Ref: kube.ConfigMaps.In(namespace, calicoEndpoint), Path: []string{"data"}, Kind: "ConfigMap"},
	}
	for _, configuration := range configurations {
		c.felix[configuration.Metadata.Name] = *configuration
		if configuration.Spec["nodeSelector"] != nil && string(configuration.Spec[felixBPF]) == "false" {
			c.exception = configuration.Metadata.Name
		}
	}
	c.operator, err = kube.Get[installation](ctx, api, installations.In("", "default"))
	if c.operator == nil {
		return c, err
	}
	c.endpoint.Ref.Namespace = "tigera-operator"
	endpoint, err := kube.Get[corev1.ConfigMap](ctx, api, c.endpoint.Ref)
	c.endpoint.Now = dataOf(cmp.Or(endpoint, &corev1.ConfigMap{}))
	return c, err
}

// network is zero without the operator.
func (c calico) network() calicoNetwork {
	if c.operator == nil {
		return calicoNetwork{}
	}
	return c.operator.Spec.CalicoNetwork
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

// option follows Felix's order of precedence: a variable, the node's own FelixConfiguration, and then the default one.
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
	var value string
	if json.Unmarshal(from.Spec[field], &value) != nil {
		value = string(from.Spec[field]) // a number, true or false
	}
	return felixOption{value: value, source: field + " in FelixConfiguration " + name, since: changed(from.Metadata, field), outranks: name != felixDefault}
}

func (o felixOption) isTrue() bool {
	return slices.Contains([]string{"true", "1", "yes", "y", "t"}, strings.ToLower(o.value))
}

func (c calico) interpret(a agent) settings {
	s := settings{
		operated:  c.operator != nil,
		namesMode: a.atLeast(3, 28),
		question:  c.question(a),
		behaviour: c.behaviour(a),
		changed:   c.option(a, felixBPF).since,
	}
	s.answersHealthPort = felixAnswersHealthPort(s.behaviour)
	s.off, s.obstacle = c.whyOff(a)
	for field, value := range s.options {
		if value != "" {
			s.optionsChanged = latest(s.optionsChanged, c.option(a, field).since)
		}
	}

	s.server, s.serverChanged = a.envSince(serviceHost)
	if c.network().BPFNetworkBootstrap == "Enabled" {
		// The pod programs the kubernetes Service for itself before it starts.
		s.server, s.serverChanged = unreadable, time.Time{}
	}

	cleanUp := c.option(a, felixCleanUp)
	s.deletesChains = cleanUp.value == "" || cleanUp.isTrue()
	s.cleanUpChanged = cleanUp.since
	if s.deletesChains && cleanUp.outranks {
		s.forcedCleanUp = cleanUp.source
	}
	if a.isTemplate() {
		c.describeMove(a, &s)
	}
	return s
}

// whyOff says what to set so that the agent serves Services. The obstacle is the same text, where our controls would not do.
func (c calico) whyOff(a agent) (off, obstacle string) {
	// The operator sets Felix's switch only once its rollout is done, so an explicit "false" outranks the Installation.
	enabled := c.option(a, felixBPF)
	wantsBPF := c.network().LinuxDataplane == "BPF"
	on := enabled.isTrue() || enabled.value == "" && wantsBPF
	switch {
	case !on && enabled.outranks:
		obstacle = "set " + enabled.source + " to true"
	case c.exception != "" && !enabled.outranks:
		obstacle = "FelixConfiguration " + c.exception + " switches eBPF off for the nodes that it selects; if this is not one, " +
			"set bpfEnabled: true in FelixConfiguration node." + a.pod.NodeName
	case !on && c.operator != nil && !wantsBPF:
		off = "set calicoNetwork.linuxDataplane: BPF in Installation default"
	case !on:
		off = "set " + enabled.source + " to true"
	}
	return cmp.Or(obstacle, off), obstacle
}

func (c calico) question(a agent) *hostscript.AgentQuestion {
	host := c.option(a, "healthHost").value
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	return &hostscript.AgentQuestion{
		Programs: "calico-node|calico", // in the newest releases the command is `calico component felix`
		Argument: "-*felix",
		Host:     host,
		Port:     cmp.Or(c.option(a, "healthPort").value, "9099"),
		Page:     "/readiness",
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

// describeMove adds what a run needs to switch Calico, which it can only through the default FelixConfiguration.
func (c calico) describeMove(template agent, s *settings) {
	// With this, the operator parks kube-proxy's DaemonSet as soon as eBPF is on (pkg/controller/kubeproxy/controller.go).
	if c.network().KubeProxyManagement == "Enabled" {
		s.parksProxy = "calicoNetwork.kubeProxyManagement in Installation default"
	}
	if c.felix[felixDefault].Metadata.Name == "" {
		return
	}
	if c.operator == nil {
		s.controls = c.manifestControls(template)
		s.lasting = "kubespray's calico_bpf_enabled: true, or the same FelixConfiguration and ConfigMap in your manifests"
		return
	}
	// Newer operators write 0 for the health port unless it is set, and so would leave it silent.
	port := s.options[felixHealthPort]
	setsPort := template.atLeast(3, 31) && (port == "" || port == healthPort)
	if setsPort {
		s.moveOptions = Options{felixHealthPort: healthPort}
	}
	s.controls = c.operatorControls(setsPort)
	s.lasting = "the Helm values installation.calicoNetwork.linuxDataplane: BPF, kubernetesServiceEndpoint.host and kubernetesServiceEndpoint.port"
}

func (c calico) felixControl(role Role, field, on string) Control {
	control := Control{Role: role, Ref: c.felixKind.In("", felixDefault), Path: []string{"spec", field}, Now: c.felix[felixDefault].Spec[field]}
	control.On = kube.Object(on)
	if role == Behaviour {
		control.On = control.Now
		control.isNumber = field == felixHealthPort
	}
	return control
}

func (c calico) behaviourControls(fields ...string) []Control {
	var controls []Control
	for _, field := range append(fields, felixInterfaces, felixConnectTime, felixHostNAT) {
		controls = append(controls, c.felixControl(Behaviour, field, ""))
	}
	return controls
}

func readsCalicoEndpoint(container corev1.Container) bool {
	return slices.ContainsFunc(container.EnvFrom, func(source corev1.EnvFromSource) bool {
		return source.ConfigMapRef != nil && source.ConfigMapRef.Name == calicoEndpoint
	})
}

func (c calico) manifestControls(template agent) []Control {
	var controls []Control
	if readsCalicoEndpoint(*template.container) {
		endpoint := c.endpoint
		endpoint.Now = dataOf(template.configMaps.named(calicoEndpoint))
		controls = append(controls, endpoint)
	}
	controls = append(controls, c.felixControl(CleanUp, felixCleanUp, "false"))
	controls = append(controls, c.behaviourControls(felixHealthPort)...)
	return append(controls, c.felixControl(Serve, felixBPF, "true"))
}

func (c calico) operatorControls(setsPort bool) []Control {
	controls := []Control{c.endpoint, c.felixControl(CleanUp, felixCleanUp, "false")}
	if setsPort {
		controls = append(controls, c.felixControl(HealthPort, felixHealthPort, healthPort))
		controls = append(controls, c.behaviourControls()...)
	} else {
		controls = append(controls, c.behaviourControls(felixHealthPort)...)
	}
	plane := Control{Role: Serve, Ref: installations.In("", "default"), Path: []string{"spec", "calicoNetwork", "linuxDataplane"}, On: kube.Encode("BPF")}
	if now := c.network().LinuxDataplane; now != "" {
		plane.Now = kube.Encode(now)
	}
	return append(controls, plane)
}
