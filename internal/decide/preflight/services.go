package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// restartNeedsConsent takes the run's consent for its rollback.
func restartNeedsConsent(c goal.Change) findings {
	const text = "%s reads its switch only when it starts, so it is restarted, node by node and servers first. Pods keep running, but a server's API is down meanwhile"
	if c.Plan.Rollback {
		return warn(c.Node.DisplayName(), text, c.To.Unit.Installer)
	}
	return trap(c, request.TrapServiceRestart, c.Node.DisplayName(), text, c.To.Unit.Installer)
}

func agentCannotBePutBack(c goal.Change) findings {
	if !c.To.Unit.Agent || c.To.Unit.Enabled {
		return nil
	}
	return warn(c.Node.DisplayName(), "takes its switch from the servers, so if its Services fail only a rollback brings its proxy back: consider --on-failure=rollback")
}

// switchIsForAllNodes refuses to switch a server while a node would be surprised by that at its next start.
func switchIsForAllNodes(g *goal.Goal) (all findings) {
	if g.Plan.Rollback {
		return nil // it returns to what worked
	}
	var off, on string // the installer
	for _, n := range g.World.Nodes {
		switch to := g.Nodes[n.UID].Unit; {
		case to.Installer == "" || to.Enabled == n.Unit.Enabled:
		case to.Enabled:
			on = to.Installer
		default:
			off = to.Installer
		}
	}
	for _, n := range g.World.Nodes {
		switch owner, start := installer.Started(n.Object.Annotations); {
		case owner == nil || n.Windows:
		case owner.Name == off && needsInstallersProxy(n, g.Nodes[n.UID], start):
			all = append(all, refuse(n.DisplayName(), "would keep %s's proxy, but the switch is one for the whole cluster, and any node loses its proxy at its next start: "+
				"run on every node, and move them all", off)...)
		case owner.Name == on && start.Disabled && !g.Nodes[n.UID].Unit.Enabled:
			all = append(all, refuse(n.DisplayName(), "is a server whose switch would stay off, so %s's agents could get no proxy: run on every node", on)...)
		}
	}
	return all
}

func needsInstallersProxy(n *facts.Node, to layout.Node, start installer.Start) bool {
	switched := to.Unit.Name != "" && !to.Unit.Enabled
	stillOn := start.Server && !start.Disabled && !switched
	itsPod := slices.ContainsFunc(to.WithRole(layout.Running), layout.Manifest.Foreign) || n.Seen == nil && n.Labels.Slot == ""
	return stillOn || itsPod || to.State.Public() == layout.External
}

// proxyCannotBeTurnedOff refuses a wish for a node whose installer has no switch.
func proxyCannotBeTurnedOff(g *goal.Goal) (all findings) {
	for _, n := range g.World.Nodes {
		if n.Host == nil || n.Embedder == nil || !n.Embedder.Fixed {
			continue
		}
		if g.Options.To != "" || n.Host.State.Value != "" {
			all = append(all, refuse(n.DisplayName(), "runs kube-proxy inside %s, which has no switch for it and ends if it fails, so it can be neither moved nor removed", n.Embedder.Name)...)
		}
	}
	return all
}
