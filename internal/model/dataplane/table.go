package dataplane

import (
	"slices"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// Feature is something that Services can rely on, and that some data plane lacks. The words appear in JSON.
type Feature string

// The features, in the order of the table.
const (
	Basics               Feature = "basics"
	NodePorts            Feature = "node-ports"
	SecondaryNodePorts   Feature = "secondary-node-ports"
	Interfaces           Feature = "interfaces"
	LocalhostNodePorts   Feature = "localhost-node-ports"
	LoadBalancerIPs      Feature = "load-balancer-addresses"
	SourceRanges         Feature = "source-ranges"
	HealthPort           Feature = "health-port"
	HealthCheckNodePorts Feature = "health-check-node-ports"
	FirewallHoles        Feature = "firewall-holes"
	SCTP                 Feature = "sctp"
	Mesh                 Feature = "mesh"
	DNSCache             Feature = "dns-cache"
	NodeAsSource         Feature = "node-as-source"
	InternalLocalPorts   Feature = "internal-local-node-ports"
	OutsideEndpoints     Feature = "outside-endpoints"
	PeerAddresses        Feature = "peer-addresses"
	PromptSyncs          Feature = "prompt-syncs"
	ProxyPods            Feature = "proxy-pods"
	SavedRules           Feature = "saved-rules"
	Forwarding           Feature = "forwarding"
	MasqueradeAll        Feature = "masquerade-all"
	InvalidPackets       Feature = "invalid-packets"
	Scheduler            Feature = "scheduler"
)

// Support is what is known of one feature in one data plane.
type Support int

// Nothing is predicted from Unknown: the probe decides.
const (
	Unknown Support = iota
	Yes
	No
)

// Row is a feature, and what each data plane does about it by default.
type Row struct {
	Feature Feature
	Subject string // names the feature
	Without string // says what happens when it goes
	// Remedy is what the operator can do where no setting keeps the feature.
	Remedy string
	// Breaks is the kind of way that the probe would find dead, if there is one.
	Breaks ways.Kind
	// Mild marks a feature whose end may do no harm, and so is no reason to refuse.
	Mild  bool
	Cells []Cell
}

// Cell is the same answer for one or more data planes.
type Cell struct {
	Planes  []Name
	Support Support
	Setting string // the one that decides it, with the value that gives the feature
	Source  string // a path in the data plane's own repository, an issue, or what was seen
}

// Cell returns that of a data plane. It is zero, and so Unknown, if the row has none.
func (r Row) Cell(name Name) Cell {
	for _, cell := range r.Cells {
		if slices.Contains(cell.Planes, name) {
			return cell
		}
	}
	return Cell{}
}

// Describe returns a feature's row.
func Describe(feature Feature) Row {
	rows := Table()
	return rows[slices.IndexFunc(rows, func(row Row) bool { return row.Feature == feature })]
}

func yes(source string, planes ...Name) Cell {
	return Cell{Planes: planes, Support: Yes, Source: source}
}
func no(source string, planes ...Name) Cell { return Cell{Planes: planes, Support: No, Source: source} }

func (c Cell) by(setting string) Cell {
	c.Setting = setting
	return c
}

// Sources that several cells share. The replacements were read as of Calico 3.32, Cilium 1.19, and the Antrea and
// kube-router of August 2026.
const (
	proxyConfig   = "k8s.io/kube-proxy, config/v1alpha1/types.go"
	proxyRules    = "kubernetes, pkg/proxy/MODE/proxier.go"
	nftablesGuide = "kubernetes.io, Virtual IPs and Service Proxies: Migrating from iptables mode to nftables"
	seenInCalico  = "seen beside Calico 3.31.7"
	felixConfig   = "calico, felix/config/config_params.go"
	felixNAT      = "calico, felix/bpf-gpl/nat_lookup.h"
	ciliumGuide   = "cilium, Documentation/network/kubernetes/kubeproxy-free.rst"
	ciliumChart   = "cilium, install/kubernetes/cilium/templates/cilium-configmap.yaml"
	ciliumAddress = "cilium, pkg/datapath/tables/node_address.go"
	antreaGuide   = "antrea, docs/antrea-proxy.md"
	antreaProxier = "antrea, pkg/agent/proxy/proxier.go"
	antreaAddress = "antrea, cmd/antrea-agent/util.go"
	routerOptions = "kube-router, pkg/options/options.go"
	routerProxy   = "kube-router, pkg/controllers/proxy"
	noProxyRuns   = "no kube-proxy runs"
)

// Table says what each data plane supports. Callers must not change it.
var Table = sync.OnceValue(func() []Row {
	return slices.Concat(addressRows(), balancerRows(), workloadRows(), nodeRows())
})

// addressRows are about where a node accepts connections.
func addressRows() []Row {
	const proxyRanges = "a nodePortAddresses in kube_proxy_config that holds the address"
	const ciliumRanges = "nodeport-addresses in cilium-config (Helm value nodePort.addresses)"
	const antreaRanges = "antreaProxy.nodePortAddresses"
	return []Row{{
		Feature: Basics,
		Subject: "ClusterIPs, externalIPs and both Local policies",
		Without: "Services stop",
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			yes(seenInCalico, Calico),
			yes(ciliumGuide, Cilium),
			yes(antreaGuide, Antrea),
			yes(routerProxy, KubeRouter),
		},
	}, {
		Feature: NodePorts,
		Subject: "NodePorts on the node's own address",
		Without: "NodePorts stop answering on the node's own address",
		Breaks:  ways.NodePort,
		Cells: []Cell{
			yes(proxyConfig, IPTables, IPVS, NFTables).by(proxyRanges),
			yes(seenInCalico, Calico),
			yes(ciliumAddress, Cilium).by(ciliumRanges),
			yes(antreaAddress, Antrea).by(antreaRanges),
			yes(routerProxy, KubeRouter),
		},
	}, {
		Feature: SecondaryNodePorts,
		Subject: "NodePorts on a second or floating address",
		Without: "NodePorts stop answering on a second or floating address",
		Breaks:  ways.SecondaryNodePort,
		Cells: []Cell{
			yes(proxyConfig, IPTables, IPVS).by(proxyRanges),
			no(proxyConfig, NFTables).by(proxyRanges),
			yes("calico, felix/dataplane/linux/bpf_route_mgr.go", Calico),
			no(ciliumAddress+"; cilium#37691", Cilium).by(ciliumRanges),
			yes(antreaAddress, Antrea).by(antreaRanges),
			no(routerOptions, KubeRouter).by("--nodeport-bindon-all-ip"),
		},
	}, {
		Feature: Interfaces,
		Subject: "Service traffic on an interface of any name",
		Without: "Service traffic that arrives on an interface is not served",
		Breaks:  ways.NodePort,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			no(felixConfig+"; "+seenInCalico, Calico).by("Felix's bpfDataIfacePattern, or for a tunnel bpfL3IfacePattern, widened to match it"),
			yes(ciliumChart, Cilium).by("devices in cilium-config (Helm value devices), widened to match it"),
			yes(antreaAddress, Antrea),
			yes(routerProxy, KubeRouter),
		},
	}, {
		Feature: LocalhostNodePorts,
		Subject: "NodePorts on 127.0.0.1",
		Without: "NodePorts stop answering on 127.0.0.1",
		Remedy:  "point those clients, often a registry mirror, at the node's address",
		Breaks:  ways.LocalhostNodePort,
		Cells: []Cell{
			yes(proxyConfig, IPTables).by("iptables.localhostNodePorts, with a nodePortAddresses that holds 127.0.0.1"),
			no("kubernetes#56320", IPVS),
			no(proxyConfig+"; KEP-6032", NFTables).by("featureGates.KubeProxyNFTablesLocalhostNodePorts (from v1.37), with localhost in nodePortAddresses"),
			no("calico, felix/dataplane/linux/bpf_route_mgr.go; "+seenInCalico, Calico),
			yes(ciliumGuide+"; kubernetes#90259", Cilium),
			yes(antreaAddress, Antrea).by(antreaRanges),
			no("kubernetes#90259", KubeRouter),
		},
	}}
}

