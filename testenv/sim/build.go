package sim

import (
	"cmp"
	"embed"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	apiHost        = "api.cluster.test"
	serviceAddress = "10.96.0.1"
	// Server is the API's address in every kubeconfig of the world.
	Server = "https://" + apiHost + ":6443"
	// KopsManifest is where the kops-style installer writes its static pod.
	KopsManifest = "/etc/kubernetes/manifests/kube-proxy.manifest"
)

// Installer is what made the cluster.
type Installer int

// Kubeadm runs the proxy as a DaemonSet, Kops as static pods, and Bare not at all.
const (
	Kubeadm Installer = iota
	Kops
	Bare
	// These work through systemd.
	Kubeasz
	K3s
	RKE2
)

// Options describe a new world. Hosts are named cp1, cp2, ... and w1, w2, ...
type Options struct {
	Installer     Installer
	Version       string // v1.33.4 by default
	Mode          string // empty is left out of the configuration, and means iptables
	ControlPlanes int    // 1 by default
	Workers       int
	Lagging       bool   // a process takes 500 ms to exit, 300 ms to start and 400 ms more to sync
	NoTokens      bool   // token Secrets stay empty
	NoBootWriter  bool   // kops writes no proxy on hosts that boot or join after New
	Name          string // worlds of different names have different CAs

	mirror string // see SetMirror
}

// Newcomer describes a host that joins.
type Newcomer struct {
	Name         string
	ControlPlane bool
	Windows      bool         // its Node is labelled so, and no script runs there
	External     machine.Form // machine.Systemd or machine.K3s
	Version      string       // of the kubelet; the cluster's by default
	OSImage      string
	Labels       map[string]string
}

//go:embed templates/*.yaml
var templates embed.FS

type values map[string]string

func (w *World) render(name string, extra values) string {
	v := values{"Version": w.options.Version, "Mode": w.options.Mode, "Server": Server, "CA": string(w.ca.pem)}
	maps.Copy(v, extra)
	var text strings.Builder
	parsed := must(template.New("").Option("missingkey=zero").Funcs(template.FuncMap{
		"base64": func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
	}).Parse(string(must(templates.ReadFile("templates/" + name + ".yaml")))))
	must(0, parsed.Execute(&text, v))
	return text.String()
}

func (w *World) kubeconfig(user, server string) []byte {
	certificate, key := w.ca.issue(user)
	return []byte(w.render("kubeconfig", values{"Server": server, "Certificate": string(certificate), "Key": string(key)}))
}

// New returns a cluster at rest. Building takes milliseconds, and Clone microseconds.
func New(options Options) *World {
	fill(&options.Version, "v1.33.4")
	fill(&options.ControlPlanes, 1)
	// The cluster is older than any clock that a test may have.
	w := &World{store: store{kinds: map[kube.Kind][]*entry{}}, ca: newAuthority(options.Name), wall: time.Date(1999, 12, 1, 0, 0, 0, 0, time.UTC)}
	w.options = options
	w.options.Lagging, w.options.NoBootWriter = false, false
	w.apply(w.render("cluster", nil))
	if options.Installer == Kubeadm {
		w.uploadKubeadmConfig(false)
		w.installAddon(options.Mode)
	}
	for i := range options.ControlPlanes {
		w.join(Newcomer{Name: fmt.Sprint("cp", i+1), ControlPlane: true})
	}
	for i := range options.Workers {
		w.join(Newcomer{Name: fmt.Sprint("w", i+1)})
	}
	w.addWorkload("web", w.hosts[len(w.hosts)-1].Machine.Name, true)
	w.settle()
	w.options, w.wall = options, time.Now()
	for _, h := range w.hosts {
		h.Lag = w.lag()
		h.ResetStats()
	}
	return w
}

func (w *World) lag() machine.Lag {
	if !w.options.Lagging {
		return machine.Lag{}
	}
	return machine.Lag{Exit: 500 * time.Millisecond, Start: 300 * time.Millisecond, Sync: 400 * time.Millisecond, Watch: 20 * time.Second}
}

// Join adds a host and its Node.
func (w *World) Join(spec Newcomer) {
	defer w.change()()
	w.join(spec)
}

