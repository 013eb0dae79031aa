package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// systemdMarker makes node-init.sh hand over to systemd.
const systemdMarker = "/etc/lab-systemd"

// BootSystemd reboots a node under real systemd, whose logind kills a session's processes at logout. The node's own
// daemons are still started by services.sh.
func (c *Cluster) BootSystemd(ctx context.Context, node string) error {
	err := installPackages(ctx, c.Options().Log, map[string]string{
		"systemd": "/usr/lib/systemd/systemd-logind", "dbus": "/usr/bin/dbus-daemon", "libpam-systemd": "/usr/share/pam-configs/systemd",
	})
	if err != nil {
		return err
	}
	if err := c.shareSystemd(); err != nil {
		return err
	}
	if err := c.do(ctx, node, `touch "$1"`, systemdMarker); err != nil {
		return err
	}
	if err := c.Reboot(ctx, node); err != nil {
		return err
	}
	return await(ctx, "logind on "+node, func(ctx context.Context) error { return c.do(ctx, node, "systemctl is-active systemd-logind") })
}

// shareSystemd includes systemctl, which a node deletes when it boots without systemd.
func (c *Cluster) shareSystemd() error {
	systemctl, err := os.ReadFile("/usr/bin/systemctl")
	if err != nil || exists(c.path("shared/systemctl")) {
		return err
	}
	return errors.Join(writeFile(c.path("shared/systemd.sh"), asset("systemd.sh"), 0o644), writeFile(c.path("shared/systemctl"), systemctl, 0o755))
}

// ProxyUnit is where InstallProxyUnit writes the unit.
const ProxyUnit = "/etc/systemd/system/kube-proxy.service"

// InstallProxyUnit does to a systemd node what kubeasz's role kube-node does at each of its runs: it writes kube-proxy's
// kubeconfig, configuration and unit, and enables and restarts the unit.
func (c *Cluster) InstallProxyUnit(ctx context.Context, node string) error {
	const kubeconfigPath, configPath = "/etc/kubernetes/kube-proxy.kubeconfig", "/var/lib/kube-proxy/kube-proxy-config.yaml"
	opts := c.Options()
	kubeconfig, err := c.Run(ctx, node, `cat "$1"`, kubeconfigPath)
	if err != nil {
		kubeconfig, err = c.Run(ctx, firstNode, `kubeadm kubeconfig user --config "$1" --client-name system:kube-proxy`, KubeadmConfig)
		if err != nil {
			return err
		}
	}
	// The conntrack limits are the machine's, so the proxy leaves them alone.
	config := fmt.Sprintf(`apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: %q}
clusterCIDR: 10.244.0.0/16
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
oomScoreAdj: 0
hostnameOverride: %q
mode: %q
`, kubeconfigPath, node, opts.Mode)
	unit := fmt.Sprintf(`[Service]
WorkingDirectory=/var/lib/kube-proxy
ExecStart=%s --config=%s
Restart=always
RestartSec=5
StandardOutput=append:/var/log/kube-proxy.log

[Install]
WantedBy=multi-user.target
`, nodeBinary(opts.Version, "kube-proxy"), configPath)
	for path, content := range map[string]string{kubeconfigPath: kubeconfig, configPath: config, ProxyUnit: unit} {
		if err := c.WriteFile(ctx, node, path, content); err != nil {
			return err
		}
	}
	return c.do(ctx, node, "systemctl -q enable kube-proxy; systemctl daemon-reload; systemctl restart kube-proxy")
}

// BecomeSystemd replaces kubeadm's add-on with a proxy that systemd runs on each node. There is no way back.
func (c *Cluster) BecomeSystemd(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, "", "-n", "kube-system", "delete", "daemonset/kube-proxy", "configmap/kube-proxy", "configmap/kubeadm-config"); err != nil {
		return err
	}
	for _, node := range c.Nodes() {
		if err := c.awaitNoProxy(ctx, node); err != nil {
			return err
		}
		if err := c.BootSystemd(ctx, node); err != nil {
			return err
		}
		if err := c.InstallProxyUnit(ctx, node); err != nil {
			return err
		}
	}
	if err := c.AwaitProxies(ctx); err != nil {
		return err
	}
	// CoreDNS has restarted with its node, and fails every question until it has heard from the API.
	return forEach(ctx, c.Nodes(), c.awaitDNS)
}

// Registry is the address of the registry that StartRegistry runs.
const Registry = "10.77.0.1:5000"

// StartRegistry runs Debian's docker-registry in the lab network until ctx ends, and lets the present nodes pull from it.
func (c *Cluster) StartRegistry(ctx context.Context) error {
	if err := installPackages(ctx, c.Options().Log, map[string]string{"docker-registry": "/usr/bin/docker-registry"}); err != nil {
		return err
	}
	config := fmt.Sprintf("{version: 0.1, storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q}}", c.path("registry"), Registry)
	if err := writeFile(c.path("registry.yaml"), []byte(config), 0o600); err != nil {
		return err
	}
	registry := c.Command(ctx, "docker-registry", "serve", c.path("registry.yaml"))
	if err := registry.Start(); err != nil {
		return err
	}
	go registry.Wait() //nolint:errcheck // it ends by being killed
	for _, node := range c.Nodes() {
		if err := c.WriteFile(ctx, node, "/etc/containerd/certs.d/"+Registry+"/hosts.toml", `[host."http://`+Registry+`"]`); err != nil {
			return err
		}
	}
	return await(ctx, "the registry", func(ctx context.Context) error {
		conn, err := c.Dial(ctx, "tcp", Registry)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Publish pushes an image of cp1's to the registry, and returns its name there. No node has it under that name.
func (c *Cluster) Publish(ctx context.Context, image string) (string, error) {
	_, name, _ := strings.Cut(image, "/")
	name = Registry + "/" + name
	return name, c.do(ctx, firstNode, `ctr -n k8s.io images push --plain-http "$2" "$1"`, image, name)
}