// balancerRows are about what a load balancer in front of the nodes needs.
func balancerRows() []Row {
	return []Row{{
		Feature: LoadBalancerIPs,
		Subject: "load-balancer addresses",
		Without: "the nodes stop serving load-balancer addresses",
		Breaks:  ways.LoadBalancer,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			yes(seenInCalico, Calico),
			yes(ciliumGuide, Cilium),
			yes(antreaGuide, Antrea).by("antreaProxy.proxyLoadBalancerIPs: true"),
			yes(routerProxy, KubeRouter),
		},
	}, {
		Feature: SourceRanges,
		Subject: "loadBalancerSourceRanges",
		Without: "loadBalancerSourceRanges is not enforced, so every source gets in",
		Remedy:  "enforce the ranges in the balancer, or with a NetworkPolicy",
		Breaks:  ways.SourceRanges,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			yes(seenInCalico, Calico),
			yes(ciliumGuide, Cilium).by(`enable-svc-source-range-check: "true" in cilium-config`),
			no(antreaProxier+"; antrea#5493", Antrea),
			no(routerProxy, KubeRouter),
		},
	}, {
		Feature: HealthPort,
		Subject: "port 10256, which cloud balancers probe",
		Without: "port 10256 falls silent, and cloud load balancers drop each node that stops answering",
		Remedy:  "point the balancers' health check at a port that answers, such as kube-router's 20244",
		Breaks:  ways.HealthPort,
		Cells: []Cell{
			yes(proxyConfig, IPTables, IPVS, NFTables).by("healthzBindAddress: 0.0.0.0:10256 in kube_proxy_config"),
			yes(felixConfig, Calico).by("bpfKubeProxyHealthzPort: 10256 in FelixConfiguration default, with Calico 3.31 or later"),
			no(ciliumGuide, Cilium).by("the Helm value kubeProxyReplacementHealthzBindAddr=0.0.0.0:10256"),
			yes(antreaProxier, Antrea).by("Antrea 2.5 or later, with serviceHealthCheckServerBindAddress and disableServiceHealthCheckServer unset"),
			no(routerOptions, KubeRouter),
			no("assumed, since a balancer drops the node if not", Other).by("a replacement that answers on port 10256"),
		},
	}, {
		Feature: HealthCheckNodePorts,
		Subject: "each healthCheckNodePort",
		Without: "healthCheckNodePort falls silent, and the load balancer drops every node",
		Breaks:  ways.HealthCheckNodePort,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			yes("calico, felix/bpf/proxy/proxy.go", Calico),
			yes(ciliumChart, Cilium).by(`enable-health-check-nodeport: "true" in cilium-config (Helm value nodePort.enableHealthCheck)`),
			yes(antreaProxier, Antrea).by("antreaProxy.disableServiceHealthCheckServer: false"),
			yes(routerProxy+"/nodeport_healthcheck.go", KubeRouter),
		},
	}, {
		Feature: FirewallHoles,
		Subject: "the host firewall's holes for each healthCheckNodePort",
		Without: "the host's firewall is no longer opened for healthCheckNodePort, and the load balancer drops the node",
		Remedy:  "open those ports in the host's firewall",
		Breaks:  ways.HealthCheckNodePort,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS),
			no(nftablesGuide, NFTables),
			no("the holes are kube-proxy's own rules", Calico, Cilium, Antrea, KubeRouter, Other),
		},
	}}
}

