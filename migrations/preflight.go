package migrations

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

// checkHosts reports what is wrong between the inventory and the cluster.
func (p *planner) checkHosts() {
	for _, stray := range p.world.Strays {
		level := plan.Note
		if stray.Refuses {
			level = plan.Refusal
		}
		p.Add(level, stray.Host, "%s", stray.Reason)
	}
	for _, n := range p.world.Nodes {
		switch {
		case n.Windows:
			p.Add(plan.Note, n.Label(), "runs Windows, and is left alone")
		case n.Host == nil && !p.world.Limited && !p.world.Blind:
			p.Add(plan.Warning, n.Name, "is a Node that the inventory lacks, so it stays as it is and nothing that it may use is deleted")
		case n.Host == nil:
		case n.Seen == nil && p.Rollback:
			p.Add(plan.Warning, n.Label(), "cannot be read: %s", n.Reason)
		case n.Seen == nil:
			p.Add(plan.Refusal, n.Label(), "cannot be read: %s. Repair that, or leave it out with --limit", n.Reason)
		case n.State == layout.External:
			p.Add(plan.Note, n.Label(), "is left alone: %s", n.Reason)
		}
	}
}

// trap refuses something that is known to go wrong, unless the operator accepts it by name.
func (p *planner) trap(name, host, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); slices.Contains(p.options.Allow, name) {
		p.Add(plan.Warning, host, "%s", text)
	} else {
		p.Add(plan.Refusal, host, "%s; or accept that with --allow=%s", text, name)
	}
}

// settings are empty for a proxy that is not understood.
func (p *planner) settings(spec string) proxy.Settings {
	if known, isKnown := p.goal.Specs[spec]; isKnown {
		return known.Settings()
	}
	return proxy.Settings{}
}

// check is the preflight of one node.
func (m *move) check() {
	p, n, host := m.p, m.Node, m.Node.Label()
	m.checkEdits()
	if m.to.State != layout.None {
		m.checkVersion()
	}
	if !m.Swaps {
		if m.to.Clean && !m.from.Clean && m.to.State.Healthy() && !n.APIOnly() {
			m.checkCleanUp(p.settings(m.to.Spec).Mode)
		}
		return
	}
	if !n.Seen.Kubelet.Running {
		p.Add(plan.Refusal, host, "its kubelet is not running: start it, or leave the host out with --limit")
	}
	if n.Seen.Proxies.Unverifiable {
		p.Add(plan.Refusal, host, "has none of curl, wget and bash, so we could not see a proxy sync: install one")
	}
	if m.to.State == layout.None {
		return
	}
	if n.Full {
		p.Add(plan.Warning, host, "is full and runs no proxy, so starting one evicts a pod of lower priority")
	}
	if !m.to.State.Healthy() {
		p.Add(plan.Warning, host, "was %s when the run started, and goes back to that", m.to.State)
	}
	m.checkSettings()
}

// checkEdits notices changes by hand to a static proxy's files, which its stored spec does not have.
func (m *move) checkEdits() {
	for _, id := range m.from.OwnSpecs() {
		r := m.p.render(id)
		for i, file := range r.files {
			name := path.Base(file.Path)
			digest := m.Node.Seen.Digests[file.Path]
			if id != m.from.Spec || digest == "" || digest == r.digests[i] || name == layout.SpecFile || name == layout.ManifestCopy {
				continue
			}
			if m.Swaps && m.to.State != layout.None && !m.p.options.Force {
				m.p.Add(plan.Refusal, m.Node.Label(), "%s was edited by hand, and the edit would be lost: put it in kube_proxy_config and pass --force", file.Path)
			} else {
				m.p.Add(plan.Warning, m.Node.Label(), "%s was edited by hand; kube_proxy_config would make the edit last", file.Path)
			}
		}
	}
}

func (m *move) checkVersion() {
	version, running := m.p.settings(m.to.Spec).Version, m.p.settings(m.safe.Spec).Version
	if !m.Swaps {
		version = cmp.Or(version, m.Node.Seen.Proxies.Version)
	}
	if version == "" {
		return
	}
	switch err := skew.Check(version, m.Node.KubeletVersion(), m.p.apiServers()); {
	case m.Swaps && version != running && m.p.world.APIServersErr != nil:
		m.p.trap(plan.TrapSkew, "", "a change of version needs every API server's: %v", m.p.world.APIServersErr)
	case err == nil:
	case m.Swaps && (version != running || !m.safe.State.Healthy()):
		m.p.trap(plan.TrapSkew, m.Node.Label(), "%v", err)
	default:
		m.p.Add(plan.Warning, m.Node.Label(), "%v; kube_proxy_version: auto would follow the cluster", err)
	}
}

func (m *move) checkSettings() {
	p, host, survey := m.p, m.Node.Label(), m.Node.Seen.Netfilter
	after, known := p.goal.Specs[m.to.Spec]
	if !known {
		return
	}
	settings := after.Settings()
	if settings.MetricsAddress == "" {
		p.Add(plan.Refusal, host, "its proxy serves no metrics, so we could not see it sync: set metricsBindAddress in kube_proxy_config")
	}
	scope := m.scope(settings.Mode)
	scope.ExcludeCIDRs = settings.ExcludeCIDRs
	if servers := survey.ForeignVirtualServers(scope); len(servers) > 0 {
		p.trap(plan.TrapForeignIPVS, host, "a start in %s mode deletes IPVS servers that are not kube-proxy's (%s): move them, or in IPVS mode list them in ipvs.excludeCIDRs",
			settings.Mode, strings.Join(servers, ", "))
	}
	before, known := p.goal.Specs[m.safe.Spec]
	if !known || m.safe.Spec == m.to.Spec {
		return
	}
	pair := [2]string{m.safe.Spec, m.to.Spec}
	if _, compared := p.differences[pair]; !compared {
		p.differences[pair] = proxy.Diff(before, after)
	}
	if m.Specs, m.Differences = [2]*proxy.Spec{&before, &after}, p.differences[pair]; !m.changesMode() {
		return
	}
	if !p.options.ChangeMode && !p.Rollback {
		p.Add(plan.Refusal, host, "this would change the mode from %s to %s, which can break connections: pass --change-mode", before.Settings().Mode, settings.Mode)
	}
	for _, err := range []error{survey.Supports(settings.Mode), proxy.CheckMode(settings.Mode, settings.Version)} {
		if err != nil {
			p.Add(plan.Refusal, host, "%v", err)
		}
	}
	if m.wipesRules() && m.bridge() == nil {
		p.Add(plan.Warning, "", "a start in nftables mode deletes every IPVS server at once, so open Service connections break and new ones fail until its first sync: "+
			"going by way of iptables mode fails no new ones")
	} else if before.Settings().Mode == "ipvs" {
		p.Add(plan.Warning, "", "connections that are open through IPVS get %s to end, and then break", ipvsDrain)
	}
	for _, warning := range proxy.ModeWarnings(before, after) {
		p.Add(plan.Warning, "", "%s", warning)
	}
	m.checkCleanUp(settings.Mode)
}
