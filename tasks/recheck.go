package tasks

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// LostWaysError is the failure of a check that found ways into Services dead. The run's record keeps them for Recheck.
type LostWaysError struct {
	error
	Ways []ways.ID
}

// Recheck fails while a way is dead that an earlier attempt of the run lost on the node. Verify cannot see that: it
// compares with the start of its own attempt, when the way was dead already.
type Recheck struct {
	Ways     []ways.ID
	Services ways.List // those that the ways lead to
	Losses   ways.Losses
}

// Describe implements Task.
func (Recheck) Describe() Description {
	return Description{Action: "probe the ways into Services that the failed attempt lost", ReadOnly: true}
}

// Apply implements Task.
func (t Recheck) Apply(ctx context.Context, env *Env) (bool, error) {
	vantage, err := env.vantage(ctx)
	if err != nil {
		return false, err
	}
	now, err := probe.Take(ctx, vantage, t.Services)
	if err != nil {
		return false, err
	}
	var dead []probe.Finding
	for found := range now.Findings() {
		if found.State.Fails() && slices.Contains(t.Ways, found.ID) && !t.Losses.Accepts(found.Service, found.Kind) {
			dead = append(dead, found)
		}
	}
	return false, verdictError(health.JudgeWays("these still do not work", dead))
}
