package cluster

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Stage puts another version's images on every node, present and future. Its programs are then on the nodes in
// /opt/kubernetes/VERSION/bin. Nothing that runs is changed.
func (c *Cluster) Stage(ctx context.Context, version string) error {
	version, err := parseVersion(version)
	if err != nil || slices.Contains(c.current().Staged, version) {
		return err
	}
	if err := Install(ctx, c.Options().Log, version); err != nil {
		return err
	}
	if err := forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error { return c.loadImages(ctx, node, version) }); err != nil {
		return err
	}
	return c.update(func(s *state) { s.Staged = append(s.Staged, version) })
}

// Upgrade runs the new version's kubeadm on one node: `upgrade apply` on the first control-plane node that is given a
// version, and `upgrade node` on any after it. Like kubeadm, it leaves the kubelet to UpgradeKubelet.
func (c *Cluster) Upgrade(ctx context.Context, node, version string) error {
	version, err := c.installProgram(ctx, node, version, "kubeadm")
	if err != nil {
		return err
	}
	if version == c.Options().Version {
		return c.kubeadm(ctx, node, "upgrade", "node", "--ignore-preflight-errors=all")
	}
	if !isControlPlane(node) {
		return fmt.Errorf("upgrade a control-plane node to %s before %s", version, node)
	}
	if err := c.kubeadm(ctx, node, "upgrade", "apply", "v"+version, "--yes", "--ignore-preflight-errors=all"); err != nil {
		return err
	}
	// The control plane's restarts can get a healthy Node marked NotReady, and kubeadm does not wait for its return.
	for _, name := range c.Nodes() {
		if err := c.awaitReady(ctx, name); err != nil {
			return err
		}
	}
	return c.update(func(s *state) { s.Version = version })
}

// UpgradeKubelet restarts a node's kubelet at another version, and waits until its Node says so.
func (c *Cluster) UpgradeKubelet(ctx context.Context, node, version string) error {
	version, err := c.installProgram(ctx, node, version, "kubelet")
	if err != nil {
		return err
	}
	if err := c.StopKubelet(ctx, node); err != nil {
		return err
	}
	if err := c.StartKubelet(ctx, node); err != nil {
		return err
	}
	return await(ctx, node+" to report "+version, func(ctx context.Context) error {
		object, err := c.Client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
		if err == nil && object.Status.NodeInfo.KubeletVersion != "v"+version {
			return fmt.Errorf("it reports %s", object.Status.NodeInfo.KubeletVersion)
		}
		return err
	})
}

// installProgram returns the version in its plain form.
func (c *Cluster) installProgram(ctx context.Context, node, version, name string) (string, error) {
	version, err := parseVersion(version)
	if err != nil {
		return "", err
	}
	if err := c.Stage(ctx, version); err != nil {
		return "", err
	}
	return version, c.do(ctx, node, `ln -sfn "$1" "/usr/local/bin/$2"`, nodeBinary(version, name), name)
}
