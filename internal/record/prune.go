package record

import (
	"context"
	"errors"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// How many of the newest runs survive pruning. Scheduled ones are counted apart, so that they push out no operator's.
const keptRuns, keptScheduled = 20, 10

// recent says of each run whether it is among the newest of its kind.
func (r Record) recent() []bool {
	recent, room := make([]bool, len(r.Runs)), map[bool]int{false: keptRuns, true: keptScheduled}
	for i, run := range slices.Backward(r.Runs) {
		scheduled := run.Scheduled() && run.Outcome != RolledBack
		room[scheduled]--
		recent[i] = room[scheduled] >= 0
	}
	return recent
}

// Prune returns the record with only the newest runs, and the older ones that are unfinished or that a restore needs.
// A rollback to one of those passes through all that came after it, so a run that goes leaves its journal to the one
// before it.
func Prune(ctx context.Context, api kube.Client, r Record) (Record, error) {
	recent := r.recent()
	var kept []Run
	heir := -1
	for i, run := range r.Runs {
		switch {
		case recent[i], run.ID == r.Wanted.Origin || slices.Contains(r.Wanted.Removals, run.ID) || run.Undoes == "" && run.Outcome.Unfinished():
			if kept = append(kept, run); run.InEffect() {
				heir = len(kept) - 1
			}
		case run.InEffect() && heir >= 0:
			earlier, earlierErr := LoadJournal(ctx, api.Reader, kept[heir])
			later, err := LoadJournal(ctx, api.Reader, run)
			if err = errors.Join(earlierErr, err); errors.Is(err, ErrLost) {
				continue // what is left of the two cannot be joined
			} else if err != nil {
				return r, err
			}
			if kept[heir].Chunks, err = SaveJournal(ctx, api, kept[heir].ID, earlier.Then(later)); err != nil {
				return r, err
			}
		}
	}
	r.Runs = kept
	return r, nil
}
