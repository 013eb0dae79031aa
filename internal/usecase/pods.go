package usecase

import "context"

// sweep deletes the pods of earlier commands. A run has seen the lock free, so none of them is in the middle of a change.
func (s *Session) sweep(ctx context.Context, r *Invocation) error {
	if s.Pods == nil {
		return nil
	}
	return s.Pods.Sweep(ctx, !r.DryRun)
}

// workers is how many nodes a run works on at once. Each may need a second pod, on the node that probes it.
func (s *Session) workers() int {
	if s.Pods == nil {
		return s.Forks
	}
	return max(1, s.Forks/2)
}
