package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // kubeconfigs that kubectl accepts
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Kubeconfig loads a kubeconfig as kubectl does, and names the context that it used. It returns nil when there is none at all.
func Kubeconfig(path, contextName string) (client *rest.Config, usedContext string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = path, nil
	config, err := rules.Load()
	if err != nil {
		return nil, "", fmt.Errorf("read the kubeconfig: %w", err)
	}
	if len(config.Clusters) == 0 && path == "" && contextName == "" {
		if inCluster, err := rest.InClusterConfig(); err == nil {
			return inCluster, "", nil
		}
		return nil, "", nil
	}
	client, err = clientcmd.NewNonInteractiveClientConfig(*config, contextName, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if err != nil {
		return nil, "", fmt.Errorf("the kubeconfig %s is of no use: %w; choose with --context, or pass --api-via-ssh", rules.GetDefaultFilename(), err)
	}
	return client, cmp.Or(contextName, config.CurrentContext), nil
}

// Forwarder is a remote.Connection that can open TCP connections from its host.
type Forwarder interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

func adminKubeconfigs() []string {
	return []string{"/etc/kubernetes/admin.conf", "/etc/rancher/rke2/rke2.yaml", "/etc/rancher/k3s/k3s.yaml", "/var/lib/k0s/pki/admin.conf"}
}

// ThroughSSH reads the admin kubeconfig from a control-plane host, and reaches the API through that host.
func (h *Hosts) ThroughSSH(ctx context.Context, hosts []inventory.Host, forks int) (*rest.Config, error) {
	likely := slices.DeleteFunc(slices.Clone(hosts), func(host inventory.Host) bool { return !host.ControlPlaneHint })
	others := slices.DeleteFunc(slices.Clone(hosts), func(host inventory.Host) bool { return host.ControlPlaneHint || host.Auxiliary })
	// Other hosts are asked only when the groups do not tell, since each try is a login.
	batches := slices.Chunk(likely, 1)
	if len(likely) == 0 {
		batches = slices.Chunk(others, forks)
	}
	var failures []error
	for batch := range batches {
		configs, errs := make([]*rest.Config, len(batch)), make([]error, len(batch))
		var group sync.WaitGroup
		for i, host := range batch {
			group.Go(func() {
				h.Visit(host, func(runner remote.Runner) { configs[i], errs[i] = readAdminConfig(ctx, runner) })
			})
		}
		group.Wait()
		for i, config := range configs {
			if config != nil {
				connection, _ := h.borrow(batch[i]) // kept until Close
				if tunnel, forwards := connection.(Forwarder); forwards {
					config.Dial, config.Proxy = tunnel.DialContext, http.ProxyURL(nil)
				}
				return config, nil
			}
			if errs[i] != nil && len(failures) < 3 {
				failures = append(failures, fmt.Errorf("%s: %w", batch[i].Name, errs[i]))
			}
		}
	}
	summary := errors.New("there is no kubeconfig here: pass --kubeconfig FILE. No control-plane host gave us its own either")
	return nil, errors.Join(append([]error{summary}, failures...)...)
}

func readAdminConfig(ctx context.Context, host remote.Runner) (*rest.Config, error) {
	files, err := hostscript.Read(ctx, host, adminKubeconfigs()...)
	if err != nil {
		return nil, err
	}
	for _, path := range adminKubeconfigs() {
		if len(files[path]) == 0 {
			continue
		}
		config, err := clientcmd.Load(files[path])
		if err != nil {
			return nil, fmt.Errorf("%s is not a kubeconfig", path) // the parser's message could quote a key
		}
		// A file from a host must not run a program, or name a file, on the operator's machine.
		for name, user := range config.AuthInfos {
			config.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: user.ClientCertificateData, ClientKeyData: user.ClientKeyData, Token: user.Token}
		}
		for _, cluster := range config.Clusters {
			cluster.CertificateAuthority, cluster.ProxyURL = "", ""
		}
		return clientcmd.NewDefaultClientConfig(*config, nil).ClientConfig()
	}
	return nil, fmt.Errorf("it has no %s that we may read; pass --become if we are not root there", adminKubeconfigs()[0])
}
