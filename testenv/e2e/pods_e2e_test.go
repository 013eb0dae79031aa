//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestModeChangeViaPods(t *testing.T) {
	l := sharedLab(t)
	l.withoutSSH()
	for _, mode := range []cluster.Mode{cluster.NFTables, cluster.IPTables} {
		l.connectable(func() { l.changeMode(mode, l.Nodes()...) })
		l.leftNoPod()
	}
}

func TestRemovalViaPods(t *testing.T) {
	l := sharedLab(t)
	start, foreignRulesStay := l.contents(), l.plant("w1")
	l.withoutSSH()
	l.connectable(func() {
		l.startReplacement()
		l.succeeds("run", removal("--drain", "--limit", "w2")...)
		l.succeeds("run", removal()...)
	})
	l.isClean(l.Nodes()...)
	foreignRulesStay()
	l.leftNoPod()
	l.connectable(func() { l.rollsBackTo(start) })
	l.runs(l.all(daemonSet))
	l.leftNoPod()
}

// importImage gives a node an image whose files the script has made in its working directory.
func (l *lab) importImage(node, name, script string) {
	l.t.Helper()
	l.sh(node, `cd "$(mktemp -d -p /run)"; mkdir root; (cd root; `+script+`)
		tar -C root -cf layer.tar .
		printf '{"architecture":"amd64","os":"linux","config":{"User":"65532"},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$(sha256sum <layer.tar | cut -d' ' -f1)" >config.json
		echo '[{"Config":"config.json","RepoTags":["`+name+`"],"Layers":["layer.tar"]}]' >manifest.json
		tar -c layer.tar config.json manifest.json | ctr -n k8s.io images import -`)
}

// The image is laid out like Wolfi's, where /lib and /lib64 are one directory.
func TestTheNextImageIsTriedWhereTheShellCannotStart(t *testing.T) {
	const merged = "example.test/merged:1"
	l := sharedLab(t)
	l.withoutSSH()
	l.importImage("w1", merged, `mkdir -p usr/lib; ln -s usr/lib lib; ln -s lib lib64; cp /bin/busybox sleep`)
	// Of two containers with the proxy's name, the last pod's image is tried first.
	l.kubectl("-n", system, "run", "zz-merged", "--image", merged, "--overrides",
		`{"spec": {"nodeName": "w1", "terminationGracePeriodSeconds": 0, "containers": [{"name": "kube-proxy", "image": "`+merged+`", "command": ["/sleep", "600"]}]}}`)
	defer l.kubectl("-n", system, "delete", "pod", "zz-merged")
	l.kubectl("-n", system, "wait", "--for=condition=Ready", "pod/zz-merged", "--timeout=60s")

	l.succeeds("plan", "--to", static, "--limit", "w1").says("daemonset -> static")
	events := l.kubectl("-n", system, "get", "events", "--field-selector", "reason=Pulled")
	assert.Regexp(t, `kpmigrate-shell-.*`+merged, events, "it was tried")
	l.fails("plan", "--to", static, "--limit", "w1", "--pod-image", merged).says("cannot run the host's /bin/sh", merged)
	l.leftNoPod()
}

// The image is laid out like a distroless one, with /lib and /bin as links into /usr, and holds no program at all.
func TestPodImageNeedsNoShell(t *testing.T) {
	l := sharedLab(t)
	l.withoutSSH()
	l.importImage("w1", "example.test/bare:1", `mkdir -p usr/lib usr/lib64 usr/bin; for dir in lib lib64 bin; do ln -s usr/$dir $dir; done`)
	l.succeeds("plan", "--to", static, "--limit", "w1", "--pod-image", "example.test/bare:1").says("daemonset -> static")
	l.fails("plan", "--to", static, "--limit", "w2", "--pod-image", "localhost:1/bare:1").says("cannot get the image", "--pod-image")
	l.leftNoPod()
}

