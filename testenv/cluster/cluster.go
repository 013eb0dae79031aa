// Package cluster runs a real kubeadm cluster in namespaces on one Linux machine, with real sshd, containerd, kubelets
// and kube-proxy, and measures what happens to its Service traffic. It needs root, but no Docker and no registry.
//
// Nodes are named cp1, cp2... (control plane), w1, w2... (workers) and g1 (a worker with a kernel of its own).
package cluster

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Kubernetes versions that the project is tested on.
const (
	OldestVersion  = "1.29.4"
	DefaultVersion = "1.33.4"
	NextVersion    = "1.34.3"
)

// Mode is a kube-proxy mode.
type Mode string

// IPVS needs a kernel that has it, as the guest's does.
const (
	IPTables Mode = "iptables"
	NFTables Mode = "nftables"
	IPVS     Mode = "ipvs"
)

func (m Mode) check() error {
	if !slices.Contains([]Mode{IPTables, NFTables, IPVS}, m) {
		return fmt.Errorf("unknown proxy mode %q: use iptables, nftables or ipvs", m)
	}
	return nil
}

// Backend is what a node's iptables commands write to.
type Backend string

// The two back ends of iptables.
const (
	NFT    Backend = "nft"
	Legacy Backend = "legacy"
)

func (b Backend) check() error {
	if b != NFT && b != Legacy {
		return fmt.Errorf("unknown iptables back end %q: use nft or legacy", b)
	}
	return nil
}

// Options describe a cluster. The zero value is DefaultVersion in iptables mode on nft, over IPv4,
// with cp1, w1 and w2.
type Options struct {
	Version       string
	Mode          Mode
	Backend       Backend
	Family        Family
	Hosts         map[string]Host // by node, also for one that joins later; the rest are Machine
	ControlPlanes int
	Workers       int       // negative for none
	Keep          bool      // the cluster outlives this process, for Attach, until Down
	Log           io.Writer `json:"-"` // progress; nil for none
}

func (o Options) withDefaults() (Options, error) {
	var err error
	o.Version, err = parseVersion(cmp.Or(o.Version, DefaultVersion))
	o.Mode, o.Backend = cmp.Or(o.Mode, IPTables), cmp.Or(o.Backend, NFT)
	o.ControlPlanes, o.Workers = cmp.Or(o.ControlPlanes, 1), max(0, cmp.Or(o.Workers, 2))
	o.Family = cmp.Or(o.Family, IPv4)
	if o.Log == nil {
		o.Log = io.Discard
	}
	if o.ControlPlanes < 1 || o.ControlPlanes > maxControlPlanes || o.Workers > maxWorkers {
		err = errors.Join(err, fmt.Errorf("a cluster has 1 to %d control-plane nodes and at most %d workers", maxControlPlanes, maxWorkers))
	}
	for node, host := range o.Hosts {
		err = errors.Join(err, host.check())
		if !namespacedNode.MatchString(node) {
			err = errors.Join(err, fmt.Errorf("%q cannot be given a kind of host: name a node such as cp1 or w2", node))
		}
	}
	return o, errors.Join(err, o.Mode.check(), o.Backend.check(), o.Family.check())
}

// state is what another process needs to attach. Version follows upgrades.
type state struct {
	Options
	Staged []string // versions whose images every node has
}

// Cluster is a running cluster. Its methods may be called concurrently.
type Cluster struct {
	// Client is the administrator's. It dials inside the lab network.
	Client kubernetes.Interface

	dir     string
	config  *rest.Config
	release func() error // ends a cluster that this process owns

	mu    sync.Mutex // guards state and the files that list the nodes
	state state
}

