package apiservers

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// serverName is in every API server's certificate, which its address need not be.
	serverName = "kubernetes.default.svc"
	patience   = 10 * time.Second
	askTimeout = 15 * time.Second
)

// Asker returns a function that asks the API server at host:port for its version, by the route and with the
// credentials and CA of config.
func Asker(config *rest.Config, log *slog.Logger) func(ctx context.Context, address string) (string, error) {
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
