package cluster

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/crypto/ssh"
	"sigs.k8s.io/yaml"
)

const (
	maxControlPlanes = 9
	maxWorkers       = 99
	firstNode        = "cp1"
	guestNode        = "g1"
)

// namespacedNode matches the name of any node but the guest.
var namespacedNode = regexp.MustCompile(`^(cp|w)[1-9][0-9]?$`)

func isControlPlane(node string) bool { return strings.HasPrefix(node, "cp") }

// octet numbers both the node's address and its pod subnet.
func octet(node string) int {
	kind := strings.TrimRight(node, "0123456789")
	number, _ := strconv.Atoi(node[len(kind):])
	return map[string]int{"cp": 10, "w": 20, "g": 200}[kind] + number
}

// Nodes returns the nodes' names, control plane first.
func (c *Cluster) Nodes() []string {
	entries, _ := os.ReadDir(c.path("nodes")) // none, once the cluster is gone
	var nodes []string
	for _, entry := range entries {
		nodes = append(nodes, entry.Name())
	}
	slices.SortFunc(nodes, func(a, b string) int { return octet(a) - octet(b) })
	return nodes
}

func (c *Cluster) checkNode(node string) error {
	if nodes := c.Nodes(); !slices.Contains(nodes, node) {
		return fmt.Errorf("there is no node %q: the nodes are %s", node, strings.Join(nodes, ", "))
	}
	return nil
}

// initPID returns the machine's ID for the node's process 1.
func (c *Cluster) initPID(node string) (int, error) { return c.recordedPID(node, "init") }

// recordedPID returns the machine's ID for a process whose status node-init.sh wrote to a file. The start time is
// checked, because a command that entered a reused ID would run on the machine itself.
func (c *Cluster) recordedPID(node, file string) (int, error) {
	recorded, err := readProcess(c.path("nodes", node, file))
	if err == nil {
		live, err := readProcess(fmt.Sprintf("/proc/%d/stat", recorded.PID))
		if err == nil && live.Process == recorded.Process {
			return live.PID, nil
		}
	}
	if err := c.checkNode(node); err != nil {
		return 0, err
	}
	return 0, fmt.Errorf("node %s is not running", node)
}

// NodeCommand returns a command that runs as root on a node. It has the machine's programs, whatever kind of host
// the node is. It does not depend on the node's sshd, except on the guest.
func (c *Cluster) NodeCommand(ctx context.Context, node, name string, args ...string) *exec.Cmd {
	if c.HostOf(node) == Machine {
		return c.HostCommand(ctx, node, name, args...)
	}
	return c.commandBeside(ctx, node, "tools", loginArgs(name, args))
}

// HostCommand is NodeCommand with the host's own programs alone, which is what kpmigrate has there.
func (c *Cluster) HostCommand(ctx context.Context, node, name string, args ...string) *exec.Cmd {
	argv := loginArgs(name, args)
	if node != guestNode {
		return c.commandBeside(ctx, node, "init", argv)
	}
	cmd := c.Command(ctx, "ssh", "-F", "none", "-i", c.SSHKey(), "-o", "UserKnownHostsFile="+c.KnownHosts(), "-o", "BatchMode=yes",
		"-o", "ConnectTimeout=30", "root@"+c.Address(node), shellquote.Join(argv...))
	cmd.Err = c.checkNode(node)
	return cmd
}

func loginArgs(name string, args []string) []string {
	return append([]string{"env", "-i", "PATH=" + systemPath, "HOME=/root", name}, args...)
}

// commandBeside returns a command that runs in the namespaces of one of the node's recorded processes.
func (c *Cluster) commandBeside(ctx context.Context, node, process string, argv []string) *exec.Cmd {
	pid, err := c.recordedPID(node, process)
	namespaces := []string{"-t", strconv.Itoa(pid), "-m", "-u", "-i", "-n", "-p", "-C", "--"}
	cmd := exec.CommandContext(ctx, "/usr/bin/nsenter", append(namespaces, argv...)...)
	cmd.Env = []string{"PATH=" + systemPath}
	cmd.WaitDelay = 5 * time.Second
	cmd.Err = err
	return cmd
}

// Run runs a shell script as root on a node, with args as $1, $2..., and returns its standard output.
// The script stops at the first command that fails.
func (c *Cluster) Run(ctx context.Context, node, script string, args ...string) (string, error) {
	out, err := output(c.NodeCommand(ctx, node, "sh", append([]string{"-ec", script, "sh"}, args...)...))
	if err != nil {
		err = fmt.Errorf("%s: %w", node, err)
	}
	return out, err
}

func (c *Cluster) do(ctx context.Context, node, script string, args ...string) error {
	_, err := c.Run(ctx, node, script, args...)
	return err
}

