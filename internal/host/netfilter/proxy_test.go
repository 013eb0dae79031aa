//go:build linux

package netfilter_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const (
	newProxy = "1.34.3"
	oldProxy = "1.33.4"
)

// proxy says how to run a real kube-proxy.
type proxy struct {
	mode, backend string
	version       string // newProxy if empty
	services      int    // plain ones, besides one of each kind
}

func (p proxy) String() string {
	return strings.TrimSuffix(p.mode+"-"+p.backend+"-"+p.version, "-")
}

func (p proxy) binary(t testing.TB) string {
	binary := cluster.Program(cmp.Or(p.version, newProxy), "kube-proxy")
	if _, err := os.Stat(binary); err != nil {
		cannotRun(t, "needs "+binary)
	}
	return binary
}

// path makes plain "iptables" mean the proxy's back end.
func (p proxy) path(t testing.TB) string {
	dir := t.TempDir()
	for _, name := range strings.Fields("iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
		require.NoError(t, os.Symlink(lookPath("xtables-"+p.backend+"-multi"), filepath.Join(dir, name)))
	}
	return dir + ":" + fullPath
}

// apiLists are the API server's answers, by resource.
func (p proxy) apiLists() map[string]string {
	var services, slices []string
	add := func(name, family, spec, status, protocol string, endpoints ...string) {
		services = append(services, fmt.Sprintf(
			`{"metadata":{"name":%q,"namespace":"default"},"spec":{"ipFamilies":[%q],%s},"status":{%s}}`, name, family, spec, status))
		slices = append(slices, fmt.Sprintf(`{"metadata":{"name":%[1]q,"namespace":"default","labels":{"kubernetes.io/service-name":%[1]q}},
			"addressType":%q,"ports":[{"name":"","port":8080,"protocol":%q}],
			"endpoints":[{"addresses":[%q],"nodeName":"node"},{"addresses":[%q]}]}`, name, family, protocol, endpoints[0], endpoints[1]))
	}
	spec := func(kind, address, protocol string, port, nodePort int) string {
		return fmt.Sprintf(`"type":%q,"clusterIP":%[2]q,"clusterIPs":[%[2]q],"ports":[{"protocol":%q,"port":%d,"nodePort":%d}]`,
			kind, address, protocol, port, nodePort)
	}
	add("dns", "IPv4", spec("NodePort", "10.96.0.10", "UDP", 53, 30053), "", "UDP", "10.244.0.2", "10.244.1.2")
	add("dns6", "IPv6", spec("NodePort", "fd00:96::a", "UDP", 53, 30054), "", "UDP", "fd00:244::2", "fd00:244:1::2")
	add("web", "IPv4", spec("NodePort", "10.96.0.80", "TCP", 80, 30080), "", "TCP", "10.0.0.2", "10.244.0.2")
	add("lb", "IPv4", spec("LoadBalancer", "10.96.0.81", "TCP", 80, 30081)+`,"externalIPs":["198.51.100.7"],"externalTrafficPolicy":"Local",
		"healthCheckNodePort":32081,"loadBalancerSourceRanges":["192.0.2.0/24"],"sessionAffinity":"ClientIP",
		"sessionAffinityConfig":{"clientIP":{"timeoutSeconds":60}}`,
		`"loadBalancer":{"ingress":[{"ip":"203.0.113.9"}]}`, "TCP", "10.244.0.2", "10.244.1.2")
	for i := range p.services {
		tail := fmt.Sprintf(".%d.%d", i/250, i%250+1)
		add(fmt.Sprint("s", i), "IPv4", spec("ClusterIP", "10.97"+tail, "TCP", 80, 0), "", "TCP", "10.245"+tail, "10.246"+tail)
	}
	list := func(version, kind string, items ...string) string {
		return fmt.Sprintf(`{"apiVersion":%q,"kind":"%sList","metadata":{"resourceVersion":"1"},"items":[%s]}`, version, kind, strings.Join(items, ","))
	}
	const node = `{"apiVersion":"v1","kind":"Node","metadata":{"name":"node"},
		"status":{"addresses":[{"type":"InternalIP","address":"10.0.0.2"},{"type":"InternalIP","address":"fd00::2"}]}}`
	return map[string]string{
		"node":           node,
		"nodes":          list("v1", "Node", node),
		"services":       list("v1", "Service", services...),
		"endpointslices": list("discovery.k8s.io/v1", "EndpointSlice", slices...),
		"servicecidrs":   list("networking.k8s.io/v1", "ServiceCIDR"),
	}
}

func (h *host) serveAPI(lists map[string]string) string {
	var listener net.Listener
	require.NoError(h.t, h.inside(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch body := lists[path.Base(r.URL.Path)]; {
		case body == "" || r.URL.Query().Has("sendInitialEvents"):
			w.WriteHeader(http.StatusNotFound)
		case r.URL.Query().Has("watch"):
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, body)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	h.t.Cleanup(func() { _ = server.Close() })
	return "http://" + listener.Addr().String()
}

// start runs kube-proxy until it has synced both families. It sets nothing outside the namespace.
func (h *host) start(p proxy) (stop func()) {
	t := h.t
	t.Helper()
	logPath := filepath.Join(t.TempDir(), "log")
	log, err := os.Create(logPath)
	require.NoError(t, err)
	defer func() { _ = log.Close() }()
	cmd := h.command(context.Background(), p.path(t), p.binary(t), "--master="+h.serveAPI(p.apiLists()), "--hostname-override=node",
		"--proxy-mode="+p.mode, "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
		"--cluster-cidr=10.244.0.0/16,fd00:244::/32", "--ipvs-exclude-cidrs="+excludedCIDR, "--oom-score-adj=0")
	cmd.Stderr = log
	require.NoError(t, cmd.Start())
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	stop = sync.OnceFunc(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); <-exited })
	t.Cleanup(stop)

	synced := regexp.MustCompile(`(?m)^kubeproxy_sync_proxy_rules_last_timestamp_seconds\{ip_family="IPv[46]"\} [1-9]`)
	deadline := time.After(5 * time.Minute)
	for asked := time.Now(); len(synced.FindAllString(h.metrics(), -1)) < 2; {
		select {
		case <-time.After(max(50*time.Millisecond, 10*time.Since(asked))): // or an emulated CPU would do little else
			asked = time.Now()
			continue
		case <-exited:
		case <-deadline:
		}
		text, _ := os.ReadFile(logPath)
		t.Fatalf("kube-proxy did not sync:\n%s", text)
	}
	return stop
}

func (h *host) dial(network, address string) (net.Conn, error) {
	var conn net.Conn
	err := h.inside(func() (err error) { conn, err = net.DialTimeout(network, address, 2*time.Second); return err })
	return conn, err
}

func (h *host) metrics() string {
	conn, err := h.dial("tcp", "127.0.0.1:10249")
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	text, _ := io.ReadAll(conn)
	return string(text)
}

// proxyCleanup is kube-proxy's own clean-up, whose exit status means nothing.
func (h *host) proxyCleanup(p proxy) *exec.Cmd {
	return h.command(h.t.Context(), p.path(h.t), p.binary(h.t), "--cleanup")
}