// workloadRows are about particular Services, and the pods behind or in front of them.
func workloadRows() []Row {
	return []Row{{
		Feature: SCTP,
		Subject: "SCTP",
		Without: "SCTP ports are not served",
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			no("calico, felix/bpf-gpl/parsing.h, which reads only TCP and UDP ports", Calico),
			no("cilium, Documentation/configuration/sctp.rst", Cilium),
			yes("antrea, pkg/agent/proxy/types/types.go", Antrea),
			yes(routerProxy, KubeRouter),
		},
	}, {
		Feature: Mesh,
		Subject: "the service mesh",
		Without: "the service mesh is bypassed, since an endpoint is chosen before its proxy sees the connection",
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			no(felixConfig+"; calico#8495; istio#54176", Calico).by("bpfConnectTimeLoadBalancing: Disabled in FelixConfiguration default"),
			no(ciliumGuide+"; istio#35531", Cilium).by(ciliumHostOnly),
			yes("each balances outside the pod, after the mesh's own rules", Antrea, KubeRouter),
		},
	}, {
		Feature: DNSCache,
		Subject: "NodeLocal DNSCache on a Service's address",
		Without: "NodeLocal DNSCache loses the Service's address that it listens on",
		Remedy:  "first point the kubelets' clusterDNS at the cache's own address, restart the pods, and take the Service's out of its -localip",
		Cells: []Cell{
			yes("kubernetes.io, Using NodeLocal DNSCache", IPTables, NFTables),
			no("kubernetes.io, Using NodeLocal DNSCache", IPVS),
			no(routerProxy+", which like IPVS mode puts each ClusterIP on an interface", KubeRouter),
			no("calico, felix/bpf/proxy/proxy.go", Calico).by(`the annotation projectcalico.org/natExcludeService: "true" on the Service`),
			no("cilium#13040", Cilium).by(ciliumHostOnly),
			no(antreaGuide, Antrea).by("the Service's name in antreaProxy.skipServices"),
		},
	}, {
		Feature: NodeAsSource,
		Subject: "outside clients that pods see with a node's address",
		Without: "pods see an outside client's own address, which their NetworkPolicy does not admit",
		Remedy:  "add the clients' ranges to the policy",
		Breaks:  ways.NodePort,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			no(seenInCalico, Calico),
		},
	}, {
		Feature: InternalLocalPorts,
		Subject: "the NodePort of a Service with internalTrafficPolicy: Local",
		Without: "the NodePort of a Service with internalTrafficPolicy: Local stops on each node without its pod",
		Remedy:  "set the policy to Cluster, or give the NodePort a Service of its own",
		Breaks:  ways.NodePort,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			no(felixNAT+"; "+seenInCalico, Calico),
		},
	}, {
		Feature: OutsideEndpoints,
		Subject: "NodePorts whose endpoints are outside the cluster",
		Without: "a NodePort whose endpoint is outside the cluster stops",
		Remedy:  "put a proxy pod in front of that endpoint",
		Breaks:  ways.NodePort,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			no(seenInCalico, Calico),
		},
	}, {
		Feature: PeerAddresses,
		Subject: "NodePorts on another node's second address, from inside the cluster",
		Without: "other nodes and their pods lose some of their connections to NodePorts on a second address",
		Remedy:  "have clients inside the cluster use the ClusterIP",
		Breaks:  ways.SecondaryNodePort,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS, NFTables),
			no(felixNAT+"; "+seenInCalico, Calico),
		},
	}, {
		Feature: ProxyPods,
		Subject: "Services that select kube-proxy's pods",
		Without: "a Service that selects kube-proxy's pods loses its endpoints, which fires alerts such as KubeProxyDown",
		Remedy:  "stop monitoring kube-proxy first, as with kubeProxy.enabled: false in kube-prometheus-stack",
		Breaks:  ways.ClusterIP,
		Cells: []Cell{
			yes("kube-proxy keeps its labels in every mode", IPTables, IPVS, NFTables),
			no(noProxyRuns, Calico, Cilium, Antrea, KubeRouter, Other),
		},
	}}
}

