package e2e

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func kopsLab(t *testing.T) *lab {
	l := sharedLab(t)
	l.must(l.BecomeKops(l.ctx))
	return l
}

func TestKopsRoundTrip(t *testing.T) {
	l := kopsLab(t)
	start, settings := l.contents(), l.settings()
	l.runs(l.all(static))
	l.harmless(func() {
		l.succeeds("run", "--to", daemonSet).says("kubeProxy")
		l.runs(l.all(daemonSet))
		l.assertSame(settings, l.settings())
		l.isSettled("--to", daemonSet)
		l.succeeds("status").says("--installer-off")

		l.rollsBackTo(start)
		l.runs(l.all(static))
		l.assertSame(settings, l.settings())
	})
}

func TestExternalProxy(t *testing.T) {
	l := sharedLab(t)
	l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
		"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "cp1"}}}}}`)
	l.awaitForms(forms{"w2": none})
	l.must(l.WriteFile(l.ctx, "w2", "/run/proxy.conf", l.sh("cp1", `kubeadm kubeconfig user --config "$1" --client-name system:kube-proxy`, cluster.KubeadmConfig)))
	l.sh("w2", `setsid -f "/opt/kubernetes/$1/bin/kube-proxy" --kubeconfig=/run/proxy.conf --conntrack-max-per-core=0 >/var/log/kube-proxy.log 2>&1`, l.Options().Version)
	l.must(l.AwaitProxies(l.ctx, "w2"))
	proxy := l.proxies()["w2"]
	defer l.sh("w2", `kill "$1"`, strconv.Itoa(proxy[0].PID))

	assert.Equal(t, "external", l.status()["w2"].State)
	for _, form := range []string{daemonSet, static, none} {
		l.succeeds("run", "--to", form, "--limit", "w2", "--replacement=none", "--yes").says("outside Kubernetes")
		assert.Equal(t, proxy, l.proxies()["w2"])
		assert.Contains(t, l.sh("w2", "iptables-save -t nat"), "KUBE-SVC-")
	}
}
