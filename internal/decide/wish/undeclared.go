package wish

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Deleting a variable changes nothing, as in Ansible. So that no setting stays in force unseen, the record keeps what
// each one was before a run changed it, and --prune resets those that the inventory no longer declares.

// settingsToRemember adds the fields and the versions that this run sets to the record's, and drops those that no node
// has any more.
func (d *decider) settingsToRemember(wishes Wishes) (before proxy.Fields, pins []string) {
	before = d.earlierValues()
	pins = slices.Clone(d.World.Record.Wanted.Pins)
	inUse := map[string]bool{}
	compared := map[[2]string]bool{}
	for _, n := range d.World.Nodes {
		w := wishes.Nodes[n]
		inUse[cmp.Or(w.Spec, n.Spec)] = true
		if w.Declared && Pins(n.Host, d.clusterVersion) {
			pins = append(pins, proxy.VersionOf(n.Host.Version.Value))
		}
		pair := [2]string{w.Base, w.Spec}
		if !w.Altered || compared[pair] {
			continue
		}
		compared[pair] = true
		for field, was := range proxy.ChangedFields(d.Specs[w.Base], d.Specs[w.Spec]) {
			declared := field == record.SettingMode || proxy.Declares(n.Host.Config, field)
			if declared && before[field] == nil {
				before[field] = was
			}
		}
	}
	if !d.World.Limited {
		specs := slices.Collect(maps.Keys(inUse))
		maps.DeleteFunc(before, func(field string, was json.RawMessage) bool {
			return !slices.ContainsFunc(specs, func(id string) bool { return d.differs(id, field, was) })
		})
		pins = slices.DeleteFunc(pins, func(pin string) bool {
			return !slices.ContainsFunc(specs, func(id string) bool { return d.Settings(id).Version == pin })
		})
	}
	slices.Sort(pins)
	return before, slices.Compact(pins)
}

// earlierValues is what the record has of the settings' old values. The first release recorded none, so for its runs
// they are taken from the installer's retired DaemonSet.
func (d *decider) earlierValues() proxy.Fields {
	fields := proxy.Fields{}
	original, known := d.Specs[d.originalSpec()]
	if known && d.World.Record.Wanted.Owned {
		for _, daemon := range d.World.Daemons {
			if daemon.Ours() {
				maps.Copy(fields, proxy.ChangedFields(original, d.Specs[daemon.SpecID]))
			}
		}
		maps.Copy(fields, proxy.ChangedFields(original, d.Specs[d.Usual()]))
	}
	maps.Copy(fields, d.World.Record.Wanted.Before)
	return fields
}

// originalSpec is the proxy that the installer had before we retired it, or empty.
func (d *decider) originalSpec() string {
	daemon, objects := d.RetiredDaemonSet()
	if daemon == nil {
		return ""
	}
	return d.SpecOf(*daemon, objects)
}

// differs reports whether a known proxy has another value in a field.
func (d *decider) differs(id, field string, value json.RawMessage) bool {
	spec, known := d.Specs[id]
	if !known {
		return false
	}
	if field == record.SettingMode {
		return string(kube.Encode(spec.Settings().Mode)) != string(value)
	}
	reset, err := d.Override(spec, proxy.Overrides{Config: proxy.Fields{field: value}.Config()})
	return err == nil && reset != id
}

// cameFromInventory reports whether some inventory made a setting. The first releases did not record who did.
func (d *decider) cameFromInventory(setting string) bool {
	source := d.World.Record.Wanted.SetBy[setting].Source
	return source != record.ByFlag && source != record.ByImplication
}

// leftovers are the settings that a proxy has from an inventory which no longer declares them.
type leftovers struct {
	fields  proxy.Fields // with the values that they had before
	mode    string       // the one that it had before
	version string       // the one that it is pinned to
	patches []string     // what they did to the pod
}

func (d *decider) leftoversOf(host *inventory.Host, spec string) leftovers {
	left := leftovers{fields: proxy.Fields{}}
	for field, was := range d.rememberedValues() {
		switch {
		case !d.cameFromInventory(field) || proxy.Declares(host.Config, field) || !d.differs(spec, field, was):
		case field != record.SettingMode:
			left.fields[field] = was
		case host.Mode.Value == "":
			left.mode = strings.Trim(string(was), `"`) // a JSON string, and a plain word
		}
	}
	version := d.Settings(spec).Version
	if host.Version.Value == "" && slices.Contains(d.World.Record.Wanted.Pins, version) && d.cameFromInventory(record.SettingVersion) {
		left.version = version
	}
	if d.Specs[spec].Patched() && d.cameFromInventory(record.SettingPatches) {
		left.patches = d.undeclaredPatches(host, spec)
	}
	return left
}

// undeclaredPatches compares a node's pod with what the declared patches make of the installer's original.
func (d *decider) undeclaredPatches(host *inventory.Host, spec string) []string {
	original := d.originalSpec()
	if original == "" && len(host.Patches) == 0 {
		return []string{"the patches"}
	}
	expected, err := d.Override(d.Specs[original], proxy.Overrides{Patches: patchesOf(host), Data: d.World.Referenced})
	if err != nil {
		return nil // there is nothing to compare with
	}
	return d.PodDifferences(expected, spec)
}

// Undeclared lists the settings that a node has from an inventory which no longer declares them.
func Undeclared(b *basis.Basis, wishes Wishes) finding.List {
	d := newDecider(b)
	var found finding.List
	for _, n := range b.World.Nodes {
		spec := wishes.Nodes[n].Spec
		if _, known := b.Specs[spec]; known {
			found = append(found, d.offerToPrune(n, d.leftoversOf(n.Host, spec))...)
		}
	}
	return found
}

func (d *decider) offerToPrune(n *facts.Node, left leftovers) finding.List {
	const code, text = "undeclared-setting", "keeps %s of an earlier run, which the inventory no longer declares. %s"
	var found finding.List
	kept := slices.Sorted(maps.Keys(left.fields))
	flags := []string{"--prune"}
	if left.version != "" {
		kept = slices.Insert(kept, 0, "the version "+left.version)
	}
	if left.mode != "" {
		kept = slices.Insert(kept, 0, "the mode")
		flags = append(flags, "--change-mode")
	}
	if len(left.patches) > 0 && d.originalSpec() == "" {
		found = finding.Notef(code, n.DisplayName(), text, "the patches", "To reset that, declare a patch that undoes it, or roll that run back")
	} else {
		kept = append(kept, left.patches...)
	}
	if len(kept) == 0 {
		return found
	}
	offer := finding.Notef(code, n.DisplayName(), text, strings.Join(kept, ", "), "Declare that again, or reset it")
	return append(found, offer.FixedBy("", flags...)...)
}
