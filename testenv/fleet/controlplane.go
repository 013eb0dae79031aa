//go:build linux

package fleet

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kpmigrate/kpmigrate/internal/wait"
	"github.com/kpmigrate/kpmigrate/testenv"
)

//go:embed assets/cluster.yaml
var clusterObjects string

const (
	auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
 "rules": [{"level": "Metadata", "users": ["operator"]}]}`
	kubeconfig = `current-context: fleet
contexts: [{name: fleet, context: {cluster: fleet, user: fleet}}]
clusters: [{name: fleet, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: fleet, user: {client-certificate: %[2]s.pem, client-key: %[2]s.pem}}]
`
)

// program is where testenv.Install puts a Kubernetes binary.
func program(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("TESTENV_CACHE"), "/var/cache/kplab"), testenv.DefaultVersion, "bin", name)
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

// daemon starts a program that ends with the fleet, or with this process. If it ends first, so does the fleet.
func (f *Fleet) daemon(path string, args ...string) error {
	log, err := os.OpenFile(f.path("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(f.life, path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = f.dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	f.running.Go(func() {
		pinThread() // Pdeathsig follows the thread
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // the log has the cause
			f.end()
		}
	})
	return <-started
}

func (f *Fleet) startControlPlane(ctx context.Context) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	if f.ca, err = newAuthority(); err != nil {
		return err
	}
	etcd := "http://127.0.0.1:" + ports[0]
	f.server = "https://127.0.0.1:" + ports[2]
	errs := []error{os.WriteFile(f.path("ca.crt"), f.ca.pem, 0o600), os.WriteFile(f.path("audit.json"), []byte(auditPolicy), 0o600)}
	for _, user := range []string{"fleet", "operator"} {
		errs = append(errs, f.ca.issue(user, f.path(user+".pem")), os.WriteFile(f.path(user+".conf"), fmt.Appendf(nil, kubeconfig, f.server, user), 0o600))
	}
	err = errors.Join(append(errs,
		f.daemon("etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
			"--listen-peer-urls=http://127.0.0.1:"+ports[1]),
		f.daemon(program("kube-apiserver"), "--etcd-servers="+etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
			"--secure-port="+ports[2], "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/12",
			"--tls-cert-file=fleet.pem", "--tls-private-key-file=fleet.pem", "--client-ca-file=ca.crt", "--authorization-mode=RBAC",
			"--service-account-key-file=fleet.pem", "--service-account-signing-key-file=fleet.pem", "--service-account-issuer=fleet",
			"--allow-privileged", "--disable-admission-plugins=TaintNodesByCondition",
			"--audit-policy-file=audit.json", "--audit-log-path=audit.log", "--audit-log-maxsize=100000"),
	)...)
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", f.path("fleet.conf"))
	if err != nil {
		return err
	}
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	if f.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	return wait.Until(ctx, 5*time.Minute, tick, func(ctx context.Context) error {
		if f.life.Err() != nil {
			log, _ := os.ReadFile(f.path("log"))
			return fmt.Errorf("etcd or kube-apiserver ended:\n%s", log[max(0, len(log)-2000):])
		}
		if err := f.client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return wait.Pending(err)
		}
		return nil
	})
}

// install creates what kubeadm would have.
func (f *Fleet) install(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, f.Kubectl(), "--kubeconfig", f.path("fleet.conf"), "--cache-dir", f.path("kubectl"), "create", "--validate=false", "-f", "-")
	cmd.Stdin = strings.NewReader(strings.NewReplacer("$SERVER", f.server, "$CA", strconv.Quote(string(f.ca.pem)), "$VERSION", version).Replace(clusterObjects))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("creating kubeadm's objects: %w\n%s", err, out)
	}
	return nil
}

// Requests counts the requests made with Kubeconfig since Start, by verb and resource, from the API server's audit log.
func (f *Fleet) Requests() (map[string]int, error) {
	log, err := os.ReadFile(f.path("audit.log"))
	counts := map[string]int{}
	for line := range bytes.Lines(log) {
		var event struct {
			Verb      string
			ObjectRef struct{ Resource string }
		}
		if json.Unmarshal(line, &event) == nil { // the last line may be half written
			counts[event.Verb+" "+cmp.Or(event.ObjectRef.Resource, "other")]++
		}
	}
	return counts, err
}

// LargestObject returns the name and the size, as JSON, of the largest object of the kinds that a run can grow.
func (f *Fleet) LargestObject(ctx context.Context) (name string, size int, err error) {
	for _, path := range []string{
		"/api/v1/secrets", "/api/v1/configmaps", "/apis/apps/v1/daemonsets", "/apis/apps/v1/controllerrevisions",
		"/apis/coordination.k8s.io/v1/leases", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
	} {
		text, err := f.client.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(ctx)
		var list struct{ Items []json.RawMessage }
		if err := cmp.Or(err, json.Unmarshal(text, &list)); err != nil {
			return "", 0, err
		}
		for _, item := range list.Items {
			if object := (metav1.PartialObjectMetadata{}); len(item) > size && json.Unmarshal(item, &object) == nil {
				name, size = filepath.Base(path)+"/"+object.Name, len(item)
			}
		}
	}
	return name, size, nil
}