const ciliumHostOnly = `bpf-lb-sock-hostns-only: "true" in cilium-config (Helm value socketLB.hostNamespaceOnly)`

// nodeRows are about all of a node's Services at once.
func nodeRows() []Row {
	return []Row{{
		Feature: PromptSyncs,
		Subject: "following changes of Services",
		Without: "new Services and endpoints are dead until the next sync",
		Cells: []Cell{
			yes(proxyConfig, IPTables, IPVS, NFTables).by("a minSyncPeriod of " + longestPause.String() + " or less in kube_proxy_config"),
			yes(felixConfig, Calico),
		},
	}, {
		Feature: SavedRules,
		Subject: "mending rules that are loaded at boot",
		Without: "kube-proxy's old chains return at each boot from a file of saved rules, and nothing mends them",
		Remedy:  "take the lines with KUBE- out of that file",
		Cells: []Cell{
			yes("kubernetes, cmd/kube-proxy/app/server_linux.go", IPTables, IPVS, NFTables),
			no(noProxyRuns, Calico, Cilium, Antrea, KubeRouter, Other),
		},
	}, {
		Feature: Forwarding,
		Subject: "Service traffic through a FORWARD policy of DROP",
		Without: "kube-proxy no longer lets Service traffic through the host's FORWARD policy of DROP, so the network plugin must",
		Mild:    true,
		Cells: []Cell{
			yes(proxyRules, IPTables, IPVS),
			no(nftablesGuide, NFTables),
		},
	}, {
		Feature: MasqueradeAll,
		Subject: "masqueradeAll",
		Without: "masqueradeAll no longer applies, so pods see their clients' own addresses",
		Mild:    true,
		Cells: []Cell{
			no(proxyConfig, IPTables, IPVS).by("iptables.masqueradeAll: true"),
			no(proxyConfig, NFTables).by("nftables.masqueradeAll: true"),
			no(felixConfig, Calico),
			no(ciliumChart, Cilium),
			no(antreaGuide, Antrea),
		},
	}, {
		Feature: InvalidPackets,
		Subject: "the guard against resets on kernels before 6.1",
		Without: "a kernel before 6.1 may reset long-lived connections",
		Mild:    true,
		Cells: []Cell{
			yes(nftablesGuide, IPTables),
			no(nftablesGuide, NFTables).by("conntrack.tcpBeLiberal: true in kube_proxy_config"),
		},
	}, {
		Feature: Scheduler,
		Subject: "the IPVS scheduler",
		Without: "the IPVS scheduler no longer applies, and endpoints are picked at random",
		Mild:    true,
		Cells: []Cell{
			no(proxyConfig, IPVS).by("ipvs.scheduler"),
			no(proxyRules, IPTables, NFTables),
			no(felixNAT, Calico),
			no(ciliumGuide, Cilium),
			no(antreaGuide, Antrea),
		},
	}}
}
