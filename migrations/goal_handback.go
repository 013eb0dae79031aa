package migrations

import (
	"bytes"
	"cmp"
	"maps"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// origin is the journal that holds the installer's objects from before we retired them, or nil.
func (p *planner) origin() *record.Journal {
	return cmp.Or(p.world.Journals[p.world.Record.Wanted.Origin], p.earlier)
}

// handBack gives the proxy back to the installer if every node wants what the installer offers, and reports so.
func (p *planner) handBack() bool {
	refuse := func(why string) bool {
		if p.options.HandBack {
			p.Add(plan.Refusal, "", "cannot hand the proxy back: %s", why)
		}
		return false
	}
	for _, n := range p.world.Nodes {
		w, wished := p.wishes[n]
		stays := !wished && (n.Seen != nil || n.Windows || n.Labels.Slot == "") && p.recorded[n.Name] != layout.None
		if foundNone := wished && w.state == layout.None && !w.explicit; !stays && !foundNone && w.state != layout.DaemonSet {
			return refuse("not every node is to run a DaemonSet; pass --to daemonset, without --limit")
		}
	}
	objects := maps.Clone(p.world.Objects)
	stepsAside := len(active(objects)) == 0 || objects[layout.Default()] != nil
	switch {
	case p.Wanted.Owned:
		return false
	case stepsAside && !p.accounted():
		return refuse("some Nodes were not read")
	}
	if len(layout.Installers(objects)) == 0 && !p.reviveInstaller(objects) {
		return refuse("there is no DaemonSet of the installer's, now or on record")
	}
	for _, daemon := range layout.Installers(objects) {
		objects[daemon.Ref] = layout.Ungate(daemon.Object)
	}
	delete(objects, layout.Policy())
	delete(objects, layout.PolicyBinding())
	delete(objects, layout.Default())
	p.goal.Objects = objects
	if origin := p.world.Journals[p.world.Record.Wanted.Origin]; origin != nil {
		for name, place := range p.world.SwitchPlace {
			value, known := origin.Start.Switches[name]
			if p.goal.Switches[name] = value; !known {
				p.goal.Switches[name] = place.Off
			}
		}
	}
	p.WantedAtEnd.Origin = ""
	return true
}

// reviveInstaller adds the installer's DaemonSet from the record, unless that would change some node's proxy unasked.
func (p *planner) reviveInstaller(objects map[kube.Ref]kube.Object) bool {
	origin := p.origin()
	if origin == nil {
		return false
	}
	daemons := layout.Installers(origin.Start.Objects)
	offered := map[string]bool{}
	for _, daemon := range daemons {
		objects[daemon.Ref] = daemon.Object
		for _, ref := range daemon.Mounts() {
			if objects[ref] == nil && origin.Start.Objects[ref] != nil {
				objects[ref] = origin.Start.Objects[ref]
			}
		}
		spec, err := daemon.Proxy(origin.Start.Objects)
		if err != nil {
			continue
		}
		offered[spec.ID()] = true
		// Handing back is no reason to return to an old version.
		if usual, known := p.goal.Specs[p.usualSpec()]; known && p.options.HandBack {
			objects[daemon.Ref] = bytes.ReplaceAll(daemon.Object, kube.Encode(spec.Settings().Image), kube.Encode(usual.Settings().Image))
		}
	}
	for _, w := range p.wishes {
		if w.state == layout.DaemonSet && w.spec != "" && !offered[w.spec] && !p.options.HandBack {
			return false
		}
	}
	return len(daemons) > 0
}