func TestWherePodsCannotRun(t *testing.T) {
	l := sharedLab(t)
	l.withoutSSH()
	l.step("without the flag", func(l *lab) {
		l.command("run", "--to", static, "--kubeconfig", l.Kubeconfig()).start().wait().exits(1).says("--via-pods")
	})
	l.step("Pod Security", func(l *lab) {
		const enforce = "pod-security.kubernetes.io/enforce"
		l.kubectl("label", "namespace", system, enforce+"=baseline")
		defer l.kubectl("label", "namespace", system, enforce+"-")
		l.storesNothing(func() { l.fails("run", "--to", static).says(`violates PodSecurity "baseline`, enforce+"=privileged") })
	})
	l.step("a full node", func(l *lab) {
		room := strings.Count(l.kubectl("get", "pods", "-A", "--field-selector", "spec.nodeName=w2", "-o", "name"), "pod/")
		l.setKubelet("w2", "maxPods", fmt.Sprint(room))
		l.eventually(func() error {
			if have := l.kubectl("get", "node/w2", "-o", "jsonpath={.status.allocatable.pods}"); have != fmt.Sprint(room) {
				return fmt.Errorf("w2 takes %s pods", have)
			}
			return nil
		})
		l.storesNothing(func() { l.fails("run", "--to", static).says("w2", "the node is full") })
		assert.Empty(l.t, l.kubectl("get", "events", "-A", "--field-selector", "reason=Preempting", "-o", "name"))
	})
	l.leftNoPod()
}

func TestWatchdogOutlivesItsPod(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.withoutSSH()
	l.harmless(func() {
		run := l.start("run", "--to", static).until("changed +w1: start a watchdog")
		run.signal(syscall.SIGSTOP)
		l.kubectl("-n", system, "delete", "pods", "-l", pods.Label, "--field-selector", "spec.nodeName=w1")
		run.signal(syscall.SIGKILL).wait()
		l.kubectl("label", "--overwrite", "node", "w1", "kpmigrate.io/proxy=off")
		l.awaitForms(forms{"w1": static})
	})
	require.Eventually(t, func() bool {
		return l.kubectl("-n", system, "get", "pods", "-l", pods.Label, "-o", "jsonpath={.items[*].status.phase}") == "Succeeded Succeeded"
	}, 2*time.Minute, 3*time.Second, "the other two end by themselves")
	l.rollsBackTo(start)
	l.leftNoPod()
}

func TestStreamsBreakInMidHandover(t *testing.T) {
	l := sharedLab(t)
	l.withoutSSH()
	l.step("the pod is deleted", func(l *lab) {
		l.harmless(func() {
			l.start("run", "--to", static).at(inTheGap, func() {
				l.kubectl("-n", system, "delete", "pods", "-l", pods.Label)
			}).wait().exits(0)
		})
		l.runs(l.all(static))
	})
	l.step("the API server restarts", func(l *lab) {
		l.harmless(func() {
			run := l.start("run", "--to", daemonSet).until(inTheGap)
			l.must(l.RestartAPIServer(l.ctx))
			run.wait().exits(0)
		})
		l.runs(l.all(daemonSet))
	})
	l.leftNoPod()
}

func TestSSHAndPodsMix(t *testing.T) {
	l := sharedLab(t)
	l.refuseSSH("w2")
	inventory := l.file("hosts.yaml", fmt.Sprintf(`all:
  vars: {ansible_user: root, ansible_ssh_private_key_file: %s, ansible_ssh_common_args: -o UserKnownHostsFile=%s}
  hosts: {first: {ansible_host: %s}}`, l.SSHKey(), l.KnownHosts(), l.Address("w1")))
	r := l.command("run", "--to", static, "-i", inventory, "--via-pods", "--kubeconfig", l.Kubeconfig(), "--limit", "w*", "-vv").start().wait().exits(0)
	r.says("host=first", "pod=kpmigrate-shell-")
	l.awaitForms(forms{"cp1": daemonSet, "w1": static, "w2": static})
	l.leftNoPod()
}

// As with konnectivity, whose agent reaches its server through a Service, w1's kubelet is within the API's reach only
// while Services work there.
func TestARemovalThatCutsTheWayToTheKubelet(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.withoutSSH()
	tunnel := l.NodeCommand(l.ctx, "w1", "sh", "-c", `while [ ! -e /run/enough ]; do
		if curl -fsm2 -o /dev/null "$1" || curl -fsm2 -o /dev/null "$1"; then nft delete table ip tunnel 2>/dev/null
		else nft "table ip tunnel { chain input { type filter hook input priority 0; tcp dport 10250 drop; }; }"; fi
		sleep 0.5; done; nft delete table ip tunnel 2>/dev/null; rm /run/enough`, "-", cluster.WebClusterIP)
	l.must(tunnel.Start())
	defer func() {
		l.sh("w1", "touch /run/enough")
		l.must(tunnel.Wait())
	}()
	l.must(l.startReplacement().Break(l.ctx, "w1"))
	l.fails("run", removal("--limit", "w1")...).says("w1", "put back")
	l.runs(l.all(daemonSet))
	l.sh("w1", `curl -fsSm3 "$1"`, cluster.WebClusterIP)
	l.rollsBackTo(start)
	l.leftNoPod()
}
