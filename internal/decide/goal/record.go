package goal

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// recordOfRun completes what the wishes and the owner have the record say.
func (g *Goal) recordOfRun() record.Update {
	update := g.Owner.Record
	was := g.basis.World.Record.Wanted
	replacement := g.replacementToWatch()
	unreplaced := g.unreplaced()
	for _, wanted := range []*record.Wanted{&update.Ahead, &update.AtEnd} {
		wanted.Unreplaced = unreplaced
		if g.anyLacksProxy() {
			wanted.Replacement = replacement
		}
	}
	// A run that was killed just before its end has no steps left, and must still be closed.
	closesEarlier := g.basis.Earlier != nil && g.Complete
	stopsWatching := was.Replacement != "" && replacement == ""
	update.Needed = update.Needed || closesEarlier || stopsWatching || unreplaced && !was.Unreplaced
	return update
}

func (g *Goal) anyLacksProxy() bool { return slices.ContainsFunc(g.basis.World.Nodes, g.LacksProxy) }

// replacementToWatch names the plugin that the nodes without a proxy rely on, so that status can say if it fails.
func (g *Goal) replacementToWatch() string {
	found := g.basis.World.Replacement
	switch {
	case !g.anyLacksProxy():
	case g.basis.Request.Replacement != "":
		return "" // the operator vouches for another one, or wants none
	case found != nil && (found.On || g.Switchover.Enables):
		return found.Name
	}
	return g.basis.World.Record.Wanted.Replacement
}

// unreplaced reports whether the operator has accepted that Services stop on the nodes without a proxy. A run says
// that anew whenever it removes a proxy, or meets such a node whose Services fail.
func (g *Goal) unreplaced() bool {
	concerned := func(c Change) bool { return c.Removes() || c.StaysBroken() && c.To.State == layout.None }
	if slices.ContainsFunc(g.Changes, concerned) {
		return g.basis.Request.Replacement == request.ReplacementNone
	}
	return g.basis.World.Record.Wanted.Unreplaced
}
