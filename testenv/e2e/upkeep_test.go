package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const tokenFile = "/var/lib/kpmigrate/credential/token"

// followsServices checks that each proxy still hears from the API, which its old rules cannot show.
func (l *lab) followsServices() {
	l.t.Helper()
	name := "new-" + strings.ToLower(rand.Text()[:8])
	l.kubectl("create", "service", "clusterip", name, "--tcp=80")
	defer l.kubectl("delete", "service", name)
	address := l.kubectl("get", "service", name, "-o", "jsonpath={.spec.clusterIP}")
	for _, node := range l.Nodes() {
		l.eventually(func() error {
			_, err := l.Run(l.ctx, node, `{ iptables-save; nft list ruleset; } 2>&1 | grep -qwF "$1"`, address)
			return err
		})
	}
}

// answer is the API's status for a request with a token.
func (l *lab) answer(token, resource string) string {
	l.t.Helper()
	return l.sh("cp1", `curl -so /dev/null -w '%{http_code}' --cacert /etc/kubernetes/pki/ca.crt -H "Authorization: Bearer $1" "$2"`,
		token, "https://127.0.0.1:6443/api/v1/"+resource)
}

func (l *lab) tokens() []string {
	return strings.Fields(l.kubectl("-n", system, "get", "secrets", "-l", "kpmigrate.io/token-for", "-o", "name"))
}

// isKubeadms checks that kubeadm's DaemonSet runs every proxy, and that nothing of ours stands in its way.
func (l *lab) isKubeadms() {
	l.t.Helper()
	l.runs(l.all(daemonSet))
	assert.Empty(l.t, l.kubectl("-n", system, "get", "daemonsets,serviceaccounts,validatingadmissionpolicies", "-l", "kpmigrate.io/managed", "-o", "name"))
	assert.NotContains(l.t, l.kubectl("-n", system, "get", "nodes,pods", "--show-labels"), "kpmigrate")
	assert.NotContains(l.t, l.kubectl("-n", system, "get", "configmap/kubeadm-config", "-o", "yaml"), "proxy:\n      disabled: true")
	assert.Empty(l.t, l.tokens(), "the watchdogs' tokens are revoked")
	for _, node := range l.Nodes() {
		assert.Equal(l.t, "kube-proxy", l.proxyPods(node)[0].OwnerReferences[0].Name, node)
	}
}

func TestASettingForAllLeavesKubeadmTheOwner(t *testing.T) {
	l := sharedLab(t)
	start, setting := l.contents(), []string{"-e", `{"kube_proxy_config": {"iptables": {"syncPeriod": "41s"}}}`}
	l.seamless(func() { l.succeeds("run", setting...) })
	l.isKubeadms()
	assert.Contains(t, l.kubectl("-n", system, "get", "configmap/kube-proxy", "-o", `jsonpath={.data.config\.conf}`), "syncPeriod: 41s")
	assert.JSONEq(t, `"41s"`, string(l.configz("w2")["SyncPeriod"]))
	l.isSettled(setting...)
	assert.NotContains(t, l.succeeds("status").stdout, "syncPeriod", "what a flag asked for is not offered for undoing")
	l.seamless(func() { l.rollsBackTo(start) })
	assert.JSONEq(t, `"30s"`, string(l.configz("w2")["SyncPeriod"]))
}

func TestRunMendsAStaticProxy(t *testing.T) {
	l := sharedLab(t)
	l.succeeds("run", "--to", static, "--limit", "w1")
	mends := func(l *lab) {
		before := l.proxies()["w1"]
		l.harmless(func() { l.succeeds("run", "--limit", "w1") })
		assert.NotEqual(l.t, before, l.proxies()["w1"], "it restarts")
		l.followsServices()
		assert.Len(l.t, l.tokens(), 1)
		l.isSettled("--limit", "w1")
	}
	l.step("its files were wiped", func(l *lab) {
		before := l.sh("w1", "ls /var/lib/kpmigrate/proxy")
		l.sh("w1", "rm -r /var/lib/kpmigrate")
		mends(l)
		assert.Equal(l.t, before, l.sh("w1", "ls /var/lib/kpmigrate/proxy"), "the same proxy as before")
	})
	l.step("its token was revoked", func(l *lab) {
		revoked := l.sh("w1", `cat "$1"`, tokenFile)
		l.kubectl("-n", system, "delete", l.tokens()[0])
		mends(l)
		l.eventually(func() error {
			if code := l.answer(revoked, "services"); code != "401" { // the API remembers a login for ten seconds
				return fmt.Errorf("the revoked token gets %s", code)
			}
			return nil
		})
	})
}
