package machine

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

// Form is what started a proxy.
type Form string

// A K3s proxy has no process of its own.
const (
	DaemonSet Form = "daemonset"
	Static    Form = "static"
	Systemd   Form = "systemd"
	K3s       Form = "k3s"
)

// Process is one kube-proxy.
type Process struct {
	PID                  int
	Form                 Form
	Pod, PodUID, Owner   string // Owner is the DaemonSet's name
	Image, Version, Mode string
	NodeName             string // empty when it goes by the host name
	Server               string // the API that it has logged in to
	Synced               bool
	Stale                bool // it synced once, and the API has since stopped accepting its credential
}

// Fault is the fate of a new proxy.
type Fault int

// The ways in which a proxy fails.
const (
	Healthy Fault = iota
	Crash
	NeverSync
	OnlyIPv6 // as NeverSync, but the family that has no Services does sync
	NoImage
)

// Processes lists the running proxies, oldest first.
func (m *Machine) Processes() []Process {
	var processes []Process
	for _, w := range m.workloads {
		if w.process.PID != 0 {
			processes = append(processes, w.process)
		}
	}
	slices.SortFunc(processes, func(a, b Process) int { return a.PID - b.PID })
	return processes
}

// RunExternal starts a proxy that the kubelet knows nothing of, and that comes back after a reboot.
func (m *Machine) RunExternal(form Form, version, mode string) {
	m.k3s = m.k3s || form == K3s
	m.workloads = append(m.workloads, workload{form: form})
	m.spawn(&m.workloads[len(m.workloads)-1], Process{Form: form, Version: version, Mode: mode})
}

// StopExternal ends the proxies that RunExternal started.
func (m *Machine) StopExternal() {
	for i := range m.workloads {
		if w := &m.workloads[i]; w.pod == nil {
			w.phase, w.due = stopping, m.now
		}
	}
}

func (m *Machine) spawn(w *workload, p Process) {
	m.lastPID++
	p.PID = m.lastPID
	w.process, w.phase, w.due = p, running, m.now+m.Lag.Sync
	m.Stats.Starts++
	m.Stats.MostAtOnce = max(m.Stats.MostAtOnce, len(m.Processes()))
}

func (m *Machine) fault(p Process) Fault {
	if m.Fault == nil {
		return Healthy
	}
	return m.Fault(p)
}

func (m *Machine) runProxy(api API, w *workload) {
	if w.killAt != 0 && w.killAt <= m.now && w.phase == running {
		m.kill(w)
	}
	if (w.phase == starting || w.phase == crashing) && w.due <= m.now && m.Kubelet == Running {
		m.start(api, w)
	}
	if w.process.Synced && w.session != nil {
		w.process.Stale = api.Allowed(*w.session) != nil
	}
	if w.process.PID == 0 || w.process.Synced || w.phase != running || w.due > m.now {
		return
	}
	if w.pod != nil {
		session, err := api.Login(m.Name, w.credential)
		if err == nil {
			err = api.Allowed(session)
		}
		if fault := m.fault(w.process); fault == NeverSync || fault == OnlyIPv6 {
			err = errors.New("dial tcp: i/o timeout")
		}
		if err != nil {
			m.log = fmt.Sprintf("\"Failed to watch\" err=%q", err)
			return
		}
		w.session = &session
		w.process.Server = w.credential.Server
	}
	w.process.Synced, m.log = true, `"Caches are synced"`
	mode := w.process.Mode
	m.ChangeRules(func(n *netfiltertest.Node) { n.Start(mode) })
}

