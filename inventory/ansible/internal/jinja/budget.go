package jinja

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

const (
	// MaxTime is what all the templates of one inventory may take together.
	MaxTime = 20 * time.Second
	// maxKept bounds the variables of all hosts together, in the units of data.Size: 256 MiB of text.
	maxKept = 4 << 20
	// maxSteps bounds the values that one host's templates make, and the turns of their loops.
	maxSteps = 1_000_000
)

// Budget is the time and memory of a whole inventory. Limits on one host are not enough: a template that is just
// within them, on 9,000 hosts, takes hours or gigabytes. It is safe for concurrent use.
type Budget struct {
	ctx       context.Context
	limit     time.Duration
	timeSpent atomic.Int64
	kept      atomic.Int64
}

// NewBudget returns a budget that also runs out when ctx ends.
func NewBudget(ctx context.Context, limit time.Duration) *Budget {
	return &Budget{ctx: ctx, limit: limit}
}

// Refund gives back the time since start, which went on something other than templates, such as a password prompt.
func (b *Budget) Refund(start time.Time) { b.timeSpent.Add(-int64(time.Since(start))) }

// Meter counts one host's share of a Budget.
type Meter struct {
	budget  *Budget
	steps   int
	started time.Time
}

// Meter returns a meter for one host.
func (b *Budget) Meter() *Meter { return &Meter{budget: b} }

// Measure charges the time that evaluate takes, and the size of the value that it returns.
func (m *Meter) Measure(evaluate func() (data.Value, error)) (data.Value, error) {
	m.started = time.Now()
	defer func() { m.budget.timeSpent.Add(int64(time.Since(m.started))) }()
	if err := m.check(); err != nil {
		return nil, err
	}
	value, err := evaluate()
	if err != nil {
		return nil, err
	}
	m.budget.kept.Add(int64(data.Size(value, maxKept)))
	if err := m.check(); err != nil {
		return nil, err
	}
	return value, nil
}

// check returns an error once the budget has run out. Whatever can take long calls it as it goes.
func (m *Meter) check() error {
	spent := time.Duration(m.budget.timeSpent.Load()) + time.Since(m.started)
	switch {
	case m.budget.ctx.Err() != nil:
		return context.Cause(m.budget.ctx)
	case spent > m.budget.limit:
		return fmt.Errorf("the inventory's templates take more than %s in all; write the plain value, or override it with -e", m.budget.limit)
	case m.budget.kept.Load() > maxKept:
		return fmt.Errorf("the variables of all hosts together hold more than %d values, or 256 MiB; make this one smaller", maxKept)
	case m.steps > maxSteps:
		return fmt.Errorf("the templates take more than %d steps", maxSteps)
	}
	return nil
}

// spend charges for a value that a template has made.
func (m *Meter) spend(v data.Value) error {
	if s, isText := v.(string); isText && len(s) > maxSize {
		return errTooLarge
	}
	m.steps += data.Size(v, maxSteps)
	return m.check()
}
