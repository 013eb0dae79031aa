package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// The pod-backed Service default/web, which every cluster starts with. Stacks has its IPv6 address.
const (
	WebClusterIP = "10.96.0.80"
	WebNodePort  = 30080
)

// KubeadmConfig is the file on cp1 that the cluster was made from.
const KubeadmConfig = "/root/kubeadm.yaml"

const bootstrapToken = "abcdef.0123456789abcdef"

func (o Options) apiEndpoint() string { return hostPort(o.Family.stacks()[0].Address(firstNode), 6443) }

func kubeadmConfig(opts Options) string {
	// A lone control plane needs no election. Several get time to spare, since a starved leader exits.
	election := map[string]string{"leader-elect": "false"}
	if opts.ControlPlanes > 1 {
		election = map[string]string{"leader-elect-lease-duration": "40s", "leader-elect-renew-deadline": "30s", "leader-elect-retry-period": "4s"}
	}
	api := "v1beta3"
	args, _ := json.Marshal(election)
	if version.MustParse(opts.Version).Minor() >= 31 {
		var list []map[string]string
		for _, name := range slices.Sorted(maps.Keys(election)) {
			list = append(list, map[string]string{"name": name, "value": election[name]})
		}
		api = "v1beta4"
		args, _ = json.Marshal(list)
	}
	stacks := opts.Family.stacks()
	var pods, services []string
	for _, stack := range stacks {
		pods = append(pods, stack.Pods)
		services = append(services, stack.Services)
	}
	return render("kubeadm.yaml.tmpl", map[string]string{
		"API":      api,
		"Election": string(args),
		"Endpoint": opts.apiEndpoint(),
		"Etcd":     hostPort(stacks[0].Gateway, 2379),
		"Mode":     string(opts.Mode),
		"Pods":     strings.Join(pods, ","),
		"Services": strings.Join(services, ","),
		"Token":    bootstrapToken,
		"Version":  opts.Version,
	})
}

func forEach(ctx context.Context, nodes []string, do func(ctx context.Context, node string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range nodes {
		group.Go(func() error { return do(ctx, node) })
	}
	return group.Wait()
}

func (c *Cluster) create(ctx context.Context) error {
	opts, began := c.Options(), time.Now()
	progress := func(what string) { fmt.Fprintf(opts.Log, "%5.1fs  %s\n", time.Since(began).Seconds(), what) }
	var nodes []string
	for i := range opts.ControlPlanes {
		nodes = append(nodes, fmt.Sprint("cp", i+1))
	}
	for i := range opts.Workers {
		nodes = append(nodes, fmt.Sprint("w", i+1))
	}
	initialised := make(chan struct{})
	err := forEach(ctx, nodes, func(ctx context.Context, node string) error {
		if err := c.provision(ctx, node); err != nil {
			return err
		}
		progress(node + " has booted")
		if node == firstNode {
			if err := c.initialise(ctx); err != nil {
				return err
			}
			close(initialised)
		} else {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-initialised:
			}
			if err := c.join(ctx, node); err != nil {
				return err
			}
		}
		defer progress(node + " has joined")
		return c.awaitReady(ctx, node)
	})
	if err != nil {
		return err
	}
	web := render("web.yaml.tmpl", struct {
		Replicas int
		Stacks   []Stack
	}{len(nodes), c.Stacks()})
	dns := render("dns.yaml.tmpl", c.Stacks())
	if _, err := c.Kubectl(ctx, web+"---\n"+dns, "create", "-f", "-"); err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "", "rollout", "status", "deployment/web", "--timeout", patience.String()); err != nil {
		return err
	}
	if err := c.AwaitServices(ctx); err != nil {
		return err
	}
	if err := forEach(ctx, nodes, c.awaitDNS); err != nil {
		return err
	}
	progress("Services answer on every node")
	return nil
}

func (c *Cluster) provision(ctx context.Context, node string) error {
	if err := c.addHost(ctx, node); err != nil {
		return err
	}
	return c.loadImages(ctx, node, c.current().Staged...)
}

func (c *Cluster) initialise(ctx context.Context) error {
	if err := c.WriteFile(ctx, firstNode, KubeadmConfig, kubeadmConfig(c.Options())); err != nil {
		return err
	}
	// The preflight checks would judge the machine, and before 1.31 need crictl.
	if err := c.kubeadm(ctx, firstNode, "init", "--config", KubeadmConfig, "--skip-phases=preflight,addon/coredns"); err != nil {
		return err
	}
	admin, err := c.Run(ctx, firstNode, "cat /etc/kubernetes/admin.conf")
	if err != nil {
		return err
	}
	if err := writeFile(c.Kubeconfig(), []byte(admin), 0o600); err != nil {
		return err
	}
	return c.connect()
}

