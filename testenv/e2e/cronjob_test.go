//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const jobImage = "example.test/kpmigrate:1"

// loadImage builds our image as `make image` does, and gives it to the control-plane node.
func (l *lab) loadImage() {
	l.t.Helper()
	dir := l.t.TempDir()
	build := exec.Command("../../packaging/image.sh", dir)
	build.Env = append(os.Environ(), "IMAGE="+jobImage)
	output, err := build.CombinedOutput()
	require.NoError(l.t, err, "%s", output)
	archive, err := os.Open(filepath.Join(dir, "kpmigrate-image-"+runtime.GOARCH+".tar"))
	l.must(err)
	defer archive.Close()
	load := l.NodeCommand(l.ctx, "cp1", "ctr", "-n", "k8s.io", "images", "import", "-")
	load.Stdin = archive
	output, err = load.CombinedOutput()
	require.NoError(l.t, err, "%s", output)
}

func (l *lab) installJob(inventory string, flags ...string) {
	l.t.Helper()
	args := append([]string{"cronjob", "-i", inventory, "--image", jobImage, "--schedule", "* * * * *"}, flags...)
	_, err := l.Kubectl(l.ctx, l.command(args...).start().wait().exits(0).stdout, "apply", "-f", "-")
	l.must(err)
}

// jobBrings waits, for several of the job's turns, until seen says what is wanted.
func (l *lab) jobBrings(wanted string, seen func() string) {
	l.t.Helper()
	for deadline := time.Now().Add(8 * time.Minute); seen() != wanted; time.Sleep(3 * time.Second) {
		if time.Now().After(deadline) {
			l.t.Fatalf("it is %q, not %q. The job's pods:\n%s", seen(), wanted, l.kubectl("-n", system, "logs", "-l", "job-name", "--tail=100", "--prefix"))
		}
	}
}

func (l *lab) jobRests() {
	l.t.Helper()
	l.jobBrings("", func() string {
		return l.kubectl("-n", system, "get", "cronjob/kpmigrate-job", "-o", "jsonpath={.status.active}")
	})
}

func TestCronJob(t *testing.T) {
	l := ownLab(t, cluster.Options{})
	l.must(l.Stage(l.ctx, cluster.NextVersion))
	l.loadImage()
	l.withoutSSH()
	l.kubectl("label", "node", "w1", "pool=gpu")
	pools := l.file("pools.yaml", `all:
  vars: {kube_proxy_version: auto}
  hosts:
    gpu: {kube_node_selector: pool=gpu, kube_proxy_config: {iptables: {syncPeriod: 41s}}}
    rest: {kube_node_selector: "*"}`)
	versions := func() string {
		var all []string
		for _, node := range l.Nodes() {
			all = append(all, l.sh(node, `curl -fsm10 http://127.0.0.1:10249/metrics | sed -n 's/^kubernetes_build_info.*git_version="v\([^"]*\)".*/\1/p'`))
		}
		return strings.Join(strings.Fields(strings.Join(all, " ")), " ")
	}
	const old, next = cluster.DefaultVersion, cluster.NextVersion

	l.step("it only reports", func(l *lab) {
		l.installJob(pools, "--check")
		l.jobBrings("2", func() string {
			codes := l.kubectl("-n", system, "get", "pods", "-l", "job-name", "-o", "jsonpath={.items[*].status.containerStatuses[0].state.terminated.exitCode}")
			code, _, _ := strings.Cut(codes, " ")
			return code
		})
		assert.Equal(l.t, "daemonset.apps/kube-proxy\n", l.kubectl("-n", system, "get", "daemonsets", "-o", "name"))
	})
	l.step("it applies the settings", func(l *lab) {
		l.installJob(pools, "--replacement=other")
		l.jobBrings("", func() string {
			return l.kubectl("-n", system, "get", "daemonset/kube-proxy", "--ignore-not-found", "-o", "name")
		})
		l.jobRests()
		assert.Equal(l.t, `"41s"`, string(l.configz("w1")["SyncPeriod"]))
	})
	l.step("it follows an upgrade, node by node", func(l *lab) {
		l.upgradeAll()
		l.must(l.UpgradeKubelet(l.ctx, "w1", next))
		l.jobBrings(fmt.Sprint(old, " ", next, " ", old), versions)
		l.must(l.UpgradeKubelet(l.ctx, "w2", next))
		l.must(l.UpgradeKubelet(l.ctx, "cp1", next))
		l.jobBrings(fmt.Sprint(next, " ", next, " ", next), versions)
		l.jobRests()
		assert.Equal(l.t, `"41s"`, string(l.configz("w1")["SyncPeriod"]))
	})
	l.step("it removes a manifest that is put back", func(l *lab) {
		suspend := func(on bool) {
			l.kubectl("-n", system, "patch", "cronjob/kpmigrate-job", "-p", fmt.Sprintf(`{"spec": {"suspend": %t}}`, on))
		}
		suspend(true)
		l.jobRests()
		l.startReplacement()
		l.succeeds("run", "--to", static, "--limit", "w1")
		saved := l.saveStaticProxy("w1")
		l.succeeds("run", removal()...)
		l.putStaticProxyBack("w1", saved)
		suspend(false)
		l.jobBrings("", func() string { return l.sh("w1", "ls /etc/kubernetes/manifests") })
		suspend(true)
		l.jobRests()
		l.isClean(l.Nodes()...)
		l.leftNoPod()
	})
}
