package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// recorded stores the start state and the wanted state, does the work, and stores how it ended.
func (r *run) recorded(ctx context.Context, work func(context.Context) bool) error {
	stored, err := r.begin(ctx)
	if err != nil {
		return fmt.Errorf("nothing was changed, because the start state could not be stored: %w", err)
	}
	r.result.Started = true

	succeeded := work(ctx)
	r.result.Stopped = !succeeded && len(r.errors.WrappedErrors()) == 0
	err = r.end(ctx, stored, succeeded)
	switch {
	case succeeded && err != nil:
		return fmt.Errorf("every step succeeded, but the record could not be closed: %w", err)
	case r.result.Stopped:
		return ErrInterrupted
	}
	// After a failed step, a record that still says running does no harm: a retry treats both alike.
	return nil
}

func (r *run) begin(ctx context.Context) (stored record.Record, err error) {
	planned, attempt := r.planned, r.Attempt
	own := record.Run{ID: planned.RunID, Number: planned.RunNumber, Limited: r.world.Limited, Aims: planned.Aims(), Remembers: r.Asked != nil}
	if planned.Rollback {
		own.ID, own.Undoes = record.NewRunID(), planned.RunID
	} else {
		own.Marks = planned.Marks()
	}
	attempt.Summary = planned.Summary()
	stored = r.world.Record.Begin(own, attempt, planned.AlsoUndoes, planned.Wanted)
	target := stored.Find(planned.RunID)
	target.Chunks, err = record.SaveJournal(ctx, r.API, target.ID, r.journal())
	if err != nil {
		return stored, err
	}
	return stored, record.Save(ctx, r.API, stored)
}

// journal is a copy of the plan's, with what this attempt adds: the request, and each touched host's machine ID.
func (r *run) journal() *record.Journal {
	journal := *r.planned.Journal
	journal.Asked = r.Asked
	journal.Machines = map[types.UID]string{}
	maps.Copy(journal.Machines, r.planned.Journal.Machines)
	for _, n := range r.planned.Nodes {
		if _, touched := journal.Start.Nodes[n.Node.UID]; touched {
			journal.Machines[n.Node.UID] = n.Node.Object.Status.NodeInfo.MachineID
		}
	}
	return &journal
}

func (r *run) end(ctx context.Context, stored record.Record, succeeded bool) error {
	evidence := r.evidence()
	ending := record.Ending{Outcome: record.Failed, Wanted: stored.Wanted, Error: evidence.Error, Fulfilled: succeeded && !r.PartOfAsked}
	switch {
	case succeeded && r.planned.Complete:
		ending.Outcome, ending.Wanted = record.Succeeded, r.planned.WantedAtEnd
	case succeeded:
		ending.Outcome = record.Partial
	case r.result.Stopped:
		ending.Outcome = record.Stopped
	}
	ending.ChangedNothing = !succeeded && r.changedNothing()
	if ending.ChangedNothing {
		ending.Wanted = r.planned.Journal.Wanted
	}
	var err error
	ending.Evidence, err = record.SaveEvidence(ctx, r.API, stored.Runs[len(stored.Runs)-1].ID, evidence)
	if errors.Is(err, kube.ErrUnavailable) {
		return err
	}
	if err != nil {
		r.report(Event{Kind: Notice, Text: "could not store the details for the history: " + err.Error()})
	}
	ending.Passed, ending.Failed = r.checkedNodes()
	ending.Turns = r.usualTurns()
	stored.End(ending)
	pruned, err := record.Prune(ctx, r.API, stored)
	if err != nil {
		r.report(Event{Kind: Notice, Text: "could not prune old runs: " + err.Error()})
	}
	err = record.Save(ctx, r.API, pruned)
	if err != nil {
		return err
	}
	return record.Sweep(ctx, r.API, pruned, stored)
}

// changedNothing reports whether a run that set out to change proxies has, in all its attempts, left each as it was.
func (r *run) changedNothing() bool {
	unchanged, swaps := 0, false
	for _, host := range r.result.Hosts {
		n := host.Plan.Node
		start, touched := r.planned.Journal.Start.Nodes[n.UID]
		asFound := n.State == start.State && n.Spec == start.Spec && n.SameProxy(start)
		moved := host.Plan.Swaps && (host.Done || host.Failed > 0 && !host.PutBack)
		swaps = swaps || host.Plan.Swaps
		if touched && asFound && !moved {
			unchanged++
		}
	}
	return !r.planned.Rollback && swaps && unchanged == len(r.planned.Journal.Start.Nodes)
}
