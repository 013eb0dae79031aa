package tasks

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// NoteWorkloads finds out whether the node is full, and which network agents are ready there.
type NoteWorkloads struct{}

// Describe implements Task.
func (NoteWorkloads) Describe() Description {
	return Description{Action: "look at the node's other pods", ReadOnly: true, Gives: Workloads}
}

// Apply implements Task.
func (NoteWorkloads) Apply(ctx context.Context, env *Env) (bool, error) {
	n, err := env.ReadNode(ctx)
	if err != nil {
		return false, err
	}
	pods, err := env.pods(ctx, env.API.Reader, "")
	env.full, env.agents = facts.Full(n, pods), readyAgents(pods)
	return false, err
}
