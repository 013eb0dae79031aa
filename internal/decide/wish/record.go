package wish

import (
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// recordOf turns the wishes into what the cluster's record will say, so that a later plain run wants the same.
func (d *decider) recordOf(wishes Wishes) record.Update {
	was := d.World.Record.Wanted
	wanted := was
	states := maps.Clone(d.Recorded)
	removes, changed := false, false
	for _, n := range d.World.Nodes {
		w, wished := wishes.Nodes[n]
		if !wished {
			if form := d.missedForm(n); form != "" {
				states[n.Name] = form
			}
			continue
		}
		if w.Explicit {
			recorded := d.Recorded[n.Name]
			goneAlready := n.State == layout.None && recorded == layout.None
			removes = removes || w.State == layout.None && !goneAlready
			changed = changed || recorded != "" && recorded != w.State
			states[n.Name] = w.State
		}
		if n.Writer != nil {
			wanted.Writer = n.Writer.Name
		}
		wanted.Owned = wanted.Owned || w.Declared
	}
	if removes && !slices.Contains(was.Removals, d.RunID) && !maps.Equal(states, d.Recorded) {
		wanted.Removals = append(slices.Clone(was.Removals), d.RunID)
	}
	wanted.WriterOff = was.WriterOff || d.Request.InstallerOff
	wanted.Owned = wanted.Owned || len(wishes.Selectors) > 0
	wanted.Before, wanted.Pins = d.settingsToRemember(wishes)
	wanted.SetBy = d.settersAfter(wishes)
	if d.Request.Scheduled {
		wanted.JobDeclares = d.Request.JobDeclares
		sameSource := func(a, b record.Setter) bool { return a.Source == b.Source }
		changed = changed || !maps.Equal(was.JobDeclares, wanted.JobDeclares) || !maps.EqualFunc(was.SetBy, wanted.SetBy, sameSource)
	}
	changed = changed || was.Writer != "" && was.WriterOff != wanted.WriterOff

	atEnd := wanted.WithStates(states)
	atEnd.Behind = d.missedChanges(wishes)
	changed = changed || len(atEnd.Behind) < len(was.Behind)
	stillWithout := func(n *facts.Node) bool { return n.PassedOver() && n.Labels.Slot == string(layout.None) }
	if slices.ContainsFunc(d.World.Nodes, stillWithout) {
		atEnd.Removals = wanted.Removals
	}

	ahead := atEnd
	// A node is caught up only when the run has ended.
	ahead.Behind = map[string]record.Missed{}
	maps.Copy(ahead.Behind, was.Behind)
	maps.Copy(ahead.Behind, atEnd.Behind)
	// A restore needs the journals of the removals until its last node has a proxy again.
	ahead.Removals = wanted.Removals
	return record.Update{Ahead: ahead, AtEnd: atEnd, Needed: changed}
}
