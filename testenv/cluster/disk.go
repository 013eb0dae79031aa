package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// hiddenDirs start empty on a node, whatever the root file system beneath has in them.
func hiddenDirs() []string {
	return []string{
		"etc/cni", "etc/containerd", "etc/kubernetes", "etc/profile.d", "etc/ssh", "etc/sudoers.d", "etc/systemd", "etc/update-motd.d",
		"home", "opt", "root", "tmp", "usr/local", "var/lib/cni", "var/lib/kube-proxy", "var/log", "var/tmp",
	}
}

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "registry.k8s.io/pause:3.10"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  cni.bin_dir = "/usr/lib/cni"
  registry.config_path = "/etc/containerd/certs.d"
`

func sshdConfig(host Host) string {
	config := "HostKey /etc/ssh/lab_key\nPermitRootLogin prohibit-password\nSubsystem sftp internal-sftp\n"
	// PAM's files are written by install scripts, which have run on the machine alone.
	if host == Machine {
		config += "UsePAM yes\n"
	}
	return config
}

func cniConfig(node string, stacks []Stack) string {
	var ranges, routes []string
	for _, stack := range stacks {
		subnet := fmt.Sprintf(stack.podsFormat, octet(node))
		ranges = append(ranges, fmt.Sprintf(`[{"subnet":%q}]`, subnet))
		routes = append(routes, fmt.Sprintf(`{"dst":%q}`, stack.everywhere))
	}
	return fmt.Sprintf(`{"cniVersion":"0.4.0","name":"lab","plugins":[
  {"type":"ptp","ipam":{"type":"host-local","ranges":[%s],"routes":[%s]}},
  {"type":"portmap","capabilities":{"portMappings":true}}]}
`, strings.Join(ranges, ","), strings.Join(routes, ","))
}

// kubeletDefaults names the node's addresses where there are two, since a kubelet finds only one by itself.
func kubeletDefaults(node string, stacks []Stack) string {
	if len(stacks) == 1 {
		return "KUBELET_EXTRA_ARGS=\n"
	}
	return fmt.Sprintf("KUBELET_EXTRA_ARGS=--node-ip=%s,%s\n", stacks[0].Address(node), stacks[1].Address(node))
}

// iptablesLinks maps the links that choose a back end to their targets.
func iptablesLinks(backend Backend) map[string]string {
	links := map[string]string{}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, verb := range []string{"", "-save", "-restore"} {
			links["/etc/alternatives/"+family+verb] = fmt.Sprintf("/usr/sbin/%s-%s%s", family, backend, verb)
		}
	}
	return links
}

// nodeBinary is where a node sees a cached Kubernetes program.
func nodeBinary(version, name string) string { return "/opt/kubernetes/" + version + "/bin/" + name }

// writeDisk makes a new node's disk. That is an overlay: "lower" links to the root file system of its kind of host,
// and "upper" holds what sets the node apart.
func (c *Cluster) writeDisk(ctx context.Context, node string) error {
	root, err := HostRoot(ctx, c.Options().Log, c.HostOf(node))
	if err != nil {
		return err
	}
	upper := c.path("nodes", node, "upper")
	if err := hideDirs(upper); err != nil {
		return err
	}
	return errors.Join(
		os.Symlink(root, c.path("nodes", node, "lower")),
		c.writeNodeFiles(node, upper),
		c.writeNodeLinks(upper),
		c.writeHostKey(node, upper),
	)
}

func hideDirs(upper string) error {
	var errs []error
	for _, dir := range hiddenDirs() {
		dir = filepath.Join(upper, dir)
		errs = append(errs, os.MkdirAll(dir, 0o755))
		errs = append(errs, unix.Setxattr(dir, "trusted.overlay.opaque", []byte("y"), 0))
	}
	for dir, mode := range map[string]uint32{"tmp": 0o1777, "var/tmp": 0o1777, "root": 0o700} {
		errs = append(errs, unix.Chmod(filepath.Join(upper, dir), mode))
	}
	return errors.Join(errs...)
}

func (c *Cluster) writeNodeFiles(node, upper string) error {
	operatorKey, err := os.ReadFile(c.SSHKey() + ".pub")
	if err != nil {
		return err
	}
	machineID := make([]byte, 16)
	rand.Read(machineID)
	files := map[string]string{
		"etc/bash.bashrc":               "",
		"etc/cni/net.d/10-lab.conflist": cniConfig(node, c.Stacks()),
		"etc/containerd/config.toml":    containerdConfig,
		"etc/default/kubelet":           kubeletDefaults(node, c.Stacks()),
		"etc/environment":               "",
		"etc/hostname":                  node + "\n",
		"etc/hosts":                     fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", c.Address(node), node),
		"etc/machine-id":                fmt.Sprintf("%x\n", machineID),
		"etc/profile":                   "export PATH=" + systemPath + "\n",
		"etc/resolv.conf":               "",
		"etc/ssh/sshd_config":           sshdConfig(c.HostOf(node)),
		"root/.ssh/authorized_keys":     string(operatorKey),
	}
	var errs []error
	for path, content := range files {
		errs = append(errs, writeFile(filepath.Join(upper, path), []byte(content), 0o644))
	}
	return errors.Join(errs...)
}

func (c *Cluster) writeNodeLinks(upper string) error {
	opts := c.Options()
	links := iptablesLinks(opts.Backend)
	for _, name := range []string{"kubeadm", "kubectl", "kubelet"} {
		links["/usr/local/bin/"+name] = nodeBinary(opts.Version, name)
	}
	var errs []error
	for path, target := range links {
		link := filepath.Join(upper, path)
		errs = append(errs, os.MkdirAll(filepath.Dir(link), 0o755))
		errs = append(errs, os.Symlink(target, link))
	}
	return errors.Join(errs...)
}

func (c *Cluster) writeHostKey(node, upper string) error {
	public, err := writeKey(filepath.Join(upper, "etc/ssh/lab_key"))
	if err != nil {
		return err
	}
	return writeFile(c.path("nodes", node, "known_host"), []byte(c.Address(node)+" "+public), 0o644)
}
