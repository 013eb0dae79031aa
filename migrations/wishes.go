package migrations

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// wish is what one node should run.
type wish struct {
	state    layout.State // empty when there is no telling, and the node is left alone
	source   string
	explicit bool // asked for, not merely found

	spec     string // of the wanted proxy; empty when it is not understood
	specErr  error
	altered  bool // the inventory changes the running proxy's settings
	declared bool // the inventory has a say in them
}

const fromRecord = "the cluster's record"

func origin(setting inventory.Setting) string {
	if setting.File == "" {
		return setting.Variable
	}
	return setting.Variable + " in " + setting.File
}

// wishFor takes the first of the places where a state can be asked for.
func (p *planner) wishFor(n *facts.Node) wish {
	for _, asked := range []wish{
		{state: p.options.To, source: "--to"},
		{state: layout.State(n.Host.State.Value), source: origin(n.Host.State)},
		{state: p.recorded[n.Name], source: fromRecord},
		{state: layout.State(n.Host.ImpliedRemoval.Value), source: origin(n.Host.ImpliedRemoval)},
	} {
		// The record's default cannot apply where there is no SSH.
		if asked.state != "" && (!n.APIOnly() || asked.source != fromRecord || asked.state != layout.Static) {
			asked.explicit = true
			return asked
		}
	}
	found := wish{source: "as it is now"}
	hasManifest := len(n.WithRole(layout.Running)) > 0
	switch {
	case n.State == layout.None:
		found.state = layout.None
	case n.Daemon && (!hasManifest || n.Labels.Slot != string(layout.Static)):
		found.state = layout.DaemonSet
	case hasManifest:
		found.state = layout.Static
	}
	// In mid-handover, what runs is at best the watchdog's fallback.
	if start := p.startOf(n); (!n.State.Healthy() || n.Labels.Slot == layout.SlotOff) && start.State.Healthy() {
		found.state = start.State
	}
	return found
}

// startOf is the node as the unfinished run found it, or as it is.
func (p *planner) startOf(n *facts.Node) layout.Node {
	if p.touched(n) {
		return p.earlier.Start.Nodes[n.UID]
	}
	return n.Node
}

// touched reports whether the unfinished run had steps for the node.
func (p *planner) touched(n *facts.Node) bool {
	return p.earlier != nil && p.earlier.Start.Nodes[n.UID].Name != ""
}

func (p *planner) decideWishes() {
	states := maps.Clone(p.recorded)
	removes := false
	for _, n := range p.world.Nodes {
		if !n.Managed() {
			continue
		}
		w := p.wishFor(n)
		switch wantsProxy := w.state.Healthy(); {
		case w.state == "":
			p.Add(plan.Warning, n.Label(), "is %s (%s), and nothing says what it should run: pass --to", n.State, n.Reason)
			continue
		case n.APIOnly() && w.state != layout.DaemonSet:
			p.Add(plan.Refusal, n.Label(), "%s asks for %s, which needs SSH: give the node a host of its own in the inventory", w.source, w.state)
			continue
		case wantsProxy && p.recorded[n.Name] == layout.None && !p.options.RestoreProxy:
			p.Add(plan.Refusal, n.Label(), "%s asks for %s, but kube-proxy was removed%s. To bring it back pass --restore-proxy; otherwise set kube_proxy_state: none",
				w.source, w.state, p.removedWhen(n))
			continue
		case wantsProxy && !p.options.RestoreProxy && p.meantToHaveNone(n):
			p.Add(plan.Note, n.Label(), "was set up without a proxy, and gets none; --restore-proxy would give it one")
			continue
		case wantsProxy:
			p.chooseSpec(n, &w)
			p.Wanted.Owned = p.Wanted.Owned || w.declared
		}
		if p.wishes[n] = w; w.explicit {
			removes = removes || w.state == layout.None && (n.State != layout.None || p.recorded[n.Name] != layout.None)
			p.Amends = p.Amends || states[n.Name] != "" && states[n.Name] != w.state
			states[n.Name] = w.state
		}
		if n.Writer != nil {
			p.Wanted.Writer = n.Writer.Name
		}
	}
	if removes && !slices.Contains(p.Wanted.Removals, p.RunID) && !maps.Equal(states, p.recorded) {
		p.Wanted.Removals = append(slices.Clone(p.Wanted.Removals), p.RunID)
	}
	// The journals of removals stay listed until every node has its proxy back.
	removals := p.Wanted.Removals
	p.Wanted = p.Wanted.WithStates(states)
	p.Wanted.WriterOff = p.Wanted.WriterOff || p.options.InstallerOff
	p.Wanted.Owned = (p.Wanted.Owned || len(p.selectors()) > 0) && !p.options.HandBack
	was := p.world.Record.Wanted
	p.Amends = p.Amends || was.Owned && !p.Wanted.Owned || was.Writer != "" && was.WriterOff != p.Wanted.WriterOff
	p.WantedAtEnd = p.Wanted
	p.Wanted.Removals = removals
}

