package sim

import (
	"cmp"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// The plugins' own kinds of object.
const (
	FelixConfigurations kube.Kind = "crd.projectcalico.org/v1/felixconfigurations"
	Installations       kube.Kind = "operator.tigera.io/v1/installations"
	CiliumNodeConfigs   kube.Kind = "cilium.io/v2/ciliumnodeconfigs"
)

// InstallIdleCilium adds Cilium as its chart installs it beside kube-proxy.
func (w *World) InstallIdleCilium() { w.Apply(w.render("cilium-idle", nil)) }

// InstallCalico adds Calico as its manifest installs it: with the iptables data plane, and without the API's address.
func (w *World) InstallCalico() { w.Apply(w.render("calico", nil)) }

// InstallCalicoOperator adds the same under Tigera's operator.
func (w *World) InstallCalicoOperator() { w.Apply(w.render("calico-operator", nil)) }

func (c cluster) Services() []*corev1.Service { return all[corev1.Service](c.w, kube.Services) }

func (c cluster) AgentSettings(pod *corev1.Pod) machine.AgentSettings {
	container := pod.Spec.Containers[0]
	s := c.ciliumSettings(pod)
	if container.Name == "calico-node" {
		s = c.felixSettings()
	}
	s.Server = serviceAddress
	endpoint := c.ConfigMap(pod.Namespace, "kubernetes-services-endpoint")
	if endpoint != nil && len(container.EnvFrom) > 0 {
		s.Server = endpoint.Data["KUBERNETES_SERVICE_HOST"]
	}
	for _, variable := range container.Env {
		if variable.Name == "KUBERNETES_SERVICE_HOST" {
			s.Server = variable.Value
		}
	}
	return s
}

func (c cluster) felixSettings() machine.AgentSettings {
	spec := map[string]string{}
	for name, value := range *kube.MustAs[map[string]kube.Object](c.w.raw(FelixConfigurations.In("", "default")).Field("spec")) {
		spec[name] = string(value) // a number or a boolean
		if text, err := kube.As[string](value); err == nil {
			spec[name] = *text
		}
	}
	serves := spec["bpfEnabled"] == "true"
	return machine.AgentSettings{
		Serves:       serves,
		HealthPort:   serves && spec["bpfKubeProxyHealthzPort"] != "0",
		DeletesRules: serves && spec["bpfKubeProxyIptablesCleanupEnabled"] != "false",
		Options:      optionLines(spec, "bpfConnectTimeLoadBalancing", "bpfDataIfacePattern"),
	}
}

// ciliumSettings merges as the agent's init container does: cilium-config, then each CiliumNodeConfig of the node, by name.
func (c cluster) ciliumSettings(pod *corev1.Pod) machine.AgentSettings {
	config := map[string]string{}
	maps.Copy(config, cmp.Or(c.ConfigMap(pod.Namespace, "cilium-config"), &corev1.ConfigMap{}).Data)
	node := c.Node(pod.Spec.NodeName)
	for _, e := range c.w.kinds[CiliumNodeConfigs] {
		override := kube.MustAs[struct {
			Spec struct {
				Defaults     map[string]string
				NodeSelector *metav1.LabelSelector
			}
		}](e.item()).Spec
		if node != nil && selects(override.NodeSelector, node.Labels) {
			maps.Copy(config, override.Defaults)
		}
	}
	serves := config["kube-proxy-replacement"] == "true"
	return machine.AgentSettings{
		Serves:         serves,
		HealthPort:     serves && config["kube-proxy-replacement-healthz-bind-address"] != "",
		NoHealthChecks: config["enable-health-check-nodeport"] == "false",
		Options: optionLines(config,
			"bpf-lb-sock-hostns-only", "devices", "enable-health-check-nodeport", "enable-svc-source-range-check", "nodeport-addresses"),
	}
}

func optionLines(options map[string]string, names ...string) (lines string) {
	for _, name := range names {
		if value, isSet := options[name]; isSet {
			lines += name + "=" + value + "\n"
		}
	}
	return lines
}

func (w *World) raw(ref kube.Ref) kube.Object {
	if e := w.find(ref); e != nil {
		return e.item()
	}
	return nil
}

// dateFields says when Felix's settings last changed, as a server does for each writer's fields.
func (w *World) dateFields(kind kube.Kind, o object) {
	if kind != FelixConfigurations {
		return
	}
	fields := kube.Object("{}")
	for name := range *kube.MustAs[map[string]kube.Object](kube.Encode(o).Field("spec")) {
		fields = fields.With(struct{}{}, "f:spec", "f:"+name)
	}
	o.SetManagedFields([]metav1.ManagedFieldsEntry{*kube.MustAs[metav1.ManagedFieldsEntry](kube.Object(nil).With(w.timestamp(), "time").With(fields, "fieldsV1"))})
}

// operateCalico does what Tigera's operator does: it writes calico-node, and sets Felix's switch once that has rolled out.
func (w *World) operateCalico() {
	installation := w.raw(Installations.In("", "default"))
	if installation == nil {
		return
	}
	bpf := string(installation.Field("spec", "calicoNetwork", "linuxDataplane")) == `"BPF"`
	v := values{"Namespace": "calico-system", "Host": serviceAddress, "BPF": ""}
	if bpf {
		v["BPF"] = "yes"
	}
	if endpoint := (cluster{w}).ConfigMap("tigera-operator", "kubernetes-services-endpoint"); endpoint != nil {
		v["Host"] = endpoint.Data["KUBERNETES_SERVICE_HOST"]
	}
	ref := kube.DaemonSets.In(v["Namespace"], "calico-node")
	set := get[appsv1.DaemonSet](w, ref)
	if set == nil || set.Spec.Template.Annotations["inputs"] != v["Host"]+v["BPF"] {
		w.apply(w.render("calico-operated", v))
		return
	}
	status, felix := set.Status, FelixConfigurations.In("", "default")
	rolledOut := status.ObservedGeneration == set.Generation && status.UpdatedNumberScheduled == status.DesiredNumberScheduled && status.NumberUnavailable == 0
	if value := kube.Encode(bpf); (rolledOut || !bpf) && !w.raw(felix).Field("spec", "bpfEnabled").Equal(value) {
		must(w.act(request{verb: "patch", ref: felix, body: kube.Object(nil).With(value, "spec", "bpfEnabled")}))
	}
}
