package migrations

import (
	"net/netip"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps of a change of mode. goal.ModeChange has the table that says which a pair of modes needs.

const whyDrain = "open connections break when their virtual servers go"

func (m move) diverts() bool { return m.ModeChange().Carrier == goal.Diversion }

// drainIPVS may touch traffic ahead of the node's turn, so it probes by itself.
func (m move) drainIPVS() steps {
	task := tasks.Divert{Scope: m.Scope("ipvs"), Source: m.ipv4Address(), Grace: m.IPVSGrace(), Losses: acceptedLosses(m.Basis)}
	return when(m.diverts(), step(task, whyDrain))
}

func (m move) ipv4Address() netip.Addr {
	for _, address := range m.Node.IPs() {
		if address.Is4() {
			return address
		}
	}
	return netip.Addr{}
}

func (m move) endDiversion() steps {
	return when(m.diverts(), step(tasks.Clean{Scope: m.Scope("ipvs")}, "IPVS takes the new connections again"))
}

// bridgeModes copies the old proxy's rules under names that kube-proxy does not know. A proxy that starts in nftables
// mode, for example, deletes those of iptables mode seconds before it has written its own.
func (m move) bridgeModes() steps {
	change := m.ModeChange()
	if change.Carrier == goal.OldRules { // so it is, too, where the mode stays
		return nil
	}
	guardForeign := change.Wipes && !m.Request.Allows(request.TrapForeignIPVS)
	return step(m.bridge(change.From, guardForeign), "new connections need rules until the new proxy's first sync")
}

// bridgeBack copies the failed proxy's rules for a put-back, if the clean-up has already taken the first bridge away.
func (m move) bridgeBack() steps {
	change := m.ModeChange()
	if !change.Wipes {
		return nil
	}
	return step(tasks.UnlessBridged{Task: m.bridge(change.To, false)}, "the old proxy deletes the new mode's rules before it writes its own")
}

func (m move) bridge(from string, guardForeign bool) tasks.Task {
	if from == "ipvs" {
		return tasks.FreezeDiversion{Scope: m.Scope(from), Source: m.ipv4Address(), GuardForeign: guardForeign}
	}
	return tasks.Bridge{From: from, Scope: m.Scope(from), Optional: m.Rollback}
}

// takesVirtualServers reports whether a clean-up would delete virtual servers of IPVS. mode is that of the proxy which
// stays, or empty if none does.
func (m move) takesVirtualServers(mode string) bool {
	return mode != "ipvs" && m.Node.Seen.Netfilter.HasVirtualServers(m.Scope(mode))
}

func (m move) awaitConnections(mode string, grace time.Duration) steps {
	return step(tasks.AwaitConnections{Scope: m.Scope(mode), Grace: grace}, whyDrain)
}

// cleanOldMode takes away the bridge, and what the new proxy has left of the old mode's rules.
func (m move) cleanOldMode() steps {
	if !m.ChangesMode() && !m.OwesCleanUp() {
		return nil
	}
	mode := m.New().Mode
	undrained := m.takesVirtualServers(mode) && !m.diverts()
	return m.cleanOtherModes(when(undrained, m.awaitConnections(mode, m.IPVSGrace())))
}

// cleanFailedMode belongs to a put-back, which must not take long.
func (m move) cleanFailedMode() steps {
	const longestDrain = 30 * time.Second
	if !m.ChangesMode() {
		return nil
	}
	drain := m.awaitConnections(m.Old().Mode, min(m.IPVSGrace(), longestDrain))
	return m.reversed().cleanOtherModes(when(m.ModeChange().PutBackDrains, drain))
}

// cleanOtherModes removes what a proxy in another mode, or in the other iptables back end, left behind.
func (m move) cleanOtherModes(first steps) steps {
	scope := m.Scope(m.New().Mode)
	if !m.To.State.Runs() || scope.Keep == "" || m.Node.APIOnly() {
		return nil
	}
	return slices.Concat(first, step(tasks.Clean{Scope: scope}, "stale rules would send traffic to endpoints that have gone"))
}

// drainIPVSForRemoval relies on the replacement, which sees a connection before IPVS does.
func (m move) drainIPVSForRemoval() steps {
	found := m.World.Replacement
	isReady := found != nil && found.NotReady(m.Node.Name) == ""
	serves := isReady || m.Request.Replacement == request.ReplacementOther
	return when(serves && !m.hooks() && m.takesVirtualServers(""), m.awaitConnections("", m.IPVSGrace()))
}

func (m move) awaitNetwork() steps {
	return when(m.ChangesMode(), step(tasks.AwaitNetwork{}, "a plugin may restart or fail when the mode changes; then the run stops at this node"))
}
