package facts

import "slices"

// RunsMode reports whether some node's proxy is in the mode.
func (w *World) RunsMode(mode string) bool {
	for id, spec := range w.Specs {
		if spec.Settings().Mode == mode && slices.ContainsFunc(w.Nodes, func(n *Node) bool { return n.Spec == id }) {
			return true
		}
	}
	return false
}
