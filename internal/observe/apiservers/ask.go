package apiservers

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// serverName is in every API server's certificate, which its address need not be.
	serverName = "kubernetes.default.svc"
	patience   = 10 * time.Second
	askTimeout = 15 * time.Second
)

// Dial opens a TCP connection.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// NewRoutes returns the routes that use the credentials and the CA of config. fromNode may be nil.
func NewRoutes(config *rest.Config, fromNode Dial, log *slog.Logger) Routes {
	routes := Routes{Direct: asker(config, log)}
	if fromNode != nil && config.Transport == nil {
		tunnelled := rest.CopyConfig(config)
		tunnelled.Dial, tunnelled.Proxy = fromNode, http.ProxyURL(nil)
		routes.FromNode = asker(tunnelled, log)
	}
	routes.Endpoint = func(ctx context.Context) (string, error) {
		// client-go shares connections between clients, unless each has a Dial of its own.
		dial := config.Dial
		if dial == nil {
			dial = new(net.Dialer).DialContext
		}
		dialer := connrotation.NewDialer(dial)
		defer dialer.CloseAll()
		unshared := rest.CopyConfig(config)
		unshared.Dial = dialer.DialContext
		client, err := kube.NewClient(unshared, patience, log)
		if err != nil {
			return "", err
		}
		return client.Version(ctx)
	}
	return routes
}

func asker(config *rest.Config, log *slog.Logger) Ask {
	config = named(config)
	// Clients are kept, or a long wait for the control plane would pile up idle connections.
	var mutex sync.Mutex
	clients := map[string]kube.Client{}
	clientFor := func(address string) (kube.Client, error) {
		mutex.Lock()
		defer mutex.Unlock()
		if client, known := clients[address]; known {
			return client, nil
		}
		config.Host = "https://" + address
		client, err := kube.NewClient(config, patience, log)
		if err == nil {
			clients[address] = client
		}
		return client, err
	}
	return func(ctx context.Context, address string) (string, error) {
		client, err := clientFor(address)
		if err != nil {
			return "", err
		}
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		return client.Version(ctx)
	}
}

// named returns a copy of config that expects serverName. A custom transport brings its own TLS settings.
func named(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	switch transport := config.Transport.(type) {
	case nil:
		config.ServerName = serverName
	case *http.Transport:
		transport = transport.Clone()
		if transport.TLSClientConfig == nil {
			transport.TLSClientConfig = &tls.Config{}
		}
		transport.TLSClientConfig.ServerName = serverName
		config.Transport = transport
	}
	return config
}
