package sim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// The real scripts, on hosts that are set up in other ways than kubeadm's.

// install puts a program where RKE2 has its own, which the scripts search last.
func (h *realHost) install(name, body string) {
	const dir = "/var/lib/rancher/rke2/bin"
	h.sh("mkdir -p " + dir + "; printf '#!/bin/sh\n%s\n' " + remote.Quote(body) + " >" + dir + "/" + name + "; chmod +x " + dir + "/" + name)
}

func TestKubeletDropInsAreReadAtAnyDepth(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	h.stopKubelet()
	h.sh(`cd /var/lib; mkdir -p conf.d/20-pool logs/kube-system_kube-proxy-w1_1/kube-proxy
		echo 'staticPodPath: /main' >kubelet.yaml
		echo 'staticPodPath: /first' >conf.d/10.conf
		printf 'staticPodPath: /nested\npodLogsDir: /var/lib/logs\n' >conf.d/20-pool/a.conf
		echo 'staticPodPath: /ignored' >conf.d/30.yaml
		echo 'maxPods: 1' >conf.d/40.conf
		echo 'time stderr F from elsewhere' >logs/kube-system_kube-proxy-w1_1/kube-proxy/1.log
		/run/kubelet --config /var/lib/kubelet.yaml --config-dir=/var/lib/conf.d 2>/dev/null &`)

	facts, err := hostscript.Observe(t.Context(), h, hostscript.RulesAlways)
	require.NoError(t, err)
	assert.Equal(t, "/nested", facts.Kubelet.ManifestDir)
	beat, err := hostscript.Pulse(t.Context(), h, true)
	require.NoError(t, err)
	assert.Equal(t, "from elsewhere", beat.Log)
}

func TestImagesArePulledThroughRKE2sSocket(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	const socket = "/run/k3s/containerd/containerd.sock"
	h.sh(`mkdir -p /run/k3s/containerd; perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => shift, Listen => 1)' ` + socket)
	h.install("crictl", `[ "$1" = pull ] && echo "$CONTAINER_RUNTIME_ENDPOINT $CONTAINERD_ADDRESS" >/run/asked`)
	if h.sh("command -v crictl || :") != "" {
		t.Skip("SKIPPED: this machine's own crictl would be found first")
	}
	_, err := hostscript.Pull(t.Context(), h, "example.test/kube-proxy:v1")
	require.NoError(t, err)
	assert.Equal(t, "unix://"+socket+" "+socket, h.sh("cat /run/asked"))
}

// There is no SELinux here, so this shows only what is asked of it.
func TestFilesThatPodsMountAreLabelledForContainers(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	h.install("selinuxenabled", "true")
	h.install("chcon", `echo "$@" >>/run/labelled`)
	h.sh(`mount --bind /var/lib/rancher/rke2/bin/chcon "$(command -v chcon)"
		! command -v selinuxenabled || mount --bind /var/lib/rancher/rke2/bin/selinuxenabled "$(command -v selinuxenabled)"`)
	write(t, h, hostscript.Private(hostscript.Home+"/proxy/a/config", []byte("a")))
	assert.Equal(t, "-R -t container_file_t "+hostscript.Home+"/proxy", h.sh("cat /run/labelled"))
}

// The stand-in opens no connection, so it reads as disconnected wherever its sockets are listed.
func TestSocketsAreListedOnlyInDoubt(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	for _, c := range []struct {
		answers             string
		login               int
		disconnected, stuck bool
	}{
		{"LIVEZ=200 API=200", 200, false, false},
		{"LIVEZ=200 API=500", 500, true, false},
		{"LIVEZ=503 API=200", 200, true, true},
	} {
		h.proxy = h.sh(c.answers + " /run/kube-proxy iptables --kubeconfig=/run/kubeconfig 2>/dev/null &")
		facts, err := hostscript.Look(t.Context(), h)
		require.NoError(t, err)
		assert.Equal(t, c.login, facts.Exam.Login.Status, c.answers)
		assert.Equal(t, c.disconnected, facts.Exam.Disconnected, c.answers)
		assert.Equal(t, c.stuck, facts.Exam.Stuck, c.answers)
		h.stopProxy()
	}
}
