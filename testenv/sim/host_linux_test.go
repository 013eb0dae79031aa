package sim_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// TestMain lets the test binary stand in for the two programs that the scripts look at.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "kubelet":
		watcher, _ := unix.InotifyInit()
		_, _ = unix.InotifyAddWatch(watcher, manifests, unix.IN_CREATE)
	case "kube-proxy":
		pages := map[string]string{
			"/proxyMode": os.Args[1],
			"/metrics":   "kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family=\"IPv4\"} 1.7e+09\nkubernetes_build_info{git_version=\"v1.33.4\"} 1\n",
		}
		serve(cmp.Or(os.Getenv("METRICS"), "127.0.0.1:10249"), func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, pages[r.URL.Path]) })
		if livez := os.Getenv("LIVEZ"); livez != "" {
			serveHealthAndAPI(livez, os.Getenv("API"))
		}
	default:
		os.Exit(m.Run())
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	fmt.Println(os.Getpid())
	os.Stdout.Close()
	<-stop
}

// serve returns once the port is open.
func serve(address string, handler http.HandlerFunc) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		panic(err)
	}
	go func() { panic(http.Serve(listener, handler)) }()
}

// serveHealthAndAPI answers with these statuses, and writes a kubeconfig for the API.
func serveHealthAndAPI(livez, api string) {
	answering := func(status string) http.HandlerFunc {
		code, _ := strconv.Atoi(status)
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	serve(cmp.Or(os.Getenv("HEALTH"), "127.0.0.1:10256"), answering(livez))
	server := httptest.NewTLSServer(answering(api))
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	kubeconfig := fmt.Appendf(nil, "server: %s\ncertificate-authority-data: %s\ntoken: t\n", server.URL, base64.StdEncoding.EncodeToString(ca))
	if err := os.WriteFile("/run/kubeconfig", kubeconfig, 0o600); err != nil {
		panic(err)
	}
}

// realHost runs scripts with dash in private mount, PID and network namespaces.
type realHost struct {
	t              *testing.T
	unshare        string // the process that holds the namespaces
	kubelet, proxy string
}

func newRealHost(t *testing.T) *realHost {
	if output, err := exec.Command("unshare", "-mpnf", "dash", "-c", "command -v ip && command -v nsenter").CombinedOutput(); err != nil {
		unavailable(t, "needs root, unshare, nsenter, ip and dash: %v %s", err, output)
	}
	holder := exec.Command("unshare", "-mpnf", "--mount-proc", "--kill-child", "dash", "-ec",
		"mount -t tmpfs -o mode=755 run /run; mount -t tmpfs -o mode=755,size=1m lib /var/lib; ip link set lo up; echo ready; cat")
	input, err := holder.StdinPipe()
	require.NoError(t, err)
	output, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	t.Cleanup(func() {
		input.Close()
		require.NoError(t, holder.Wait())
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	require.Equal(t, "ready\n", line)

	h := &realHost{t: t, unshare: strconv.Itoa(holder.Process.Pid)}
	self, err := os.Executable()
	require.NoError(t, err)
	h.sh("mkdir -m 755 " + manifests + "; for name in kubelet kube-proxy; do ln -s " + remote.Quote(self) + " /run/$name; done")
	h.kubelet = h.sh("/run/kubelet --pod-manifest-path=" + manifests + " 2>/dev/null &")
	return h
}

func (h *realHost) Run(ctx context.Context, script string) ([]byte, error) {
	ns := "/proc/" + h.unshare + "/ns/"
	command := exec.CommandContext(ctx, "nsenter", "--mount="+ns+"mnt", "--net="+ns+"net", "--pid="+ns+"pid_for_children", "dash", "-c", script)
	command.Env = []string{"LC_ALL=C", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	output, err := command.Output()
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		err = &remote.ExitError{Status: exit.ExitCode(), Stderr: string(exit.Stderr)}
	}
	return output, err
}

func (h *realHost) sh(script string) string {
	output, err := h.Run(h.t.Context(), script)
	require.NoError(h.t, err)
	return string(bytes.TrimSpace(output))
}

func (h *realHost) tree() []string {
	lines := strings.Split(h.sh(`find /var/lib -type d -printf '%p %m\n' -o -printf '%p %m %U:%G ' -exec sh -c 'sha256sum <"$1" | cut -c-64' - {} \;`), "\n")
	slices.Sort(lines)
	return lines
}

func (h *realHost) startProxy(mode string) {
	h.proxy = h.sh("/run/kube-proxy " + mode + " 2>/dev/null &")
}

func (h *realHost) end(pid string) {
	h.sh("kill -9 " + pid + "; while [ -e /proc/" + pid + "/ns/net ]; do sleep 0.02; done")
}

func (h *realHost) stopProxy() { h.end(h.proxy) }

func (h *realHost) stopKubelet() { h.end(h.kubelet) }

func (h *realHost) freezeKubelet() {
	h.sh("kill -STOP " + h.kubelet + "; until grep -q stopped /proc/" + h.kubelet + "/status; do sleep 0.02; done")
}

// fillDisk leaves no name behind, so that tree does not list the filling.
func (h *realHost) fillDisk() {
	h.sh("exec 3>/var/lib/filling; rm /var/lib/filling; cat /dev/zero >&3 2>/dev/null; sleep 600 >/dev/null 2>&1 &")
}
