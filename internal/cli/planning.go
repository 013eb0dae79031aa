package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/apiservers"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/migrations"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// planRun reads what the planner asks for beyond the facts, then plans.
func (s *session) planRun(ctx context.Context, w *facts.World, options plan.Options) (*plan.Plan, error) {
	api := s.api.Reader
	needs := migrations.NeedsOf(w, options)
	errs := []error{w.LoadReferenced(ctx, api, needs.References)}
	for _, id := range needs.Journals {
		errs = append(errs, w.LoadJournal(ctx, api, id))
	}
	for _, n := range needs.Room {
		errs = append(errs, n.LoadRoom(ctx, api))
	}
	if needs.Services {
		errs = append(errs, w.LoadServices(ctx, api))
	}
	if needs.APIServers {
		w.APIServers, w.APIServersErr = s.apiServers(ctx)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return migrations.Run(w, options, executor.NewRunID()), nil
}

// planRollback returns nil when there is nothing to undo.
func (s *session) planRollback(ctx context.Context, w *facts.World, r *request) (*plan.Plan, error) {
	runs, err := migrations.RunsToUndo(w.Record, r.runID)
	if len(runs) == 0 {
		return nil, err
	}
	for _, run := range runs {
		if err := w.LoadJournal(ctx, s.api.Reader, run.ID); err != nil {
			return nil, err
		}
	}
	if err := w.LoadServices(ctx, s.api.Reader); err != nil {
		return nil, err
	}
	// A server that cannot be asked must not stand in the way back.
	w.APIServers, _ = s.apiServers(ctx)
	return migrations.Rollback(w, r.Options, runs), nil
}

// apiServers keeps the answers that ended a wait: a server that restarts just after it must not refuse the run.
func (s *session) apiServers(ctx context.Context) (map[string]string, error) {
	if s.awaitedServers != nil {
		return s.awaitedServers, nil
	}
	return apiservers.Versions(ctx, s.api.Reader, apiservers.Asker(s.config, s.log))
}

// awaitControlPlane waits until every API server answers, and allows the versions that the inventory names. For auto
// it waits until they agree, which is when an upgrade of the control plane has ended.
func (s *session) awaitControlPlane(ctx context.Context, timeout time.Duration) error {
	var wanted []string
	for _, host := range s.hosts {
		if version := host.Version.Value; version != "" && !slices.Contains(wanted, version) {
			wanted = append(wanted, version)
		}
	}
	defer s.waiting("wait for the control plane")()
	var said string
	return wait.Until(ctx, timeout, 2*time.Second, func(ctx context.Context) error {
		servers, err := s.apiServers(ctx)
		for _, version := range wanted {
			if err == nil && version == "auto" {
				err = agree(servers)
			} else if err == nil {
				err = proxy.CheckSkew(version, "", servers)
			}
		}
		if err == nil {
			s.awaitedServers = servers
			return nil
		}
		if said != err.Error() {
			said = err.Error()
			s.errs.Say("Waiting for the control plane: %s", said)
		}
		return wait.Pending(err)
	})
}

func agree(servers map[string]string) error {
	var lines, versions []string
	for name, version := range servers {
		lines, versions = append(lines, name+" is at "+version), append(versions, version)
	}
	if slices.Sort(versions); len(slices.Compact(versions)) == 1 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(lines, ", "))
}

func (s *session) checkPermissions(ctx context.Context, planned *plan.Plan) error {
	if planned.Idle() {
		return nil
	}
	var kinds []kube.Kind
	for _, step := range planned.Steps() {
		for _, kind := range step.Describe().Writes {
			if !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}
	missing, err := rbac.Missing(ctx, s.api.Reader, kinds)
	if len(missing) > 0 && err == nil {
		planned.Add(plan.Refusal, "", "the API does not let us %s: `%s rbac` prints the role that we need", strings.Join(missing, ", "), s.name)
	}
	return err
}

// details reads the rules of one host in each group, since the facts hold only their number.
func (s *session) details(ctx context.Context) report.Details {
	return func(n *plan.NodePlan) (before, after, rules string) {
		for _, step := range n.Steps() {
			if clean, isClean := step.Task.(tasks.Clean); isClean {
				s.connections.Visit(*n.Node.Host, func(host remote.Runner) {
					var err error
					if rules, err = netfilter.Describe(ctx, host, clean.Scope); err != nil {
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
