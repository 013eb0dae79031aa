package proxy

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clientv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

// ServiceAccount is the account of a proxy that was derived from a static pod. It needs the role system:node-proxier.
const ServiceAccount = "kpmigrate-proxy"

// What installers put in a manifest that belongs to one node, or to the static form.
var (
	installerDirs     = []string{"/etc/kubernetes", "/srv/kubernetes", "/var/lib/kube-proxy", "/var/lib/kubelet", "/var/lib/kubernetes", "/var/lib/rancher"}
	installerMetadata = []string{"kubernetes.io/config.", "kubernetes.io/managed-by", "kubespray.", "rkt.alpha.kubernetes.io/", "scheduler.alpha.kubernetes.io/"}
	installerEnv      = []string{"FILE_HASH", "POD_HASH"}
)

// Site is the node that a static pod was found on.
type Site struct {
	NodeName  string
	Addresses []string
	Files     map[string][]byte // by host path; see MissingHostFiles
	APIServer string            // an address that every node reaches, used where the manifest's own is loopback
}

func (h Site) owns(address string) bool {
	ip := net.ParseIP(address)
	return ip != nil && !ip.IsLoopback() && slices.ContainsFunc(h.Addresses, func(own string) bool { return ip.Equal(net.ParseIP(own)) })
}

// FromStatic turns an installer's static pod into a proxy that works on a bare
// node. Nodes that differ only in name, address or credential give the same ID.
func FromStatic(manifest []byte, host Site) (Spec, error) {
	s, err := readStatic(manifest, host.Files)
	if err != nil {
		return Spec{}, err
	}
	d, pod := s.draft, &s.draft.pod.Spec
	if !pod.HostNetwork {
		return Spec{}, errors.New("the pod is not on the host network, so it is not the node's proxy")
	}
	cluster, err := s.sharedCluster(host)
	if err != nil {
		return Spec{}, err
	}
	dropped := s.dropInstallerMounts()
	// Removed before they are set, so that they end up in one place however each node wrote them.
	s.remove("master", "kubeconfig", "hostname-override")
	s.set("hostname-override", downward(s.container, "NODE_NAME", "spec.nodeName"))
	if s.get("config") != "" {
		err = s.adoptConfig(host)
	} else {
		err = s.generaliseFlags(host)
	}
	if err != nil {
		return Spec{}, err
	}
	if err := s.useKubeconfig(cluster, tokenDir, clientv1.AuthInfo{TokenFile: path.Join(tokenDir, "token")}); err != nil {
		return Spec{}, err
	}
	s.generalisePod(host)
	if err := s.checkUnused(dropped); err != nil {
		return Spec{}, err
	}
	return d.seal()
}

// sharedCluster is the way to the API for every node.
func (s *staticPod) sharedCluster(host Site) (clientv1.Cluster, error) {
	cluster := s.reach
	cluster.Server = s.server(cluster.Server)
	address, err := url.Parse(cluster.Server)
	if err != nil {
		return cluster, fmt.Errorf("the API server address %q is not a URL", maskText(cluster.Server))
	}
	name := address.Hostname()
	ip := net.ParseIP(name)
	if name == "" || name == "localhost" || ip.IsLoopback() || ip.IsUnspecified() || strings.Contains(name, "$(") {
		if host.APIServer == "" {
			return cluster, fmt.Errorf("kube-proxy's API server address %q holds only on this node, and none is known that every node reaches", maskText(cluster.Server))
		}
		cluster.Server = normalServer(host.APIServer)
	}
	return cluster, nil
}

// dropInstallerMounts unmounts the installer's files from the proxy, and returns those mounts.
func (s *staticPod) dropInstallerMounts() []corev1.VolumeMount {
	pod := &s.draft.pod.Spec
	var dropped []corev1.VolumeMount
	s.container.VolumeMounts = slices.DeleteFunc(s.container.VolumeMounts, func(m corev1.VolumeMount) bool {
		v := volumeNamed(pod, m.Name)
		if v == nil || v.HostPath == nil {
			return false
		}
		drop := slices.ContainsFunc(installerDirs, func(dir string) bool { return within(v.HostPath.Path, dir) }) ||
			slices.ContainsFunc(s.read, func(file string) bool { return within(file, m.MountPath) })
		if drop {
			dropped = append(dropped, m)
		}
		return drop
	})
	dropUnusedVolumes(pod)
	return dropped
}

