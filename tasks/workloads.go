package tasks

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// NoteWorkloads finds out whether the node is full, and which network agents are ready there.
type NoteWorkloads struct{}

// Describe implements Task.
func (NoteWorkloads) Describe() Description {
	return Description{Action: "look at the node's other pods", ReadOnly: true, Overlaps: true, Gives: Workloads}
}

// Apply implements Task.
func (NoteWorkloads) Apply(ctx context.Context, env *Env) (bool, error) {
	// Both answers must be fresh, so they are fetched in the node's turn, side by side.
	var n *corev1.Node
	pods, err := env.podsBeside(ctx, func() (err error) {
		n, err = env.ReadNode(ctx)
		return err
	})
	if err != nil {
		return false, err
	}
	env.full = facts.Full(n, pods)
	env.agents = readyAgents(pods)
	env.labels = new(layout.LabelsOf(n.Labels))
	isTrial := func(pod *corev1.Pod) bool { return pod.Name == env.trialPod().Name }
	env.undisturbed = n.Annotations[layout.CordonAnnotation] == "" && !slices.ContainsFunc(pods, isTrial)
	return false, nil
}
