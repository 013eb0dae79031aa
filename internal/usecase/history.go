package usecase

import (
	"context"
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Record reads the record.
func (s *Session) Record(ctx context.Context) (record.Record, error) {
	defer s.Waiting("read the record from the API")()
	return record.Load(ctx, s.API.Reader)
}

// History lists the runs, or with an ID tells all of one.
func (s *Session) History(ctx context.Context, id string) (report.History, error) {
	stored, err := s.Record(ctx)
	history := report.History{Runs: append([]record.Run{}, stored.Runs...)}
	if err != nil || id == "" {
		return history, err
	}
	run := stored.Find(id)
	if run == nil {
		return history, fmt.Errorf("there is no run %q: `%s` lists them", id, s.Command("history"))
	}
	if history.Runs = []record.Run{*run}; run.Undoes == "" {
		journal, err := record.LoadJournal(ctx, s.API.Reader, *run)
		if err != nil {
			return history, err
		}
		history.Nodes = report.NewStartStates(journal)
	}
	return history, nil
}
