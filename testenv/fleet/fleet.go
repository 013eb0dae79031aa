//go:build linux

// Package fleet is a large cluster on one machine: up to 5,000 hosts that speak SSH on loopback, with their Nodes and
// Pods on a real kube-apiserver and etcd. It plays the kubelets, the DaemonSet controller and the token controller
// itself, at a cost per change that does not grow with the cluster.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/testenv/controlplane"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const (
	maxHosts = 5000
	// writers bounds the fleet's own requests in flight.
	writers  = 16
	patience = 30 * time.Minute
	tick     = 100 * time.Millisecond
	// User logs in to every host, and has passwordless sudo.
	User = "ops"
)

// Options describe a fleet. It starts as kubeadm leaves a cluster, with kube-proxy as a DaemonSet.
type Options struct {
	Hosts int
	// Services are spread over the API and, after UseOpenSSH, each host's rules. DNS and a NodePort come on top.
	Services int
	Lag      machine.Lag
}

// Fleet is a running fleet.
type Fleet struct {
	options    Options
	dir        string
	plane      *controlplane.Plane
	client     kubernetes.Interface
	operator   ssh.Signer
	hosts      []*host
	byName     map[string]*host
	born       time.Time
	conditions atomic.Pointer[Conditions]

	pods, daemonSets, configMaps cache.Store
	templates                    atomic.Pointer[[]template]
	turns                        chan struct{} // one for each host that may call the API
	lastFault                    atomic.Pointer[error]
	questions                    atomic.Int64

	shells struct {
		sync.Mutex
		now  map[string]bool
		most int
	}

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// Start returns once every host's proxy is ready. It needs what testenv needs, but can run beside a testenv cluster.
func Start(ctx context.Context, options Options) (*Fleet, error) {
	if options.Hosts < 1 || options.Hosts > maxHosts {
		return nil, fmt.Errorf("a fleet has 1 to %d hosts, not %d", maxHosts, options.Hosts)
	}
	dir, err := os.MkdirTemp("", "fleet")
	if err != nil {
		return nil, err
	}
	f := &Fleet{options: options, dir: dir, byName: map[string]*host{}, born: time.Now(), turns: make(chan struct{}, writers)}
	f.life, f.end = context.WithCancel(context.WithoutCancel(ctx))
	f.shells.now = map[string]bool{}
	f.Set(Conditions{})
	f.templates.Store(new([]template))
	for _, step := range []func(context.Context) error{
		f.startControlPlane, f.install, f.addServices, f.addHosts, f.writeAccess, f.startControllers, f.Settle,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	return f, nil
}

// Close ends every process and removes every file of the fleet.
func (f *Fleet) Close() error {
	f.end()
	f.running.Wait()
	err := os.RemoveAll(f.dir)
	if f.plane != nil {
		err = errors.Join(err, f.plane.Close())
	}
	return err
}

func (f *Fleet) path(name string) string { return filepath.Join(f.dir, name) }

// Inventory is the path of an Ansible inventory, which also names the key and the known_hosts file.
func (f *Fleet) Inventory() string { return f.path("hosts.yaml") }

// Kubeconfig is the path of an administrator's kubeconfig. Requests counts its use.
func (f *Fleet) Kubeconfig() string { return f.plane.Kubeconfig(controlplane.Operator) }

// DistantKubeconfig is Kubeconfig over a link with the latency of the Conditions.
func (f *Fleet) DistantKubeconfig() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	f.accept(listener, func(conn net.Conn) { f.relayToAPI(delay(conn, f.conditions.Load().Latency/2)) })
	near, err := os.ReadFile(f.Kubeconfig())
	far := strings.ReplaceAll(string(near), f.apiAddress(), listener.Addr().String())
	path := f.Kubeconfig() + ".distant" // beside it, since it names its keys by relative paths
	return path, cmp.Or(err, os.WriteFile(path, []byte(far), 0o600))
}

// Kubectl is the path of a kubectl of the fleet's version.
func (*Fleet) Kubectl() string { return controlplane.Program("kubectl") }

// Login is what a client needs to reach one host as User.
type Login struct {
	Name, Address string
	Key           ssh.Signer
	HostKey       ssh.PublicKey
}

// Logins lists the hosts in the inventory's order.
func (f *Fleet) Logins() []Login {
	logins := make([]Login, len(f.hosts))
	for i, h := range f.hosts {
		logins[i] = Login{h.name, h.address.String(), f.operator, h.key.PublicKey()}
	}
	return logins
}

func (f *Fleet) addHosts(ctx context.Context) (err error) {
	var private []byte
	f.operator, private, err = newSSHKey()
	if err != nil {
		return err
	}
	if err := os.WriteFile(f.path("id"), private, 0o600); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := range f.options.Hosts {
		h := f.newHost(fmt.Sprintf("n%04d", i+1))
		f.hosts, f.byName[h.name] = append(f.hosts, h), h
		group.Go(func() error {
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 77, byte(i/250), byte(i%250+1))})
			if err != nil {
				return err
			}
			h.address = listener.Addr().(*net.TCPAddr)
			return cmp.Or(h.listen(listener), h.register(ctx))
		})
	}
	return group.Wait()
}

