package usecase

import "context"

// preparePods deletes the pods of earlier commands, and makes room for a run's own. A run has seen the lock free, so none
// of those is in the middle of a change.
func (s *Session) preparePods(ctx context.Context, r *Invocation) error {
	if s.Pods == nil {
		return nil
	}
	err := s.Pods.Sweep(ctx, !r.DryRun)
	if err != nil {
		return err
	}
	if r.DryRun {
		return s.findPodRoom(ctx) // for the estimate
	}
	return s.keepPods(ctx)
}

// keepPods lets each node keep its pod until the command ends, as far as there is room. That is for a command that comes
// back to its nodes, such as run. One that does not, such as status, has no more than --forks pods at once.
func (s *Session) keepPods(ctx context.Context) error {
	if s.Pods == nil {
		return nil
	}
	err := s.findPodRoom(ctx)
	if err == nil {
		s.Pods.Allow(s.podRoom)
	}
	return err
}

// findPodRoom asks only once, since a quota would later count the command's own pods as used.
func (s *Session) findPodRoom(ctx context.Context) (err error) {
	if s.podRoom > 0 {
		return nil
	}
	nodes := 0
	for _, host := range s.Hosts {
		if host.Login.Pod {
			nodes++
		}
	}
	s.podRoom, err = s.Pods.RoomFor(ctx, nodes, s.Forks)
	return err
}

// workers is how many nodes may have their turn at once.
func (s *Session) workers() int {
	if s.Pods == nil {
		return s.Forks
	}
	return min(s.Forks, s.podRoom.Turns())
}
