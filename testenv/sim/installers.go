package sim

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// SetBootWriter switches whether kops writes its proxy on hosts that boot or join. Files that are there stay.
func (w *World) SetBootWriter(on bool) {
	defer w.enter()()
	w.options.NoBootWriter = !on
}

func (w *World) boot(h *host) {
	w.startService(h)
	if w.options.Installer != Kops || w.options.NoBootWriter || h.Windows || h.External != "" {
		return
	}
	server := Server
	if h.ControlPlane {
		server = "https://127.0.0.1"
	}
	h.Put(hostscript.File{Path: "/var/lib/kube-proxy/kubeconfig", Mode: "400", Owner: "0:0", Data: w.kubeconfig("system:kube-proxy", server)})
	manifest := w.render("kops-proxy", values{"Server": server, "Version": h.Version, "Node": h.Machine.Name})
	h.Put(hostscript.File{Path: KopsManifest, Mode: "644", Owner: "0:0", Data: []byte(manifest)})
}

func (w *World) writeAPIServer(h *host) {
	h.Put(hostscript.Private("/etc/kubernetes/manifests/kube-apiserver.yaml", []byte(w.render("apiserver", values{"Address": h.address}))))
}

func (w *World) uploadKubeadmConfig(proxyDisabled bool) {
	v := values{"API": "v1beta3"}
	if w.atLeast("1.31") {
		v["API"], v["Proxy"] = "v1beta4", "proxy: {}"
		if proxyDisabled {
			v["Proxy"] = "proxy:\n      disabled: true"
		}
	}
	w.apply(w.render("kubeadm-config", v))
}

func (w *World) installAddon(mode string) { w.apply(w.render("kubeadm-proxy", values{"Mode": mode})) }

// Upgrade does what that version's kubeadm does, to the control plane, the add-on and then every kubelet.
func (w *World) Upgrade(version string) {
	defer w.change()()
	var stored struct {
		APIVersion string
		Proxy      struct{ Disabled bool }
	}
	document := get[corev1.ConfigMap](w, kube.ConfigMaps.In(kube.System, "kubeadm-config")).Data["ClusterConfiguration"]
	must(0, yaml.Unmarshal([]byte(document), &stored))
	disabled := stored.Proxy.Disabled && stored.APIVersion == "kubeadm.k8s.io/v1beta4"
	w.upgradeHosts(version)
	w.uploadKubeadmConfig(disabled)

	ref := kube.ConfigMaps.In(kube.System, "kube-proxy")
	old := get[corev1.ConfigMap](w, ref)
	if w.atLeast("1.32.1") && disabled || !w.atLeast("1.32") && old == nil {
		return
	}
	// Of the old add-on only config.conf survives. Without it the mode is the default.
	w.installAddon("")
	if old != nil {
		edit(w, kube.ConfigMaps, get[corev1.ConfigMap](w, ref), func(cm *corev1.ConfigMap) {
			maps.Copy(cm.Data, values{"config.conf": old.Data["config.conf"]})
		})
	}
}

// KubesprayUpgrade writes the add-on and kubeadm's configuration from its own files, whatever the cluster says. An
// empty version keeps the current one.
func (w *World) KubesprayUpgrade(version string) {
	defer w.change()()
	if version != "" {
		w.upgradeHosts(version)
	}
	w.uploadKubeadmConfig(false)
	w.installAddon(w.options.Mode)
}

func (w *World) upgradeHosts(version string) {
	w.options.Version = version
	for _, h := range w.hosts {
		h.Version = version
		if h.ControlPlane {
			w.writeAPIServer(h)
		}
		if n := (cluster{w}).Node(h.Machine.Name); n != nil {
			h.RestartKubelet()
			edit(w, kube.Nodes, n, func(n *corev1.Node) { n.Status.NodeInfo.KubeletVersion = version })
		}
	}
}

// InstallCilium adds a replacement that is ready and carries traffic on every host, those that join included.
func (w *World) InstallCilium() {
	defer w.change()()
	w.apply(w.render("cilium", nil))
	for _, h := range w.hosts {
		h.Replacement = machine.WorkingReplacement
	}
}

// SetReplacement says whether a host's replacement carries traffic. Its pod stays ready.
func (w *World) SetReplacement(name string, state machine.Replacement) {
	w.On(name, func(m *machine.Machine) { m.Replacement = state })
}