func (f *Fleet) writeAccess(context.Context) error {
	var inventory, known strings.Builder
	fmt.Fprintf(&inventory, `all:
  vars:
    ansible_user: %s
    ansible_become: true
    ansible_python_interpreter: /usr/bin/python3
    ansible_ssh_private_key_file: %s
    ansible_ssh_common_args: -F /dev/null -o UserKnownHostsFile=%s
  children:
    kube_node:
      hosts:
`, User, f.path("id"), f.path("known_hosts"))
	for _, h := range f.hosts {
		fmt.Fprintf(&inventory, "        %s: {ansible_host: %s, ansible_port: %d}\n", h.name, h.address.IP, h.address.Port)
		fmt.Fprintln(&known, knownhosts.Line([]string{h.address.String()}, h.key.PublicKey()))
	}
	return errors.Join(os.WriteFile(f.Inventory(), []byte(inventory.String()), 0o600), os.WriteFile(f.path("known_hosts"), []byte(known.String()), 0o600))
}

// Settle waits until every host runs one synced proxy, and the API shows it as ready.
func (f *Fleet) Settle(ctx context.Context) error {
	left := f.hosts
	return wait.Until(ctx, patience, tick, func(context.Context) error {
		for ; len(left) > 0; left = left[1:] {
			if !left[0].settled() {
				return wait.Pendingf("%s has no ready proxy; the fleet's last failed request: %v", left[0].name, *cmp.Or(f.lastFault.Load(), new(error)))
			}
		}
		return nil
	})
}

// Census is what the simulated hosts have been through.
type Census struct {
	Static, DaemonSet        int // proxies that run now
	Starts                   int // of proxies, the first included
	Overlaps                 int // hosts that ever ran two at once
	Fallbacks                int // proxies that a watchdog started while the tool was held up
	Logins                   int
	ShellPods, MostShellPods int // of --via-pods: now, and at once
	// RoundTrips is the most that one connection needed between its login and its last answer. Only connections with
	// Latency are counted.
	RoundTrips int
	// Questions are those that reached the OpenSSH hosts' DNS. A probe asks 16 only if it gets answers, and where it gets
	// none it blames the back end, so nothing else shows that it has been waiting.
	Questions int
}

// Census counts since Start.
func (f *Fleet) Census() (c Census) {
	for _, h := range f.hosts {
		h.count(&c)
	}
	c.Questions = int(f.questions.Load())
	f.shells.Lock()
	defer f.shells.Unlock()
	c.ShellPods, c.MostShellPods = len(f.shells.now), f.shells.most
	return c
}

// failed notes an error of the fleet's own controllers, which try again.
func (f *Fleet) failed(err error) bool {
	if err != nil {
		f.lastFault.Store(&err)
	}
	return err != nil
}
