package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What kops writes on each node.
const (
	KopsManifest   = "/etc/kubernetes/manifests/kube-proxy.manifest"
	KopsKubeconfig = "/var/lib/kube-proxy/kubeconfig"
)

// BecomeKops replaces kubeadm's add-on with what kops leaves: a static pod on each node, configured by flags, and a
// writer that puts it back at every boot and on every node that joins. kubeadm-config stays, because Join needs it.
func (c *Cluster) BecomeKops(ctx context.Context) error {
	opts := c.Options()
	kubeconfig, err := c.Run(ctx, firstNode, `kubeadm kubeconfig user --config "$1" --client-name system:kube-proxy`, KubeadmConfig)
	if err != nil {
		return err
	}
	// The kubelet would take the same manifest again for a restart of the earlier pod, and back off.
	install := rand.Text()
	manifest := func(master string) string {
		return render("kops.yaml.tmpl", map[string]string{"Version": opts.Version, "Mode": string(opts.Mode), "Master": master, "Install": install})
	}
	for name, content := range map[string]string{
		"kubeconfig": kubeconfig, "control-plane.yaml": manifest("127.0.0.1:6443"), "worker.yaml": manifest(opts.apiEndpoint()),
	} {
		if err := writeFile(c.path("shared/kops", name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	_, err = c.Kubectl(ctx, "", "-n", "kube-system", "delete", "--ignore-not-found", "daemonset/kube-proxy", "configmap/kube-proxy",
		"serviceaccount/kube-proxy", "role/kube-proxy", "rolebinding/kube-proxy", "clusterrolebinding/kubeadm:node-proxier")
	if err := errors.Join(err, c.SetKopsWriter(true)); err != nil {
		return err
	}
	return forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
		if err := c.awaitNoProxy(ctx, node); err != nil {
			return err
		}
		if err := c.do(ctx, node, "sh /opt/lab/nodeup.sh"); err != nil {
			return err
		}
		return c.AwaitProxies(ctx, node)
	})
}

// SetKopsWriter switches the boot-time writer on or off for the whole cluster, as kops' kubeProxy.enabled does.
// Files already written stay.
func (c *Cluster) SetKopsWriter(on bool) error {
	flag := c.path("shared/kops/enabled")
	if !on {
		return os.RemoveAll(flag)
	}
	if !exists(c.path("shared/kops/kubeconfig")) {
		return errors.New("the cluster has no kops writer: call BecomeKops first")
	}
	return writeFile(flag, nil, 0o600)
}

// BecomeKubeadm removes kops' files and writer, and any DaemonSet named kube-proxy, and installs kubeadm's add-on afresh.
func (c *Cluster) BecomeKubeadm(ctx context.Context) error {
	if err := os.RemoveAll(c.path("shared/kops")); err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "", "-n", "kube-system", "delete", "--ignore-not-found", "daemonset/kube-proxy"); err != nil {
		return err
	}
	err := forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
		if err := c.do(ctx, node, `rm -f "$@"; rmdir /var/lib/kube-proxy 2>/dev/null || true`, KopsManifest, KopsKubeconfig); err != nil {
			return err
		}
		return c.awaitNoProxy(ctx, node)
	})
	if err != nil {
		return err
	}
	if err := c.InstallAddon(ctx); err != nil {
		return err
	}
	return c.AwaitProxies(ctx)
}

// InstallAddon runs `kubeadm init phase addon kube-proxy` from a file, as kubespray does. It does not wait for pods.
func (c *Cluster) InstallAddon(ctx context.Context) error {
	if err := c.WriteFile(ctx, firstNode, KubeadmConfig, kubeadmConfig(c.Options())); err != nil {
		return err
	}
	return c.kubeadm(ctx, firstNode, "init", "phase", "addon", "kube-proxy", "--config", KubeadmConfig)
}

func (c *Cluster) awaitNoProxy(ctx context.Context, node string) error {
	return await(ctx, "the proxy of "+node+" to end", func(ctx context.Context) error { return c.countProxies(ctx, node, 0) })
}

// SetMode changes the mode in kubeadm's ConfigMap and restarts every proxy, as an operator would by hand.
func (c *Cluster) SetMode(ctx context.Context, mode Mode) error {
	if err := mode.check(); err != nil {
		return err
	}
	configMaps := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	config, err := configMaps.Get(ctx, "kube-proxy", metav1.GetOptions{})
	if err != nil {
		return err
	}
	config.Data["config.conf"] = regexp.MustCompile(`(?m)^mode:.*$`).ReplaceAllString(config.Data["config.conf"], "mode: "+string(mode))
	if _, err := configMaps.Update(ctx, config, metav1.UpdateOptions{}); err != nil {
		return err
	}
	if err := c.update(func(s *state) { s.Mode = mode }); err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "", "-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-proxy"); err != nil {
		return err
	}
	return c.AwaitProxies(ctx)
}

// SetBackend points a node's iptables commands at a back end and reboots it, so that the other back end is empty.
func (c *Cluster) SetBackend(ctx context.Context, node string, backend Backend) error {
	if err := backend.check(); err != nil {
		return err
	}
	for link, target := range iptablesLinks(backend) {
		if err := c.do(ctx, node, `ln -sfn "$1" "$2"`, target, link); err != nil {
			return err
		}
	}
	return c.Reboot(ctx, node)
}
