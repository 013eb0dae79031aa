package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

func modeChangeIsUnasked(c goal.Change) finding.List {
	if c.Request.ChangeMode || c.Wish.CatchesUp || c.Rollback {
		return nil
	}
	return finding.Refusef("mode-change-unasked", c.Node.DisplayName(),
		"this would change the mode from %s to %s, which can break connections: pass --change-mode", c.Old().Mode, c.New().Mode).
		FixedBy("change the mode too", "--change-mode")
}

func versionLacksMode(c goal.Change) finding.List {
	if err := c.Specs[c.To.Spec].CheckMode(); err != nil {
		return finding.Refusef("version-lacks-mode", c.Node.DisplayName(), "%v", err)
	}
	return nil
}

// kernelLacksMode also holds for a new scheduler alone.
func kernelLacksMode(c goal.Change) finding.List {
	before, after := c.Old(), c.New()
	if before.Mode == after.Mode && before.Scheduler == after.Scheduler {
		return nil
	}
	survey := c.Node.Seen.Netfilter
	if err := survey.Supports(after.Mode, after.Scheduler); err != nil {
		return finding.Refusef("host-lacks-mode", c.Node.DisplayName(), "%v", err)
	}
	if c.ModeChange().Carrier != goal.Diversion || c.Node.APIOnly() {
		return nil
	}
	if err := survey.Divertible(c.Scope(before.Mode)); err != nil {
		return finding.Refusef("cannot-bridge", c.Node.DisplayName(), "new connections would fail between the two modes, since %v", err)
	}
	return nil
}

func wipesRules(c goal.Change) bool { return c.ModeChange().Wipes }
func entersIPVS(c goal.Change) bool { return c.ModeChange().To == "ipvs" }
func leavesIPVS(c goal.Change) bool { return c.ModeChange().From == "ipvs" }

func openConnectionsBreak(c goal.Change) finding.List {
	return finding.Warnf("connections-break", finding.Cluster,
		"connections that are open through IPVS get %s to end, and then break; --ipvs-drain-timeout changes that", c.IPVSGrace())
}

func ipvsIsDeprecated(goal.Change) finding.List {
	return finding.Warnf("ipvs-deprecated", finding.Cluster, "%s", proxy.IPVSFate())
}

func everyNodeAnswersARP(c goal.Change) finding.List {
	announced := c.World.Neighbours.Announced
	if len(announced) == 0 || c.New().StrictARP {
		return nil
	}
	return finding.Warnf("strict-arp-off", finding.Cluster, "with strictARP off, every node answers ARP for the addresses of LoadBalancer Services (such as %s), "+
		"which defeats MetalLB and kube-vip: set kube_proxy_strict_arp: true", announced[0])
}

func pluginMustFollow(c goal.Change) (found finding.List) {
	mode := c.New().Mode
	for _, plugin := range c.World.Neighbours.Followers {
		writes := "iptables"
		if plugin.NFTables {
			writes = "nftables"
		}
		switch {
		case plugin.Auto:
			found = append(found, restartsWithTheProxy(plugin)...)
		case plugin.NFTables != (mode == "nftables"):
			found = append(found, trap(c.Request, request.TrapPluginMode, finding.Cluster,
				"%s writes %s rules (%s), and would not follow kube-proxy to %s mode: %s", plugin.Name, writes, plugin.Evidence, mode, plugin.Remedy)...)
		}
	}
	return found
}

// pluginFollowsARemoval: without kube-proxy's table, a plugin that picks its data plane by it goes back to iptables.
func pluginFollowsARemoval(c goal.Change) finding.List {
	followers := c.World.Neighbours.Followers
	at := slices.IndexFunc(followers, func(f replacement.Follower) bool { return f.Auto })
	if at < 0 || c.Old().Mode != "nftables" {
		return nil
	}
	return restartsWithTheProxy(followers[at])
}

func restartsWithTheProxy(plugin replacement.Follower) finding.List {
	return finding.Warnf("plugin-restarts", finding.Cluster,
		"%s restarts into its other data plane on each node, within 15 s of kube-proxy's nftables table coming or going (%s)", plugin.Name, plugin.Evidence)
}
