package facts

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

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

// livePod is the node's one proxy pod, or nil.
func (n *Node) livePod() *Pod {
	if i := slices.IndexFunc(n.Pods, func(p Pod) bool { return !p.Leaving }); i >= 0 {
		return &n.Pods[i]
	}
	return nil
}

// judge makes a node broken whose one proxy is not healthy. One without a proxy stays none, whatever its Services do.
func (w *World) judge(ctx context.Context, source Source) {
	reports := w.askThroughAPI(ctx, source)
	w.hearAgents(ctx, source)
	wanted := w.Record.Wanted.States(w.Names())
	running := map[[3]string]runningSpec{}
	for i, n := range w.Nodes {
		evidence := health.Evidence{Node: n.Name, Addresses: n.IPs(), API: reports[i], Failing: n.failing}
		if !n.APIOnly() {
			evidence.Host = n.Seen
		}
		if pod := n.livePod(); pod != nil {
			evidence.Restarts = pod.Looping
		}
		switch {
		case n.State == layout.None:
			n.Verdict = cmp.Or(w.judgeReplacement(n, wanted), health.JudgeTraffic(n.failing))
		case n.State == layout.Embedded:
			n.Verdict = health.JudgeTraffic(n.failing)
		case n.State.Runs() && (evidence.Host != nil || evidence.API != nil):
			n.Verdict, n.Unchecked = health.Judge(evidence), health.Unchecked(evidence)
			w.goByProcess(n, evidence, running)
		}
		if !n.Verdict.Healthy() {
			n.Reason, n.Clean = n.Verdict.Fault+podTrouble(n), n.Clean && n.State == layout.None
			if n.State != layout.None {
				n.State = layout.Broken
			}
		}
		if n.Seen != nil {
			n.Seen.Exam.Settings, n.Seen.Exam.Log = nil, "" // too much to keep for each of thousands
		}
	}
}

// askThroughAPI covers the nodes in scope that have no host to ask.
func (w *World) askThroughAPI(ctx context.Context, source Source) []*health.Report {
	const patience = 10 // health ports that do not answer, before a firewall is taken to hide them all
	reports := make([]*health.Report, len(w.Nodes))
	var silent, answered atomic.Int32
	var group errgroup.Group
	group.SetLimit(max(1, source.Forks))
	for i, n := range w.Nodes {
		pod := n.livePod()
		if inScope := n.APIOnly() || w.Blind; !inScope || n.Windows || pod == nil || !n.State.Runs() {
			continue
		}
		group.Go(func() error {
			asked := pod.ToAsk(w.Specs[n.Spec].Settings(), n.IPs())
			if silent.Load() >= patience && answered.Load() == 0 {
				asked.HealthPort = 0
			}
			if reports[i] = health.Ask(ctx, source.API, asked); reports[i].PortErr != nil {
				silent.Add(1)
			} else if asked.HealthPort != 0 {
				answered.Add(1)
			}
			return nil
		})
	}
	_ = group.Wait() // each report holds its own errors
	return reports
}

// ToAsk says how to ask the pod through the API, on a node with these addresses.
func (p Pod) ToAsk(settings proxy.Settings, addresses []netip.Addr) health.Pod {
	return health.Pod{Ref: p.Ref, Container: p.Container, HealthPort: settings.HealthPort(), Family: cmp.Or(append(health.Families(addresses), corev1.IPv4Protocol)...)}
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
	} else if n.Mode = e.Host.Proxies.Mode; len(e.Host.Exam.Settings) > 0 {
		settings = kube.Object(e.Host.Exam.Settings).Without("kubeproxy.config.k8s.io", "HostnameOverride")
	}
	// Nodes that differ only in their own address share the comparison.
	key := [3]string{n.Spec, n.Mode, string(settings)}
	for _, address := range e.Addresses {
		key[2] = strings.ReplaceAll(key[2], `"`+address.String()+"/", `"/`)
	}
	if _, compared := known[key]; !compared {
		running, edits := declared.AsRunning(n.Mode, settings)
		if known[key] = (runningSpec{running.ID(), edits}); w.Specs[running.ID()].ID() == "" {
			w.Specs[running.ID()] = running
		}
	}
	if n.NotInForce = known[key].edits; len(n.NotInForce) > 0 {
		n.Declared, n.Spec = n.Spec, known[key].id
	}
}
