package record

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"
)

// NewRunID sorts by time, and is valid in an object's name.
func NewRunID() string {
	return time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// Begin returns the record with a run, or a rollback of own.Undoes and of the runs absorbed, as its last entry. A
// retry takes up the entry that it continues.
func (r Record) Begin(own Run, absorbed []string, wanted Wanted) Record {
	r.Runs, r.Wanted, own.Started = slices.Clone(r.Runs), wanted, now()
	if own.Undoes != "" {
		r.Find(own.Undoes).Outcome = RollingBack
	}
	// Their journals are now part of the first run's.
	for _, id := range absorbed {
		r.Find(id).Outcome = RolledBack
	}
	continued := func(run Run) bool {
		return run.ID == own.ID || own.Undoes != "" && run.Undoes == own.Undoes && run.Outcome.Unfinished()
	}
	if i := slices.IndexFunc(r.Runs, continued); i >= 0 {
		own = r.Runs[i]
		r.Runs = slices.Delete(r.Runs, i, i+1)
	}
	own.Outcome, own.Ended = Running, time.Time{}
	r.Runs = append(r.Runs, own)
	return r
}

// End closes the entry that Begin made. Success makes wanted the wanted state.
func (r *Record) End(outcome Outcome, wanted Wanted) {
	own := &r.Runs[len(r.Runs)-1]
	if own.Outcome, own.Ended = outcome, now(); outcome != Succeeded {
		return
	}
	if r.Wanted = wanted; own.Undoes != "" {
		r.Find(own.Undoes).Outcome = RolledBack
	}
}
