package executor

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
)

// NewRunID sorts by time, and is valid in an object's name.
func NewRunID() string {
	return time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
}

// recorded stores the start state and the wanted state, does the work, and stores how it ended.
func (r *run) recorded(ctx context.Context, work func(context.Context) bool) error {
	stored := r.begin()
	target := stored.Find(r.planned.RunID)
	var err error
	if target.Chunks, err = record.SaveJournal(ctx, r.API, target.ID, r.planned.Journal); err == nil {
		err = record.Save(ctx, r.API, stored)
	}
	if err != nil {
		return fmt.Errorf("nothing was changed, because the start state could not be stored: %w", err)
	}
	r.result.Started = true

	succeeded := work(ctx)
	own := &stored.Runs[len(stored.Runs)-1]
	switch own.Ended = time.Now().UTC().Truncate(time.Second); {
	case !succeeded:
		own.Outcome = record.Failed
	case !r.planned.Complete:
		own.Outcome = record.Partial
	default:
		own.Outcome, stored.Wanted = record.Succeeded, r.planned.WantedAtEnd
		if r.planned.Rollback {
			target.Outcome = record.RolledBack
		}
	}
	if pruned, err := record.Prune(ctx, r.API, stored); err == nil {
		stored = pruned
	} else {
		r.report(Event{Kind: Notice, Text: "could not prune old runs: " + err.Error()})
	}
	if err = record.Save(ctx, r.API, stored); err == nil {
		err = record.Sweep(ctx, r.API, stored)
	}
	switch {
	case succeeded && err != nil:
		return fmt.Errorf("every step succeeded, but the record could not be closed: %w", err)
	case !succeeded && len(r.errors.WrappedErrors()) == 0:
		return ErrInterrupted
	}
	// After a failed step, a record that still says running does no harm: a retry treats both alike.
	return nil
}

// begin returns the record with this run as its last entry. A retry takes up the entry that it continues.
func (r *run) begin() record.Record {
	stored := r.world.Record
	stored.Runs, stored.Wanted = slices.Clone(stored.Runs), r.planned.Wanted
	own := record.Run{ID: r.planned.RunID, Number: r.planned.RunNumber, By: r.Who, Started: time.Now().UTC().Truncate(time.Second), Summary: summary(r.planned)}
	if r.planned.Rollback {
		own.ID, own.Undoes = NewRunID(), r.planned.RunID
		stored.Find(r.planned.RunID).Outcome = record.RollingBack
		// Their journals are now part of the first run's.
		for _, id := range r.planned.Absorbs {
			stored.Find(id).Outcome = record.RolledBack
		}
	}
	continued := func(run record.Run) bool {
		return run.ID == own.ID || own.Undoes != "" && run.Undoes == own.Undoes && run.Outcome.Unfinished()
	}
	if i := slices.IndexFunc(stored.Runs, continued); i >= 0 {
		own = stored.Runs[i]
		stored.Runs = slices.Delete(stored.Runs, i, i+1)
	}
	own.Outcome, own.Ended = record.Running, time.Time{}
	stored.Runs = append(stored.Runs, own)
	return stored
}

func summary(planned *plan.Plan) string {
	counts := map[string]int{}
	for _, n := range planned.Nodes {
		if n.Swaps && n.Node.State == n.To {
			counts[fmt.Sprintf("%s, restarted", n.To)]++
		} else if n.Swaps {
			counts[fmt.Sprintf("%s -> %s", n.Node.State, n.To)]++
		}
	}
	var parts []string
	for _, move := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", move, counts[move]))
	}
	if len(parts) == 0 {
		return "upkeep"
	}
	return strings.Join(parts, ", ")
}
