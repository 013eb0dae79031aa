package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clientv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

const tokenDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// parseKubeconfig returns the current cluster and user.
func parseKubeconfig(raw []byte) (cluster clientv1.Cluster, user clientv1.AuthInfo, err error) {
	raw, err = toJSON(raw)
	if err != nil {
		return cluster, user, err
	}
	var config clientv1.Config
	if decodeTyped(raw, &config) != nil {
		return cluster, user, errors.New("it is not a kubeconfig")
	}
	var context clientv1.Context
	for _, c := range config.Contexts {
		if c.Name == config.CurrentContext {
			context = c.Context
		}
	}
	for _, c := range config.Clusters {
		if c.Name == context.Cluster {
			cluster = c.Cluster
		}
	}
	for _, u := range config.AuthInfos {
		if u.Name == context.AuthInfo {
			user = u.AuthInfo
		}
	}
	return cluster, user, nil
}

func (p *process) kubeconfigPath() string { return jsontree.LookupString(p.config, kubeconfigField) }

// cluster says how the proxy reaches the API, as far as the Spec tells.
func (p *process) cluster() (clientv1.Cluster, error) {
	var cluster clientv1.Cluster
	if e, ok := p.draft.entryAt(p.container, p.kubeconfigPath()); ok {
		var err error
		cluster, _, err = parseKubeconfig(p.draft.sources[e.ref][e.key])
		if err != nil {
			return cluster, fmt.Errorf("key %q of %s: %w", e.key, e.ref, err)
		}
	}
	cluster.Server = p.server(cluster.Server)
	return cluster, nil
}

// server applies client-go's precedence to the kubeconfig's server.
func (p *process) server(fromKubeconfig string) string {
	server := cmp.Or(p.get("master"), fromKubeconfig)
	if host := p.env["KUBERNETES_SERVICE_HOST"]; server == "" && p.kubeconfigPath() == "" && host != "" {
		server = net.JoinHostPort(host, cmp.Or(p.env["KUBERNETES_SERVICE_PORT"], "443"))
	}
	return normalServer(server)
}

func normalServer(server string) string {
	if server != "" && !strings.Contains(server, "://") {
		server = "https://" + server
	}
	return strings.TrimSuffix(server, "/")
}

// useKubeconfig makes the proxy reach the cluster as user, trusting the ca.crt in dir.
func (p *process) useKubeconfig(cluster clientv1.Cluster, dir string, user clientv1.AuthInfo) error {
	if !strings.HasPrefix(cluster.Server, "https://") {
		return fmt.Errorf("the API server address %q is not https, so it cannot carry a credential: point kube-proxy at the secure port", maskText(cluster.Server))
	}
	cluster.CertificateAuthority = ""
	cluster.CertificateAuthorityData = nil
	cluster.Extensions = nil
	if !cluster.InsecureSkipTLSVerify {
		cluster.CertificateAuthority = path.Join(dir, "ca.crt")
	}
	const name = "default"
	content, err := yaml.Marshal(clientv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters:  []clientv1.NamedCluster{{Name: name, Cluster: cluster}},
		AuthInfos: []clientv1.NamedAuthInfo{{Name: name, AuthInfo: user}},
		Contexts:  []clientv1.NamedContext{{Name: name, Context: clientv1.Context{Cluster: name, AuthInfo: name}}},
	})
	if err != nil {
		return err
	}
	old := p.kubeconfigPath()
	if e, ok := p.draft.entryAt(p.container, old); ok {
		p.draft.sources[e.ref][e.key] = content
		return nil
	}
	p.container.VolumeMounts = slices.DeleteFunc(p.container.VolumeMounts, func(m corev1.VolumeMount) bool {
		return path.Clean(m.MountPath) == path.Clean(old)
	})
	file, err := p.draft.addFile(p.container, "kubeconfig", content)
	if err != nil {
		return err
	}
	return p.setField("kubeconfig", file)
}
