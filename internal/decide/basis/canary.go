package basis

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Begun is a change that a run under --limit has made on some nodes, and that others still lack. It is to be finished
// or undone, and is no wish for a cluster whose nodes differ.
type Begun struct {
	Run        *record.Run // the last run that carried it on
	Done, Left []*facts.Node
	canFinish  bool // a flag asked for the change, or the inventory still declares it
	// lacks reports whether a node is as the changed ones were before.
	lacks func(layout.Node) bool
}

// StaysIn reports whether the change is still half done in a plan's end state. A plan may also finish the change, or take
// the canaries back to where they were.
func (c Begun) StaysIn(end layout.Layout) bool {
	willLack := func(n *facts.Node) bool { return c.lacks(end.Nodes[n.UID]) }
	willKeep := func(n *facts.Node) bool { return !willLack(n) }
	return slices.ContainsFunc(c.Left, willLack) && slices.ContainsFunc(c.Done, willKeep)
}

// Begun lists such changes, the newest first. It goes by the nodes as they are, so a change counts as finished however
// its last nodes got it.
func (b *Basis) Begun() []Begun {
	var all []Begun
	canaries := b.World.Record.Canaries()
	for i, run := range canaries {
		begun := b.progress(run, canaries[i+1:])
		listed := slices.ContainsFunc(all, func(newer Begun) bool {
			return b.World.Record.ChangeOf(newer.Run).ID == b.World.Record.ChangeOf(run).ID
		})
		if len(begun.Left) > 0 && !listed {
			all = append(all, begun)
		}
	}
	return all
}

// ToFinish lists those of Begun that repeating their run would finish. It would not where the present inventory no longer
// declares the change.
func (b *Basis) ToFinish() []Begun {
	return slices.DeleteFunc(b.Begun(), func(begun Begun) bool { return !begun.canFinish })
}

// progress sorts the nodes by whether they have what the run changed on its canary.
func (b *Basis) progress(run *record.Run, earlier []*record.Run) Begun {
	canary, settings := b.canaryOf(run)
	if canary == nil {
		return Begun{}
	}
	// A canary may have tried one value and then another. The other nodes are as it was before the first.
	var starts []layout.Node
	for _, tried := range append([]*record.Run{run}, earlier...) {
		if start, touched := b.startIn(tried, canary); touched {
			starts = append(starts, start)
		}
	}
	stillAsked := func(setting string) bool { return !b.undeclared(run, canary, setting) }
	begun := Begun{Run: run, canFinish: slices.ContainsFunc(settings, stillAsked)}
	begun.lacks = func(n layout.Node) bool {
		asAtStart := func(start layout.Node) bool { return b.agree(n, start, settings) }
		return !b.agree(n, asRepaired(canary), settings) && slices.ContainsFunc(starts, asAtStart)
	}
	for _, n := range b.World.Nodes {
		_, missedIt := b.World.Record.Wanted.Behind[n.Name]
		joinedSince := n.Object.CreationTimestamp.After(run.Started)
		switch {
		case n.LeftAlone() || !DeclaredAlike(n, canary):
		case b.agree(asRepaired(n), asRepaired(canary), settings):
			begun.Done = append(begun.Done, n)
		case begun.lacks(asRepaired(n)) && !n.PassedOver() && !missedIt && !joinedSince:
			begun.Left = append(begun.Left, n)
		}
	}
	return begun
}

// canaryOf returns a node that still has a change of the run's, and the settings that make up the change.
func (b *Basis) canaryOf(run *record.Run) (*facts.Node, []string) {
	sound := func(n layout.Node) bool { return n.State.Runs() || n.State == layout.None }
	for _, n := range b.World.Nodes {
		start, touched := b.startIn(run, n)
		if !touched || !sound(start) || !sound(asRepaired(n)) {
			continue
		}
		settings := slices.DeleteFunc(b.differing(start, asRepaired(n)), func(setting string) bool { return !b.isStillOwnChange(run, setting) })
		// Only the weightiest change counts. A node that is upgraded meanwhile still lacks the new form or mode.
		for _, weighty := range []string{record.SettingState, record.SettingMode} {
			if slices.Contains(settings, weighty) {
				return n, []string{weighty}
			}
		}
		if len(settings) > 0 {
			return n, settings
		}
	}
	return nil, nil
}

