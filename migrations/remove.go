package migrations

import (
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/probe"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

const hookTimeout = 10 * time.Minute

// remove takes the proxy away for good. Its rules keep serving until they are cleaned, so only a probe after that
// proves the replacement.
func (m *move) remove() {
	options := m.p.options
	m.checkRemoval()
	m.p.Removes = m.p.Removes || len(m.Node.Seen.Proxies.Processes) > 0

	var replacement, baseline, compare, hook, drain, stop []tasks.Step
	if found := m.p.world.Replacement; found != nil && options.Replacement == "" {
		replacement = step(tasks.AwaitReplacement{Name: found.Name}, "it is about to carry all Service traffic")
	}
	if options.Replacement != plan.ReplacementNone {
		var targets []probe.Target
		if services := m.p.world.Services; services != nil {
			targets = services.Targets
		}
		baseline = step(tasks.Baseline{Targets: targets}, "to know what works now")
		compare = step(tasks.Compare{Targets: targets}, "if what worked has stopped, the proxy is put back")
	}
	if options.NodeHook != "" && m.Swaps {
		// The hook is what switches the replacement on.
		hook, replacement = append(step(tasks.Hook{Command: options.NodeHook, Timeout: hookTimeout}, "as asked"), replacement...), nil
	}
	if m.Swaps {
		if stop = m.stop(); options.Drain {
			drain = step(tasks.Drain{Timeout: options.DrainTimeout}, "as asked")
		}
		drain = append(m.ready(), drain...)
	}
	clean := step(tasks.Clean{Scope: m.scope("")}, "stale rules would hide the replacement")

	putBack, settled := m.putBack(), m.stopped()
	if m.cameBack() || !m.safe.State.Healthy() && m.safe.State != layout.Both {
		putBack = nil
		for i := range compare {
			compare[i].Why = "the replacement must carry what worked"
		}
	}
	if !m.Swaps {
		settled = m.labels
	}
	m.Phases = []plan.Phase{
		{Steps: slices.Concat(replacement, drain, baseline), Undo: m.abandon()},
		{Steps: slices.Concat(stop, hook, clean, compare), Undo: putBack},
		{
			Steps:   slices.Concat(label(settled, m.to.Labels, "it says what the node runs"), m.idleManifests(m.to, true), m.settle(m.to)),
			Settled: true,
		},
	}
}

// cameBack recognises a proxy that an installer started beside a replacement that was already serving. Putting it
// back after a failure would only repeat the harm.
func (m *move) cameBack() bool {
	n, found := m.Node, m.p.world.Replacement
	if start := m.p.startOf(n); start.Labels.Slot == string(layout.None) && m.p.recorded[n.Name] == layout.None {
		return true
	}
	if found == nil || found.NotReady(n.Name) != "" {
		return false
	}
	// An installer makes kube-proxy before any network plugin, so one that is younger has been made again.
	for _, ref := range n.ServedBy {
		if daemon := m.p.world.Daemons[ref]; !daemon.Ours() && daemon.Created.After(found.Installed) {
			return true
		}
	}
	// Where the installer too knows that the plugin serves, and that plugin deletes a proxy's rules, it has taken over.
	return found.FightsProxy && n.Host.ImpliedRemoval.Value != ""
}

func (m *move) scope(mode string) netfilter.Scope {
	scope := m.p.world.Scope(m.Node, mode)
	if settings := m.p.settings(m.safe.Spec); settings.Image != "" {
		scope.Image, scope.ExcludeCIDRs = settings.Image, settings.ExcludeCIDRs
	}
	return scope
}

func (m *move) checkRemoval() {
	p, host, found := m.p, m.Node.Label(), m.p.world.Replacement
	m.checkCleanUp("")
	switch {
	case p.options.Replacement == plan.ReplacementNone:
		p.Add(plan.Warning, "", "with --replacement=none, Services stop working on each node that loses its proxy")
		return
	case p.options.Replacement == plan.ReplacementOther:
		p.Add(plan.Note, "", "connections that are open through kube-proxy's rules may break when the replacement takes over")
		m.checkHealthPort(false, "make the replacement answer on port 10256")
		return
	case found == nil:
		p.Add(plan.Refusal, "", "found nothing to replace kube-proxy (Cilium, Calico eBPF, kube-router or Antrea). Install one; or pass --replacement=other "+
			"for one that we do not recognise, or --replacement=none to let Services stop")
		return
	}
	if reason := found.NotReady(m.Node.Name); reason != "" && p.options.NodeHook == "" {
		p.Add(plan.Refusal, host, "%s cannot take over: %s", found.Name, strings.ReplaceAll(reason, m.Node.Name, "the node"))
	}
	if found.ViaClusterIP != "" {
		p.trap(plan.TrapClusterIP, "", "%s reaches the API through the kubernetes Service, so after a reboot it could not start without kube-proxy: %s", found.Name, found.ViaClusterIP)
	}
	if m.cameBack() {
		p.Add(plan.Note, host, "kube-proxy runs beside %s, which already serves: it is removed, and not put back if a probe fails", found.Name)
		return
	}
	if found.RefusesIPVS && m.Swaps && p.settings(m.safe.Spec).Mode == "ipvs" {
		p.trap(plan.TrapIPVSToCalico, host, "going from IPVS mode straight to %s can cut the node off (calico#8530): first set kube_proxy_mode: iptables and run with --change-mode", found.Name)
	}
	m.checkHealthPort(found.AnswersHealthPort, found.HealthPortSetting)
	if found.Caution != "" && m.Swaps {
		p.Add(plan.Warning, "", "%s", found.Caution)
	}
}

func (m *move) checkHealthPort(answered bool, remedy string) {
	if services := m.p.world.Services; !answered && m.Swaps && services != nil && len(services.LoadBalancers) > 0 {
		m.p.trap(plan.TrapHealthPort, "", "cloud load balancers probe port 10256 for %d Services (such as %s), and would drop each node that stops answering: %s",
			len(services.LoadBalancers), services.LoadBalancers[0], remedy)
	}
}

// checkCleanUp counts what a clean-up will find, and refuses now one that could not finish.
func (m *move) checkCleanUp(keep string) {
	leftovers := m.Node.Seen.Netfilter.Leftovers(m.scope(keep))
	for _, count := range leftovers.Counts {
		m.Leftovers = append(m.Leftovers, count.String())
	}
	for _, reason := range leftovers.Missing {
		m.p.Add(plan.Refusal, m.Node.Label(), "cannot be cleaned: %s", reason)
	}
	for _, reason := range leftovers.Blind {
		m.p.Add(plan.Warning, m.Node.Label(), "%s", reason)
	}
	for _, kept := range leftovers.Kept {
		m.p.Add(plan.Note, m.Node.Label(), "kept: %s", kept)
	}
}