// WriteFile writes a file on a node, for root only, making its directory if need be.
func (c *Cluster) WriteFile(ctx context.Context, node, path, content string) error {
	// The dot keeps the kubelet from reading half a manifest.
	cmd := c.NodeCommand(ctx, node, "sh", "-ec", `d=$(dirname "$1"); mkdir -p "$d"; umask 077; cat >"$d/.new$$"; mv "$d/.new$$" "$1"`, "sh", path)
	cmd.Stdin = strings.NewReader(content)
	return run(cmd)
}

// writeKey writes a new private key and returns its public half as an authorized_keys line.
func writeKey(path string) (string, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return "", err
	}
	public, err := ssh.NewPublicKey(private.Public())
	if err != nil {
		return "", err
	}
	line := ssh.MarshalAuthorizedKey(public)
	return string(line), errors.Join(writeFile(path, pem.EncodeToMemory(block), 0o600), writeFile(path+".pub", line, 0o644))
}

// writeSharedFiles writes the operator's key, and what the nodes see in /opt/lab.
func (c *Cluster) writeSharedFiles() error {
	_, err := writeKey(c.SSHKey())
	for _, name := range []string{"services.sh", "nodeup.sh"} {
		err = errors.Join(err, writeFile(c.path("shared", name), asset(name), 0o644))
	}
	return err
}

// writeInventory writes the inventory and known_hosts of the nodes that exist now.
func (c *Cluster) writeInventory() error {
	type vars map[string]string
	type group struct {
		Vars     vars             `json:"vars,omitempty"`
		Hosts    map[string]vars  `json:"hosts,omitempty"`
		Children map[string]group `json:"children,omitempty"`
	}
	primary := c.Stacks()[0]
	c.mu.Lock()
	defer c.mu.Unlock()
	controlPlane, workers := map[string]vars{}, map[string]vars{}
	var knownHosts []byte
	for _, node := range c.Nodes() {
		line, err := os.ReadFile(c.path("nodes", node, "known_host"))
		if err != nil {
			continue // still being made; its maker calls this again
		}
		knownHosts = append(knownHosts, line...)
		hosts := workers
		if isControlPlane(node) {
			hosts = controlPlane
		}
		hosts[node] = vars{"ansible_host": primary.Address(node)}
	}
	inventory, err := yaml.Marshal(map[string]group{"all": {
		Vars: vars{
			"ansible_user":                 "root",
			"ansible_ssh_private_key_file": c.SSHKey(),
			"ansible_ssh_common_args":      shellquote.Join("-o", "UserKnownHostsFile="+c.KnownHosts()),
		},
		Children: map[string]group{"kube_control_plane": {Hosts: controlPlane}, "kube_node": {Hosts: workers}},
	}})
	if err != nil {
		return err
	}
	return errors.Join(writeFile(c.KnownHosts(), knownHosts, 0o644), writeFile(c.Inventory(), inventory, 0o644))
}

// addHost makes a machine that runs sshd and containerd, and has not joined yet.
func (c *Cluster) addHost(ctx context.Context, node string) error {
	if err := c.writeDisk(ctx, node); err != nil {
		return fmt.Errorf("writing the disk of %s: %w", node, err)
	}
	if err := c.writeInventory(); err != nil {
		return err
	}
	return c.boot(ctx, node)
}

func (c *Cluster) boot(ctx context.Context, node string) error {
	number := strconv.Itoa(octet(node))
	args := []string{"boot", node, number, string(c.Options().Family)}
	if node == guestNode {
		args = append([]string{"guest", node, number}, hiddenDirs()...)
	}
	if err := run(script(ctx, "lab.sh", args...)); err != nil {
		return err
	}
	err := await(ctx, node+" to boot", func(context.Context) error {
		log, err := os.ReadFile(c.path("nodes", node, "init.log"))
		if err == nil && !strings.Contains(string(log), "booted") {
			return fmt.Errorf("its console says: %s", tail(string(log)))
		}
		return err
	})
	if err != nil {
		return err
	}
	return await(ctx, "containerd on "+node, func(ctx context.Context) error { return c.do(ctx, node, "test -S /run/containerd/containerd.sock") })
}

// ToolsImage is on every node. It has a shell, iptables, nft and conntrack, where the proxy's image has no shell.
const ToolsImage = "example.test/tools:1"

func (c *Cluster) loadImages(ctx context.Context, node string, versions ...string) error {
	images := []string{"busybox", "tools", "kube-proxy"}
	if isControlPlane(node) {
		images = append(images, "coredns", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
	}
	var archives []string
	for _, version := range versions {
		for _, image := range images {
			archives = append(archives, "/opt/kubernetes/"+imageDir(version)+"/"+image+".tar")
		}
	}
	return c.do(ctx, node, `for archive; do ctr -n k8s.io images import "$archive"; done`, archives...)
}