func (w *World) join(spec Newcomer) {
	if w.findHost(spec.Name) != nil {
		panic("sim: there is already a host named " + spec.Name)
	}
	fill(&spec.Version, w.options.Version)
	n := len(w.hosts) + 10
	h := &host{Machine: machine.New(spec.Name, w.ca.pem), Newcomer: spec, address: fmt.Sprintf("10.0.%d.%d", n/250, n%250+1)}
	w.hosts = append(w.hosts, h)
	h.Sync(cluster{w}, w.clock)
	h.Lag = w.lag()
	h.ResetStats()
	if w.find(kube.DaemonSets.In(kube.System, "cilium")) != nil {
		h.Replacement = machine.WorkingReplacement
	}
	w.put(kube.Nodes, w.nodeOf(h))
	if spec.ControlPlane {
		w.writeAPIServer(h)
		h.Put(hostscript.Private("/etc/kubernetes/admin.conf", w.kubeconfig("kubernetes-admin", Server)))
		var addresses []string
		for _, h := range w.hosts {
			if h.ControlPlane {
				addresses = append(addresses, "{addresses: ["+h.address+"], conditions: {ready: true}}")
			}
		}
		w.apply(w.render("api-endpoints", values{"Endpoints": strings.Join(addresses, ", ")}))
	}
	if spec.External != "" {
		h.RunExternal(spec.External, spec.Version, cmp.Or(w.options.Mode, "iptables"))
	}
	w.boot(h)
}

func (w *World) nodeOf(h *host) *corev1.Node {
	name, system := h.Machine.Name, "linux"
	if h.Windows {
		system = "windows"
	}
	room := corev1.ResourceList{
		corev1.ResourcePods: quantity.MustParse("110"), corev1.ResourceCPU: quantity.MustParse("4"), corev1.ResourceMemory: quantity.MustParse("8Gi"),
	}
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: system, corev1.LabelArchStable: "amd64"}},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"}},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: h.address}, {Type: corev1.NodeHostName, Address: name}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: h.MachineID(), BootID: h.BootID(), KubeletVersion: h.Version, KernelVersion: "6.1.0",
				OSImage: h.OSImage, OperatingSystem: system, Architecture: "amd64", ContainerRuntimeVersion: "containerd://1.7.24",
			},
		},
	}
	if h.ControlPlane {
		const role = "node-role.kubernetes.io/control-plane"
		n.Labels[role], n.Spec.Taints = "", []corev1.Taint{{Key: role, Effect: corev1.TaintEffectNoSchedule}}
	}
	if w.options.Installer == Kops {
		n.Labels["kops.k8s.io/instancegroup"] = "nodes"
	}
	if h.External == machine.K3s {
		n.Annotations = map[string]string{"k3s.io/node-args": `["agent"]`}
	}
	maps.Copy(n.Labels, h.Labels)
	return n
}

// DeleteNode removes a Node. Its host stays in the inventory, and no longer answers.
func (w *World) DeleteNode(name string) {
	defer w.change()()
	w.host(name).unreachable = true
	w.remove(kube.Node(name))
}

// Reboot takes no time, but the host loses its processes, its rules and /run.
func (w *World) Reboot(name string) {
	defer w.change()()
	h := w.host(name)
	h.Reboot()
	if n := (cluster{w}).Node(name); n != nil {
		edit(w, kube.Nodes, n, func(n *corev1.Node) { n.Status.NodeInfo.BootID = h.BootID() })
	}
	w.boot(h)
}

// Inventory lists every host in Ansible's YAML. Each argument sets a variable: "kube_proxy_state: static" for all
// hosts, "w1 kube_proxy_state: none" for one. A bare "-w1" leaves that host out.
func (w *World) Inventory(settings ...string) string {
	defer w.enter()()
	vars := map[string][]string{}
	for _, setting := range settings {
		name, rest, _ := strings.Cut(setting, " ")
		if w.findHost(name) == nil {
			name, rest = "", setting
		}
		if !strings.HasPrefix(rest, "-") {
			vars[name] = append(vars[name], rest)
		}
	}
	text := "all:\n  vars:\n    " + strings.Join(append([]string{"ansible_user: root"}, vars[""]...), "\n    ") + "\n  children:\n"
	for _, group := range []string{"kube_control_plane", "kube_node"} {
		text += "    " + group + ":\n      hosts:\n"
		for _, h := range w.hosts {
			if name := h.Machine.Name; h.ControlPlane == (group == "kube_control_plane") && !slices.Contains(settings, "-"+name) {
				text += "        " + strings.Join(append([]string{name + ":", "ansible_host: " + h.address}, vars[name]...), "\n          ") + "\n"
			}
		}
	}
	return text
}
