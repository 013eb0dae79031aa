package usecase

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// readLease waits for the lock to be free, unless asItIs.
func (s *Session) readLease(ctx context.Context, asItIs bool) (record.Lease, error) {
	defer s.Waiting("read the lock from the API")()
	if asItIs {
		return record.ReadLease(ctx, s.API.Reader)
	}
	return record.AwaitFree(ctx, s.API.Reader, func(lease record.Lease) { s.Errs.Say("%s. Waiting to see whether that run is alive.", lease) })
}

// Unlock breaks the lock of another run.
func (s *Session) Unlock(ctx context.Context) (report.Unlock, error) {
	lease, err := s.readLease(ctx, true)
	if err != nil {
		return report.Unlock{}, err
	}
	if lease.Holder() == "" {
		s.Text.Say("Nobody holds the lock.")
		return report.Unlock{}, nil
	}
	s.Text.Say("%s.", lease)
	if err := s.Confirm(ctx, "Break the lock?", "breaking a lock"); err != nil {
		return report.Unlock{}, err
	}
	if err := lease.Break(ctx, s.API); err != nil {
		return report.Unlock{}, err
	}
	s.Text.Say("The lock is broken.")
	return report.Unlock{Holder: lease.Holder(), Broken: true}, nil
}
