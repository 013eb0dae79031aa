package tasks

import (
	"cmp"
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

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
	// Both answers must be fresh, so they are fetched in the node's turn, side by side.
	var pods []*corev1.Pod
	var podsErr error
	var listing sync.WaitGroup
	listing.Go(func() { pods, podsErr = env.pods(ctx, env.API.Reader, "") })
	n, err := env.ReadNode(ctx)
	listing.Wait()
	if err != nil || podsErr != nil {
		return false, cmp.Or(err, podsErr)
	}
	env.full = facts.Full(n, pods)
	env.agents = readyAgents(pods)
	return false, nil
}