// kubeadm adds the kubelet's log to a failure, since the cause is usually there and the node will soon be gone.
func (c *Cluster) kubeadm(ctx context.Context, node string, args ...string) error {
	bounded, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	err := c.do(bounded, node, `kubeadm "$@"`, args...)
	if err != nil {
		log, _ := os.ReadFile(c.path("nodes", node, "upper/var/log/kubelet.log"))
		return fmt.Errorf("%w\nthe kubelet's log ends:\n%s", err, tail(string(log)))
	}
	return nil
}

func (c *Cluster) connect() error {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	if err != nil {
		return err
	}
	config.Dial = lan.dial
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	c.config = config
	c.Client, err = kubernetes.NewForConfig(config)
	return err
}

func (c *Cluster) join(ctx context.Context, node string) error {
	args := []string{"join", c.Options().apiEndpoint(), "--token", bootstrapToken, "--discovery-token-unsafe-skip-ca-verification", "--ignore-preflight-errors=all"}
	if isControlPlane(node) {
		args = append(args, "--control-plane", "--skip-phases=preflight")
		for _, name := range []string{"ca.crt", "ca.key", "sa.pub", "sa.key", "front-proxy-ca.crt", "front-proxy-ca.key"} {
			path := "/etc/kubernetes/pki/" + name
			content, err := c.Run(ctx, firstNode, `cat "$1"`, path)
			if err == nil {
				err = c.WriteFile(ctx, node, path, content)
			}
			if err != nil {
				return err
			}
		}
	}
	// kubeadm would wait for this too, but in steps of five seconds.
	err := await(ctx, "the bootstrap token to be signed", func(ctx context.Context) error {
		info, err := c.Client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{})
		if err == nil && info.Data["jws-kubeconfig-"+bootstrapToken[:6]] == "" {
			return errors.New("cluster-info has no signature")
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.kubeadm(ctx, node, args...)
}

// awaitReady waits until pods can be scheduled on the node.
func (c *Cluster) awaitReady(ctx context.Context, name string) error {
	return await(ctx, name+" to be Ready", func(ctx context.Context) error {
		node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, taint := range node.Spec.Taints {
			if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
				return fmt.Errorf("it has the taint %s", taint.Key)
			}
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("its conditions are %v", node.Status.Conditions)
	})
}

// AwaitServices waits until the Service default/web answers on each of the nodes, or on all if none is named.
func (c *Cluster) AwaitServices(ctx context.Context, nodes ...string) error {
	return forEach(ctx, c.orAll(nodes), func(ctx context.Context, node string) error {
		return await(ctx, "Services on "+node, func(ctx context.Context) error {
			if node == guestNode {
				return c.do(ctx, node, `curl -fsSm3 "$1"`, WebClusterIP)
			}
			return c.requestWeb(ctx, node)
		})
	})
}

// requestWeb asks once in each of the cluster's IP versions.
func (c *Cluster) requestWeb(ctx context.Context, node string) error {
	var errs []error
	for _, stack := range c.Stacks() {
		errs = append(errs, stack.requestWeb(ctx, node))
	}
	return errors.Join(errs...)
}

func (s Stack) requestWeb(ctx context.Context, node string) error {
	return get(ctx, network(node).httpClient(), "http://"+hostPort(s.WebClusterIP, 80), io.Discard)
}

func (c *Cluster) orAll(nodes []string) []string {
	if len(nodes) == 0 {
		return c.Nodes()
	}
	return nodes
}

// Join boots a new worker, joins it with kubeadm, adds it to the inventory and returns its name once it is Ready.
// It does not wait for a proxy, since the node may be meant to have none.
func (c *Cluster) Join(ctx context.Context) (string, error) {
	for i := range maxWorkers {
		node := fmt.Sprint("w", i+1)
		if err := c.joinAs(ctx, node); !errors.Is(err, errNameTaken) {
			return node, err
		}
	}
	return "", fmt.Errorf("the lab has room for %d workers", maxWorkers)
}

var errNameTaken = errors.New("the node exists already")

func (c *Cluster) joinAs(ctx context.Context, node string) error {
	err := os.Mkdir(c.path("nodes", node), 0o755)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w", node, errNameTaken)
	}
	for _, step := range []func(context.Context, string) error{c.provision, c.join, c.awaitReady} {
		if err == nil {
			err = step(ctx, node)
		}
	}
	if err != nil {
		return errors.Join(err, c.Remove(context.WithoutCancel(ctx), node))
	}
	return nil
}

// Remove destroys a worker, deletes its Node and pods, and takes it out of the inventory.
func (c *Cluster) Remove(ctx context.Context, node string) error {
	if isControlPlane(node) {
		return fmt.Errorf("%s is a control-plane node: only workers can be removed", node)
	}
	if err := c.discard(ctx, node); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := ignoreNotFound(c.Client.CoreV1().Nodes().Delete(ctx, node, metav1.DeleteOptions{})); err != nil {
		return err
	}
	pods, err := c.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		err = errors.Join(err, ignoreNotFound(c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))))
	}
	return err
}

// discard undoes addHost.
func (c *Cluster) discard(ctx context.Context, node string) error {
	if err := c.PowerOff(ctx, node); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(c.path("nodes", node)), c.writeInventory())
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