// asRepaired is a node as a repair would leave it. A canary whose proxy has broken, or to which an upgrade has added the
// installer's, is still a canary. Otherwise its repair would take the nodes for ones that are meant to differ.
func asRepaired(n *facts.Node) layout.Node {
	node := n.Mended()
	labelled := layout.State(n.Labels.Slot)
	switch {
	case n.Access == facts.Unread:
	case labelled == layout.None, labelled == layout.Static && node.State == layout.Both:
		node.State = labelled
	case node.State == layout.Both && strings.HasPrefix(n.Labels.Slot, layout.PoolName("")):
		node.State = layout.DaemonSet
	}
	return node
}

func (b *Basis) startIn(run *record.Run, n *facts.Node) (start layout.Node, touched bool) {
	if journal := b.World.Journals[run.ID]; journal != nil {
		start, touched = journal.Start.Nodes[n.UID]
	}
	return start, touched
}

// isStillOwnChange reports whether a setting of a canary is still the run's own change. It is not once a later run has set it,
// nor if it only came with a new mode, as nodePortAddresses does with nftables.
func (b *Basis) isStillOwnChange(run *record.Run, setting string) bool {
	setter := b.World.Record.Wanted.SetBy[setting]
	last := b.World.Record.Find(setter.Run)
	if last != nil && last.Number > run.Number && last.InEffect() && !last.Outcome.Unfinished() {
		return false
	}
	return setter.Source != record.ByImplication || setting == record.SettingVersion || setting == record.SettingState
}

// undeclared reports whether the run took a setting from an inventory, and the present one lacks it.
func (b *Basis) undeclared(run *record.Run, canary *facts.Node, setting string) bool {
	asked := b.World.Journals[run.ID].Asked
	pruned := asked != nil && len(asked.AllFlags()["prune"]) > 0
	fromInventory := b.World.Record.Wanted.SetBy[setting].Source == record.ByInventory && !pruned
	return fromInventory && canary.Host != nil && DeclarationsOf(*canary.Host)[setting] == ""
}

// agree reports whether two nodes are known to have the same values of these settings.
func (b *Basis) agree(one, other layout.Node, settings []string) bool {
	if slices.Contains(settings, record.SettingState) {
		return one.State == other.State
	}
	among := func(setting string) bool { return slices.Contains(settings, setting) }
	return b.knows(one.Spec, other.Spec) && !slices.ContainsFunc(b.differing(one, other), among)
}

// differing names the settings in which two nodes are known to differ, as the record's setters do.
func (b *Basis) differing(one, other layout.Node) []string {
	var settings []string
	if one.State != other.State {
		settings = append(settings, record.SettingState)
	}
	if b.knows(one.Spec, other.Spec) {
		settings = append(settings, b.changedSettings(one.Spec, other.Spec)...)
	}
	return settings
}

// DeclaredAlike reports whether the inventory asks the same of two nodes' proxies, as far as it is known. Where it does
// not, a difference between them is meant to last.
func DeclaredAlike(a, b *facts.Node) bool {
	if a.Host == nil || b.Host == nil {
		return true
	}
	samePatch := func(x, y inventory.Patch) bool { return bytes.Equal(x.JSON, y.JSON) }
	return a.Host.State.Value == b.Host.State.Value &&
		a.Host.ImpliedRemoval.Value == b.Host.ImpliedRemoval.Value &&
		a.Host.Mode.Value == b.Host.Mode.Value &&
		a.Host.Version.Value == b.Host.Version.Value &&
		bytes.Equal(a.Host.Config, b.Host.Config) &&
		slices.EqualFunc(a.Host.Patches, b.Host.Patches, samePatch)
}

// DeclarationsOf returns what a host's variables and flags say of each setting.
func DeclarationsOf(host inventory.Host) map[string]string {
	declared := map[string]string{
		record.SettingState:   host.State.Value,
		record.SettingMode:    host.Mode.Value,
		record.SettingVersion: host.Version.Value,
	}
	for _, patch := range host.Patches {
		declared[record.SettingPatches] += string(patch.JSON)
	}
	for field, value := range proxy.FieldsIn(host.Config) {
		declared[field] = string(value)
	}
	maps.DeleteFunc(declared, func(_, value string) bool { return value == "" })
	return declared
}
