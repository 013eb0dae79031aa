package goal

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// A variable that is deleted changes nothing, as in Ansible. So that nothing stays in force unseen, the record keeps
// what each setting of ours was before.

// recordSettings notes the fields and pins that this run sets, and forgets those that no node has any more.
func (g *Goal) recordSettings(wanted *record.Wanted) {
	fields, pins, inUse := g.earlierValues(), slices.Clone(wanted.Pins), map[string]bool{}
	compared := map[[2]string]bool{}
	for _, n := range g.World.Nodes {
		w := g.wishes[n]
		inUse[cmp.Or(w.spec, n.Spec)] = true
		if w.declared && g.pins(n.Host) {
			pins = append(pins, proxy.VersionOf(n.Host.Version.Value))
		}
		if pair := [2]string{w.base, w.spec}; w.altered && !compared[pair] {
			compared[pair] = true
			for field, was := range proxy.ChangedFields(g.Specs[w.base], g.Specs[w.spec]) {
				if declared := field == "mode" || proxy.Declares(n.Host.Config, field); declared && fields[field] == nil {
					fields[field] = was
				}
			}
		}
	}
	if specs := slices.Collect(maps.Keys(inUse)); !g.World.Limited {
		maps.DeleteFunc(fields, func(field string, was json.RawMessage) bool {
			return !slices.ContainsFunc(specs, func(id string) bool { return g.differs(id, field, was) })
		})
		pins = slices.DeleteFunc(pins, func(pin string) bool {
			return !slices.ContainsFunc(specs, func(id string) bool { return g.Settings(id).Version == pin })
		})
	}
	wanted.Before, wanted.Pins = fields, slices.Compact(slices.Sorted(slices.Values(pins)))
}

// earlierValues adds to the record's what the installer had, which covers runs of a release that recorded nothing.
func (g *Goal) earlierValues() proxy.Fields {
	fields := proxy.Fields{}
	if original, known := g.Specs[g.original()]; known && g.World.Record.Wanted.Owned {
		for _, daemon := range g.World.Daemons {
			if daemon.Ours() {
				maps.Copy(fields, proxy.ChangedFields(original, g.Specs[daemon.SpecID]))
			}
		}
		maps.Copy(fields, proxy.ChangedFields(original, g.Specs[g.usual()]))
	}
	maps.Copy(fields, g.World.Record.Wanted.Before)
	return fields
}

// original is the proxy of the installer's one DaemonSet before we retired that, or empty.
func (g *Goal) original() string {
	if daemon, objects := g.Retired(); daemon != nil {
		return g.add(daemon.Proxy(objects))
	}
	return ""
}

// Retired returns the installer's one DaemonSet from before we retired it, or nil, and the objects of that time.
func (p Past) Retired() (*layout.Daemon, map[kube.Ref]kube.Object) {
	if origin := p.World.Journals[p.World.Record.Wanted.Origin]; origin != nil {
		if daemons := layout.ForeignDaemonSets(origin.Start.Objects); len(daemons) == 1 {
			return &daemons[0], origin.Start.Objects
		}
	}
	return nil, nil
}

// differs reports whether a known proxy has another value in a field.
func (g *Goal) differs(id, field string, value json.RawMessage) bool {
	spec, known := g.Specs[id]
	if !known || field == "mode" {
		return known && string(kube.Encode(spec.Settings().Mode)) != string(value)
	}
	reset, err := g.override(spec, proxy.Overrides{Config: proxy.Fields{field: value}.Config()})
	return err == nil && reset != id
}

// offerResets lists the settings of ours that a node has and its inventory no longer declares.
func (g *Goal) offerResets() {
	wanted, original := g.Plan.Wanted, g.original()
	for _, n := range g.World.Nodes {
		w := g.wishes[n]
		if _, known := g.Specs[w.spec]; !known {
			continue
		}
		offer := func(what string, args ...string) {
			g.Plan.Offer(n.DisplayName(), what+" of an earlier run, which the inventory no longer declares. Declare that again, or reset it", args...)
		}
		fields := maps.Clone(wanted.Before)
		maps.DeleteFunc(fields, func(field string, was json.RawMessage) bool {
			return proxy.Declares(n.Host.Config, field) || !g.differs(w.spec, field, was)
		})
		if was := fields["mode"]; was != nil && n.Host.Mode.Value == "" {
			offer("keeps the mode", "--change-mode", "-e", "kube_proxy_mode="+*kube.As[string](kube.Object(was)))
		}
		if delete(fields, "mode"); len(fields) > 0 {
			offer("keeps "+strings.Join(slices.Sorted(maps.Keys(fields)), ", "), "-e", fmt.Sprintf(`{"kube_proxy_config": %s}`, proxy.Fields(fields).Config()))
		}
		if version := g.Settings(w.spec).Version; n.Host.Version.Value == "" && slices.Contains(wanted.Pins, version) {
			offer("keeps the version "+version, "-e", "kube_proxy_version="+g.version)
		}
		if patched := g.undeclaredPatches(w.spec, original, n.Host); patched != "" && original == "" {
			g.Plan.Offer(n.DisplayName(), "keeps "+patched+" of an earlier run, which the inventory no longer declares. To reset that, declare a patch that undoes it, or roll that run back")
		} else if patched != "" {
			offer("keeps "+patched, "--to", "daemonset", "--hand-back")
		}
	}
}

// undeclaredPatches says how a pod differs from the installer's with the declared patches.
func (g *Goal) undeclaredPatches(id, original string, host *inventory.Host) string {
	switch {
	case !g.Specs[id].Patched():
		return ""
	case original == "" && len(host.Patches) == 0:
		return "the patches"
	}
	expected, err := g.override(g.Specs[original], proxy.Overrides{Patches: patchesOf(host), Data: g.World.Referenced})
	if err != nil {
		return "" // there is nothing to compare with
	}
	return strings.Join(slices.DeleteFunc(slices.Clone(g.Diff(expected, id)), func(phrase string) bool {
		return !strings.HasPrefix(phrase, "pod ") && !strings.HasPrefix(phrase, "flag ")
	}), ", ")
}