// checkUnused refuses a pod that still needs what dropInstallerMounts removed.
func (s *staticPod) checkUnused(dropped []corev1.VolumeMount) error {
	words := strings.FieldsFunc(strings.Join(commandTexts(s.container), " "), func(r rune) bool { return strings.ContainsRune(" \t\n=,;'\"<>()|&`", r) })
	words = slices.DeleteFunc(words, func(file string) bool {
		volume, _ := locate(&s.draft.pod.Spec, s.container, file)
		return volume != nil // another mount provides it
	})
	for _, m := range dropped {
		for _, c := range containers(&s.draft.pod.Spec) {
			if c != s.container && mounts(c, m.Name) || c == s.container && slices.ContainsFunc(words, func(w string) bool { return within(w, m.MountPath) }) {
				return fmt.Errorf("container %q uses the installer's files in %q, which a new node would lack: take that out of the manifest first", c.Name, m.MountPath)
			}
		}
	}
	return nil
}

// isParticular reports whether an address can belong to one node only.
func isParticular(address string) bool { return net.ParseIP(address).IsGlobalUnicast() }

func foreignAddressError(setting, address string) error {
	return fmt.Errorf("%s is %s, which is not an address of the Node, so its value for other nodes is unknown: change it to 0.0.0.0 first", setting, address)
}

// generaliseFlags takes the node's own address from the downward API.
func (s *staticPod) generaliseFlags(host Site) error {
	for _, name := range []string{"bind-address", "healthz-bind-address", "metrics-bind-address"} {
		address, port := splitAddress(s.get(name))
		if !isParticular(address) {
			continue
		}
		if !host.owns(address) {
			return foreignAddressError("--"+name, address)
		}
		value := downward(s.container, "HOST_IP", "status.hostIP")
		if port != "" {
			if strings.Contains(address, ":") {
				value = "[" + value + "]"
			}
			value += ":" + port
		}
		s.set(name, value)
	}
	return nil
}

// adoptConfig moves the host's configuration file into a ConfigMap.
func (s *staticPod) adoptConfig(host Site) error {
	delete(s.config, "hostnameOverride")
	if address := jsontree.LookupString(s.config, "bindAddress"); isParticular(address) {
		if !host.owns(address) {
			return foreignAddressError("bindAddress", address)
		}
		// With the unspecified address of a family, kube-proxy takes the Node's.
		s.config["bindAddress"] = "0.0.0.0"
		if strings.Contains(address, ":") {
			s.config["bindAddress"] = "::"
		}
	}
	for _, a := range listeners {
		if address, _ := splitAddress(jsontree.LookupString(s.config, a.field)); isParticular(address) {
			return fmt.Errorf("%s in %q is %s, and a file that all nodes share cannot hold one node's address: change it to 0.0.0.0 or 127.0.0.1 first", a.field, s.get("config"), address)
		}
	}
	s.remove(slices.Collect(maps.Keys(flagFields))...) // kube-proxy ignores them, and they may differ by node
	return s.useConfigFile()
}

// generalisePod gives the pod what a DaemonSet's needs, and removes the rest of the node and the installer.
func (s *staticPod) generalisePod(host Site) {
	template := &s.draft.pod
	for _, metadata := range []map[string]string{template.Labels, template.Annotations} {
		maps.DeleteFunc(metadata, func(key, _ string) bool {
			return slices.ContainsFunc(installerMetadata, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
		})
	}
	pod := &template.Spec
	pod.ServiceAccountName = ServiceAccount
	pod.DeprecatedServiceAccount = ""
	pod.AutomountServiceAccountToken = nil
	pod.PriorityClassName = priorityClass
	pod.Priority = nil
	pod.PreemptionPolicy = nil
	pod.RestartPolicy = ""
	pod.ActiveDeadlineSeconds = nil
	pod.Hostname = ""
	pod.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	s.container.Env = slices.DeleteFunc(s.container.Env, func(e corev1.EnvVar) bool {
		return slices.Contains(installerEnv, e.Name) || e.Name == "KUBECONFIG" || strings.HasPrefix(e.Name, "KUBERNETES_SERVICE_")
	})
	for _, c := range containers(pod) {
		for _, e := range c.Env {
			if e.Value != "" && e.Value == host.NodeName {
				downward(c, e.Name, "spec.nodeName")
			} else if host.owns(e.Value) {
				downward(c, e.Name, "status.hostIP")
			}
		}
		// On the host network, a probe without a host goes to the node's address.
		for _, get := range httpActions(c) {
			if host.owns(get.Host) {
				get.Host = ""
			}
		}
		for _, probe := range probes(c) {
			if probe.TCPSocket != nil && host.owns(probe.TCPSocket.Host) {
				probe.TCPSocket.Host = ""
			}
		}
	}
	for i, v := range pod.Volumes {
		// The installer creates these files; without it the runtime would make directories of them.
		if v.HostPath != nil && (path.Ext(v.HostPath.Path) == ".log" || path.Base(v.HostPath.Path) == "xtables.lock") {
			pod.Volumes[i].VolumeSource = hostPath(v.HostPath.Path, corev1.HostPathFileOrCreate)
		}
	}
}
