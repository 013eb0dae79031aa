package usecase

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/decide/rota"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// planScheduled plans a run of the CronJob's with as few pods as will do. It looks through the API, plans for the
// nodes whose turn it is, and reads more only if those need work. It leaves the session narrowed to the plan's hosts.
func (s *Session) planScheduled(ctx context.Context, r *Invocation, lease record.Lease) (*facts.World, *plan.Plan, error) {
	all := s.Hosts
	s.Hosts = nil
	overview, err := s.load(ctx, facts.Needs{})
	if err != nil {
		return nil, nil, err
	}
	nodes := rota.New(overview, all)
	sample := nodes.Sample()
	s.narrowPodsTo(all, sample)
	w, planned, err := s.plan(ctx, r, lease)
	if err != nil || preflight.LeavesToOperator(planned.Findings) {
		return w, planned, err
	}
	wider := nodes.Widened(planned)
	if len(wider) == len(sample) {
		return w, planned, nil
	}
	s.narrowPodsTo(all, wider)
	return s.plan(ctx, r, lease)
}

// narrowPodsTo leaves out the hosts that would need a pod and are not chosen.
func (s *Session) narrowPodsTo(all []inventory.Host, chosen map[string]bool) {
	s.Hosts = slices.DeleteFunc(slices.Clone(all), func(host inventory.Host) bool { return host.Login.Pod && !chosen[host.Name] })
	s.narrowed = len(s.Hosts) < len(all)
}
