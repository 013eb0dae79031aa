//go:build e2e && linux

package sim_test

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/kube"
)

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestRealAPI(t *testing.T) {
	bin, dir := cmp.Or(os.Getenv("KPMIGRATE_TEST_BIN"), "/var/cache/kplab/1.33.4/bin"), t.TempDir()
	command := func(program string, args ...string) *exec.Cmd {
		path, err := exec.LookPath(filepath.Join(bin, program))
		if err != nil {
			if path, err = exec.LookPath(program); err != nil {
				unavailable(t, "%s is neither in %s (KPMIGRATE_TEST_BIN) nor on the PATH", program, bin)
			}
		}
		c := exec.Command(path, args...)
		c.Dir, c.SysProcAttr = dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		return c
	}
	start := func(program string, args ...string) {
		log, err := os.Create(filepath.Join(dir, program+".log"))
		require.NoError(t, err)
		c := command(program, args...)
		c.Stdout, c.Stderr = log, log
		require.NoError(t, c.Start())
		t.Cleanup(func() {
			_, _, _ = c.Process.Kill(), c.Wait(), log.Close()
			if text, _ := os.ReadFile(log.Name()); t.Failed() {
				t.Logf("%s:\n%s", program, text[max(0, len(text)-800):])
			}
		})
	}
	require.NoError(t, command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "999", "-subj", "/CN=test",
		"-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "crt").Run())
	etcd, port := "http://127.0.0.1:"+freePort(t), freePort(t)
	config := &rest.Config{Host: "https://127.0.0.1:" + port, BearerToken: "admin", TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(dir, "crt")}}
	for name, text := range map[string]string{
		"tokens": "admin,admin,admin,system:masters\n",
		"kubeconfig": "---\n{current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}], users: [{name: c, user: {token: admin}}],\n" +
			" clusters: [{name: c, cluster: {certificate-authority: crt, server: '" + config.Host + "'}}]}",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	start("etcd", "--unsafe-no-fsync", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls=http://127.0.0.1:"+freePort(t))
	start("kube-apiserver", "--etcd-servers="+etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+port,
		"--endpoint-reconciler-type=none", "--tls-cert-file=crt", "--tls-private-key-file=key", "--token-auth-file=tokens", "--authorization-mode=RBAC",
		"--service-account-key-file=key", "--service-account-signing-key-file=key", "--service-account-issuer=test", "--service-cluster-ip-range=10.96.0.0/24")
	s := connect(t, config)
	exists := func(ref kube.Ref) func() bool {
		return func() bool { found, _ := s.Fetch(t.Context(), ref); return found != nil }
	}
	s.until("the API server is up", exists(kube.Services.In("default", "kubernetes")))
	start("kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0",
		"--controllers=daemonset,garbagecollector,csrsigning,serviceaccount", "--cluster-signing-cert-file=crt", "--cluster-signing-key-file=key")
	// The DaemonSet controller notices a change of a node's labels only for pods that are bound to it.
	start("kube-scheduler", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
	s.until("the controllers are up", exists(kube.ServiceAccounts.In(kube.System, "default")))

	for name, test := range apiContract() {
		t.Run(name, func(t *testing.T) { test(t, connect(t, config)) })
	}
}
