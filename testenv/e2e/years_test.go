//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// What a run leaves must outlast upgrades, certificates and the CA.

func (l *lab) hasVersion(version string, nodes ...string) {
	l.t.Helper()
	for _, node := range nodes {
		l.eventually(func() error {
			_, err := l.Run(l.ctx, node, `curl -fsSm10 http://127.0.0.1:10249/metrics | grep ^kubernetes_build_info | grep -qF "git_version=\"v$1\""`, version)
			return err
		})
	}
}

func (l *lab) hasModeAndPeriod(mode, period string) {
	l.t.Helper()
	for _, node := range l.Nodes() {
		settings := l.configz(node)
		assert.Equal(l.t, fmt.Sprintf("%q %q", mode, period), fmt.Sprintf("%s %s", settings["Mode"], settings["SyncPeriod"]), node)
	}
}

var nftablesAndPeriod = []string{"-e", `{"kube_proxy_mode": "nftables", "kube_proxy_config": {"nftables": {"syncPeriod": "41s"}}}`, "--change-mode"}

func TestKubeadmKeepsModeAndSettingsThroughAnUpgrade(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 1})
	for node, seen := range l.measure(func() { l.succeeds("run", nftablesAndPeriod...) }) {
		assert.Zero(t, seen.Failures(), "failed requests from %s", node)
	}
	l.isKubeadms()
	l.upgradeAll()
	l.hasVersion(cluster.NextVersion, l.Nodes()...)
	l.must(l.AwaitProxies(l.ctx))
	l.hasModeAndPeriod("nftables", "41s")
	l.isSettled(nftablesAndPeriod...)

	l.step("the kubelets are behind, and auto downgrades nothing", func(l *lab) { l.isSettled("-e", "kube_proxy_version=auto") })
	l.step("a digest pins the proxy, and hand-back keeps mode and settings", func(l *lab) {
		const image = "registry.k8s.io/kube-proxy"
		pin := func(version string) result {
			digest := strings.TrimSpace(l.sh("w1", `ctr -n k8s.io images ls "name==$1" | awk 'NR == 2 { print $3 }'`, image+":v"+version))
			for _, node := range l.Nodes() {
				l.sh(node, `ctr -n k8s.io images tag "$1" "$2"`, image+":v"+version, image+"@"+digest)
			}
			r := l.succeeds("run", "-e", "kube_proxy_version=v"+version+"@"+digest)
			assert.Contains(l.t, l.proxyPods("w1")[0].Spec.Containers[0].Image, digest)
			l.hasVersion(version, l.Nodes()...)
			return r
		}
		pin(cluster.DefaultVersion).says("downgrade", "takes the proxy over")
		pin(cluster.NextVersion)
		l.harmless(func() { l.succeeds("run", "--hand-back", "--change-mode", "-e", "kube_proxy_mode=nftables") })
		l.isKubeadms()
		l.hasModeAndPeriod("nftables", "41s")
	})
}

func TestAnOwnedProxyFollowsTheCluster(t *testing.T) {
	l := ownLab(t, cluster.Options{})
	l.startReplacement()
	mix := l.hostVars("w1: {kube_proxy_state: static}, w2: {kube_proxy_state: none}")
	l.succeeds("run", mix, "--replacement=other", "--yes")

	config := l.kubectl("-n", system, "get", "configmap/kube-proxy", "-o", "yaml")
	l.kubectl("replace", "-f", l.file("config.yaml", strings.Replace(config, "enableProfiling: false", "enableProfiling: true", 1)))
	l.succeeds("status").says("configmap kube-proxy was edited", "enableProfiling")

	l.must(l.Upgrade(l.ctx, "cp1", cluster.NextVersion))
	l.hasVersion(cluster.DefaultVersion, "cp1", "w1")
	l.start("plan", "--detailed-exitcode").wait().exits(2)
	l.harmless(func() { l.succeeds("run") })
	l.hasVersion(cluster.NextVersion, "cp1", "w1")
	l.isSettled("-e", "kube_proxy_version=auto")

	l.succeeds("run", "--to", daemonSet, "--restore-proxy")
	l.hasVersion(cluster.NextVersion, l.Nodes()...)
	l.isKubeadms()
	l.isSettled()
}