func (m *Machine) start(api API, w *workload) {
	if err := m.mountable(api, w.pod); err != nil {
		if w.message != err.Error() {
			api.Warn(w.pod, "FailedMount", err.Error())
		}
		w.reason, w.message = "ContainerCreating", err.Error()
		return
	}
	c, isProxy := findProxy(m, api, w.pod)
	if image := w.pod.Spec.Containers[0].Image; !isProxy && strings.Contains(image, "kube-proxy") && m.fault(Process{Image: image, Version: versionOf(image)}) == NoImage {
		w.reason, w.message = "ErrImagePull", fmt.Sprintf("failed to pull image %q: not found", image)
		return
	}
	if !isProxy {
		w.phase = running
		return
	}
	p := Process{Form: w.form, Pod: w.pod.Name, PodUID: string(w.pod.UID), Image: c.Image, Version: versionOf(c.Image)}
	if len(w.pod.OwnerReferences) > 0 {
		p.Owner = w.pod.OwnerReferences[0].Name
	}
	credential, err := c.configure(&p, &w.config)
	switch fault := m.fault(p); {
	case fault == NoImage:
		w.reason, w.message = "ErrImagePull", fmt.Sprintf("failed to pull image %q: not found", c.Image)
	case fault == Crash || err != nil:
		w.phase, m.log = crashing, fmt.Sprintf("\"command failed\" err=%q", cmp.Or(err, errors.New("simulated crash")))
	default:
		w.credential, w.started = credential, metav1.Now()
		if lifetime(c.Container) > 0 {
			w.killAt = m.now + lifetime(c.Container)
		}
		m.keepImage(c.Image)
		m.spawn(w, p)
	}
}

func versionOf(image string) string {
	tagged, _, _ := strings.Cut(image, "@")
	return strings.ReplaceAll(tagged[strings.LastIndex(tagged, ":")+1:], "_", "+")
}

func (m *Machine) mountable(api API, pod *corev1.Pod) error {
	for _, v := range pod.Spec.Volumes {
		if cm := v.ConfigMap; cm != nil && (cm.Optional == nil || !*cm.Optional) && api.ConfigMap(pod.Namespace, cm.Name) == nil {
			return fmt.Errorf("MountVolume.SetUp failed for volume %q : configmap %q not found", v.Name, cm.Name)
		}
		if h := v.HostPath; h != nil && h.Type != nil {
			name := path.Clean(h.Path)
			if path.Dir(name) == "/" { // every host has /usr and the like
				continue
			}
			if *h.Type == corev1.HostPathDirectory && !m.isDir(name) || *h.Type == corev1.HostPathFile && m.files[name] == nil {
				return fmt.Errorf("MountVolume.SetUp failed for volume %q : hostPath type check failed: %s", v.Name, h.Path)
			}
		}
	}
	return nil
}

// container is a proxy's view of its command line and its file system.
type container struct {
	*corev1.Container
	host *Machine
	api  API
	pod  *corev1.Pod
	args []string
}

func findProxy(m *Machine, api API, pod *corev1.Pod) (container, bool) {
	for i := range pod.Spec.Containers {
		c := container{Container: &pod.Spec.Containers[i], host: m, api: api, pod: pod}
		line := strings.Join(slices.Concat(c.Command, c.Args), " ")
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.FieldRef != nil && from.FieldRef.FieldPath == "spec.nodeName" {
				env.Value = m.Name
			}
			line = strings.NewReplacer("$("+env.Name+")", env.Value, "${"+env.Name+"}", env.Value).Replace(line)
		}
		c.args = strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(line))
		if len(c.Command) == 0 && strings.Contains(c.Image, "kube-proxy") ||
			slices.ContainsFunc(c.args, func(word string) bool { return word[0] != '-' && path.Base(word) == "kube-proxy" }) {
			return c, true
		}
	}
	return container{}, false
}

func (c container) flag(name string) (value string) {
	for i, word := range c.args {
		if rest, found := strings.CutPrefix(word, "--"+name+"="); found {
			value = rest
		} else if i > 0 && c.args[i-1] == "--"+name {
			value = word
		}
	}
	return value
}

// read resolves a path through the deepest mount that holds it.
func (c container) read(name string) ([]byte, error) {
	var mount corev1.VolumeMount
	for _, candidate := range c.VolumeMounts {
		if within(name, candidate.MountPath) && len(candidate.MountPath) > len(mount.MountPath) {
			mount = candidate
		}
	}
	inside := path.Join("/", mount.SubPath, strings.TrimPrefix(name, strings.TrimSuffix(mount.MountPath, "/")))
	for _, v := range c.pod.Spec.Volumes {
		switch {
		case v.Name != mount.Name:
		case v.HostPath != nil:
			if f := c.host.File(path.Join(v.HostPath.Path, inside)); f.Data != nil {
				return f.Data, nil
			}
		case v.ConfigMap != nil:
			key := inside[1:]
			if i := slices.IndexFunc(v.ConfigMap.Items, func(item corev1.KeyToPath) bool { return item.Path == key }); i >= 0 {
				key = v.ConfigMap.Items[i].Key
			}
			if cm := c.api.ConfigMap(c.pod.Namespace, v.ConfigMap.Name); cm != nil && cm.Data[key] != "" {
				return []byte(cm.Data[key]), nil
			}
		}
	}
	return nil, fmt.Errorf("open %s: no such file or directory", name)
}

