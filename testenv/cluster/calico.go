package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"
)

// CalicoVariable names a folder with Calico's programs: calico-node, the CNI plugin calico, Felix's objects in bpf/,
// and the same release's manifests/calico-vxlan.yaml.
const CalicoVariable = "TESTENV_CALICO"

const calicoCNI = `{"cniVersion":"0.4.0","name":"k8s-pod-network","plugins":[{"type":"calico","datastore_type":"kubernetes",
  "nodename":%q,"mtu":1450,"ipam":{"type":"calico-ipam"},"policy":{"type":"k8s"},"kubernetes":{"kubeconfig":"/etc/cni/net.d/calico-kubeconfig"}}]}
`

// InstallCalico makes real Calico the cluster's network for good, with VXLAN and its iptables data plane.
func (c *Cluster) InstallCalico(ctx context.Context, folder string) error {
	if err := forEach(ctx, c.Nodes(), func(_ context.Context, node string) error { return c.checkOwnCgroup(node) }); err != nil {
		return err
	}
	if err := installPackages(ctx, c.current().Log, map[string]string{"bpftool": "/usr/sbin/bpftool"}); err != nil {
		return err
	}
	manifest, err := os.ReadFile(filepath.Join(folder, "calico-vxlan.yaml"))
	if err != nil {
		return err
	}
	if err := run(script(ctx, "calico-files.sh", folder, c.path("shared", "calico"))); err != nil {
		return err
	}
	var others []string
	var daemonSet string
	for document := range strings.SplitSeq(string(manifest), "\n---\n") {
		switch lines := strings.Split(document, "\n"); {
		case slices.Contains(lines, "kind: DaemonSet"):
			daemonSet = document
		case !slices.Contains(lines, "kind: Deployment"): // calico-kube-controllers only tidies up
			others = append(others, document)
		}
	}
	// It is patched before the cluster sees it: the manifest's own pod must never start here.
	daemonSet, err = c.Kubectl(ctx, daemonSet, "patch", "--local", "-f", "-", "-o", "yaml", "-p", string(asset("calico-patch.yaml")))
	if err != nil {
		return err
	}
	var patched appsv1.DaemonSet
	if err := yaml.Unmarshal([]byte(daemonSet), &patched); err != nil {
		return err
	}
	if err := c.lendImage(ctx, patched.Spec.Template.Spec.Containers[0].Image); err != nil {
		return err
	}
	for _, step := range []struct{ input, command string }{
		{strings.Join(others, "\n---\n"), "apply --server-side -f -"},
		{"", "wait --for=condition=Established crd --all"},
		{daemonSet, "apply -f -"},
		{"", "-n kube-system rollout status daemonset/calico-node --timeout=5m"},
	} {
		if _, err := c.Kubectl(ctx, step.input, strings.Fields(step.command)...); err != nil {
			return err
		}
	}
	return c.usePodNetworkOfCalico(ctx)
}

// SpoilCalicosPrograms empties the BPF objects whose names match, so that Felix cannot load them, as on a kernel that
// refuses them. The function that it returns brings them back from the folder.
func (c *Cluster) SpoilCalicosPrograms(folder, pattern string) (mend func(context.Context) error, err error) {
	objects := c.path("shared", "calico", "bpf")
	matching, err := filepath.Glob(filepath.Join(objects, pattern))
	if err != nil || len(matching) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s has no %s", objects, pattern))
	}
	for _, object := range matching {
		if err := os.Truncate(object, 0); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context) error {
		return run(exec.CommandContext(ctx, "cp", "-rLT", filepath.Join(folder, "bpf"), objects))
	}, nil
}

// checkOwnCgroup makes sure that what a node takes for the root of cgroup v2 is a group that the lab made for it.
func (c *Cluster) checkOwnCgroup(node string) error {
	group, err := c.cgroupOf(node)
	if err != nil {
		return err
	}
	if lab, name := filepath.Split(strings.TrimSuffix(group, "/init")); name != node || !strings.HasPrefix(filepath.Base(lab), "kplab") {
		return fmt.Errorf("%s is in the cgroup v2 %q, not in one of its own, so an eBPF agent there would act on other processes of this machine", node, group)
	}
	return nil
}

// cgroupOf is the cgroup v2 of the node's process 1.
func (c *Cluster) cgroupOf(node string) (string, error) {
	pid, err := c.initPID(node)
	if err != nil {
		return "", err
	}
	membership, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	_, group, _ := strings.Cut("\n"+string(membership), "\n0::")
	group, _, _ = strings.Cut(group, "\n")
	return group, err
}

func (c *Cluster) usePodNetworkOfCalico(ctx context.Context) error {
	kubeconfig, err := os.ReadFile(c.Kubeconfig())
	if err != nil {
		return err
	}
	err = forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
		if err := c.WriteFile(ctx, node, "/etc/cni/net.d/calico-kubeconfig", string(kubeconfig)); err != nil {
			return err
		}
		return c.do(ctx, node, `for name in calico calico-ipam; do ln -sf /opt/lab/calico/bin/calico "/usr/lib/cni/$name"; done`)
	})
	if err != nil {
		return err
	}
	// The pods go first, so that the plugin that made their network also removes it.
	scale := func(web, dns int) error {
		_, err := c.Kubectl(ctx, "", "scale", "deployment/web", fmt.Sprint("--replicas=", web))
		if err == nil {
			_, err = c.Kubectl(ctx, "", "-n", "kube-system", "scale", "deployment/dns", fmt.Sprint("--replicas=", dns))
		}
		return err
	}
	if err := scale(0, 0); err != nil {
		return err
	}
	err = forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
		return await(ctx, "the pods of "+node+" to end", func(ctx context.Context) error {
			return c.do(ctx, node, `! ip -o link | grep ': veth' || exit 1; printf %s "$1" >/etc/cni/net.d/10-lab.conflist`, fmt.Sprintf(calicoCNI, node))
		})
	})
	if err != nil {
		return err
	}
	if err := scale(len(c.Nodes()), 1); err != nil {
		return err
	}
	if err := c.AwaitServices(ctx); err != nil {
		return err
	}
	return forEach(ctx, c.Nodes(), c.awaitDNS)
}

// lendImage gives ToolsImage another name on every node.
func (c *Cluster) lendImage(ctx context.Context, name string) error {
	return forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
		return c.do(ctx, node, `ctr -n k8s.io images tag --force "$1" "$2"`, ToolsImage, name)
	})
}