func TestStaticProxiesOutlastCertificates(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 1})
	const manager = "kube-controller-manager"
	l.step("certificates last a minute", func(l *lab) {
		l.must(l.SetFlag(l.ctx, manager, "cluster-signing-duration", "1m"))
		l.succeeds("run", "--to", static)
		time.Sleep(time.Minute) // the wait is the subject
		l.must(l.RestartAPIServer(l.ctx))
		l.followsServices()
	})
	l.step("nothing signs certificates", func(l *lab) {
		l.must(l.SetFlag(l.ctx, manager, "controllers", "*,-certificatesigningrequest-signing-controller"))
		l.succeeds("run", "--to", daemonSet)
		l.harmless(func() {
			l.start("run", "--to", static).until("w1: label the node kpmigrate.io/proxy=off").signal(syscall.SIGKILL).wait().exits(-1)
			l.awaitForms(forms{"w1": static})
			l.succeeds("run", "--to", static)
		})
		l.runs(l.all(static))
	})
	l.step("the key that signed the tokens is replaced", func(l *lab) {
		const pki = "/etc/kubernetes/pki/"
		l.sh("cp1", `mkdir "$1" && kubeadm init phase certs sa --cert-dir "$1"`, pki+"second")
		l.sh("cp1", `cp "$1second/sa.key" "$1second/sa.pub" "$1"`, pki)
		l.must(l.RestartAPIServer(l.ctx))
		l.must(l.SetFlag(l.ctx, manager, "service-account-private-key-file", pki+"second/sa.key"))
		assert.Equal(l.t, "401", l.answer(l.sh("w1", `cat "$1"`, tokenFile), "services"))
		l.succeeds("run")
		l.followsServices()
		l.isSettled()
	})
}

func TestStaticProxiesFollowACARotation(t *testing.T) {
	l := ownLab(t, cluster.Options{Workers: 1})
	l.succeeds("run", "--to", static)
	const dir = "/etc/kubernetes/pki/second"
	l.sh("cp1", `mkdir "$1"; kubeadm init phase certs ca --cert-dir "$1"
		kubeadm init phase certs apiserver --cert-dir "$1" --apiserver-advertise-address "$2" --apiserver-cert-extra-sans 127.0.0.1`, dir, l.Address("cp1"))
	first, second := l.sh("cp1", "cat /etc/kubernetes/pki/ca.crt"), l.sh("cp1", `cat "$1/ca.crt"`, dir)
	stage := func(name, bundle string, change func(l *lab)) {
		l.step(name, func(l *lab) {
			change(l)
			l.followsServices()
			l.harmless(func() { l.succeeds("run") })
			assert.Equal(l.t, bundle, l.sh("w1", "cat /var/lib/kpmigrate/credential/ca.crt"))
			l.followsServices()
			l.isSettled()
		})
	}
	stage("both are trusted", first+second, func(l *lab) { l.must(l.PublishCA(l.ctx, []byte(first+second))) })
	stage("the second serves", first+second, func(l *lab) {
		// The signer takes a file with one certificate.
		l.sh("cp1", `cp "$1/../ca.crt" "$1/first.crt"; sed -i "s|signing-cert-file=.*|signing-cert-file=$1/first.crt|" /etc/kubernetes/manifests/kube-controller-manager.yaml`, dir)
		l.sh("cp1", `cat "$1/ca.crt" >>"$1/../ca.crt"; cp "$1/apiserver.crt" "$1/apiserver.key" "$1/.."`, dir)
		l.must(l.RestartAPIServer(l.ctx))
	})
	stage("the first is dropped", second, func(l *lab) { l.must(l.PublishCA(l.ctx, []byte(second))) })
}
