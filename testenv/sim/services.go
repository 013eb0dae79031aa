package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// RKE2Manifest is where RKE2 writes its static pod.
const (
	RKE2Manifest = rke2Dir + "/kube-proxy.yaml"
	rke2Dir      = "/var/lib/rancher/rke2/agent/pod-manifests"
)

// startService is what the installers that work through systemd do when a host boots or joins.
func (w *World) startService(h *host) {
	switch w.options.Installer {
	case Kubeasz:
		w.writeUnit(h)
	case K3s, RKE2:
		w.startRancher(h)
	}
}

// RunPlaybook writes and restarts kube-proxy's unit on every host, as each run of kubeasz does (roles/kube-node).
func (w *World) RunPlaybook() {
	defer w.change()()
	for _, h := range w.hosts {
		w.writeUnit(h)
	}
}

func (w *World) writeUnit(h *host) {
	const kubeconfig, config = "/etc/kubernetes/kube-proxy.kubeconfig", "/var/lib/kube-proxy/kube-proxy-config.yaml"
	if w.options.NoBootWriter {
		return
	}
	mode := cmp.Or(w.options.Mode, "iptables")
	if h.File(kubeconfig).Data == nil {
		h.Put(hostscript.Private(kubeconfig, w.kubeconfig("system:kube-proxy", Server)))
	}
	h.Put(hostscript.Private(config, fmt.Appendf(nil, "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"+
		"clientConnection: {kubeconfig: %s}\nhostnameOverride: %s\nmode: %s\n", kubeconfig, h.Machine.Name, mode)))
	h.Put(hostscript.Private("/etc/systemd/system/kube-proxy.service", []byte("[Service]\n")))
	h.Unit = machine.Unit{Name: "kube-proxy.service", Command: []string{"/opt/kube/bin/kube-proxy", "--config=" + config}, Version: h.Version, Mode: mode}
	h.EndExternal()
	h.StartUnit()
}

// RestartService restarts k3s or RKE2 on a host.
func (w *World) RestartService(name string) {
	defer w.change()()
	w.startRancher(w.host(name))
}

// Restarted implements machine.Restarter.
func (c cluster) Restarted(m *machine.Machine) { c.w.startRancher(c.w.host(m.Name)) }

// startRancher follows the source. A server reads its configuration with the drop-ins in name order (k3s,
// pkg/configfilearg/parser.go), and lists its options on its Node (pkg/nodeconfig/nodeconfig.go). Every node then asks a
// running server whether the proxy is disabled (pkg/agent/config/config.go). RKE2 deletes kube-proxy.yaml, whoever wrote
// it, and writes its own only if it is not (RKE2, pkg/executor/staticpod/staticpod.go).
func (w *World) startRancher(h *host) {
	program, args, server := map[Installer]string{K3s: "k3s", RKE2: "rke2"}[w.options.Installer], []string{"agent"}, w.hosts[0]
	if h.ControlPlane {
		var config struct {
			Disabled *bool `json:"disable-kube-proxy"`
		}
		h.Put(hostscript.Private("/etc/rancher/"+program+"/config.yaml.d/50-cluster.yaml", []byte("cluster-init: true\n")))
		for _, f := range h.Files("/etc/rancher/" + program) {
			must(0, yaml.Unmarshal(f.Data, &config))
		}
		args, server = []string{"server"}, h
		if config.Disabled != nil {
			args = append(args, "--disable-kube-proxy", strconv.FormatBool(*config.Disabled))
		}
		h.disablesProxy = config.Disabled != nil && *config.Disabled
	}
	h.InstallerUnit = program + "-" + args[0] + ".service"
	edit(w, kube.Nodes, (cluster{w}).Node(h.Machine.Name), func(n *corev1.Node) {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, program+".io/node-args", string(must(json.Marshal(args))))
	})
	if w.options.Installer == K3s {
		h.EndExternal()
		if !server.disablesProxy {
			h.RunExternal(machine.K3s, h.Version, "iptables")
		}
		return
	}
	h.ManifestDir = rke2Dir
	h.Put(hostscript.Private(rke2Dir+"/.keep", []byte{}))
	h.RemoveAll(RKE2Manifest)
	if !server.disablesProxy {
		const kubeconfig = "/var/lib/rancher/rke2/agent/kubeproxy.kubeconfig"
		if h.File(kubeconfig).Data == nil {
			h.Put(hostscript.Private(kubeconfig, w.kubeconfig("system:kube-proxy", Server)))
		}
		h.Put(hostscript.Private(RKE2Manifest, []byte(w.render("rke2-proxy", values{"Node": h.Machine.Name, "Kubeconfig": kubeconfig}))))
	}
	h.RestartKubelet()
}
