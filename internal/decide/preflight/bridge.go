package preflight

import (
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
)

// rulesCannotBeCopied is for a change in which the new proxy deletes the old one's rules before it writes its own. A
// rollback goes ahead all the same. A diversion out of IPVS is looked after by kernelLacksMode.
func rulesCannotBeCopied(c goal.Change) finding.List {
	if c.ModeChange().Carrier == goal.Diversion {
		return nil
	}
	err := c.Node.Seen.Netfilter.Bridgeable(c.Scope(c.Old().Mode))
	switch {
	case err == nil:
		return nil
	case c.Rollback:
		return finding.Warnf("cannot-bridge", c.Node.DisplayName(), "new connections will fail between the two modes, since %v", err)
	}
	return finding.Refusef("cannot-bridge", c.Node.DisplayName(), "new connections would fail between the two modes, since %v", err)
}
