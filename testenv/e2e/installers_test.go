//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestKopsNodesComeAndGo(t *testing.T) {
	l := kopsLab(t)
	settings := l.settings()
	l.succeeds("run", "--to", daemonSet)
	reboot := func(l *lab) {
		seen := l.measure(func() {
			l.must(l.Reboot(l.ctx, "w2"))
			l.hasOneProxy("w2")
		}, "w2")
		assert.Equal(l.t, 1, seen["w2"].MostProxies)
		l.runs(forms{"w2": daemonSet})
	}
	l.step("the writer is on", func(l *lab) {
		reboot(l)
		l.sh("w2", `test -e "$1"`, cluster.KopsManifest)
		joinsWithOneProxy(l)
		// The node that has just joined, and leaves with this step, is what shows the writer to be on.
		l.fails("run", "--installer-off").says("is the newest node")
	})
	l.step("the writer is off", func(l *lab) {
		l.must(l.SetKopsWriter(false))
		l.succeeds("run", "--installer-off", "--allow=installer-still-on")
		l.isSettled()
		reboot(l)
		node := l.join()
		l.sh(node, `test ! -e "$1"; test ! -e "$2"`, cluster.KopsManifest, cluster.KopsKubeconfig)
		l.hasOneProxy(node)
	})
	l.step("back to static pods", func(l *lab) {
		l.kubectl("rollout", "status", "deployment/web", "--timeout", patience.String())
		l.seamless(func() { l.succeeds("run", "--to", static) })
		l.runs(l.all(static))
		l.assertSame(settings, l.settings())
	})
}

func TestPatchedDaemonSet(t *testing.T) {
	l := sharedLab(t)
	l.patchDaemonSet(`{"volumes": [{"name": "scratch", "emptyDir": {}}], "containers": [
		{"name": "kube-proxy", "resources": {"requests": {"cpu": "50m"}}, "env": [{"name": "GOMAXPROCS", "value": "2"}]},
		{"name": "sidecar", "image": "example.test/busybox:1", "command": ["sh", "-c", "trap exit TERM; sleep inf & wait"],
			"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}]}`)
	start := l.contents()
	l.harmless(func() {
		l.succeeds("run", "--to", static)
		var containers []corev1.Container
		l.eventually(func() error {
			pods := l.proxyPods("w1")
			if len(pods) != 1 || pods[0].Name != "kube-proxy-w1" {
				return fmt.Errorf("w1 has %d proxy pods, or no mirror", len(pods))
			}
			containers = pods[0].Spec.Containers
			return nil
		})
		require.Len(t, containers, 2)
		assert.Equal(t, "50m", containers[0].Resources.Requests.Cpu().String())
		assert.Contains(t, containers[0].Env, corev1.EnvVar{Name: "GOMAXPROCS", Value: "2"})
		assert.Contains(t, containers[1].VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
		l.isSettled("--to", static)
		l.succeeds("run", "--to", daemonSet)
	})
	l.assertSame(start, l.contents())

	l.patchDaemonSet(`{"imagePullSecrets": [{"name": "registry"}]}`)
	l.storesNothing(func() { l.fails("run", "--to", static).says(`image pull secret "registry"`) })
}

// The case of kubespray#11227, run as its author would: from kubespray's inventory, through its bastion, with passwords.
func TestKubesprayThroughABastion(t *testing.T) {
	l := labWith(t, cluster.Calico)
	l.giveCalicoTheAPIAddress()
	l.kubectl("-n", system, "delete", "pods", "-l", "k8s-app=calico-node")
	l.kubectl("-n", system, "rollout", "status", "daemonset/calico-node", "--timeout", patience.String())
	l.patchFelix(`{"bpfEnabled": true, "bpfKubeProxyIptablesCleanupEnabled": false}`)
	nodes, bastion, password := l.Nodes(), l.join(), rand.Text()
	l.must(l.StopKubelet(l.ctx, bastion))
	l.kubectl("delete", "node", bastion)
	l.addOperator(password)
	for _, node := range nodes {
		l.refuseSSH(node)
	}

	knownHosts, err := os.ReadFile(l.KnownHosts())
	l.must(err)
	hosts := "[all]\n"
	for _, node := range nodes {
		hosts += fmt.Sprintf("%s ansible_host=%s\n", node, l.Address(node))
	}
	files := map[string]string{
		".ssh/known_hosts": string(knownHosts),
		"inventory/mycluster/inventory.ini": hosts + "[bastion]\nbastion ansible_host=" + l.Address(bastion) +
			"\n[kube_control_plane]\ncp1\n[etcd:children]\nkube_control_plane\n[kube_node]\nw1\nw2\n",
		"inventory/mycluster/group_vars/k8s_cluster/k8s-cluster.yml":    "kube_network_plugin: calico\n",
		"inventory/mycluster/group_vars/k8s_cluster/k8s-net-calico.yml": "calico_bpf_enabled: true\n",
	}
	kpmigrate := func(command string, args ...string) result {
		always := []string{command, "-i", "inventory/mycluster/inventory.ini", "-u", "ops", "--become", "-k", "-K"}
		p := l.command(append(always, args...)...)
		for name, content := range files {
			path := filepath.Join(p.cmd.Dir, name)
			l.must(os.MkdirAll(filepath.Dir(path), 0o700))
			l.must(os.WriteFile(path, []byte(content), 0o600))
		}
		p.cmd.Stdin = strings.NewReader(password + "\n" + password + "\n")
		return p.start().wait()
	}
	kpmigrate("plan", allowProbe).says("Calico eBPF", "calico_bpf_enabled")
	l.storesNothing(func() { kpmigrate("run", "--yes", allowProbe).exits(1).says("a first removal that is only implied") })
	l.connectable(func() { kpmigrate("run", "--yes", "--to", none, allowProbe).exits(0).says("Calico eBPF") }, nodes...)
	for _, node := range nodes {
		assert.Equal(t, none, l.formOf(node), node)
		assert.Empty(t, l.proxyRules(node), node)
	}
	kpmigrate("run", "--yes").exits(0).says("changed: 0")
}
