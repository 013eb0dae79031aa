//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// answersFromOutside reports whether web's NodePort answers on an address, to the operator's machine.
func (l *lab) answersFromOutside(address string) bool {
	url := "http://" + net.JoinHostPort(address, strconv.Itoa(cluster.WebNodePort))
	return l.Command(l.ctx, "curl", "-fsSm5", "--noproxy", "*", url).Run() == nil
}

func TestNFTablesKeepsAFloatingAddressAndMasqueradeAll(t *testing.T) {
	const floating, movedLater = "10.77.0.99", "10.77.0.98"
	l := sharedLab(t)
	l.editConfigMap("masqueradeAll: false", "masqueradeAll: true") // the first is that of the section iptables
	l.kubectl("-n", system, "delete", "pods", "-l", "k8s-app=kube-proxy")
	l.must(l.AwaitProxies(l.ctx))
	l.addAddress("w1", floating)
	require.True(t, l.answersFromOutside(floating))
	// With masqueradeAll, the rule that marks traffic to a ClusterIP no longer asks for its source.
	masqueradesAll := `ip daddr ` + cluster.WebClusterIP + ` tcp dport 80 jump mark-for-masquerade`
	start := l.contents()

	l.foresees("secondary-node-ports", []string{"--mode", "nftables", "--set", "nodePortAddresses=[primary]"}, floating, "default/web")
	l.harmless(func() { l.succeeds("run", "--mode", "nftables") })
	l.runsMode(cluster.NFTables, l.Nodes()...)
	assert.True(t, l.answersFromOutside(floating))
	for _, node := range l.Nodes() {
		assert.Contains(t, l.sh(node, "nft list table ip kube-proxy"), masqueradesAll, node)
	}
	l.addAddress("w2", movedLater)
	assert.True(t, l.answersFromOutside(movedLater), "on a node that had no second address during the run")

	l.rollsBackTo(start)
	assert.True(t, l.answersFromOutside(floating))
}

func TestAPlanForeseesEachLoss(t *testing.T) {
	l := sharedLab(t)
	toNFTables := []string{"--mode", "nftables"}
	l.step("nothing, on a plain cluster", func(l *lab) {
		assert.NotContains(l.t, l.succeeds("plan", toNFTables...).stdout, "warning")
	})
	l.step("by a setting", func(l *lab) {
		l.create(serviceNamed("local", "type: NodePort, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]"))
		l.foresees("node-ports", []string{"--set", "nodePortAddresses=[10.244.0.0/16]"}, "default/local", l.Address("w1"))
		l.foresees("prompt-syncs", []string{"--set", "iptables.minSyncPeriod=10m", "--set", "iptables.syncPeriod=10m"})
	})
	l.step("a health port behind a host firewall", func(l *lab) {
		l.create(ingress)
		const rule = "INPUT -p tcp --dport 32000:32100 -j DROP"
		l.sh("w1", "iptables -A "+rule)
		defer l.sh("w1", "iptables -D "+rule)
		l.foresees("firewall-holes", toNFTables, "default/ingress", "port 32000")
		l.foresees("firewall-holes", removal(), "default/ingress")
	})
	l.step("a registry on localhost", func(l *lab) {
		l.create(`{apiVersion: v1, kind: Pod, metadata: {name: zarfed}, spec: {nodeSelector: {none: none}, containers: [{name: a, image: "127.0.0.1:30080/a:1"}]}}`)
		l.foresees("localhost-node-ports", toNFTables, "default/web")
	})
	l.step("what outlives a removal", func(l *lab) {
		l.create(`{apiVersion: v1, kind: Service, metadata: {name: proxy-metrics, namespace: kube-system},
  spec: {clusterIP: None, selector: {k8s-app: kube-proxy}, ports: [{port: 10249}]}}`)
		l.sh("w2", "mkdir -p /etc/iptables && iptables-save >/etc/iptables/rules.v4")
		defer l.sh("w2", "rm /etc/iptables/rules.v4")
		l.foresees("proxy-pods", removal(), "kube-system/proxy-metrics")
		l.foresees("saved-rules", removal(), "/etc/iptables/rules.v4")
	})
	l.step("source ranges under Antrea", func(l *lab) {
		l.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: antrea-config, namespace: kube-system},
  data: {antrea-agent.conf: "{kubeAPIServerOverride: api.example.test, antreaProxy: {proxyAll: true}}"}}`)
		l.create(daemonSetNamed("antrea-agent", `hostNetwork: true, tolerations: [{operator: Exists}], terminationGracePeriodSeconds: 0,
  containers: [{name: antrea-agent, image: "example.test/busybox:1", command: [sleep, "600"]}]`))
		l.kubectl("-n", system, "rollout", "status", "daemonset/antrea-agent")
		l.create(serviceNamed("admin", "type: LoadBalancer, loadBalancerSourceRanges: [10.0.0.0/8], selector: {app: web}, ports: [{port: 80}]"))
		l.kubectl("patch", "service/admin", "--subresource=status", "-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}`)
		l.foresees("source-ranges", []string{"--to", none}, "default/admin")
	})
}

