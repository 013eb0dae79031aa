package wish

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// CodeModeUnfinished marks a node that does not run the declared mode, while others do.
const CodeModeUnfinished = "mode-change-unfinished"

var errNothingToCopy = errors.New("there is no kube-proxy to copy: add a node that has one to --limit, " +
	"or install one, for example with `kubeadm init phase addon kube-proxy`")

// withSettings completes a wish with its proxy: the one that the node runs, or ran, or that its peers run, with the
// inventory's settings laid over it.
func (d *decider) withSettings(n *facts.Node, w Wish) Wish {
	if w.State.InUnit() && declaresSettings(n.Host) {
		d.report(finding.Notef("unit-keeps-settings", n.DisplayName(),
			"keeps the settings of %s: the inventory's apply once its proxy is a pod", d.UnitOf(n).Name))
	}
	if !w.State.Runs() || w.State.InUnit() {
		return w
	}
	start := d.StartOf(n)
	w.Spec = d.LikelySpec(n)
	w.SpecErr = n.SpecErr
	if w.Spec == "" && w.SpecErr == nil {
		_, beforeRemoval := d.Removal(n)
		w.Spec = cmp.Or(start.Spec, beforeRemoval.Spec, d.Usual())
	}
	if w.State == layout.Static {
		w.RestartReason = d.restartReason(n)
	}
	d.report(flagsThatWillNotLast(n.Host))
	present := w.Spec
	caughtUp := cmp.Or(d.missedSpec(n), present)
	w.CatchesUp = caughtUp != present
	if w.State == layout.DaemonSet {
		caughtUp = d.followingInstaller(caughtUp)
	}
	host, basedOn := d.withResets(n, caughtUp)
	w.Spec = basedOn
	w = d.applySettings(w, host, n.KubeletVersion(), d.weKeepItUpToDate(n, w))
	if basedOn != present {
		w.Base = present
		w.Declared = true
		w.Altered = w.Spec != present
	}
	// A mode that an unfinished run has applied no longer differs from the declared one, and is still that run's wish.
	if d.modesDiffer(start.Spec, w.Spec) {
		w.Base = start.Spec
		w.Declared = true
	}
	return w
}

// ForJoiners is the proxy that a new node of a selector's gets, where the others get the proxy base.
func ForJoiners(b *basis.Basis, selector *inventory.Host, base string) (spec string, found finding.List) {
	d := newDecider(b)
	w := d.applySettings(Wish{Spec: base}, selector, b.World.Version, true)
	return w.Spec, d.findings
}

func (d *decider) modesDiffer(from, to string) bool {
	before := d.Settings(from).Mode
	after := d.Settings(to).Mode
	return before != "" && after != "" && before != after
}

// applySettings lays a host's variables over w.Spec. With keepUpToDate, a version that lags is raised unasked.
func (d *decider) applySettings(w Wish, host *inventory.Host, kubeletVersion string, keepUpToDate bool) Wish {
	base, known := d.Specs[w.Spec]
	if !known && w.SpecErr == nil {
		w.SpecErr = errNothingToCopy
	}
	mode := d.newMode(host, d.Settings(w.Spec).Mode)
	overrides := proxy.Overrides{
		Mode:        mode,
		ModeConfigs: d.modeConfigs(host, mode),
		Config:      host.Config,
		ConfigName:  host.ConfigName(),
		Patches:     patchesOf(host),
		Data:        d.World.Referenced,
	}
	w.Base = w.Spec
	w.Declared = declaresSettings(host) || mode != ""

	spec, err := w.Spec, w.SpecErr
	if err == nil {
		overrides.Version, err = d.newTag(base.Settings(), host, kubeletVersion, keepUpToDate)
	}
	if err == nil && (w.Declared || overrides.Version != "") {
		spec, err = d.Override(base, overrides)
	}
	if err != nil {
		if w.Declared {
			d.report(finding.Refusef("bad-settings", host.Name, "cannot apply %s: %v", d.askerOfSettings(), err))
		}
		return w
	}
	w.Altered = spec != w.Spec
	w.Spec = spec
	return w
}

// newMode is empty unless the mode is to change. kubespray reads kube_proxy_mode too, so the variable is in many
// inventories whose owners want no change from us: it takes --change-mode as well. --mode stands for both.
func (d *decider) newMode(host *inventory.Host, running string) string {
	if d.Detour {
		if running == "ipvs" {
			return "iptables"
		}
		return ""
	}
	declared := host.Mode.Value
	switch {
	case declared == "" || running == "" || declared == running:
	case d.Request.ChangeMode:
		return declared
	case d.World.RunsMode(declared):
		d.report(finding.Warnf(CodeModeUnfinished, host.Name,
			"runs in %s mode, while %s says %s, as other nodes do: run with --change-mode to finish the change", running, host.Mode.Origin(), declared))
	default:
		d.report(finding.Notef("mode-not-applied", host.Name,
			"runs in %s mode, while %s says %s; --change-mode would apply that", running, host.Mode.Origin(), declared))
	}
	return ""
}

// modeConfigs are the settings that go with a new mode, weakest first. Without strictARP, every node in IPVS mode
// answers for each load balancer's address (metallb#153).
func (d *decider) modeConfigs(host *inventory.Host, mode string) []json.RawMessage {
	if mode == "" {
		return nil
	}
	var configs []json.RawMessage
	if mode == "ipvs" && len(d.World.Neighbours.Announced) > 0 {
		configs = append(configs, json.RawMessage(`{"ipvs":{"strictARP":true}}`))
	}
	return append(configs, host.ModeConfig)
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
