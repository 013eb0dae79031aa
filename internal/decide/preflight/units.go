package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

func restartNeedsConsent(c goal.Change) finding.List {
	return trap(c.Request, request.TrapServiceRestart, c.Node.DisplayName(), "%s reads its switch only when it starts, so it is restarted, "+
		"node by node and servers first. Pods keep running, but a server's API is down meanwhile", c.To.Unit.Installer)
}

func agentCannotBePutBack(c goal.Change) finding.List {
	if !c.To.Unit.Agent || c.To.Unit.Enabled {
		return nil
	}
	return finding.Warnf("no-put-back", c.Node.DisplayName(),
		"takes its switch from the servers, so if its Services fail only a rollback brings its proxy back: consider --on-failure=rollback")
}

// installersSwitchIsForAllNodes refuses to switch a k3s or RKE2 server while a node would be surprised by that at its next start.
func installersSwitchIsForAllNodes(c Cluster) (found finding.List) {
	if c.Rollback {
		return nil // it returns to what worked
	}
	var switchedOff, switchedOn string // the installer's name
	for _, n := range c.World.Nodes {
		to := c.Goal.Nodes[n.UID].Unit
		switch {
		case to.Installer == "" || to.Enabled == n.Unit.Enabled:
		case to.Enabled:
			switchedOn = to.Installer
		default:
			switchedOff = to.Installer
		}
	}
	for _, n := range c.World.Nodes {
		owner, start := installer.Started(n.Object.Annotations)
		to := c.Goal.Nodes[n.UID]
		switch {
		case owner == nil || n.LeftAlone():
		case owner.Name == switchedOff && needsInstallersProxy(n, to, start):
			found = append(found, finding.Refusef("switch-is-for-all", n.DisplayName(), "would keep %s's proxy, but the switch is one for the whole cluster, "+
				"and any node loses its proxy at its next start: run on every node, and move them all", switchedOff)...)
		case owner.Name == switchedOn && start.Disabled && !to.Unit.Enabled:
			found = append(found, finding.Refusef("switch-is-for-all", n.DisplayName(),
				"is a server whose switch would stay off, so %s's agents could get no proxy: run on every node", switchedOn)...)
		}
	}
	return found
}

func needsInstallersProxy(n *facts.Node, to layout.Node, start installer.Start) bool {
	switchedOff := to.Unit.Name != "" && !to.Unit.Enabled
	serverStaysOn := start.Server && !start.Disabled && !switchedOff
	keepsItsPod := slices.ContainsFunc(to.WithRole(layout.Running), layout.Manifest.Foreign)
	neverMoved := n.Access == facts.Unread && n.Labels.Slot == ""
	return serverStaysOn || keepsItsPod || neverMoved || to.State.Public() == layout.External
}

// proxyCannotBeTurnedOff refuses a wish for a node whose installer has no switch, as MicroK8s has none.
func proxyCannotBeTurnedOff(c Cluster) (found finding.List) {
	for _, n := range c.World.Nodes {
		if n.Host == nil || n.Embedder == nil || !n.Embedder.Fixed {
			continue
		}
		if c.Request.To != "" || n.Host.State.Value != "" {
			found = append(found, finding.Refusef("embedded-proxy", n.DisplayName(),
				"runs kube-proxy inside %s, which has no switch for it and ends if it fails, so it can be neither moved nor removed", n.Embedder.Name)...)
		}
	}
	return found
}
