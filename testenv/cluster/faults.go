package cluster

import (
	"context"
	"fmt"
)

// FreezeKubelet suspends a node's kubelet: it keeps its sockets and answers nothing.
func (c *Cluster) FreezeKubelet(ctx context.Context, node string) error {
	return c.do(ctx, node, "kill -STOP $(pgrep -x kubelet)")
}

// ThawKubelet lets a frozen kubelet go on.
func (c *Cluster) ThawKubelet(ctx context.Context, node string) error {
	if err := c.do(ctx, node, "kill -CONT $(pgrep -x kubelet)"); err != nil {
		return err
	}
	return c.awaitKubelet(ctx, node)
}

// StopKubelet ends a node's kubelet and keeps it down until StartKubelet or a reboot. Its pods go on running.
func (c *Cluster) StopKubelet(ctx context.Context, node string) error {
	if err := c.do(ctx, node, "touch /run/kubelet.stop"); err != nil {
		return err
	}
	return await(ctx, "the kubelet of "+node+" to end", func(ctx context.Context) error {
		return c.do(ctx, node, `pids=$(pgrep -x kubelet) || exit 0; kill -KILL $pids; false`)
	})
}

// StartKubelet undoes StopKubelet, and waits until the node is Ready.
func (c *Cluster) StartKubelet(ctx context.Context, node string) error {
	if err := c.do(ctx, node, "rm -f /run/kubelet.stop"); err != nil {
		return err
	}
	return c.awaitKubelet(ctx, node)
}

func (c *Cluster) awaitKubelet(ctx context.Context, node string) error {
	err := await(ctx, "the kubelet of "+node, func(ctx context.Context) error {
		return c.do(ctx, node, "curl -fsSm3 http://127.0.0.1:10248/healthz")
	})
	if err != nil {
		return err
	}
	return c.awaitReady(ctx, node)
}

// RestartAPIServer kills every API server and waits until they are all ready again. It also changes their manifests,
// as an upgrade does, or the kubelet would answer a second kill with its crash back-off.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	return forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
		if !isControlPlane(node) {
			return nil
		}
		const restart = `pid=$(pgrep -x kube-apiserver); cd /etc/kubernetes/manifests
			sed "/^    restarted: /d; s/^  annotations:/&\n    restarted: p$pid/" kube-apiserver.yaml >.new
			mv .new kube-apiserver.yaml; kill -KILL $pid`
		if err := c.do(ctx, node, restart); err != nil {
			return err
		}
		return await(ctx, "the API server of "+node, func(ctx context.Context) error {
			return c.do(ctx, node, "curl -fsSm3 --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:6443/readyz")
		})
	})
}

// PowerOff ends a node's processes at once, and with them its netfilter state and /run. Its disk stays, for Reboot.
func (c *Cluster) PowerOff(ctx context.Context, node string) error {
	if err := c.checkNode(node); err != nil {
		return err
	}
	return run(script(ctx, "lab.sh", "halt", node))
}

// Reboot powers a node off, if it is on, and on again. It returns when the kubelet is back; pods follow a little later.
func (c *Cluster) Reboot(ctx context.Context, node string) error {
	if node == guestNode {
		return fmt.Errorf("%s keeps its disk in memory, so it cannot reboot", node)
	}
	if err := c.PowerOff(ctx, node); err != nil {
		return err
	}
	if err := c.boot(ctx, node); err != nil {
		return err
	}
	return c.awaitKubelet(ctx, node)
}