// removal finds the run that took a node's proxy, and the node as it was before.
func (p *planner) removal(n *facts.Node) (runID string, before layout.Node) {
	for _, id := range slices.Backward(p.world.Record.Wanted.Removals) {
		if journal := p.world.Journals[id]; journal != nil {
			if start, touched := journal.Start.Nodes[n.UID]; touched {
				return id, start
			}
		}
		runID = cmp.Or(runID, id)
	}
	return runID, layout.Node{}
}

func (p *planner) removedWhen(n *facts.Node) string {
	id, _ := p.removal(n)
	run := p.world.Record.Find(id)
	if run == nil {
		return ""
	}
	return fmt.Sprintf(" on %s by %s (run %s)", run.Started.UTC().Format(time.DateOnly), run.By, run.ID)
}

// meantToHaveNone recognises kube-up's masters, and nodes that the installer's DaemonSet avoids.
func (p *planner) meantToHaveNone(n *facts.Node) bool {
	if n.State != layout.None || p.recorded[n.Name] != "" {
		return false
	}
	if installers := layout.Installers(p.world.Objects); len(installers) > 0 && !n.ControlPlane {
		return chooseInstaller(installers, n) == nil
	}
	return n.ControlPlane && slices.ContainsFunc(p.world.Nodes, func(other *facts.Node) bool { return other.State.Healthy() })
}

// chooseSpec applies the inventory's settings to the proxy that the node runs, or ran, or that its peers run.
func (p *planner) chooseSpec(n *facts.Node, w *wish) {
	_, beforeRemoval := p.removal(n)
	w.spec, w.specErr = p.goal.Nodes[n.UID].Spec, n.SpecErr
	if w.spec == "" && w.specErr == nil {
		w.spec = cmp.Or(p.startOf(n).Spec, beforeRemoval.Spec, p.usualSpec())
	}
	p.applySettings(w, n.Host, n.KubeletVersion())
}

func (p *planner) applySettings(w *wish, host *inventory.Host, kubeletVersion string) {
	base, known := p.goal.Specs[w.spec]
	if !known && w.specErr == nil {
		w.specErr = errors.New("there is no kube-proxy to copy: install one first, for example with `kubeadm init phase addon kube-proxy`")
	}
	overrides := proxy.Overrides{Version: host.Version.Value, Config: host.Config, Patches: patchesOf(host), Data: p.world.Referenced}
	if mode := host.Mode.Value; known && mode != "" && mode != base.Settings().Mode {
		if p.options.ChangeMode {
			overrides.Mode = mode
		} else {
			p.Add(plan.Note, host.Name, "runs in %s mode, while %s says %s; --change-mode would apply that", base.Settings().Mode, origin(host.Mode), mode)
		}
	}
	w.declared = overrides.Version != "" || overrides.Mode != "" || len(overrides.Config) > 0 || len(overrides.Patches) > 0
	if !w.declared {
		return
	}
	if p.options.HandBack {
		p.Add(plan.Refusal, host.Name, "--hand-back gives the proxy's settings back to the installer, but the inventory still declares some: remove kube_proxy_version, _config and _patches")
	}
	err := w.specErr
	if err == nil && overrides.Version == "auto" {
		overrides.Version, err = skew.Auto(kubeletVersion, p.apiServers())
	}
	var id string
	if err == nil {
		id, err = p.override(base, overrides)
	}
	if err != nil {
		p.Add(plan.Refusal, host.Name, "cannot apply the inventory's settings: %v", err)
		return
	}
	w.altered, w.spec = id != w.spec, id
}

// override is remembered, since thousands of nodes share a few combinations.
func (p *planner) override(base proxy.Spec, overrides proxy.Overrides) (id string, err error) {
	key := fmt.Sprintf("%s %s %s %s %s", base.ID(), overrides.Version, overrides.Mode, overrides.Config, overrides.Patches)
	if id, known := p.overridden[key]; known {
		return id, nil
	}
	spec, err := base.With(overrides)
	if err != nil {
		return "", err
	}
	p.overridden[key], p.goal.Specs[spec.ID()] = spec.ID(), spec
	return spec.ID(), nil
}

func patchesOf(host *inventory.Host) []json.RawMessage {
	var patches []json.RawMessage
	for _, patch := range host.Patches {
		patches = append(patches, patch.JSON)
	}
	return patches
}

func (p *planner) apiServers() map[string]string {
	if len(p.world.APIServers) > 0 {
		return p.world.APIServers
	}
	return map[string]string{"(the one that answered)": p.world.Version}
}

// usualSpec is the proxy that most nodes run, or else the one that a DaemonSet or an earlier run has.
func (p *planner) usualSpec() string {
	if p.usual != nil {
		return *p.usual
	}
	votes := map[string]int{}
	for _, n := range p.world.Nodes {
		votes[n.Spec]++
	}
	id := facts.Commonest(votes)
	for _, ref := range layout.SortedRefs(p.world.Daemons) {
		id = cmp.Or(id, p.world.Daemons[ref].SpecID)
	}
	for _, run := range slices.Sorted(maps.Keys(p.world.Journals)) {
		for _, n := range p.world.Journals[run].Start.Nodes {
			votes[n.Spec]++
		}
	}
	p.usual = new(cmp.Or(id, facts.Commonest(votes)))
	return *p.usual
}
