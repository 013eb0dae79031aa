package usecase

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Record reads the record.
func (s *Session) Record(ctx context.Context) (record.Record, error) {
	defer s.Waiting("read the record from the API")()
	return record.Load(ctx, s.API.Reader)
}

// apiUser is empty where the API does not say, as before Kubernetes 1.28. That is no reason to stop a run.
func (s *Session) apiUser(ctx context.Context) string {
	name, err := s.API.WhoAmI(ctx)
	if err != nil {
		s.Log.Info("the API does not say who we are", "error", err)
	}
	return name
}

// History lists the runs, or with an ID tells all that is stored of one.
func (s *Session) History(ctx context.Context, id string) (report.History, error) {
	stored, err := s.Record(ctx)
	if err != nil || id == "" {
		return report.NewHistory(stored.Runs...), err
	}
	run := stored.Find(id)
	if run == nil {
		return report.History{}, fmt.Errorf("there is no run %q: `%s` lists them", id, s.Command("history"))
	}
	history := report.NewHistory(*run)
	// A Secret that is lost or damaged is only a warning, since the rest of the history is still worth reading.
	tolerate := func(err error) error {
		if errors.Is(err, record.ErrLost) || errors.Is(err, record.ErrDamaged) {
			s.Errs.Say("warning: %v", err)
			return nil
		}
		return err
	}
	for i, attempt := range run.Attempts {
		evidence, err := record.LoadEvidence(ctx, s.API.Reader, attempt)
		if err != nil {
			err = tolerate(fmt.Errorf("the detail of attempt %d %w", i+1, err))
			if err != nil {
				return history, err
			}
		}
		told := &history.Runs[0].Attempts[i]
		told.Nodes = evidence.Nodes
		told.Shared = evidence.Shared
		told.Error = cmp.Or(evidence.Error, told.Error)
		told.Coverage = evidence.Coverage
	}
	if run.Undoes != "" {
		return history, nil
	}
	journal, err := record.LoadJournal(ctx, s.API.Reader, *run)
	if err == nil {
		history.Nodes = report.NewStartStates(journal)
	}
	return history, tolerate(err)
}
