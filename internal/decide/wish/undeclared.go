package wish

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Deleting a variable changes nothing, as in Ansible. So that no setting stays in force unseen, the record keeps what
// each one was before a run changed it, and status offers to reset those that the inventory no longer declares.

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
			declared := field == "mode" || proxy.Declares(n.Host.Config, field)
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
	if field == "mode" {
		return string(kube.Encode(spec.Settings().Mode)) != string(value)
	}
	reset, err := d.Override(spec, proxy.Overrides{Config: proxy.Fields{field: value}.Config()})
	return err == nil && reset != id
}

// Undeclared lists the settings that a node has from an earlier run, and that its inventory no longer declares.
func Undeclared(b *basis.Basis, wishes Wishes) finding.List {
	d := newDecider(b)
	original := d.originalSpec()
	var found finding.List
	for _, n := range b.World.Nodes {
		spec := wishes.Nodes[n].Spec
		if _, known := b.Specs[spec]; known {
			found = append(found, d.undeclaredSettings(n, spec, wishes.Record.Ahead)...)
			found = append(found, d.undeclaredPatches(n, spec, original)...)
		}
	}
	return found
}

const noLongerDeclared = "keeps %s of an earlier run, which the inventory no longer declares. "

func offerReset(n *facts.Node, what string, flags ...string) finding.List {
	return finding.Notef("undeclared-setting", n.DisplayName(), noLongerDeclared+"Declare that again, or reset it", what).FixedBy("", flags...)
}

func (d *decider) undeclaredSettings(n *facts.Node, spec string, wanted record.Wanted) finding.List {
	var found finding.List
	fields := proxy.Fields(maps.Clone(wanted.Before))
	maps.DeleteFunc(fields, func(field string, was json.RawMessage) bool {
		return proxy.Declares(n.Host.Config, field) || !d.differs(spec, field, was)
	})
	if fields["mode"] != nil && n.Host.Mode.Value == "" {
		was := *kube.As[string](kube.Object(fields["mode"]))
		found = append(found, offerReset(n, "the mode", "--change-mode", "-e", "kube_proxy_mode="+was)...)
	}
	delete(fields, "mode")
	if len(fields) > 0 {
		names := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
		found = append(found, offerReset(n, names, "-e", fmt.Sprintf(`{"kube_proxy_config": %s}`, fields.Config()))...)
	}
	version := d.Settings(spec).Version
	if n.Host.Version.Value == "" && slices.Contains(wanted.Pins, version) {
		found = append(found, offerReset(n, "the version "+version, "-e", "kube_proxy_version="+d.clusterVersion)...)
	}
	return found
}

// undeclaredPatches compares a node's pod with what the declared patches make of the installer's original.
func (d *decider) undeclaredPatches(n *facts.Node, spec, original string) finding.List {
	if !d.Specs[spec].Patched() {
		return nil
	}
	if original == "" && len(n.Host.Patches) == 0 {
		return finding.Notef("undeclared-setting", n.DisplayName(),
			noLongerDeclared+"To reset that, declare a patch that undoes it, or roll that run back", "the patches")
	}
	expected, err := d.Override(d.Specs[original], proxy.Overrides{Patches: patchesOf(n.Host), Data: d.World.Referenced})
	if err != nil {
		return nil // there is nothing to compare with
	}
	patched := slices.DeleteFunc(slices.Clone(d.Diff(expected, spec)), func(phrase string) bool {
		return !strings.HasPrefix(phrase, "pod ") && !strings.HasPrefix(phrase, "flag ")
	})
	if len(patched) == 0 {
		return nil
	}
	return offerReset(n, strings.Join(patched, ", "), "--to", "daemonset", "--hand-back")
}
