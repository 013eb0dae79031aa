package usecase

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/decide/advice"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/apiservers"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// plan observes and plans. It returns no plan when a rollback has nothing to undo.
func (s *Session) plan(ctx context.Context, r *Invocation, lease record.Lease) (*facts.World, *plan.Plan, error) {
	observeAndPlan := s.observeRun
	if r.Rollback {
		observeAndPlan = s.observeRollback
	}
	w, result, err := observeAndPlan(ctx, r)
	if err != nil || result.Plan == nil {
		return w, nil, err
	}
	moment, err := s.moment(ctx, r, w, result.Plan)
	if err != nil {
		return nil, nil, err
	}
	moment.Lock = lease
	// A fix is this command with more flags. Only a run has any.
	again := func(flags ...string) string { return s.commands().Scoped("run", append(r.Args(), flags...)) }
	unfinished := advice.Situation{Result: result, Commands: s.commands()}.LeftUnfinished()
	result.Plan.Findings = slices.Concat(unfinished, result.Plan.Findings)
	return w, result.Review(moment, again), nil
}

func (s *Session) observeRun(ctx context.Context, r *Invocation) (*facts.World, planner.Result, error) {
	w, err := s.load(ctx, wish.FirstNeeds(r.Request, s.Hosts))
	if err != nil {
		return nil, planner.Result{}, err
	}
	result, err := s.planRun(ctx, w, r, facts.Needs{})
	return w, result, err
}

// planRun reads what the run needs beyond the usual facts, and what the caller does, and plans.
func (s *Session) planRun(ctx context.Context, w *facts.World, r *Invocation, more facts.Needs) (planner.Result, error) {
	if err := s.loadMore(ctx, w, wish.Needs(w, r.Request).And(more)); err != nil {
		return planner.Result{}, err
	}
	id := record.NewRunID()
	result := planner.ForRun(w, r.Request, id)
	// Whether an update would change anything can be asked only once the update is known.
	if err := s.loadMore(ctx, w, facts.Needs{Updates: result.Plan.DaemonSetUpdates(w)}); err != nil {
		return planner.Result{}, err
	}
	if len(w.Echoes) > 0 {
		result = planner.ForRun(w, r.Request, id)
	}
	return result, nil
}

// apiServers keeps the answers that ended a wait: a server that restarts just after it must not refuse the run.
func (s *Session) apiServers(ctx context.Context) (map[string]string, error) {
	if s.awaitedServers != nil {
		return s.awaitedServers, nil
	}
	return apiservers.Versions(ctx, s.API.Reader, apiservers.NewRoutes(s.Config, s.dialFromNode, s.Log))
}

// awaitControlPlane waits until every API server answers, and allows the versions that the inventory names. For auto
// it waits until they agree, which is when an upgrade of the control plane has ended.
func (s *Session) awaitControlPlane(ctx context.Context, timeout time.Duration) error {
	var wanted []string
	for _, host := range s.Hosts {
		if version := host.Version.Value; version != "" && !slices.Contains(wanted, version) {
			wanted = append(wanted, version)
		}
	}
	defer s.Waiting("wait for the control plane")()
	var said string
	return wait.Until(ctx, timeout, 2*time.Second, func(ctx context.Context) error {
		servers, err := s.apiServers(ctx)
		for _, version := range wanted {
			if err == nil && version == "auto" {
				err = agree(servers)
			} else if err == nil {
				err = skew.Check(version, "", servers)
			}
		}
		if err == nil {
			s.awaitedServers = servers
			return nil
		}
		if said != err.Error() {
			said = err.Error()
			s.Errs.Say("Waiting for the control plane: %s", said)
		}
		return wait.Pending(err)
	})
}

func agree(servers map[string]string) error {
	var lines, versions []string
	for name, version := range servers {
		lines, versions = append(lines, name+" is at "+version), append(versions, version)
	}
	slices.Sort(versions)
	if len(slices.Compact(versions)) == 1 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(lines, ", "))
}

// moment gathers what the last checks of a plan go by.
func (s *Session) moment(ctx context.Context, r *Invocation, w *facts.World, planned *plan.Plan) (preflight.Moment, error) {
	m := preflight.Moment{
		DryRun:        r.DryRun,
		Scheduled:     s.Attempt.Scheduled,
		Reviewed:      s.Attended || r.Saved != nil,
		CanPause:      s.Ask != nil,
		GoingOn:       r.goingOn,
		Now:           time.Now(),
		RightsCommand: s.Command("rbac"),
	}
	if r.Saved != nil {
		now := savedplan.New(r.SaveAs, s.address(w), w, planned)
		m.WrongCluster = r.Saved.WrongCluster(now)
		m.Differences = r.Saved.Differences(now)
	}
	m.Estimate, m.FirstTurn = s.timesOf(r, w, planned)
	onlyReports := r.DryRun && s.Attempt.Scheduled // such a job has no rights to write, and needs none
	if planned.Idle() || onlyReports {
		return m, nil
	}
	var err error
	m.MissingRights, err = rbac.Missing(ctx, s.API.Reader, planned.Writes())
	if err != nil {
		return m, err
	}
	m.RefusedPods, err = s.tryPods(ctx, planned)
	return m, err
}

// tryPods runs each proxy that a DaemonSet may have to start through the API's admission, before the old one is gone.
func (s *Session) tryPods(ctx context.Context, planned *plan.Plan) (refusals []error, err error) {
	for _, spec := range slices.Sorted(maps.Keys(planned.Trials)) {
		err := s.API.TryCreate(ctx, kube.Pods.In(kube.System, ""), planned.Trials[spec])
		_, answered := errors.AsType[*apierrors.StatusError](err)
		switch {
		case err == nil:
		case answered && !errors.Is(err, kube.ErrUnavailable):
			refusals = append(refusals, err)
		default:
			return nil, err
		}
	}
	return refusals, nil
}

// details reads the rules of one host in each group, since the facts hold only their number.
func (s *Session) details(ctx context.Context) report.Details {
	return func(n *plan.NodePlan) (before, after, rules string) {
		for _, step := range n.Steps() {
			if clean, isClean := step.Task.(tasks.Clean); isClean {
				s.Visit(*n.Node.Host, func(host remote.Runner) {
					var err error
					rules, err = netfilter.Describe(ctx, host, clean.Scope)
					if err != nil {
						rules = "(cannot read the rules: " + err.Error() + ")\n"
					}
				})
			}
		}
		if n.Specs[0] != nil && n.Specs[1] != nil {
			before, after = n.Specs[0].Text(), n.Specs[1].Text()
		}
		return before, after, rules
	}
}
