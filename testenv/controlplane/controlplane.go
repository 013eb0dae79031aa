//go:build linux

// Package controlplane runs a real etcd and kube-apiserver on loopback, with no nodes, for tests.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const kubeconfig = `current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: test, user: {client-certificate: %[2]s.pem, client-key: %[2]s.pem}}]
`

// The two administrators. An audit policy can tell the tool's requests from the test's own by their names.
const (
	Admin    = "admin"
	Operator = "operator"
)

// Plane is a running control plane.
type Plane struct {
	CA     *Authority
	Config *rest.Config // Admin's
	// Life ends with Close, or as soon as one of the programs does.
	Life context.Context

	dir     string
	end     context.CancelFunc
	running sync.WaitGroup
}

// Start installs what is missing, and returns once the API server is ready. The flags are added to the server's own.
func Start(ctx context.Context, flags ...string) (*Plane, error) {
	if err := cluster.Install(ctx, os.Stderr, cluster.DefaultVersion); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "controlplane")
	if err != nil {
		return nil, err
	}
	p := &Plane{dir: dir}
	p.Life, p.end = context.WithCancel(context.WithoutCancel(ctx))
	err = p.start(flags)
	if err == nil {
		err = p.awaitReady(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Close ends every process and removes every file.
func (p *Plane) Close() error {
	p.end()
	p.running.Wait()
	return os.RemoveAll(p.dir)
}

// Kubeconfig is the path of Admin's or Operator's kubeconfig.
func (p *Plane) Kubeconfig(user string) string { return p.path(user + ".conf") }

// StartControllers adds the scheduler, and a controller manager that runs the named controllers.
func (p *Plane) StartControllers(names string) error {
	common := []string{"--kubeconfig=" + p.Kubeconfig(Admin), "--leader-elect=false", "--secure-port=0"}
	return errors.Join(
		p.daemon(Program("kube-scheduler"), common...),
		p.daemon(Program("kube-controller-manager"), append(common, "--controllers="+names, "--service-account-private-key-file="+Admin+".pem")...),
	)
}

// Program is the path of a Kubernetes binary of the control plane's version.
func Program(name string) string { return cluster.Program(cluster.DefaultVersion, name) }

func (p *Plane) path(name string) string { return filepath.Join(p.dir, name) }

func (p *Plane) start(flags []string) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	p.CA, err = newAuthority()
	if err != nil {
		return err
	}
	etcd, server := "http://127.0.0.1:"+ports[0], "https://127.0.0.1:"+ports[2]
	errs := []error{p.CA.save(p.path("ca.crt"), p.path("ca.key"))}
	for _, user := range []string{Admin, Operator} {
		errs = append(errs, p.CA.issue(user, p.path(user+".pem")), os.WriteFile(p.Kubeconfig(user), fmt.Appendf(nil, kubeconfig, server, user), 0o600))
	}
	const pair = Admin + ".pem"
	err = errors.Join(append(errs,
		p.daemon("etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
			"--listen-peer-urls=http://127.0.0.1:"+ports[1]),
		p.daemon(Program("kube-apiserver"), append([]string{
			"--etcd-servers=" + etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + ports[2],
			"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/12", "--allow-privileged",
			"--tls-cert-file=" + pair, "--tls-private-key-file=" + pair, "--client-ca-file=ca.crt", "--authorization-mode=RBAC",
			"--service-account-key-file=" + pair, "--service-account-signing-key-file=" + pair, "--service-account-issuer=test",
		}, flags...)...),
	)...)
	if err == nil {
		p.Config, err = clientcmd.BuildConfigFromFlags("", p.Kubeconfig(Admin))
	}
	return err
}

func (p *Plane) awaitReady(ctx context.Context) error {
	client, err := discovery.NewDiscoveryClientForConfig(p.Config)
	if err != nil {
		return err
	}
	return wait.Until(ctx, 5*time.Minute, 200*time.Millisecond, func(ctx context.Context) error {
		if p.Life.Err() != nil {
			log, _ := os.ReadFile(p.path("log"))
			return fmt.Errorf("etcd or kube-apiserver ended:\n%s", log[max(0, len(log)-2000):])
		}
		if err := client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return wait.Pending(err)
		}
		return nil
	})
}

// daemon starts a program that ends with the control plane, or with this process.
func (p *Plane) daemon(path string, args ...string) error {
	log, err := os.OpenFile(p.path("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(p.Life, path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	p.running.Go(func() {
		runtime.LockOSThread() // Pdeathsig follows the thread
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the log has the cause
			p.end()
		}
	})
	return <-started
}

func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
