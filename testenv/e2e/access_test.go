package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// addOperator gives the nodes a user "ops", who needs the password to log in and for sudo.
func (l *lab) addOperator(password string) {
	l.t.Helper()
	for _, node := range l.Nodes() {
		l.t.Cleanup(func() { l.sh(node, "userdel -rf ops; rm /etc/sudoers.d/ops") })
		l.sh(node, `useradd -m ops; echo "ops:$1" | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops`, password)
	}
}

// refuseSSH makes a node reset the operator's direct connections, until mend or the end of the test.
func (l *lab) refuseSSH(node string) (mend func()) {
	l.t.Helper()
	l.sh(node, `nft "table ip cut { chain input { type filter hook input priority 0; ip saddr 10.77.0.1 tcp dport 22 reject with tcp reset; }; }"`)
	mend = sync.OnceFunc(func() { l.sh(node, "nft delete table ip cut") })
	l.t.Cleanup(mend)
	return mend
}

// commandLines samples the process list, which has the nodes' processes too, while act runs.
func commandLines(act func()) string {
	seen := map[string]bool{}
	done := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for {
			paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, path := range paths {
				line, _ := os.ReadFile(path) // it may have ended
				seen[string(line)] = true
			}
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	func() {
		defer sampler.Wait()
		defer close(done)
		act()
	}()
	return fmt.Sprint(seen)
}

// keyLine is a part of a PEM private key that differs from key to key.
func keyLine(pem string) string {
	_, key, _ := strings.Cut(pem, "PRIVATE KEY-----\n")
	return strings.Split(key, "\n")[1]
}

func TestSecretsStaySecret(t *testing.T) {
	l := sharedLab(t)
	secrets := map[string]string{"the password": rand.Text(), "the pod's variable": rand.Text(), "the pod's Secret": rand.Text()}
	l.addOperator(secrets["the password"])
	l.kubectl("-n", system, "create", "secret", "generic", "planted", "--from-literal=token="+secrets["the pod's Secret"])
	l.patchDaemonSet(fmt.Sprintf(`{
		"volumes": [{"name": "planted", "secret": {"secretName": "planted"}}],
		"containers": [{"name": "kube-proxy", "volumeMounts": [{"name": "planted", "mountPath": "/planted"}],
			"env": [{"name": "HTTP_PROXY", "value": "http://user:%s@%s:1"}]}]}`, secrets["the pod's variable"], l.Address("cp1")))
	admin, err := clientcmd.LoadFromFile(l.Kubeconfig())
	l.must(err)
	adminKey := admin.AuthInfos[admin.Contexts[admin.CurrentContext].AuthInfo].ClientKeyData
	secrets["the admin's key"] = keyLine(string(adminKey))
	secrets["the admin's key in base64"] = base64.StdEncoding.EncodeToString(adminKey)[200:260]

	dir, places := t.TempDir(), map[string]string{}
	login := l.file("login.yaml", fmt.Sprintf("{ansible_user: ops, ansible_become: true, ansible_password: %[1]s, ansible_become_password: %[1]s}", secrets["the password"]))
	run := func(command string, args ...string) {
		r := l.succeeds(command, append(args, "-e", "@"+login, "-vvv", "--log-file", filepath.Join(dir, "log"))...)
		places["the output"] += r.stdout + r.stderr
		places["the ConfigMaps"] += l.kubectl("get", "configmaps", "-A", "-o", "yaml")
	}
	places["the process list"] = commandLines(func() {
		run("plan", "--to", static, "--diff", "-v", "--out", filepath.Join(dir, "plan"))
		run("run", filepath.Join(dir, "plan"), "--diff")
		secrets["the node's token"] = l.sh("w1", `cat "$1"`, tokenFile)
		run("status")
		run("history")
		run("rollback", "--diff", "-o", "json")
	})
	for _, name := range []string{"log", "plan"} {
		text, err := os.ReadFile(filepath.Join(dir, name))
		l.must(err)
		places["the "+name+" file"] = string(text)
	}
	require.Contains(t, places["the process list"], "sudo")
	for place, text := range places {
		require.NotEmpty(t, text, place)
		for name, secret := range secrets {
			assert.False(t, strings.Contains(text, secret), "%s is in %s", name, place)
			assert.False(t, strings.Contains(text, base64.RawStdEncoding.EncodeToString([]byte(secret))), "%s is in %s, in base64", name, place)
		}
	}
}

func TestLeastRole(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	as := "--kubeconfig=" + l.file("ops.conf", l.sh("cp1", `kubeadm kubeconfig user --config "$1" --client-name ops`, cluster.KubeadmConfig))
	grant := func(args ...string) {
		l.kubectl("apply", "-f", l.file("role.yaml", l.command(append([]string{"rbac"}, args...)...).start().wait().exits(0).stdout))
	}
	grant("--read-only")
	l.kubectl("create", "clusterrolebinding", "kpmigrate", "--clusterrole", "kpmigrate", "--user", "ops")
	l.kubectl("-n", system, "create", "rolebinding", "kpmigrate", "--role", "kpmigrate", "--user", "ops")
	l.storesNothing(func() {
		l.succeeds("status", as)
		l.fails("run", "--to", static, as).says("kpmigrate rbac")
	})

	grant()
	start := l.contents()
	first := decode[struct{ Run string }](l.succeeds("run", "--to", static, as, "-o", "json")).Run
	l.runs(l.all(static))
	l.succeeds("run", removal(as)...)
	l.isClean(l.Nodes()...)
	l.rollsBackTo(start, first, as)
}
