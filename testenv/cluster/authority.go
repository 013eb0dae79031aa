package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SetFlag sets a flag of a control-plane component, such as kube-controller-manager, and waits until it runs with it.
func (c *Cluster) SetFlag(ctx context.Context, component, flag, value string) error {
	return forEach(ctx, slices.DeleteFunc(c.Nodes(), func(node string) bool { return !isControlPlane(node) }), func(ctx context.Context, node string) error {
		const edit = `cd /etc/kubernetes/manifests
			sed "/^    - --$2=/d; s|^    - $1\$|&\n    - --$2=$3|" "$1.yaml" >.new && mv .new "$1.yaml"`
		if err := c.do(ctx, node, edit, component, flag, value); err != nil {
			return err
		}
		return await(ctx, component+" to start with --"+flag, func(ctx context.Context) error {
			return c.do(ctx, node, `tr '\0' '\n' <"/proc/$(pgrep -f "^$1")/cmdline" | grep -qxF -- "--$2=$3"`, component, flag, value)
		})
	})
}

// PublishCA makes the kubelets, the control plane and this client trust a bundle for the API server's certificate, and
// has the controller manager hand it to pods. Client certificates are still checked against the first CA.
func (c *Cluster) PublishCA(ctx context.Context, bundle []byte) error {
	const trust = `sed -i "s|certificate-authority-data: .*|certificate-authority-data: $1|" /etc/kubernetes/*.conf`
	encoded, file := base64.StdEncoding.EncodeToString(bundle), fmt.Sprintf("/etc/kubernetes/pki/bundle-%.4x.crt", sha256.Sum256(bundle))
	err := forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
		return errors.Join(c.do(ctx, node, trust, encoded), c.WriteFile(ctx, node, file, string(bundle)), c.StopKubelet(ctx, node), c.StartKubelet(ctx, node))
	})
	if err != nil {
		return err
	}
	admin, err := c.Run(ctx, "cp1", "cat /etc/kubernetes/admin.conf")
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(c.Kubeconfig(), []byte(admin), 0o600), c.connect(),
		c.SetFlag(ctx, "kube-controller-manager", "root-ca-file", file),
		c.do(ctx, "cp1", "kill $(pgrep -x kube-scheduler)"),
		await(ctx, "the bundle to be published", func(ctx context.Context) error {
			root, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
			if err == nil && root.Data["ca.crt"] != string(bundle) {
				return errors.New("kube-root-ca.crt holds another")
			}
			return err
		}))
}
