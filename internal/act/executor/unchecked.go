package executor

import (
	"errors"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// checkedNodes names the nodes that passed in this attempt, and those that failed and keep what they were changed to.
func (r *run) checkedNodes() (passed []string, failed record.Unchecked) {
	lost := map[string][]ways.ID{}
	for _, err := range r.errors.WrappedErrors() {
		step, onStep := errors.AsType[*StepError](err)
		loss, aboutWays := errors.AsType[*tasks.LostWaysError](err)
		if onStep && aboutWays {
			lost[step.Host] = append(lost[step.Host], loss.Ways...)
		}
	}
	failed = record.Unchecked{}
	for _, host := range r.result.Hosts {
		n := host.Plan.Node
		switch {
		case host.hasFailed() && !host.PutBack:
			failed[n.Name] = lost[n.DisplayName()]
		case host.Done && len(host.Plan.Steps()) > 0:
			passed = append(passed, n.Name)
		}
	}
	return passed, failed
}
