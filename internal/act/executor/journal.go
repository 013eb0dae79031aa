package executor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
)

// recorded stores the start state and the wanted state, does the work, and stores how it ended.
func (r *run) recorded(ctx context.Context, work func(context.Context) bool) error {
	own := record.Run{ID: r.planned.RunID, Number: r.planned.RunNumber, By: r.Who, Summary: summary(r.planned)}
	if r.planned.Rollback {
		own.ID, own.Undoes = record.NewRunID(), r.planned.RunID
	}
	stored := r.world.Record.Begin(own, r.planned.Absorbs, r.planned.Wanted)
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
	outcome := record.Succeeded
	if !succeeded {
		outcome = record.Failed
	} else if !r.planned.Complete {
		outcome = record.Partial
	}
	stored.End(outcome, r.planned.WantedAtEnd)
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
