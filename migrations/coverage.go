package migrations

import (
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// coverage is what the run's probes are expected to prove. It is nil if no proxy changes.
func coverage(g *goal.Goal) *ways.Coverage {
	// Nodes differ only in their Local ways, so a few stand for all.
	const mostNodes = 3
	var ledger ways.Ledger
	nodes := 0
	for _, c := range g.Changes {
		if !c.Node.Managed() || !c.Swaps && !c.Removes() {
			continue
		}
		plane := c.Planes().To
		for way := range c.World.Ways.At(c.World.Vantage(c.Node, nil).Site()) {
			ledger.Note(way, move{Change: c}.cannotProve(way), plane.Serves(way))
		}
		nodes++
		if nodes == mostNodes {
			break
		}
	}
	if nodes == 0 {
		return nil
	}
	return new(ledger.Coverage())
}

// cannotProve gives the reasons that are known before any probe.
func (m move) cannotProve(way ways.Way) ways.Reason {
	fromOutside := way.From == ways.FromOutside
	switch {
	case !m.probes():
		return "under --replacement=none"
	case way.Untried != "":
		return way.Untried
	case fromOutside && !way.Kind.IsNodePort() && !way.Kind.IsHealth():
		return "unless this machine has a route there"
	case fromOutside:
		return ""
	case m.Node.Access == facts.APIOnly:
		return ways.NoShell
	case m.Node.Seen.Abilities.Interpreter == "" && !way.Essential:
		return ways.NoClient
	}
	return ""
}
