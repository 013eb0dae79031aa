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

// WipesRules reports whether the new proxy deletes the old one's rules before it has written its own.
func (c Change) WipesRules() bool {
	return c.ChangesMode() && (c.Old().Mode == "nftables" || c.New().Mode == "nftables")
}

// IPVSGrace is how long open IPVS connections get to end before their virtual servers go.
func (c Change) IPVSGrace() time.Duration {
	return cmp.Or(c.Request.IPVSDrainTimeout, request.DefaultIPVSDrainTimeout)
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
