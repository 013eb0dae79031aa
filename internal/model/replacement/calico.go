package replacement

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	felixConfigurations       kube.Kind = "crd.projectcalico.org/v1/felixconfigurations"
	nativeFelixConfigurations kube.Kind = "projectcalico.org/v3/felixconfigurations"
	installations             kube.Kind = "operator.tigera.io/v1/installations"

	felixSwitch = "bpfEnabled"
)

func calicoPlugin() plugin {
	return plugin{
		name: "Calico eBPF", program: "calico-node", load: loadCalico, refusesIPVS: true,
		serverSetting: "put the API server's own address in KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT of ConfigMap " +
			"kubernetes-services-endpoint, in tigera-operator (kube-system without the operator)",
		healthPortSetting: "use Calico 3.31 or later, with bpfKubeProxyHealthzPort: 10256 in FelixConfiguration default",
		caution:           "open connections should survive, but switching Calico's eBPF data plane off again breaks them",
		reads:             []kube.Kind{felixConfigurations, nativeFelixConfigurations, installations},
	}
}

type felixConfiguration struct {
	Metadata metav1.ObjectMeta
	Spec     map[string]json.RawMessage
}

type installation struct {
	Spec struct {
		CalicoNetwork struct{ LinuxDataplane, BPFNetworkBootstrap string }
	}
}

type calico struct {
	felix    map[string]map[string]json.RawMessage // by the name of the FelixConfiguration
	operator *installation
	// exception names a FelixConfiguration that switches eBPF off by a selector, in a language that we do not read.
	exception string
}

func loadCalico(ctx context.Context, api kube.Reader, _ string) (func(agent) settings, error) {
	configurations, err := listServed[felixConfiguration](ctx, api, "", felixConfigurations, nativeFelixConfigurations)
	if err != nil {
		return nil, err
	}
	c := calico{felix: map[string]map[string]json.RawMessage{}}
	for _, configuration := range configurations {
		c.felix[configuration.Metadata.Name] = configuration.Spec
		if configuration.Spec["nodeSelector"] != nil && string(configuration.Spec[felixSwitch]) == "false" {
			c.exception = configuration.Metadata.Name
		}
	}
	c.operator, err = kube.Get[installation](ctx, api, installations.In("", "default"))
	return c.interpret, err
}

// option returns a setting of Felix and where it comes from, in Felix's order of precedence.
func (c calico) option(a agent, field string) (value, source string) {
	variable := "FELIX_" + strings.ToUpper(field)
	if value := a.env(variable); value != "" {
		return value, "the variable " + variable + " of calico-node"
	}
	name := "node." + a.pod.NodeName
	if c.felix[name][field] == nil {
		name = "default"
	}
	return string(c.felix[name][field]), field + " in FelixConfiguration " + name
}

func felixTrue(value string) bool {
	return slices.Contains([]string{"true", "1", "yes", "y", "t"}, strings.ToLower(value))
}

// interpret sets no date, since Felix restarts itself when its configuration changes.
func (c calico) interpret(a agent) settings {
	network := cmp.Or(c.operator, &installation{}).Spec.CalicoNetwork
	s := settings{server: a.serviceHost()}
	if network.BPFNetworkBootstrap == "Enabled" {
		s.server = unreadable // the pod programs the kubernetes Service for itself before it starts
	}

	// The operator sets Felix's switch only once its rollout is done, so an explicit "false" outranks the Installation.
	value, source := c.option(a, felixSwitch)
	switch on := felixTrue(value) || value == "" && network.LinuxDataplane == "BPF"; {
	case !on && c.operator != nil && network.LinuxDataplane != "BPF":
		s.off = "set calicoNetwork.linuxDataplane: BPF in Installation default"
	case !on:
		s.off = "set " + source + " to true"
	case c.exception != "" && strings.HasSuffix(source, " default"):
		s.off = "FelixConfiguration " + c.exception + " switches eBPF off for the nodes that it selects; if this is not one, " +
			"set bpfEnabled: true in FelixConfiguration node." + a.pod.NodeName
	}

	port, _ := c.option(a, "bpfKubeProxyHealthzPort")
	s.answersHealthPort = port == healthPort || port == "" && a.atLeast(3, 31)
	cleanup, _ := c.option(a, "bpfKubeProxyIptablesCleanupEnabled")
	s.deletesChains = cleanup == "" || felixTrue(cleanup)
	return s
}
