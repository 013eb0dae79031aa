package facts

import (
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// overlookSpareSlots covers a run that was killed after a pool gave its pods up for adoption, and before its nodes lost
// their labels. Nothing else needs to know that they still have them.
func (w *World) overlookSpareSlots() {
	for _, n := range w.Nodes {
		poolIsGone := strings.HasPrefix(n.Labels.Slot, layout.PoolName("")) && w.Daemons[layout.Pool(n.Labels.Slot)] == nil
		if poolIsGone && w.Record.Unfinished() != nil && slices.ContainsFunc(n.Pods, func(p Pod) bool { return !p.Mirror && !p.Leaving }) {
			n.SpareSlot, n.Labels.Slot = n.Labels.Slot, ""
		}
	}
}
