package goal

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// roomSample bounds the reads per node that a plan makes. Each node is checked again when its turn comes.
const roomSample = 20

// NeedsOf says what to read before ForRun.
func NeedsOf(w *facts.World, options request.Request) facts.Needs {
	g := begin(w, options, "")
	needs := facts.Needs{Neighbours: options.ChangeMode || options.EnableReplacement}
	for _, n := range w.Nodes {
		if !n.Managed() {
			continue
		}
		if g.wishFor(n).state == layout.None {
			needs.Neighbours = needs.Neighbours || n.Seen.Proxies.Mode == "nftables"
			continue
		}
		mayLag := n.Spec == "" || skew.Before(g.Settings(n.Spec).Version, g.version)
		needs.APIServers = needs.APIServers || mayLag || n.Host.Version.Value != ""
		if !n.State.Runs() || options.RestoreProxy || g.Earlier != nil {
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
