package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// A removal has a fallback only where it could cut our own way to the node.

func (m move) stageLifeline() steps {
	if len(m.Fallback) == 0 {
		return nil
	}
	return slices.Concat(m.giveCredential(), m.writeStaticFiles(),
		step(tasks.Lifeline{Fallback: m.Fallback[0].File}, "the API may reach the kubelet through a Service"))
}

// cutLifeline keeps every file that a put-back needs.
func (m move) cutLifeline() steps {
	needed := layout.Node{Manifests: slices.Concat(m.From.Manifests, m.Safe.Manifests, m.Fallback)}
	return when(len(m.Fallback) > 0, step(tasks.CutLifeline{Tidy: tasks.Tidy{Keep: needed.OwnSpecs()}}, "the node is still within reach"))
}
