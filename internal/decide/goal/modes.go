package goal

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// newMode is empty unless the mode is to change. Installers read kube_proxy_mode too, so by itself it starts nothing.
// But a cluster in which only some nodes run it is not as anyone wants it.
func (g *Goal) newMode(host *inventory.Host, running string) string {
	if g.detour {
		return detourMode(running)
	}
	switch mode := host.Mode.Value; {
	case mode == "" || running == "" || mode == running:
	case g.Options.ChangeMode:
		return mode
	case g.World.RunsMode(mode):
		g.Plan.Disagrees = true
		g.Plan.Add(plan.Warning, host.Name, "runs in %s mode, while %s says %s, as other nodes do: run with --change-mode to finish the change",
			running, declaredAt(host.Mode), mode)
	default:
		g.Plan.Add(plan.Note, host.Name, "runs in %s mode, while %s says %s; --change-mode would apply that", running, declaredAt(host.Mode), mode)
	}
	return ""
}

// modeConfigs are the settings that go with a new mode, weakest first. Without strictARP, every node in IPVS mode
// answers for each load balancer's address (metallb#153).
func (g *Goal) modeConfigs(host *inventory.Host, mode string) (configs []json.RawMessage) {
	if mode == "" {
		return nil
	}
	if mode == "ipvs" && len(g.World.Neighbours.Announced) > 0 {
		configs = append(configs, json.RawMessage(`{"ipvs":{"strictARP":true}}`))
	}
	return append(configs, host.ModeConfig)
}

// IPVSGrace is how long open IPVS connections get to end before their virtual servers go.
func (g *Goal) IPVSGrace() time.Duration {
	return cmp.Or(g.Options.IPVSDrainTimeout, request.DefaultIPVSDrainTimeout)
}

// LeavesIPVS reports whether a proxy in another mode follows one in IPVS mode.
func (c Change) LeavesIPVS() bool { return c.ChangesMode() && c.Old().Mode == "ipvs" }

// EntersIPVS is the reverse.
func (c Change) EntersIPVS() bool { return c.ChangesMode() && c.New().Mode == "ipvs" }

// Diverts reports whether NAT rules of ours take the new connections while IPVS finishes the open ones. nftables mode
// needs that. iptables mode can do it itself, but only within the node's turn.
func (c Change) Diverts() bool {
	if !c.LeavesIPVS() || c.Node.APIOnly() {
		return false
	}
	allergic := slices.ContainsFunc(c.World.Neighbours.Followers, func(f replacement.Follower) bool { return f.Allergic })
	return c.WipesRules() || !allergic && c.Node.Seen.Netfilter.Divertible(c.Scope("ipvs")) == nil
}

// HoldsConnections reports whether a clean-up for the mode, or with none for a removal, takes virtual servers away.
func (c Change) HoldsConnections(mode string) bool {
	return mode != "ipvs" && c.Node.Seen.Netfilter.HasVirtualServers(c.Scope(mode))
}

// hasStaleRules recognises leftovers beside a healthy proxy that a clean-up can remove.
func (g *Goal) hasStaleRules(n *facts.Node) bool {
	leftovers, _ := g.World.Leftovers(n)
	return leftovers.Total() > 0 && len(leftovers.Missing) == 0
}
