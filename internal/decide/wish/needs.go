package wish

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// roomSample bounds how many nodes' pods a plan lists. Each node is checked again when its turn comes.
const roomSample = 20

// FirstNeeds says, before anything is read, on which hosts a run could clean the rules of a running proxy. Listing
// them costs more than all other facts.
func FirstNeeds(r request.Request, hosts []inventory.Host) facts.Needs {
	needs := facts.Needs{AllRules: r.ChangeMode || r.To == layout.None}
	for _, host := range hosts {
		if layout.State(host.State.Value) == layout.None || layout.State(host.ImpliedRemoval.Value) == layout.None {
			needs.RulesOn = append(needs.RulesOn, host.Name)
		}
	}
	return needs
}

// Needs says what else to read before a run is planned, given the usual facts.
func Needs(w *facts.World, r request.Request) facts.Needs {
	d := newDecider(basis.ForRun(w, r, ""))
	needs := facts.Needs{Neighbours: r.EnableReplacement}
	for _, n := range w.Nodes {
		if !n.Managed() {
			continue
		}
		if d.formOf(n).State == layout.None {
			needs.Neighbours = needs.Neighbours || n.State != layout.None
			continue
		}
		if r.ChangeMode && (n.Host.Mode.Value != n.Seen.Proxies.Mode || !n.State.Runs()) {
			needs.Neighbours = true
		}
		mayLag := n.Spec == "" || skew.Before(d.Settings(n.Spec).Version, d.clusterVersion)
		if mayLag || n.Host.Version.Value != "" || d.prunes(record.SettingVersion) {
			needs.APIServers = true
		}
		// The journal of a removal has the proxy that the node ran before.
		if !n.State.Runs() || r.RestoreProxy || d.Earlier != nil {
			needs.Journals = w.Record.Wanted.Removals
		}
		if len(n.Seen.Proxies.Processes) == 0 && !n.APIOnly() && len(needs.Room) < roomSample {
			needs.Room = append(needs.Room, n)
		}
		for _, reference := range proxy.PatchReferences(patchesOf(n.Host)) {
			if !slices.Contains(needs.References, reference) {
				needs.References = append(needs.References, reference)
			}
		}
	}
	return needs
}
