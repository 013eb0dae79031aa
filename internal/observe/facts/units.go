package facts

import (
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
)

// unitManifest is the static pod that would do what a unit's proxy does, or nil.
func unitManifest(seen *hostscript.Facts) []byte {
	if seen == nil || len(seen.Units.Command) == 0 || seen.Proxies.Version == "" {
		return nil
	}
	return proxy.ManifestOf(seen.Units.Command, seen.Proxies.Version)
}

func (w *World) unitSpec(n *Node, server string) (string, error) {
	site := proxy.Site{NodeName: n.Name, Addresses: n.Addresses(), Files: n.staticFiles, APIServer: server}
	spec, err := proxy.FromStatic(unitManifest(n.Seen), site)
	if err != nil {
		return "", fmt.Errorf("%s: %w", n.Seen.Units.Proxy, err)
	}
	w.Specs[spec.ID()] = spec
	return spec.ID(), nil
}

// deriveUnits finds each node's unit, and the installer that runs a proxy inside its own process there.
func (w *World) deriveUnits() {
	serversAreOff := w.allServersAreOff()
	fixed := slices.IndexFunc(w.Installers, func(i installer.Installer) bool { return i.Fixed })
	// Beside an installer's DaemonSet, a unit is one node's oddity and not how new nodes are made.
	unitsAreUsual := len(layout.ForeignDaemonSets(w.Objects)) == 0 && w.Record.Wanted.Origin == ""
	for _, n := range w.Nodes {
		owner, start := installer.Started(n.Object.Annotations)
		followsServers := !start.Server && !start.OwnPort
		switchedOff := start.Disabled || followsServers && serversAreOff
		switch {
		case fixed >= 0 && !n.LeftAlone():
			n.Embedder = &w.Installers[fixed]
		case owner != nil && owner.Unit == layout.Embeds && !switchedOff:
			n.Embedder = owner
		}
		switch {
		case n.Access == Unread:
		case n.Seen.Units.Proxy != "":
			units := n.Seen.Units
			n.Unit = layout.Unit{Name: units.Proxy, Kind: layout.Runs, DropIn: units.Masked, Enabled: !units.Masked || len(units.Command) > 0}
			if unitsAreUsual && n.Writer == nil {
				n.Writer = installer.Named(installer.Systemd)
			}
		case owner != nil && n.Seen.Units.Installer != "" && !start.OwnConfig:
			n.Unit = installersUnit(n, owner, start)
		}
	}
}

// allServersAreOff holds where k3s's or RKE2's servers all have the proxy switched off, which their agents then learn.
func (w *World) allServersAreOff() bool {
	servers := 0
	for _, n := range w.Nodes {
		_, start := installer.Started(n.Object.Annotations)
		if !start.Server {
			continue
		}
		if !start.Disabled {
			return false
		}
		servers++
	}
	return servers > 0
}

func installersUnit(n *Node, owner *installer.Installer, start installer.Start) layout.Unit {
	unit := layout.Unit{
		Name: n.Seen.Units.Installer, Kind: owner.Unit, Installer: owner.Name, Agent: !start.Server,
		DropIn: n.Seen.Units.DropIn == owner.DropIn(), Enabled: start.Server && !start.Disabled,
	}
	if owner.Unit == layout.Embeds {
		// Only an answer on its port proves a proxy, and only silence there could prove that it has gone.
		unit.Enabled = n.Seen.Disguised != ""
		if !unit.Enabled && start.OwnPort {
			return layout.Unit{}
		}
	}
	return unit
}

// RunBy names the unit or the installer that runs the node's proxy outside any pod, if that is known.
func (n *Node) RunBy() string {
	switch {
	case n.State.InUnit():
		return n.Unit.Name
	case n.State == layout.External && n.Embedder != nil:
		return n.Embedder.Name
	}
	return ""
}