// Start installs what is missing and starts a cluster, after waiting for any other on this machine to end.
// The cluster is removed by Close or, unless opts.Keep is set, when this process ends in any way.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := Install(ctx, opts.Log, opts.Version); err != nil {
		return nil, err
	}
	c, keeper, err := startLab(ctx, opts)
	if err != nil {
		return nil, err
	}
	err = c.create(ctx)
	if err == nil {
		err = c.update(func(*state) {})
	}
	if err == nil && opts.Keep {
		_, err = io.WriteString(keeper, "stay\n")
		if err == nil {
			c.release = nil
		}
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// startLab starts the keeper: a process that holds the machine-wide lock, makes the lab's network, and removes
// everything when the returned pipe closes, as it does when this process dies.
func startLab(ctx context.Context, opts Options) (*Cluster, io.Writer, error) {
	held, err := lock(ctx, lockPath, func() {
		fmt.Fprintln(os.Stderr, "testenv: waiting for this machine's other cluster to end (`testenv down` ends it)")
	})
	if err != nil {
		return nil, nil, err
	}
	defer held.Close()
	var complaints strings.Builder
	keeper := script(context.WithoutCancel(ctx), "lab.sh", "keep")
	keeper.Env = append(keeper.Env, "LAB_FAMILY="+string(opts.Family))
	keeper.ExtraFiles = []*os.File{held}
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	keeper.Stderr = &complaints
	stdin, inErr := keeper.StdinPipe()
	stdout, outErr := keeper.StdoutPipe()
	if err := cmp.Or(inErr, outErr, keeper.Start()); err != nil {
		return nil, nil, err
	}
	c := &Cluster{dir: labDir(), state: state{Options: opts, Staged: []string{opts.Version}}}
	c.release = sync.OnceValue(func() error {
		stdin.Close()
		if err := keeper.Wait(); err != nil {
			return fmt.Errorf("lab.sh keep: %w\n%s", err, tail(complaints.String()))
		}
		return nil
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	if err == nil {
		err = c.writeSharedFiles()
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("making the lab: %w", err), c.Close())
	}
	return c, stdin, nil
}

// ErrNotRunning is what Attach returns when there is no cluster to attach to.
var ErrNotRunning = errors.New("no cluster is up: start one with `testenv up`")

// Attach returns the cluster that `testenv up`, or Start with Keep, left running. Close leaves it running.
func Attach() (*Cluster, error) {
	c := &Cluster{dir: labDir()}
	data, err := os.ReadFile(c.path("state.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotRunning
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &c.state); err != nil {
		return nil, fmt.Errorf("%s is damaged, run `testenv down`: %w", c.path("state.json"), err)
	}
	if !c.state.Keep || keeperPID() == 0 {
		return nil, ErrNotRunning
	}
	c.state.Log = io.Discard
	return c, c.connect()
}

// Close removes the cluster, unless it was attached to or started with Keep.
func (c *Cluster) Close() error {
	if c.release == nil {
		return nil
	}
	return c.release()
}

// Down removes this machine's cluster, whoever started it, or what is left of one.
func Down(ctx context.Context) error {
	if err := Supported(); err != nil {
		return err
	}
	if pid := keeperPID(); pid != 0 {
		if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
			return err
		}
		err := await(ctx, "the cluster to end", func(context.Context) error {
			if isKeeper(pid) {
				return fmt.Errorf("process %d is still removing it", pid)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	held, err := tryLock(lockPath)
	if errors.Is(err, errLocked) {
		return nil // a waiting Start has taken over, and sweeps before it builds
	}
	if err != nil {
		return err
	}
	defer held.Close()
	return run(script(ctx, "lab.sh", "down"))
}

// keeperPID is 0 when no keeper runs.
func keeperPID() int {
	text, _ := os.ReadFile(filepath.Join(labDir(), "keeper"))
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && isKeeper(pid) {
		return pid
	}
	return 0
}

func isKeeper(pid int) bool {
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.HasSuffix(string(cmdline), "/lab.sh\x00keep\x00")
}

func (c *Cluster) path(elements ...string) string {
	return filepath.Join(append([]string{c.dir}, elements...)...)
}

func (c *Cluster) current() state {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

func (c *Cluster) update(change func(*state)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.state)
	data, err := json.Marshal(c.state)
	if err != nil {
		return err
	}
	return writeFile(c.path("state.json"), data, 0o600)
}

// Options returns the cluster's options, with defaults filled in.
func (c *Cluster) Options() Options { return c.current().Options }

// Inventory is the path of an Ansible inventory of the nodes. It is rewritten when one joins or is removed.
func (c *Cluster) Inventory() string { return c.path("hosts.yaml") }

// Kubeconfig is the path of the administrator's kubeconfig. Its server can be reached only inside the lab.
func (c *Cluster) Kubeconfig() string { return c.path("admin.conf") }

// SSHKey is the path of the private key that every node admits for root.
func (c *Cluster) SSHKey() string { return c.path("id") }

// KnownHosts is the path of a known_hosts file of the nodes.
func (c *Cluster) KnownHosts() string { return c.path("known_hosts") }

// RESTConfig returns the configuration behind Client, for other kinds of client.
func (c *Cluster) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }

// Dial connects to an IP address from the operator's side of the lab network.
func (c *Cluster) Dial(ctx context.Context, protocol, address string) (net.Conn, error) {
	return lan.dial(ctx, protocol, address)
}

// Command returns a command that runs on the operator's side of the lab network, with this machine's files.
// Its Process is the program itself, so signals reach it, and it is killed if this process dies.
func (c *Cluster) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	wrapper := []string{"--pdeathsig", "KILL", "/usr/bin/nsenter", "--net=" + lan.path(), "--", name}
	cmd := exec.CommandContext(ctx, "/usr/bin/setpriv", append(wrapper, args...)...)
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// KubectlPath is the path of a kubectl of the cluster's version.
func (c *Cluster) KubectlPath() string { return Program(c.current().Version, "kubectl") }

// Kubectl runs kubectl as the administrator, with stdin as its input, and returns its output.
func (c *Cluster) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	cmd := c.Command(ctx, c.KubectlPath(), append([]string{"--kubeconfig", c.Kubeconfig(), "--cache-dir", c.path("kubectl")}, args...)...)
	cmd.Env = []string{"PATH=" + systemPath}
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}
