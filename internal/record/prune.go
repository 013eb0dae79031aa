package record

import (
	"context"
	"errors"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// How many of the newest runs survive pruning. Scheduled ones are counted apart, so that they push out no operator's.
const keptRuns, keptScheduled = 20, 10

// recent says of each run whether it is among the newest of its kind. A scheduled run that an operator has rolled back
// counts as the operator's, since it is what keeps the job from making that change again.
func (r Record) recent() []bool {
	recent := make([]bool, len(r.Runs))
	scheduled, others := 0, 0
	for i, run := range slices.Backward(r.Runs) {
		if run.Scheduled() && run.Outcome != RolledBack {
			scheduled++
			recent[i] = scheduled <= keptScheduled
		} else {
			others++
			recent[i] = others <= keptRuns
		}
	}
	return recent
}

// needs reports whether a run must stay however old it is: it is unfinished, or a restore needs its journal.
func (r Record) needs(run Run) bool {
	unfinished := run.Undoes == "" && run.Outcome.Unfinished()
	return unfinished || run.ID == r.Wanted.Origin || slices.Contains(r.Wanted.Removals, run.ID)
}

// Prune returns the record with only the newest runs, and the older ones that are unfinished or that a restore needs.
// A rollback to one of those passes through all that came after it, so a run that goes leaves its journal to the one
// before it.
func Prune(ctx context.Context, api kube.Client, r Record) (Record, error) {
	recent := r.recent()
	var kept []Run
	heir := -1 // the last of the kept runs that a rollback can go to
	for i, run := range r.Runs {
		switch {
		case recent[i] || r.needs(run):
			kept = append(kept, run)
			if run.InEffect() {
				heir = len(kept) - 1
			}
		case run.InEffect() && heir >= 0:
			earlier, earlierErr := LoadJournal(ctx, api.Reader, kept[heir])
			later, err := LoadJournal(ctx, api.Reader, run)
			err = errors.Join(earlierErr, err)
			if errors.Is(err, ErrLost) {
				continue // what is left of the two cannot be joined
			} else if err != nil {
				return r, err
			}
			kept[heir].Chunks, err = SaveJournal(ctx, api, kept[heir].ID, earlier.Then(later))
			if err != nil {
				return r, err
			}
		}
	}
	r.Runs = kept
	return r, nil
}
