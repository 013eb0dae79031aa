package goal

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// chooseSpec applies the inventory's settings to the proxy that the node runs, or ran, or that its peers run.
func (g *Goal) chooseSpec(n *facts.Node, w *wish) {
	_, beforeRemoval := g.removal(n)
	w.spec, w.specErr = g.Nodes[n.UID].Spec, n.SpecErr
	if w.spec == "" && w.specErr == nil {
		w.spec = cmp.Or(g.startOf(n).Spec, beforeRemoval.Spec, g.usual())
	}
	if w.follows = g.follows(n, *w); w.state == layout.Static {
		w.stale = g.stale(n)
	}
	g.applySettings(w, n.Host, n.KubeletVersion())
	// A mode that an unfinished run has applied no longer differs from the declared one, and is still its wish.
	if start := g.startOf(n).Spec; g.modeChanged(start, w.spec) {
		w.base, w.declared = start, true
	}
}

func (g *Goal) modeChanged(from, to string) bool {
	before, after := g.Settings(from).Mode, g.Settings(to).Mode
	return before != "" && after != "" && before != after
}

func (g *Goal) applySettings(w *wish, host *inventory.Host, kubeletVersion string) {
	base, known := g.Specs[w.spec]
	if !known && w.specErr == nil {
		w.specErr = errors.New("there is no kube-proxy to copy: add a node that has one to --limit, or install one, for example with `kubeadm init phase addon kube-proxy`")
	}
	overrides := proxy.Overrides{Mode: g.newMode(host, g.Settings(w.spec).Mode), Config: host.Config, Patches: patchesOf(host), Data: g.World.Referenced}
	overrides.ModeConfigs = g.modeConfigs(host, overrides.Mode)
	w.base, w.declared = w.spec, declaresSettings(host) || overrides.Mode != ""
	id, err := w.spec, w.specErr
	if err == nil {
		overrides.Version, err = g.newTag(*w, host, kubeletVersion)
	}
	if err == nil && (w.declared || overrides.Version != "") {
		id, err = g.override(base, overrides)
	}
	if err == nil {
		w.altered, w.spec = id != w.spec, id
	} else if w.declared {
		g.refuse(host.Name, "cannot apply the inventory's settings: %v", err)
	}
}

func declaresSettings(host *inventory.Host) bool {
	return host.Version.Value != "" || len(host.Config) > 0 || len(host.Patches) > 0
}

func patchesOf(host *inventory.Host) []json.RawMessage {
	var patches []json.RawMessage
	for _, patch := range host.Patches {
		patches = append(patches, patch.JSON)
	}
	return patches
}
