package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

func modeChangeIsUnasked(c goal.Change) findings {
	if c.Options.ChangeMode || c.Plan.Rollback {
		return nil
	}
	return refuse(c.Node.DisplayName(), "this would change the mode from %s to %s, which can break connections: pass --change-mode", c.Old().Mode, c.New().Mode)
}

func versionLacksMode(c goal.Change) findings {
	if err := c.Specs[c.To.Spec].CheckMode(); err != nil {
		return refuse(c.Node.DisplayName(), "%v", err)
	}
	return nil
}

// kernelLacksMode also holds for a new scheduler alone.
func kernelLacksMode(c goal.Change) findings {
	before, after := c.Old(), c.New()
	if before.Mode == after.Mode && before.Scheduler == after.Scheduler {
		return nil
	}
	survey := c.Node.Seen.Netfilter
	if err := survey.Supports(after.Mode, after.Scheduler); err != nil {
		return refuse(c.Node.DisplayName(), "%v", err)
	}
	if !c.Diverts() {
		return nil
	}
	if err := survey.Divertible(c.Scope(before.Mode)); err != nil {
		return refuse(c.Node.DisplayName(), "new connections would fail between the two modes, since %v", err)
	}
	return nil
}

func openConnectionsBreak(c goal.Change) findings {
	return warn(cluster, "connections that are open through IPVS get %s to end, and then break; --ipvs-drain-timeout changes that", c.IPVSGrace())
}

func modeBehavesDifferently(c goal.Change) (all findings) {
	for _, warning := range proxy.ModeWarnings(c.Specs[c.Safe.Spec], c.Specs[c.To.Spec]) {
		all = append(all, warn(cluster, "%s", warning)...)
	}
	return all
}

func localhostNodePortsAreInUse(c goal.Change) findings {
	count := c.Node.Seen.Proxies.LocalhostConnections
	if count == 0 || !proxy.LosesLocalhost(c.Specs[c.Safe.Spec], c.Specs[c.To.Spec]) {
		return nil
	}
	return trap(c, request.TrapLocalhost, c.Node.DisplayName(), "kube-proxy has counted %d connections to NodePorts on localhost since the node booted, and the new proxy would serve none: "+
		"point those clients, often a registry mirror, at the node's address", count)
}

// dnsCacheLosesItsAddress: the cache and kube-ipvs0 would both hold the address, and its queries bypass conntrack.
func dnsCacheLosesItsAddress(c goal.Change) findings {
	service := c.World.Neighbours.CachedService
	if service == "" {
		return nil
	}
	return trap(c, request.TrapDNSCache, cluster, "NodeLocal DNSCache listens on the address of Service %s, which IPVS mode takes for itself: "+
		"first point the kubelets' clusterDNS at the cache's own address, restart the pods, and take the Service's out of its -localip", service)
}

func everyNodeAnswersARP(c goal.Change) findings {
	announced := c.World.Neighbours.Announced
	if len(announced) == 0 || c.New().StrictARP {
		return nil
	}
	return warn(cluster, "with strictARP off, every node answers ARP for the addresses of LoadBalancer Services (such as %s), which defeats MetalLB and kube-vip: "+
		"set kube_proxy_strict_arp: true", announced[0])
}

func pluginMustFollow(c goal.Change) (all findings) {
	mode := c.New().Mode
	for _, plugin := range c.World.Neighbours.Followers {
		switch kind := map[bool]string{true: "nftables", false: "iptables"}[plugin.NFTables]; {
		case plugin.Auto:
			all = append(all, restartsWithTheProxy(plugin)...)
		case plugin.NFTables != (mode == "nftables"):
			all = append(all, trap(c, request.TrapPluginMode, cluster, "%s writes %s rules (%s), and would not follow kube-proxy to %s mode: %s",
				plugin.Name, kind, plugin.Evidence, mode, plugin.Remedy)...)
		}
	}
	return all
}

// pluginFollowsARemoval: without kube-proxy's table, such a plugin goes back to iptables.
func pluginFollowsARemoval(c goal.Change) findings {
	followers := c.World.Neighbours.Followers
	at := slices.IndexFunc(followers, func(f replacement.Follower) bool { return f.Auto })
	if at < 0 || c.Old().Mode != "nftables" {
		return nil
	}
	return restartsWithTheProxy(followers[at])
}

func restartsWithTheProxy(plugin replacement.Follower) findings {
	return warn(cluster, "%s restarts into its other data plane on each node, within 15 s of kube-proxy's nftables table coming or going (%s)", plugin.Name, plugin.Evidence)
}