// daemonSetNamed is a DaemonSet in kube-system, whose pod's spec is given in YAML's flow style.
func daemonSetNamed(name, podSpec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %[1]s, namespace: kube-system},
  spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {%[2]s}}}}`, name, podSpec)
}

func TestCiliumsStandInKeepsAMeshAndHealthChecks(t *testing.T) {
	l := labWith(t, cluster.Cilium)
	config := func() string {
		return l.kubectl("-n", system, "get", "configmap/cilium-config", "-o", "jsonpath={.data}")
	}
	l.step("what no option keeps", func(l *lab) {
		l.create(serviceNamed("signalling", "ports: [{port: 2905, protocol: SCTP}]"))
		l.foresees("sctp", switchover(), "default/signalling")
	})
	l.step("a floating address", func(l *lab) {
		l.addAddress("w1", "10.77.0.99")
		l.succeeds("plan", switchover("-o", "json")...).says("nodeport-addresses")
	})
	l.step("a DNS cache on the DNS Service's address", func(l *lab) {
		l.create(daemonSetNamed("node-local-dns", `nodeSelector: {none: none}, containers: [{name: cache, image: cache, args: [-localip, "169.254.20.10,10.96.0.10"]}]`))
		l.succeeds("plan", switchover()...).says("NodeLocal", "bpf-lb-sock-hostns-only")
	})
	l.kubectl("-n", system, "patch", "configmap/cilium-config", "-p", `{"data": {"enable-health-check-nodeport": "false"}}`)
	l.create(meshedPod)
	start := config()
	l.keepsHealthChecks(switchover(), func() {
		assert.Contains(t, config(), `"bpf-lb-sock-hostns-only":"true"`)
		assert.Contains(t, config(), `"enable-health-check-nodeport":"true"`)
	})
	assert.Equal(t, start, config())
}

// balanceOnLoopback does for a worker what kubespray's nginx does: it serves the API on 127.0.0.1:6443.
func (l *lab) balanceOnLoopback(node string) {
	l.t.Helper()
	listener, err := l.Listen(node, "127.0.0.1:6443")
	l.must(err)
	l.t.Cleanup(func() { l.must(listener.Close()) })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := l.Dial(l.ctx, "tcp", net.JoinHostPort(l.Address("cp1"), "6443"))
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(server, client) }()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
}

// foreseesCalicosLosses plans a switch beside each thing that was seen to stop under Calico eBPF.
func (l *lab) foreseesCalicosLosses() {
	l.create(strings.Join([]string{
		serviceNamed("local", "type: NodePort, internalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]"),
		serviceNamed("database", "type: NodePort, ports: [{port: 5432}]"),
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: database, labels: {kubernetes.io/service-name: database}},
  addressType: IPv4, endpoints: [{addresses: [10.77.0.1]}], ports: [{port: 5432}]}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: inside},
  spec: {podSelector: {matchLabels: {app: web}}, ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}}`,
	}, "\n---\n"))
	l.addAddress("w2", "10.77.0.99")
	l.foresees("internal-local-node-ports", switchover(), "default/local")
	l.foresees("outside-endpoints", switchover(), "default/database")
	l.foresees("node-as-source", switchover(), "default/web")
	l.foresees("peer-addresses", switchover(), "10.77.0.99")
}

func TestCalicosStandInKeepsAMeshHealthChecksAndTheProxysAddress(t *testing.T) {
	l := labWith(t, cluster.Calico)
	l.step("losses", func(l *lab) { l.foreseesCalicosLosses() })
	l.fails("run", switchover("--limit", "w1")...).says("all nodes at once", "Nothing was changed")

	l.balanceOnLoopback("w1")
	l.balanceOnLoopback("w2")
	kubeconfig := l.kubectl("-n", system, "get", "configmap/kube-proxy", "-o", `jsonpath={.data.kubeconfig\.conf}`)
	_, server, _ := strings.Cut(kubeconfig, "server: ")
	l.editConfigMap(strings.Fields(server)[0], "https://127.0.0.1:6443")
	l.kubectl("-n", system, "delete", "pods", "-l", "k8s-app=kube-proxy")
	l.must(l.AwaitProxies(l.ctx))

	l.create(meshedPod)
	start := l.felixSpec()
	l.keepsHealthChecks(switchover(), func() {
		assert.Contains(t, l.felixSpec(), `"bpfConnectTimeLoadBalancing":"Disabled"`)
		assert.Equal(t, "127.0.0.1", l.kubectl("-n", system, "get", "configmap/kubernetes-services-endpoint", "-o", "jsonpath={.data.KUBERNETES_SERVICE_HOST}"))
	})
	assert.Equal(t, start, l.felixSpec())
}

func TestAFelixThatCannotLoadIsSwitchedOffSoon(t *testing.T) {
	l := labWith(t, cluster.Calico)
	l.patchFelix(`{"cannotLoad": true}`)
	run := l.start("run", switchover("--wait-timeout", "3m", "-v")...).until("set bpfEnabled: true")
	switched := time.Now()
	run.until("unset bpfEnabled")
	outage := time.Since(switched)
	run.wait().exits(1).says("traffic has failed")
	t.Logf("eBPF was on for %s", outage.Round(time.Second))
	assert.Less(t, outage, time.Minute)
	l.runs(l.all(daemonSet))
	l.must(l.AwaitServices(l.ctx))
	l.succeeds("rollback")
}
