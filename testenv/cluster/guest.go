package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// BootGuest boots a host with a kernel of its own (Debian's, with IPVS and cgroup v2) under QEMU's emulation, adds it to
// the inventory and returns its name. It runs sshd and containerd, and is not a Node until JoinGuest. Remove ends it.
func (c *Cluster) BootGuest(ctx context.Context) (string, error) {
	if c.Options().Family != IPv4 {
		return "", errors.New("the guest joins an IPv4 cluster only")
	}
	if err := c.installGuest(ctx); err != nil {
		return "", err
	}
	if err := os.Mkdir(c.path("nodes", guestNode), 0o755); err != nil {
		return "", fmt.Errorf("a cluster has one guest: %w", err)
	}
	if err := c.addHost(ctx, guestNode); err != nil {
		return "", errors.Join(err, c.discard(context.WithoutCancel(ctx), guestNode))
	}
	return guestNode, nil
}

// JoinGuest joins the guest to the cluster with kubeadm, booting it first if need be, and returns its name.
func (c *Cluster) JoinGuest(ctx context.Context) (string, error) {
	if c.checkNode(guestNode) != nil {
		if _, err := c.BootGuest(ctx); err != nil {
			return "", err
		}
	}
	if err := c.loadImages(ctx, guestNode, c.current().Staged...); err != nil {
		return "", err
	}
	if err := c.join(ctx, guestNode); err != nil {
		return "", err
	}
	return guestNode, c.awaitReady(ctx, guestNode)
}

func (c *Cluster) installGuest(ctx context.Context) error {
	log := c.Options().Log
	held, err := lockCache(ctx, log)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := installPackages(ctx, log, map[string]string{"qemu-system-x86": "/usr/bin/qemu-system-x86_64"}); err != nil {
		return err
	}
	if exists(filepath.Join(cacheDir(), "kernel/vmlinuz")) {
		return nil
	}
	fmt.Fprintln(log, "fetching Debian's kernel")
	cmd := script(ctx, "kernel.sh")
	cmd.Env = append(os.Environ(), cmd.Env...)
	return run(cmd)
}
