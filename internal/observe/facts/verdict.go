package facts

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// IPs lists the node's first address in each IP family, the primary first.
func (n *Node) IPs() (addresses []netip.Addr) {
	for _, text := range n.Addresses() {
		address, err := netip.ParseAddr(text)
		if err == nil && !slices.ContainsFunc(addresses, func(other netip.Addr) bool { return other.Is4() == address.Is4() }) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// judge says of each node whether it works.
type judge struct {
	*World
	wanted   map[string]layout.State
	compared map[[3]string]runningSpec // since thousands of nodes share a few answers
}

func (w *World) newJudge() judge {
	return judge{World: w, wanted: w.Record.Wanted.States(w.Names()), compared: map[[3]string]runningSpec{}}
}

// examine gives a node of some form its verdict, and the spec that its process really runs.
func (j judge) examine(n *Node, form layout.State) {
	evidence := health.Evidence{Node: n.Name, Addresses: n.IPs(), API: n.apiReport, Failing: n.Glance.Failing}
	if n.Access == Shell {
		evidence.Host = n.Seen
	}
	if pods := n.livePods(); len(pods) > 0 {
		evidence.Restarts = pods[0].Looping
	}
	switch {
	case form == layout.None:
		n.Verdict = cmp.Or(j.judgeReplacement(n, j.wanted), health.JudgeTraffic(n.Glance.Failing))
	case form == layout.Embedded:
		n.Verdict = health.JudgeTraffic(n.Glance.Failing)
	case form.Runs() && (evidence.Host != nil || evidence.API != nil):
		n.Verdict = health.Judge(evidence)
		n.Unchecked = health.Unchecked(evidence)
		j.goByProcess(n, evidence, j.compared)
		n.OldAPIServer = j.oldAPIServer(n)
	}
}

// askThroughAPI covers the nodes in scope that have one ready proxy pod, and no host to ask.
func (w *World) askThroughAPI(ctx context.Context, source Source) {
	const patience = 10 // health ports that do not answer, before a firewall is taken to hide them all
	entries := newEntries(source.Hosts, w.Limited)
	var nodes []*Node
	questions := map[*Node]health.Pod{}
	for _, n := range w.Nodes {
		pods := n.livePods()
		if len(pods) != 1 || !pods[0].Ready || n.LeftAlone() || n.Silent {
			continue
		}
		pod := pods[0]
		if !w.Blind && (entries.standIn(n) == nil || pod.Mirror) {
			continue
		}
		var settings proxy.Settings
		if owner := w.ownerOf(pod); owner != nil {
			settings = w.Specs[owner.SpecID].Settings()
		}
		nodes = append(nodes, n)
		questions[n] = pod.ToAsk(settings, n.IPs())
	}
	var silent, answered atomic.Int32
	parallel.Do(source.Forks, nodes, func(n *Node) {
		asked := questions[n]
		if silent.Load() >= patience && answered.Load() == 0 {
			asked.HealthPort = 0
		}
		n.apiReport = health.Ask(ctx, source.API, asked)
		if n.apiReport.PortErr != nil {
			silent.Add(1)
		} else if asked.HealthPort != 0 {
			answered.Add(1)
		}
	})
}

// ToAsk says how to ask the pod through the API, on a node with these addresses.
func (p Pod) ToAsk(settings proxy.Settings, addresses []netip.Addr) health.Pod {
	return health.Pod{Ref: p.Ref, Container: p.Container, HealthPort: settings.HealthPort(), Family: cmp.Or(append(health.Families(addresses), corev1.IPv4Protocol)...)}
}

// oldAPIServer compares the hosts that a DaemonSet's proxy has sent requests to with the one in its kubeconfig, which it
// reads only once. Other forms may name an address for each node, which their spec does not hold.
func (w *World) oldAPIServer(n *Node) string {
	if !n.Daemon || n.Access != Shell || len(n.Seen.Proxies.APIHosts) == 0 {
		return ""
	}
	declared, err := url.Parse(w.Specs[n.Spec].Settings().APIServer)
	// The address is empty for the kubernetes Service, and has a $ where the kubelet fills it in.
	if err != nil || declared.Host == "" || strings.Contains(declared.Host, "$") || slices.Contains(n.Seen.Proxies.APIHosts, declared.Host) {
		return ""
	}
	return n.Seen.Proxies.APIHosts[0]
}

type runningSpec struct {
	id    string
	edits []string
}

// goByProcess gives the node the spec that its process runs. Our static pods are left out: an edit of their files
// restarts them, and is found by its digest.
func (w *World) goByProcess(n *Node, e health.Evidence, known map[[3]string]runningSpec) {
	declared, understood := w.Specs[n.Spec]
	if !understood || len(n.OwnSpecs()) > 0 {
		return
	}
	var settings kube.Object
	if e.Host == nil {
		n.Mode = e.API.Mode
	} else {
		n.Mode = e.Host.Proxies.Mode
	}
	if e.Host != nil && len(e.Host.Exam.Settings) > 0 {
		settings = kube.Object(e.Host.Exam.Settings)
		// The name has a small initial from 1.36.
		for _, name := range []string{"HostnameOverride", "hostnameOverride"} {
			settings = settings.Without("kubeproxy.config.k8s.io", name)
		}
	}
	// Nodes that differ only in their own address share the comparison.
	key := [3]string{n.Spec, n.Mode, string(settings)}
	for _, address := range e.Addresses {
		key[2] = strings.ReplaceAll(key[2], `"`+address.String()+"/", `"/`)
	}
	if _, compared := known[key]; !compared {
		running, edits := declared.AsRunning(n.Mode, settings)
		known[key] = runningSpec{running.ID(), edits}
		if w.Specs[running.ID()].ID() == "" {
			w.Specs[running.ID()] = running
		}
	}
	n.NotInForce = known[key].edits
	if len(n.NotInForce) > 0 {
		n.Declared, n.Spec = n.Spec, known[key].id
	}
}