func (c container) decode(name string, into any) error {
	data, err := c.read(name)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(data, into)
}

func (c container) configure(p *Process, read *configuration) (Credential, error) {
	var config struct {
		Kind, Mode, HostnameOverride string
		ClientConnection             struct{ Kubeconfig string }
	}
	// With a file, the setting flags are ignored.
	if name := c.flag("config"); name == "" {
		config.Mode, config.ClientConnection.Kubeconfig = c.flag("proxy-mode"), c.flag("kubeconfig")
	} else if err := c.decode(name, &config); err != nil {
		return Credential{}, err
	} else if config.Kind != "KubeProxyConfiguration" {
		return Credential{}, fmt.Errorf("%s is not a KubeProxyConfiguration", name)
	}
	if text, err := c.read(c.flag("config")); err == nil && yaml.Unmarshal(text, read) == nil {
		text, _ = yaml.YAMLToJSON(text) // it has just been parsed
		read.json = string(text)
	}
	p.Mode, p.NodeName = cmp.Or(config.Mode, "iptables"), cmp.Or(c.flag("hostname-override"), config.HostnameOverride)
	if !slices.Contains([]string{"iptables", "ipvs", "nftables"}, p.Mode) {
		return Credential{}, fmt.Errorf("unknown proxy mode %q", p.Mode)
	}
	credential, err := c.credential(config.ClientConnection.Kubeconfig)
	credential.Server = cmp.Or(c.flag("master"), credential.Server)
	return credential, err
}

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

func (c container) credential(name string) (Credential, error) {
	spec := c.pod.Spec
	hasToken := spec.ServiceAccountName != "" && (spec.AutomountServiceAccountToken == nil || *spec.AutomountServiceAccountToken)
	if name == "" {
		if !hasToken {
			return Credential{}, errors.New("unable to load in-cluster configuration")
		}
		return Credential{CA: c.host.CA, Namespace: c.pod.Namespace, ServiceAccount: spec.ServiceAccountName}, nil
	}
	var config kubeconfig.Config
	if err := c.decode(name, &config); err != nil {
		return Credential{}, err
	}
	var current kubeconfig.Context
	for _, context := range config.Contexts {
		if context.Name == config.CurrentContext {
			current = context.Context
		}
	}
	cluster := slices.IndexFunc(config.Clusters, func(n kubeconfig.NamedCluster) bool { return n.Name == current.Cluster })
	user := slices.IndexFunc(config.AuthInfos, func(n kubeconfig.NamedAuthInfo) bool { return n.Name == current.AuthInfo })
	if cluster < 0 || user < 0 {
		return Credential{}, fmt.Errorf("invalid configuration: %s has no usable current context", name)
	}
	var failure error
	load := func(inline []byte, file string) []byte {
		switch {
		case len(inline) > 0 || file == "":
			return inline
		case hasToken && file == serviceAccountDir+"/ca.crt":
			return c.host.CA
		case !path.IsAbs(file):
			file = path.Join(path.Dir(name), file)
		}
		data, err := c.read(file)
		failure = cmp.Or(failure, err)
		return data
	}
	server, auth := config.Clusters[cluster].Cluster, config.AuthInfos[user].AuthInfo
	credential := Credential{
		Server: server.Server, CA: load(server.CertificateAuthorityData, server.CertificateAuthority),
		Certificate: load(auth.ClientCertificateData, auth.ClientCertificate), Key: load(auth.ClientKeyData, auth.ClientKey),
	}
	if hasToken && auth.TokenFile == serviceAccountDir+"/token" {
		credential.Namespace, credential.ServiceAccount = c.pod.Namespace, spec.ServiceAccountName
	} else {
		credential.Token = strings.TrimSpace(string(load([]byte(auth.Token), auth.TokenFile)))
	}
	return credential, failure
}
