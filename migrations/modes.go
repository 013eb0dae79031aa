package migrations

import (
	"net/netip"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps of a change of mode.

// drainIPVS is the one step ahead of a node's turn that touches traffic, so it probes by itself.
func (m move) drainIPVS() steps {
	task := tasks.Divert{Scope: m.Scope("ipvs"), Source: m.address(), Grace: m.IPVSGrace(), Losses: m.Request.Losses()}
	return when(m.Diverts(), step(task, "they break when their virtual servers go"))
}

func (m move) address() netip.Addr {
	if addresses := m.Node.IPs(); slices.ContainsFunc(addresses, netip.Addr.Is4) {
		return addresses[slices.IndexFunc(addresses, netip.Addr.Is4)]
	}
	return netip.Addr{}
}

func (m move) endDiversion() steps {
	return when(m.Diverts(), step(tasks.Clean{Scope: m.Scope("ipvs")}, "IPVS takes the new connections again"))
}

func (m move) bridgeModes() steps {
	guards := m.WipesRules() && !slices.Contains(m.Request.Allow, request.TrapForeignIPVS)
	return when(m.WipesRules() || m.Diverts(), step(m.bridge(m.Old().Mode, guards), "new connections need rules until the new proxy's first sync"))
}

// bridgeBack is for a put-back that comes after the clean-up has taken the first bridge away.
func (m move) bridgeBack() steps {
	return when(m.WipesRules(), step(tasks.UnlessBridged{Task: m.bridge(m.New().Mode, false)}, "the old proxy deletes them before it writes its own"))
}

func (m move) bridge(from string, guardForeign bool) tasks.Task {
	if from == "ipvs" {
		return tasks.FreezeDiversion{Scope: m.Scope(from), Source: m.address(), GuardForeign: guardForeign}
	}
	return tasks.Bridge{From: from, Scope: m.Scope(from), Optional: m.Rollback}
}

func (m move) awaitConnections(mode string, grace time.Duration) steps {
	return step(tasks.AwaitConnections{Scope: m.Scope(mode), Grace: grace}, "they break when their virtual servers go")
}

func (m move) cleanOldMode() steps {
	mode := m.New().Mode
	waits := m.HoldsConnections(mode) && !m.Diverts()
	return when(m.ChangesMode() || m.OwesCleanUp(), m.cleanOtherModes(when(waits, m.awaitConnections(mode, m.IPVSGrace()))))
}

// cleanFailedMode belongs to a put-back, which must not take long.
func (m move) cleanFailedMode() steps {
	waits := m.EntersIPVS() && !m.WipesRules()
	return when(m.ChangesMode(), m.reversed().cleanOtherModes(when(waits, m.awaitConnections(m.Old().Mode, min(m.IPVSGrace(), 30*time.Second)))))
}

// cleanOtherModes removes what a proxy in another mode, or in the other iptables back end, left behind.
func (m move) cleanOtherModes(first steps) steps {
	scope := m.Scope(m.New().Mode)
	return when(m.To.State.Runs() && scope.Keep != "" && !m.Node.APIOnly(),
		slices.Concat(first, step(tasks.Clean{Scope: scope}, "stale rules would send traffic to endpoints that have gone")))
}

// drainIPVSForRemoval relies on the replacement, which sees a connection before IPVS does.
func (m move) drainIPVSForRemoval() steps {
	found := m.World.Replacement
	serves := found != nil && found.NotReady(m.Node.Name) == "" || m.Request.Replacement == request.ReplacementOther
	return when(serves && !m.hooks() && m.HoldsConnections(""), m.awaitConnections("", m.IPVSGrace()))
}

func (m move) awaitNetwork() steps {
	return when(m.ChangesMode(), step(tasks.AwaitNetwork{}, "if it does not, the run stops at this node"))
}
