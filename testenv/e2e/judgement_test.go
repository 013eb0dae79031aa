//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func TestAStaticProxyThatLosesTheAPI(t *testing.T) {
	l := sharedLab(t)
	l.succeeds("run", "--to", static, "--limit", "kube_node")
	// The certificate is the cluster's own, and has expired.
	expired := l.sh("cp1", `cd /etc/kubernetes/pki; openssl req -new -newkey rsa:2048 -nodes -subj /CN=system:kube-proxy -keyout /run/key 2>/dev/null |
		openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 1 -days -1 2>/dev/null | cat - /run/key | base64 -w0`)
	const kubeconfig = `$(grep -rl current-context /var/lib/kpmigrate/proxy --exclude=spec.json)`
	l.sh("w1", `file=`+kubeconfig+`; sed -i -E "/^ *(client-key|tokenFile|client-certificate): /d; s|^( *)user:\$|&\n\1  client-certificate-data: $1\n\1  client-key-data: $1|" $file`, expired)
	l.awaitBroken("w1", "refuses kube-proxy's credential")

	l.must(l.WriteFile(l.ctx, "w2", "/var/lib/kpmigrate/credential/ca.crt", l.sh("cp1", "cat /etc/kubernetes/pki/front-proxy-ca.crt")))
	l.sh("w2", "kill $(pgrep -x kube-proxy)")
	l.awaitBroken("w2", "does not trust|unknown authority")
}

func TestAnEditedConfigMapIsNotInForce(t *testing.T) {
	l := sharedLab(t)
	assert.NotContains(t, l.succeeds("status").stdout, "in force")
	l.editConfigMap("mode: iptables", "mode: nftables")
	l.editConfigMap("configSyncPeriod: 0s", "configSyncPeriod: 7m")
	l.succeeds("status").says("not in force", "mode is set to nftables, and runs as iptables", "configSyncPeriod is set to 7m0s, and runs as 15m0s")
	assert.Equal(t, "iptables", l.status()["w1"].Mode)

	l.succeeds("run", "--to", static, "--limit", "w1")
	assert.Equal(t, "iptables", l.status()["w1"].Mode)

	t.Cleanup(func() {
		for _, node := range l.Nodes() {
			l.sh(node, "nft delete table ip kube-proxy; nft delete table ip6 kube-proxy; :")
		}
	})
	l.seamless(func() { l.succeeds("run", "--change-mode", l.forAll("kube_proxy_mode: nftables")) })
	for node, status := range l.status() {
		assert.Equal(t, "nftables", status.Mode, node)
		assert.NotContains(t, l.sh(node, "iptables-save"), "KUBE-SERVICES", node)
	}
}

func TestAReplacementThatCarriesOnlySomeTraffic(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.create("{apiVersion: v1, kind: Service, metadata: {name: signalling}, spec: {ports: [{port: 2905, protocol: SCTP}]}}")
	replacement := l.startReplacement()

	l.must(replacement.Omit(l.ctx, cluster.UDP))
	r := l.fails("run", removal()...)
	r.says("kube-system/kube-dns (cluster-ip 10.96.0.10:53/UDP)", "put back", "Not proved:", "default/signalling")
	l.runs(l.all(daemonSet))

	l.must(replacement.Omit(l.ctx, cluster.FromPods))
	l.fails("run", removal("--drain")...).says("from a pod", "put back")
	l.runs(l.all(daemonSet))
	assert.NotContains(t, l.kubectl("-n", system, "get", "pods"), "kpmigrate-trial")
	l.rollsBackTo(start)
	l.kubectl("rollout", "restart", "deployment/web")
	l.kubectl("rollout", "status", "deployment/web")
}

func TestAProxyUnderAnotherName(t *testing.T) {
	l := sharedLab(t)
	l.succeeds("run", "--to", none, "--replacement=none", "--yes", "--limit", "cp1")
	for name, flags := range map[string]string{"kubelite": "--metrics-bind-address=127.0.0.1:1", "all-in-one": "", "renamed": "--proxy-mode=iptables --metrics-bind-address=127.0.0.1:1"} {
		l.step(name, func(l *lab) {
			pid := strings.TrimSpace(l.sh("cp1", `ln -s "/opt/kubernetes/$1/bin/kube-proxy" "/run/$2"; iptables -t nat -F KUBE-SERVICES 2>/dev/null || :
				"/run/$2" --kubeconfig=/etc/kubernetes/admin.conf --conntrack-max-per-core=0 $3 >/dev/null 2>&1 & echo $!`, cluster.DefaultVersion, name, flags))
			defer l.sh("cp1", `kill "$1"; while [ -e "/proc/$1/ns/net" ]; do sleep 0.1; done`, pid)
			l.must(l.AwaitServices(l.ctx, "cp1"))
			assert.Equal(l.t, "external", l.status()["cp1"].State)
			l.succeeds("run", "--to", none, "--replacement=none", "--yes", "--limit", "cp1")
			l.sh("cp1", `curl -fsSm3 "$1"`, cluster.WebClusterIP)
		})
	}
}

func TestFaultsThatAreFoundBeforeAProxyStops(t *testing.T) {
	l := sharedLab(t)
	start, before := l.contents(), l.proxies()
	l.fails("run", l.forAll("kube_proxy_version: v1.33.1")).says("w1", "cannot get the image")
	l.rollsBackTo(start)

	inventory, err := os.ReadFile(l.Inventory())
	l.must(err)
	swapped := l.file("swapped.yaml", strings.NewReplacer(l.Address("w1"), l.Address("w2"), l.Address("w2"), l.Address("w1")).Replace(string(inventory)))
	l.storesNothing(func() {
		l.command("run", "-i", swapped, "--to", static).start().wait().exits(1).says("is Node w2", "is Node w1")
	})

	l.kubectl("label", "namespace", system, "pod-security.kubernetes.io/enforce=baseline")
	defer l.kubectl("label", "namespace", system, "pod-security.kubernetes.io/enforce-")
	l.storesNothing(func() {
		l.fails("run", l.forAll("kube_proxy_config: {iptables: {syncPeriod: 7s}}")).says("violates PodSecurity")
		l.fails("run", "--to", static).says("violates PodSecurity")
	})
	assert.Equal(t, before, l.proxies())
}

func TestARunThatStartsBeforeAProxyHasSynced(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.sh("w1", "kill -STOP $(pgrep -x kube-proxy)")
	run := l.start("run", "--change-mode", l.forAll("kube_proxy_mode: nftables")).until("(ok|changed) ")
	l.sh("w1", "kill -CONT $(pgrep -x kube-proxy)")
	run.wait().exits(0).says("broken")

	l.rollsBackTo(start, "--yes")
	l.runs(l.all(daemonSet))
	assert.NotRegexp(t, "kube-proxy|kpmigrate|KPMIG", l.sh("w1", "nft list tables; iptables-save"))
}
