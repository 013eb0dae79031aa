package apiservers

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// serveVersion returns the address and CA of a server whose certificate has one name, and not its address.
func serveVersion(t *testing.T, name, version string) (address string, ca []byte) {
	ca, key, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(ca, key)
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/version", r.URL.Path)
		fmt.Fprintf(w, `{"gitVersion":%q}`, version)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), ca
}

func TestAsker(t *testing.T) {
	old, oldCA := serveVersion(t, serverName, "v1.33.4")
	current, currentCA := serveVersion(t, serverName, "v1.34.3")
	misnamed, misnamedCA := serveVersion(t, "other.example", "v1.34.3")
	quiet := slog.New(slog.DiscardHandler)

	var dialed, wrapped atomic.Int32
	config := &rest.Config{
		Host:            "https://" + current + "/behind/a/balancer",
		TLSClientConfig: rest.TLSClientConfig{CAData: append(oldCA, misnamedCA...), ServerName: "balancer.example"},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			dialed.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		},
		WrapTransport: func(inner http.RoundTripper) http.RoundTripper { wrapped.Add(1); return inner },
	}
	ask := asker(config, quiet)
	for range 2 {
		version, err := ask(t.Context(), old)
		require.NoError(t, err)
		assert.Equal(t, "v1.33.4", version)
	}
	assert.EqualValues(t, 1, dialed.Load())
	assert.EqualValues(t, 1, wrapped.Load())
	assert.Equal(t, "balancer.example", config.ServerName, "the caller's configuration is left alone")

	_, err := ask(t.Context(), current)
	assert.ErrorContains(t, err, "unknown authority")
	_, err = ask(t.Context(), misnamed)
	assert.ErrorContains(t, err, "not "+serverName)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(currentCA)
	custom := &rest.Config{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	version, err := asker(custom, quiet)(t.Context(), current)
	require.NoError(t, err)
	assert.Equal(t, "v1.34.3", version)
}

func TestRoutes(t *testing.T) {
	address, ca := serveVersion(t, serverName, "v1.33.4")
	var direct, tunnelled atomic.Int32
	counting := func(count *atomic.Int32) Dial {
		return func(ctx context.Context, network, _ string) (net.Conn, error) {
			count.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	config := &rest.Config{Host: "https://" + serverName, TLSClientConfig: rest.TLSClientConfig{CAData: ca}, Dial: counting(&direct)}
	routes := NewRoutes(config, counting(&tunnelled), slog.New(slog.DiscardHandler))

	for range 3 {
		version, err := routes.Endpoint(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "v1.33.4", version)
	}
	assert.EqualValues(t, 3, direct.Load(), "a balancer picks a server for each connection, not for each request")

	version, err := routes.FromNode(t.Context(), "127.0.0.1:1")
	require.NoError(t, err)
	assert.Equal(t, "v1.33.4", version)
	assert.EqualValues(t, 1, tunnelled.Load())
}
