package goal

import (
	"cmp"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// ChangesMode reports whether the new proxy writes another kind of rules.
func (c Change) ChangesMode() bool { return c.Reconfigures() && c.Old().Mode != c.New().Mode }

// Carrier is what takes a node's new connections from the old proxy's end until the new one's first sync.
type Carrier int

// The carriers.
const (
	// OldRules stay in the kernel until we clean them, as in a handover within one mode.
	OldRules Carrier = iota
	// Bridge is a frozen copy of the old rules, under names that kube-proxy does not know.
	Bridge
	// Diversion is a set of NAT rules that do what the virtual servers of IPVS do. It takes the new connections early,
	// while IPVS finishes the open ones.
	Diversion
)

// ModeChange is how a node gets from one mode to another. Its zero value is for a node whose mode stays. After the first
// sync, whatever the new mode does not use is cleaned, our own carrier included.
type ModeChange struct {
	From, To string
	// Wipes is set where the new proxy deletes the old one's rules before it has written its own (platformCleanup in
	// kubernetes/cmd/kube-proxy/app). The old proxy does the same in a put-back.
	Wipes   bool
	Carrier Carrier
	// PutBackDrains is set where a put-back takes away virtual servers, whose connections can first be given time to end.
	PutBackDrains bool
}

func modeChanges() []ModeChange {
	return []ModeChange{
		{From: "iptables", To: "nftables", Wipes: true, Carrier: Bridge},
		{From: "iptables", To: "ipvs", Carrier: OldRules, PutBackDrains: true},
		{From: "nftables", To: "iptables", Wipes: true, Carrier: Bridge},
		{From: "nftables", To: "ipvs", Wipes: true, Carrier: Bridge},
		{From: "ipvs", To: "nftables", Wipes: true, Carrier: Diversion},
		{From: "ipvs", To: "iptables", Carrier: Diversion},
	}
}

// ModeChange finds the node's row of the table.
func (c Change) ModeChange() ModeChange {
	if !c.ChangesMode() {
		return ModeChange{}
	}
	from, to := c.Old().Mode, c.New().Mode
	for _, row := range modeChanges() {
		if row.From != from || row.To != to {
			continue
		}
		// Where the virtual servers outlast the new proxy's start, a diversion only saves time: without one, the node
		// waits for its open connections within its turn.
		if row.Carrier == Diversion && !row.Wipes && !c.canDivert() {
			row.Carrier = OldRules
		}
		// Where they do not outlast it, a run is refused. A rollback goes on with a gap, as it does without a bridge.
		if row.Carrier == Diversion && c.Rollback && c.Node.Seen.Netfilter.Divertible(c.Scope(from)) != nil {
			row.Carrier = OldRules
		}
		return row
	}
	return ModeChange{From: from, To: to}
}

func (c Change) canDivert() bool {
	crashes := func(f replacement.Follower) bool { return f.CrashesOnNFTables }
	if c.Node.APIOnly() || slices.ContainsFunc(c.World.Neighbours.Followers, crashes) {
		return false
	}
	return c.Node.Seen.Netfilter.Divertible(c.Scope("ipvs")) == nil
}

// IPVSGrace is how long open IPVS connections get to end before their virtual servers go.
func (c Change) IPVSGrace() time.Duration {
	return cmp.Or(c.Request.IPVSDrainTimeout, request.DefaultIPVSDrainTimeout)
}
