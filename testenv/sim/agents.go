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

func (c cluster) AgentSettings(pod *corev1.Pod) machine.AgentSettings {
	container := pod.Spec.Containers[0]
	s := machine.AgentSettings{Server: serviceAddress}
	if endpoint := c.ConfigMap(pod.Namespace, "kubernetes-services-endpoint"); endpoint != nil && len(container.EnvFrom) > 0 {
		s.Server = endpoint.Data["KUBERNETES_SERVICE_HOST"]
	}
	for _, variable := range container.Env {
		if variable.Name == "KUBERNETES_SERVICE_HOST" {
			s.Server = variable.Value
		}
	}
	if container.Name == "calico-node" {
		felix := kube.As[struct {
			Spec struct{ BPFEnabled, BPFKubeProxyIptablesCleanupEnabled *bool }
		}](c.w.raw(FelixConfigurations.In("", "default"))).Spec
		s.Serves = *cmp.Or(felix.BPFEnabled, new(false))
		s.HealthPort, s.DeletesRules = s.Serves, s.Serves && *cmp.Or(felix.BPFKubeProxyIptablesCleanupEnabled, new(true))
		return s
	}
	config := map[string]string{}
	maps.Copy(config, cmp.Or(c.ConfigMap(pod.Namespace, "cilium-config"), &corev1.ConfigMap{}).Data)
	for _, e := range c.w.kinds[CiliumNodeConfigs] { // by name
		override := kube.As[struct {
			Spec struct {
				Defaults     map[string]string
				NodeSelector *metav1.LabelSelector
			}
		}](e.item()).Spec
		if node := c.Node(pod.Spec.NodeName); node != nil && selects(override.NodeSelector, node.Labels) {
			maps.Copy(config, override.Defaults)
		}
	}
	s.Serves = config["kube-proxy-replacement"] == "true"
	s.HealthPort = s.Serves && config["kube-proxy-replacement-healthz-bind-address"] != ""
	return s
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
	for name := range *kube.As[map[string]kube.Object](kube.Encode(o).Field("spec")) {
		fields = fields.With(struct{}{}, "f:spec", "f:"+name)
	}
	o.SetManagedFields([]metav1.ManagedFieldsEntry{*kube.As[metav1.ManagedFieldsEntry](kube.Object(nil).With(w.timestamp(), "time").With(fields, "fieldsV1"))})
}

// operateCalico does what Tigera's operator does: it writes calico-node, and sets Felix's switch once that has rolled out.
func (w *World) operateCalico() {
	installation := w.raw(Installations.In("", "default"))
	if installation == nil {
		return
	}
	bpf := string(installation.Field("spec", "calicoNetwork", "linuxDataplane")) == `"BPF"`
	v := values{"Namespace": "calico-system", "Host": serviceAddress, "BPF": map[bool]string{true: "yes"}[bpf]}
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
